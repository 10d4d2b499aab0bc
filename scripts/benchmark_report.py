"""The time and size of a report, against a cold fit of the same table."""

import tempfile
from pathlib import Path

import pandas as pd

from dcm.analyses.demo import demo_visits
from experiments import cohorts
from experiments.output import study
from scripts.timing import command

SEED, MANY = 3000, 100_000


def measure(name: str, visits: pd.DataFrame, repeats: int, *options: object) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        data, page = folder / "visits.csv", folder / "report.html"
        visits.to_csv(data, index=False)
        fit = ("fit", data, "--out", folder, "--subtypes", 2, *options)
        report = ("report", folder / "model.json", data, "--out", page)
        seconds = pd.DataFrame(
            [(command(fit).seconds, command(report).seconds) for _ in range(repeats)]
        ).median()
        return {
            "cohort": name,
            "subjects": visits["id"].nunique(),
            "runs": repeats,
            "fit, s": round(seconds[0], 1),
            "report, s": round(seconds[1], 1),
            "page, MB": round(page.stat().st_size / 1e6, 2),
        }


def main() -> None:
    run = study(__file__)
    if run.quick:
        rows = [measure("demo", demo_visits(60), 1, "--sources", 1)]
    else:
        options = ("--sources", 2, "--range", "0:1")
        rows = [
            measure("clinic2", cohorts.simulate("clinic2", SEED, subjects)[0], repeats, *options)
            for subjects, repeats in ((None, 3), (MANY, 1))
        ]
    run.write(
        "The time and size of a report",
        "Median wall time of `dcm fit`, given the true numbers of subtypes and sources, and of "
        "`dcm report`. Each runs in a new process with an empty compilation cache.",
        pd.DataFrame(rows),
        seeds="0" if run.quick else f"{SEED} for the cohorts, 0 for the fits",
    )


if __name__ == "__main__":
    main()
