"""Time three ways to run cells of one shape: in turn, on threads, and in lockstep."""

from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from dcm.analyses.task import make_task, search_for
from dcm.core import SaemState
from dcm.runtime.compiler import compiled
from dcm.runtime.threads import n_cores, side_by_side
from dcm.search.convergence import BLOCKS, run_block
from experiments import mixture_truth as truth
from experiments.mixture_starts import SUBTYPES
from experiments.output import study
from scripts.benchmark_mixture import seconds


def main() -> None:
    page = study(__file__)
    subjects, n_cells, n_blocks = (128, 2, 2) if page.quick else (512, 8, 8)
    cohort = truth.simulate(SUBTYPES, subjects, 0)
    search = search_for(make_task(cohort.visits, truth.PLAIN | {"start": cohort.model}))
    estimator, start = search.estimator, search.given
    assert start
    saem, model, batches = estimator.saem, estimator.model(start, 2), estimator.packed.batches
    states = [saem.init(np.array([0, seed], "u4"), model, batches) for seed in range(n_cells)]
    lockstep = compiled(jax.vmap(run_block, (None, 0, None)))

    def advance(block: Any, state: SaemState) -> None:
        for _ in range(n_blocks):
            state = block(saem, state, batches)[0]

    jobs = [partial(advance, compiled(run_block), state) for state in states]
    ways: dict[str, Any] = {
        "in turn": lambda: [job() for job in jobs],
        f"on {n_cores()} threads": lambda: list(side_by_side(jobs, "Cells")),
        "in lockstep": partial(advance, lockstep, jax.tree.map(lambda *x: np.stack(x), *states)),
    }
    rows = [
        {"cells run": name, "s": min(seconds(way) for _ in range(3))} for name, way in ways.items()
    ]
    page.write(
        "How a sweep runs its cells",
        f"{n_cells} cells of {n_blocks * BLOCKS['scoring']} default iterations, on "
        f"{subjects} subjects with two subtypes; the best of three runs, so without compilation. "
        "`dcm.sweep` uses threads. Lockstep is one program vectorised over the cells. In a real "
        "sweep it would also compile for each number of cells, and hold every cell until the "
        "slowest had converged.",
        pd.DataFrame(rows).round(2),
        seeds=f"0 to {n_cells - 1}",
    )


if __name__ == "__main__":
    main()
