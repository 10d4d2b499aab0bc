"""What `--allow auto` costs where the papers' model is true."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

import dcm
from experiments import cohorts, lookalikes
from experiments.output import study
from scripts.timing import command, seconds

FIRST_SEED = 5000
DESIGNS: dict[str, dict[str, Any]] = {
    "univariate": {},
    "clinic": {},
    "clinic2": {"subtypes": 2, "sources": 2},
    "tidy lookalike": {},
}


def visits_of(design: str, seed: int) -> pd.DataFrame:
    if design in cohorts.DESIGNS:
        return cohorts.simulate(design, seed)[0]
    return lookalikes.simulate(1, [], seed, 300).visits


def cold_ratio(visits: pd.DataFrame, options: dict[str, Any], repeats: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        visits.to_csv(file := Path(folder, "visits.csv"), index=False)
        flags = [f"--{name}={value}" for name, value in options.items()]
        fit = ["fit", file, "--range=0:1", "--out", Path(folder, "fit"), *flags, "--allow"]
        return median(
            command([*fit, "auto"]).seconds / command([*fit, "none"]).seconds
            for _ in range(repeats)
        )


def measure(design: str, n_cohorts: int, repeats: int) -> dict[str, Any]:
    options, ratios, n_added = DESIGNS[design], [], 0
    for seed in range(FIRST_SEED, FIRST_SEED + n_cohorts):
        fit = partial(dcm.fit, visits_of(design, seed), ranges=(0, 1), quiet=True, **options)
        n_added += bool(fit().summary["allowed"])
        ratios.append(seconds(fit) / seconds(partial(fit, allow="none")))
    return {
        "Design": design,
        "Cohorts": n_cohorts,
        "With a part": n_added,
        "Warm, auto / none": round(median(ratios), 2),
        "Cold, auto / none": round(cold_ratio(visits_of(design, FIRST_SEED), options, repeats), 2),
    }


def main() -> None:
    run = study(__file__)
    n_cohorts, repeats = (2, 1) if run.quick else (25, 3)
    run.write(
        "The default on tidy cohorts",
        "Cohorts are simulated from the papers' model, so any part is a false alarm. Ratios of "
        f"time are medians: of all the cohorts in one process, and of {repeats} pairs of whole "
        "commands on the first, with nothing cached.",
        pd.DataFrame(measure(design, n_cohorts, repeats) for design in DESIGNS),
        seeds=f"{FIRST_SEED} to {FIRST_SEED + n_cohorts - 1}",
    )


if __name__ == "__main__":
    main()
