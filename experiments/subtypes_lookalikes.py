"""Whether the default search finds subtypes when they exist in untidy cohorts, and only then."""

import argparse
import logging
from typing import Any, NamedTuple

import pandas as pd
from sklearn.metrics import adjusted_rand_score

import dcm
from experiments.lookalikes import DEPARTURES, GAP, UNMODELLED, simulate
from experiments.output import in_processes, study


class Case(NamedTuple):
    subtypes: int
    departures: str  # with "all" for those that the model has parts for
    subjects: int = 600
    gap: float = GAP


GROUPS = {
    "alone": [Case(1, name) for name in DEPARTURES],
    "together": [Case(count, "all") for count in (1, 2, 3)],
    "unmodelled": [Case(1, f"all,{name}") for name in UNMODELLED],
    "large": [Case(1, "all", 6000)],
    "detection": [Case(2, "all", n, gap) for gap in (1.0, 1.5, GAP) for n in (75, 150, 300)],
}


def one_cohort(job: tuple[Case, int]) -> dict[str, Any]:
    logging.getLogger("dcm").setLevel("ERROR")
    case, seed = job
    names = case.departures.replace("all", ",".join(DEPARTURES)).split(",")
    visits, truth, _ = simulate(case.subtypes, names, seed, case.subjects, gap=case.gap)
    real = list(visits.columns[2:])
    fit = dcm.fit(visits, ranges=(0, 1), subtypes="auto", keep_extremes=real, quiet=True)
    return case._asdict() | {
        "found": fit.summary["n_subtypes"],
        "right": fit.summary["n_subtypes"] == case.subtypes,
        "undecided": "too few" in fit.summary["verdict"]["kind"],
        "rand": adjusted_rand_score(truth[fit.subjects.id], fit.subjects.subtype),
    }


def summary(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = (
        pd.DataFrame(rows)
        .groupby(list(Case._fields), sort=False)
        .agg(
            **{
                "found, by seed": ("found", lambda x: " ".join(map(str, x))),
                "right": ("right", lambda x: f"{x.sum()} of {len(x)}"),
                "too few data": ("undecided", "sum"),
                "median ARI": ("rand", "median"),
            }
        )
    )
    table.loc[table.index.get_level_values("subtypes") == 1, "median ARI"] = None
    return table.round(2).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; default: all")
    parser.add_argument("--seeds", type=int, default=20, help="of each case")
    parser.add_argument("--jobs", type=int, default=1, help="cohorts to run at once")
    run = study(__file__, parser)
    given = run.arguments
    if not set(given.groups) <= set(GROUPS):
        parser.error(f"the groups are {', '.join(GROUPS)}")
    cases = [case for name in given.groups or GROUPS for case in GROUPS[name]]
    seeds = range(100, 100 + given.seeds)
    jobs = [(Case(2, "all", 150), 0)] if run.quick else [(x, s) for x in cases for s in seeds]
    run.write(
        "Subtypes in untidy cohorts",
        "Cohorts come from `experiments/lookalikes.py`, and are fitted with their range and "
        "`--subtypes auto`. `gap` is the distance between subtypes in logits, where the source's "
        "standard deviation is 0.45. The adjusted Rand index (ARI) compares the likeliest subtypes "
        "with the true ones.",
        summary(in_processes(one_cohort, jobs, given.jobs)),
        seeds=f"{seeds[0]} to {seeds[-1]} for the cohorts, 0 for the fits",
    )


if __name__ == "__main__":
    main()
