"""dcm beside Leaspy 2.1.0, whose Python must be in $LEASPY_PYTHON. Run it on an idle machine."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dcm
from dcm.analyses.task import make_task, search_for
from dcm.runtime.compiler import compiled
from dcm.search.convergence import Patience
from dcm.search.starts import Start
from experiments import cohorts, referee
from experiments.output import study
from experiments.outside import leaspy
from scripts.timing import command, seconds

SEED, DEFAULT_ITERATIONS, REPEATS = 3000, 10_000, 5
PLAIN: dict[str, Any] = {"ranges": (0, 1), "outcome": "gaussian", "quiet": True}
FLAGS = ["--range=0:1", "--outcome=gaussian"]


def default_seconds(runs: dict[int, dict[str, Any]]) -> float:
    """Leaspy's time is linear in its iterations."""
    line = np.polyfit(list(runs), [run["fit_seconds"] for run in runs.values()], 1)
    return runs.get(DEFAULT_ITERATIONS, {}).get("fit_seconds", np.polyval(line, DEFAULT_ITERATIONS))


@compiled
def evaluations(likelihood: Any, subtype: Any, batches: Any, z: Any) -> Any:
    """The data term of every batch, at each of many z."""
    return jax.lax.map(lambda z: jax.lax.map(partial(likelihood.log_data, subtype, z), batches), z)


def iteration_cost(visits: pd.DataFrame, fit: dcm.Fit) -> tuple[float, float]:
    """Seconds for one iteration, and for one bare evaluation of the likelihood."""
    estimator, fitted = search_for(make_task(visits, PLAIN)).estimator, fit.model.fitted
    patience = Patience(least=100, most=100, average=False)
    iterate = partial(estimator.estimate, Start(fitted.parameters), 3, patience)
    packed = estimator.panel.pack()
    z = np.random.default_rng(SEED).normal(size=(200, packed.slots.shape[1], 5))
    evaluate = partial(
        evaluations, fitted.likelihood, fitted.subtypes.unstack()[0], packed.batches, z
    )
    return min(seconds(iterate) for _ in range(3)) / 100, min(
        seconds(evaluate) for _ in range(3)
    ) / 200


def joint_rows(shared: Path, iterations: tuple[int, int]) -> list[tuple[str, float, float]]:
    small = pd.read_csv(shared / "data/leaspy/simulated_data_for_joint.csv", sep=";")
    large = cohorts.simulate("clinic", SEED, 1000)[0].iloc[:, :6].dropna(thresh=3)
    by_subject = large.groupby("id")
    large["EVENT_TIME"] = by_subject.age.transform("max") + 0.5
    large["EVENT_BOOL"] = (by_subject.f1.transform("max") > 0.8).astype(int)
    rows = []
    for name, table in (("Leaspy's 17 subjects", small), ("1,000 subjects", large)):
        runs = {n: leaspy(table, sources=2, iterations=n, kind="joint") for n in iterations}
        fit = partial(dcm.fit, table, event="EVENT_TIME,EVENT_BOOL", sources=2, **PLAIN)
        ours = median([seconds(fit) for _ in range(4)][1:])
        rows.append((f"A repeated joint fit, {name}", ours, default_seconds(runs)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--whole", action="store_true", help="run Leaspy's default fit to its end")
    run = study(__file__, parser)
    visits, _, truth = cohorts.simulate("clinic", SEED)
    lengths = (
        [20, 40] if run.quick else [100, 300, 1000] + [DEFAULT_ITERATIONS] * run.arguments.whole
    )
    few = visits[visits.id.isin(visits.id.unique()[:30])]
    repeats = range(1 if run.quick else REPEATS)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, design, seed in (("a", "clinic", 0), ("b", "clinic", 1), ("c", "clinic2", 0)):
            cohorts.simulate(design, SEED + seed)[0].to_csv(folder / f"{file}.csv", index=False)

        def whole(file: str, *flags: str, cache: Path | None = None) -> Any:
            return command(["fit", folder / f"{file}.csv", f"--out={folder}/out", *flags], cache)

        # By turns, since a shared machine's speed drifts.
        runs, cold = {}, []
        for n in lengths:
            cold += [whole("a", *FLAGS, "--sources=3") for _ in repeats[:3]]
            runs[n] = leaspy(visits, few if n == lengths[-1] else None, sources=3, iterations=n)
        cold += [whole("a", *FLAGS, "--sources=3") for _ in repeats[:3]]
        whole("a", *FLAGS, "--sources=3", cache=folder)
        cached = [whole("b", *FLAGS, "--sources=3", cache=folder).seconds for _ in repeats]
        defaults = [whole("a").seconds for _ in repeats[:3]]
        search = whole("c", *FLAGS, "--subtypes=1-4").seconds

    theirs, fit = default_seconds(runs), dcm.fit(visits, sources=3, **PLAIN)
    warm = median(seconds(partial(dcm.fit, visits, sources=3, **PLAIN)) for _ in repeats)
    crowd = cohorts.draw_subjects(
        cohorts.replace(cohorts.DESIGNS["clinic"], subjects=10_000),
        truth,
        np.random.default_rng(SEED),
    )[0]
    personalise = median([seconds(partial(fit.model.personalize, crowd)) for _ in range(4)][1:])
    rows = [
        ("`dcm fit`, whole process, nothing cached", median(x.seconds for x in cold), theirs),
        ("The same with no options: ranges, outcomes and sources chosen", median(defaults), theirs),
        ("`dcm fit` again, on another cohort", median(cached), theirs),
        ("A repeated fit in one process", warm, theirs),
        (
            "Personalising 10,000 subjects, once compiled",
            personalise,
            runs[lengths[-1]]["personalize_seconds"] * 10_000 / 30,
        ),
        ("`--sources auto --subtypes 1-4` on `clinic2`, nothing cached", search, theirs),
        *joint_rows(run.shared, (20, 40) if run.quick else (50, 350)),
    ]
    table = pd.DataFrame(rows, columns=["Work", "dcm, s", "Leaspy, s"])
    table["Times faster"] = (table["Leaspy, s"] / table["dcm, s"]).round().astype(int)

    def score(model: Any) -> float:
        return referee.score(visits, dcm.load(model).to_dict()).log_likelihood.sum()

    true, ours = score(truth), score(fit.model)
    curve = [(x["fit_seconds"], score(x["model"]) - true) for x in runs.values()]
    axes = (figure := Figure((6.4, 3.8), layout="constrained")).subplots()
    axes.plot(
        *zip(*curve, strict=True), "o-", color="#D55E00", label="Leaspy, by number of iterations"
    )
    axes.plot(
        [warm, rows[0][1]], [ours - true] * 2, "s", color="#0072B2", label="dcm, warm and cold"
    )
    axes.axhline(0, color="grey", lw=0.8)
    axes.set(xscale="log", xlabel="Seconds", ylabel="Log-likelihood less the truth's")
    axes.set_yscale("symlog", linthresh=10)
    axes.legend()
    iteration, bare = iteration_cost(visits, fit)
    measured = (
        "was run to its end"
        if DEFAULT_ITERATIONS in runs
        else f"is extrapolated from runs of {', '.join(map(str, runs))}"
    )
    run.write(
        "Speed beside Leaspy 2.1.0",
        "Wall times on `clinic` (1,095 subjects, 8 features), with `--range 0:1 --outcome gaussian "
        "--sources 3` unless stated; dcm's are medians, but for the search. Leaspy's default fit "
        f"of 10,000 iterations {measured}, and excludes its imports. Its joint fits are "
        "extrapolated from two short runs, and its point estimates from 30 subjects.",
        table.round({"dcm, s": 2, "Leaspy, s": 0}),
        f"The {len(cold)} cold fits took from {min(x.seconds for x in cold):.1f} to "
        f"{max(x.seconds for x in cold):.1f} s, and at most "
        f"{max(x.megabytes for x in cold):.0f} MB. The referee scores the fit "
        f"{ours - true:+.1f} against the truth, and Leaspy's {lengths[-1]:,} iterations "
        f"{curve[-1][1]:+.1f}. It takes {fit.summary['n_iterations']} iterations of "
        f"{1000 * iteration:.1f} ms, each as long as {iteration / bare:.0f} bare evaluations of "
        f"the likelihood ({1000 * bare:.2f} ms).",
        seeds=f"{SEED} and {SEED + 1} for cohorts, 0 for fits",
        figure=figure,
    )


if __name__ == "__main__":
    main()
