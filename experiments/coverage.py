"""How often the 95% intervals of `dcm.uncertainty` hold the truth, over simulated cohorts."""

import argparse
import logging
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes
from scipy.special import expit

import dcm
from experiments import mixture_truth
from experiments.output import study

FEATURES = ["a", "b", "c", "d"]
SHIFTS = np.array([[0.5, 0.1], [0.2, -0.4], [-0.5, 0.2], [-0.2, 0.3]])


def subtype(weight: float, t0: float, level: list[float], rate: list[float]) -> dict[str, Any]:
    p0 = expit(level)
    own = mixture_truth.subtype(t0, np.log(rate * p0 * (1 - p0)), np.negative(level), SHIFTS)
    spreads = {"sigma_tau": 6.0, "sigma_xi": 0.5, "noise_std": [0.04, 0.05, 0.03, 0.04]}
    return own | spreads | {"weight": weight}


FIRST = subtype(0.6, 73, [-0.4, -0.9, -1.5, -1.0], [0.34, 0.26, 0.16, 0.22])
SECOND = subtype(0.4, 70, [-1.2, -1.1, -0.6, -0.8], [0.19, 0.21, 0.33, 0.27])
DESIGNS = {"plain": (300, [FIRST]), "two subtypes": (500, [FIRST, SECOND])}


def facing(truth: list[dict[str, Any]], fitted: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The true subtypes in the order of the fitted ones, with their sources turned to match."""

    def chart(own: dict[str, Any], name: str) -> np.ndarray:
        p0 = np.array(own["p0"])
        return (np.array(own[name]).T / (p0 * (1 - p0))).T

    def distance(order: list[dict[str, Any]]) -> float:
        pairs = zip(order, fitted, strict=True)
        return sum(np.abs(np.log(chart(a, "v0") / chart(b, "v0"))).sum() for a, b in pairs)

    turned = []
    for true, found in zip(min(truth, truth[::-1], key=distance), fitted, strict=True):
        turn = orthogonal_procrustes(chart(true, "mixing_matrix"), chart(found, "mixing_matrix"))[0]
        turned.append(true | {"mixing_matrix": true["mixing_matrix"] @ turn})
    return turned


def true_value(truth: list[dict[str, Any]], row: Any) -> float:
    own = truth[row.subtype - 1]
    p0 = own["p0"]
    halfway = dict(
        zip(FEATURES, own["t0"] - np.log(p0 / (1 - p0)) * p0 * (1 - p0) / own["v0"], strict=True)
    )
    if row.parameter == "crossing_time":
        return halfway[row.feature]
    if row.parameter == "lead_time":
        return halfway[row.term] - halfway[row.feature]
    value = np.array(own[row.parameter])
    value = value[FEATURES.index(row.feature)] if row.feature else value
    return float(value[int(row.term[-1]) - 1] if row.term else value)


def one_cohort(subjects: int, truth: list[dict[str, Any]], seed: int) -> pd.DataFrame:
    scale = {"features": FEATURES, "best": [0] * 4, "worst": [1] * 4}
    visits = dcm.load(scale | {"subtypes": truth}).simulate(subjects, seed, visits=5, interval=1)
    options = {"ranges": (0, 1), "outcome": "gaussian", "sources": 2, "quiet": True}
    model = dcm.fit(visits, subtypes=len(truth), seed=seed, allow="none", **options).model
    table = dcm.uncertainty(model, visits).query("parameter != 'order'")
    turned = facing(truth, model.to_dict()["subtypes"])
    true = np.array([true_value(turned, row) for row in table.itertuples()])
    covered = (table.lower <= true) & (true <= table.upper)
    return table.assign(seed=seed, covered=covered, z=(table.estimate - true) / table.se)


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Intervals from one cohort are not independent, so errors come from the cohorts' spread."""
    is_derived = rows.parameter.str.endswith("_time")
    lines = []
    for name, own in [
        ("**all parameters**", rows[~is_derived]),
        *rows.groupby("parameter", sort=False),
    ]:
        by_cohort = own.groupby("seed").covered.mean()
        lines.append(
            {
                "Parameter": name,
                "Intervals": len(own),
                "Coverage, %": round(100 * own.covered.mean(), 1),
                "Its standard error": round(100 * by_cohort.std() / len(by_cohort) ** 0.5, 1),
                "Error / se, mean": round(own.z.mean(), 2),
                "Error / se, SD": round(own.z.std(), 2),
                "Not identified": int((~own.identified).sum()),
            }
        )
    return pd.DataFrame(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    run = study(__file__, parser)
    logging.getLogger("dcm").setLevel("ERROR")
    first = run.arguments.first_seed
    seeds = range(first, first + (2 if run.quick else run.arguments.cohorts))
    blocks: list[str | pd.DataFrame] = []
    for name, (subjects, truth) in DESIGNS.items():
        rows = pd.concat([one_cohort(subjects, truth, seed) for seed in seeds])
        blocks += [f"## {name.capitalize()}: {subjects} subjects", summary(rows)]
    run.write(
        "Coverage of the 95% intervals",
        f"{len(seeds)} cohorts of each design are simulated from one logistic model with 4 "
        "features, 2 sources and 5 yearly visits on average, then fitted with the true numbers of "
        "sources and subtypes. Intervals come from the observed information. Every cohort counts, "
        "and so does an interval marked as not identified. The true sources are rotated to the "
        "estimate. `crossing_time` and `lead_time` are derived, and are not in the first row.",
        *blocks,
        seeds=f"{seeds[0]} to {seeds[-1]}",
    )


if __name__ == "__main__":
    main()
