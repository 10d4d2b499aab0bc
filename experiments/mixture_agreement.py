"""Whether seeds agree on the subtypes, and with the truth, in dcm and in Leaspy's mixture."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import dcm
from experiments import cohorts
from experiments import mixture_truth as truth
from experiments.mixture_starts import SUBTYPES
from experiments.output import Study, study
from experiments.outside import has_leaspy, leaspy

LEASPY_ITERATIONS, LEASPY_SEEDS = 1000, 2


class Case(NamedTuple):
    name: str
    visits: pd.DataFrame  # the id, the time and the features
    subtypes: int
    labels: pd.Series | None = None

    @property
    def leaspy_job(self) -> dict[str, Any]:
        return {"kind": "mixture", "clusters": self.subtypes, "sources": 2}


def cases(page: Study) -> Iterator[Case]:
    if page.quick:
        small = truth.simulate(SUBTYPES, 128, 0)
        yield Case("small", small.visits, 2, small.effects["true_subtype"])
        return
    visits, effects, _ = cohorts.simulate("clinic2", 0)
    yield Case("clinic2", visits, 2, effects["subtype"])
    path = page.shared / "data/leaspy/simulated_data_for_mixture.csv"
    table = pd.read_csv(path, sep=";", decimal=",", encoding="utf-8-sig")
    yield Case("Leaspy's example", table.assign(ID=table["ID"].ffill()), 3)


def judge(case: Case, by: str, labels: list[Any]) -> dict[str, Any]:
    between = [adjusted_rand_score(*pair) for pair in combinations(labels, 2)]
    row = {"cohort": case.name, "by": by, "seeds": len(labels)}
    row["least agreement between seeds"] = round(min(between), 3)
    if case.labels is not None:
        accuracy = np.mean([adjusted_rand_score(case.labels, x) for x in labels])
        row["mean agreement with the truth"] = round(accuracy, 3)
    return row


def main() -> None:
    page, rows = study(__file__), []
    seeds = 2 if page.quick else 5
    for case in cases(page):
        for by, share in (("dcm", ()), ("dcm, `--share trajectory,noise`", "trajectory,noise")):
            if not share or case.labels is None:
                table = dcm.sweep(
                    case.visits,
                    seeds=seeds,
                    measure=lambda fit, _: {"labels": fit.subjects["subtype"].tolist()},
                    sources=2,
                    subtypes=case.subtypes,
                    share=share,
                    **truth.PLAIN,
                )
                spread = round(np.ptp(table["log_likelihood"]), 1)
                row = judge(case, by, table["labels"].tolist())
                rows.append(row | {"range of log-likelihoods": spread})
        if has_leaspy() and not page.quick:
            job: dict[str, Any] = case.leaspy_job | {"iterations": LEASPY_ITERATIONS}
            runs = [leaspy(case.visits, seed=s, **job) for s in range(LEASPY_SEEDS)]
            ids = case.visits.iloc[:, 0].unique()
            rows.append(judge(case, "Leaspy", [[run["labels"][x] for x in ids] for run in runs]))
    page.write(
        "Agreement between seeds, against Leaspy's mixture",
        "Agreement is the adjusted Rand index of the likeliest subtypes: 1 if they are the same, "
        "0 by chance. `clinic2` (seed 0) has two subtypes that differ in their slopes, which "
        "Leaspy's mixture cannot express. Leaspy's example, `simulated_data_for_mixture.csv`, has "
        "no labels and is fitted with three subtypes, as Leaspy does. All fits have two sources. "
        f"Leaspy 2.1.0 runs {LEASPY_ITERATIONS:,} iterations, a tenth of its default, and its "
        "labels come from its last sampled effects. Times are in [mixture.md](mixture.md).",
        pd.DataFrame(rows),
        seeds="from 0",
    )


if __name__ == "__main__":
    main()
