"""Time the learned geometries against the paper's direct method, Leaspy and the logistic fit."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import dcm
from dcm import core
from dcm.analyses.task import make_task, search_for
from dcm.core import Cohort, Saem, SaemState
from dcm.inference.posterior import infer
from dcm.runtime.compiler import compiled
from experiments import cohorts, outside
from experiments.metric_cohorts import FIT, PAPER, engineered, shapes, simulate, three_shapes
from experiments.metric_direct import Direct
from experiments.output import Study, study

SMOOTHNESS = 0.5  # fixed, so that all three methods climb one objective
EQUAL = 5.0  # log-likelihood
PATIENCE = 20  # times our fit, after which the direct method is stopped
LEASPY_RUNS, LEASPY_DEFAULT = (100, 400), 10_000


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def twice(visits: pd.DataFrame, **options: Any) -> dict[str, Any]:
    """The first fit compiles whatever this process has not yet compiled."""
    (_, first), (fit, second) = (timed(partial(dcm.fit, visits, **options)) for _ in range(2))
    found = {"seconds": round(second, 2), "compilation": round(max(first - second, 0), 1)}
    figures = {name: round(fit.summary[name], 1) for name in ("n_iterations", "log_likelihood")}
    return found | figures


def twenty_iterations(saem: Saem, cohort: Cohort, state: SaemState) -> SaemState:
    return core.run(saem, state, cohort, 20)[0]


def direct(visits: pd.DataFrame, options: dict[str, Any], target: float, limit: float) -> dict:
    """From our own start until the target or the time limit. Scoring it is not timed."""
    search = search_for(make_task(visits, options))
    panel, model = search.estimator.panel, search.estimator.model(search.guess(1), 1)
    saem, cohort = Saem(Direct()), panel.whole()
    advance = partial(compiled(twenty_iterations), saem, cohort)
    state = saem.init(np.zeros(2, np.uint32), model, cohort)
    compilation, seconds, best = timed(partial(advance, state))[1], 0.0, -np.inf
    while best < target and seconds < limit:
        state, spent = timed(partial(advance, state))
        seconds += spent
        best = max(best, infer(state.model, panel, refine=False).log_likelihood.sum())
    found = {"seconds": round(seconds, 2), "compilation": round(compilation, 1)}
    return found | {"n_iterations": int(state.k), "log_likelihood": round(best, 1)}


def against_direct(run: Study) -> list[str | pd.DataFrame]:
    iterations = 5 if run.quick else None
    visits = simulate(shapes if run.quick else engineered(), 0).visits
    options = FIT | PAPER | {"sources": 1, "smoothness": SMOOTHNESS, "iterations": iterations}
    ours = twice(visits, **options)
    limit = (1 if run.quick else PATIENCE) * ours["seconds"]
    theirs = direct(visits, options, ours["log_likelihood"] - EQUAL, limit)
    rows = {"table, newton (default)": ours, "direct": theirs}
    if not run.quick:
        rows["table, line-search"] = twice(visits, **options, descent="line-search")
    gap, ratio = (
        ours["log_likelihood"] - theirs["log_likelihood"],
        theirs["seconds"] / ours["seconds"],
    )
    outcome = (
        "reached our likelihood" if gap <= EQUAL else f"was stopped {gap:.0f} below our likelihood"
    )
    return [
        "## The paper's 200 subjects",
        "The engineered truth, and the paper's kernel. The direct method takes an Exp for every "
        "visit, one random-walk sweep and one line search per iteration, from the same start. "
        f"Likelihoods within {EQUAL:g} count as equal. "
        f"The direct method {outcome} after {ratio:.0f} times our time.",
        pd.DataFrame([{"method": name} | row for name, row in rows.items()]),
    ]


def against_leaspy() -> list[str | pd.DataFrame]:
    visits = simulate(three_shapes, 0, 1452, 9465, sources=2).visits
    visits.iloc[:, 2:] = visits.iloc[:, 2:].clip(0, 1)
    ours = twice(visits, geometry="learned", sources=2, **FIT | {"single_noise": False})
    rows = [{"method": "dcm, learned"} | ours]
    text = "Leaspy was not run: set LEASPY_PYTHON."
    if outside.has_leaspy():
        times = [
            outside.leaspy(visits, sources=2, iterations=n)["fit_seconds"] for n in LEASPY_RUNS
        ]
        seconds = float(np.polyval(np.polyfit(LEASPY_RUNS, times, 1), LEASPY_DEFAULT))
        rows.append(
            {
                "method": "Leaspy, logistic",
                "seconds": round(seconds),
                "n_iterations": LEASPY_DEFAULT,
            }
        )
        text = (
            f"Leaspy's default is extrapolated from runs of {LEASPY_RUNS[0]} and {LEASPY_RUNS[1]} "
            f"iterations. The learned metric takes {ours['seconds'] / seconds:.2f} of its time."
        )
    return [
        "## 1,452 subjects, 9,465 visits, three features and two sources",
        text,
        pd.DataFrame(rows),
    ]


def against_logistic(run: Study) -> list[str | pd.DataFrame]:
    rows = []
    for name in ("clinic", "wide"):
        visits, sources = cohorts.simulate(name, 0)[0], cohorts.DESIGNS[name].sources
        options = FIT | {"single_noise": False, "sources": sources}
        both = {each: twice(visits, geometry=each, **options) for each in ("logistic", "shaped")}
        for geometry, row in both.items():
            ratio = round(row["seconds"] / both["logistic"]["seconds"], 1)
            rows.append({"cohort": name, "geometry": geometry} | row | {"ratio": ratio})
    return ["## Shaped against logistic", pd.DataFrame(rows)]


def main() -> None:
    run = study(__file__)
    blocks = against_direct(run)
    if not run.quick:
        blocks += against_leaspy() + against_logistic(run)
    replace(run, name="metric_speed").write(
        "Speed of the learned geometries",
        "Wall-clock seconds of a whole fit, its individual parameters included, once compiled. "
        "Compilation is what the first call took in addition.",
        *blocks,
        seeds="0",
    )


if __name__ == "__main__":
    main()
