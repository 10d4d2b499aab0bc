"""The time that standard errors take against that of the fit, and their Monte Carlo error."""

import tempfile
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np
import pandas as pd

import dcm
from dcm.analyses.demo import demo_visits
from experiments import cohorts
from experiments.output import study
from scripts.timing import command

SEED = 3000


def measure(name: str, visits: pd.DataFrame, repeats: int, **options: Any) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        visits.to_csv(data := folder / "visits.csv", index=False)
        flags = [f"--{flag}={value}" for flag, value in options.items()]
        fit_cold = command(["fit", data, "--out", folder, *flags]).seconds
        errors_cold = command(["uncertainty", folder, data, "--out", folder / "se.csv"]).seconds
    fit = partial(dcm.fit, visits, quiet=True, **options)
    errors = partial(dcm.uncertainty, fit().model, visits)
    # Visits that differ imperceptibly have other draws.
    again = dcm.uncertainty(errors.args[0], visits.assign(age=visits.age + 1e-4))
    first, second = (x.query("parameter != 'order' and identified").se for x in (errors(), again))
    warm = np.median([[timeit(job, number=1) for job in (fit, errors)] for _ in range(repeats)], 0)
    gaps = 100 * (first / second - 1).abs()
    return {
        "cohort": name,
        "cold fit, s": round(fit_cold, 1),
        "cold errors, s": round(errors_cold, 1),
        "warm fit, s": round(warm[0], 2),
        "warm errors, s": round(warm[1], 2),
        "median gap, %": round(gaps.median(), 1),
        "largest gap, %": round(gaps.max(), 1),
    }


def main() -> None:
    run = study(__file__)
    if run.quick:
        rows = [measure("demo", demo_visits(60), 1, sources=1)]
    else:
        simulate, paquid = cohorts.simulate, pd.read_csv(run.shared / "data/paquid.csv")
        rows = [
            measure("clinic", simulate("clinic", SEED)[0], 3, sources=3),
            measure("clinic2", simulate("clinic2", SEED)[0], 3, sources=2, subtypes=2),
            measure("PAQUID", paquid[["id", "age", "MMSE", "BVRT", "IST"]], 3, sources=2),
        ]
    run.write(
        "The cost of standard errors",
        "Wall time of one fit, given its numbers of subtypes and sources, and of `uncertainty`. "
        "Cold is the command, in a new process with an empty compilation cache. Warm is the median "
        "of later calls in one Python process. A gap is that between an identified parameter's "
        "standard errors in two runs with other draws, so √2 times one run's Monte Carlo error.",
        pd.DataFrame(rows),
        seeds="0" if run.quick else f"{SEED} for the cohorts, 0 for the fits",
    )


if __name__ == "__main__":
    main()
