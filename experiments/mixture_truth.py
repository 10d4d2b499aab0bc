"""Cohorts like those of the mixture paper's section 4.1, and how a fit to one is judged."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import dcm

SIGMA_TAU, SIGMA_XI, NOISE = 2.0, 0.1, 0.01
PLAIN: dict[str, Any] = {"allow": "none", "ranges": (0, 1), "outcome": "gaussian"}


class Simulated(NamedTuple):
    model: dcm.Model
    visits: pd.DataFrame
    effects: pd.DataFrame  # each subject's true_subtype, true_tau and true_xi


def subtype(t0: float, log_v0: Any, log_g: Any, shifts: Any = ((),)) -> dict[str, Any]:
    """`shifts` are on the logit scale, and are made orthogonal to the velocity there."""
    p0, v0, shifts = 1 / (1 + np.exp(log_g)), np.exp(log_v0), np.array(shifts)
    rate = v0 / (p0 * (1 - p0))
    shifts -= np.outer(rate, rate @ shifts) / (rate @ rate)
    spreads = {"sigma_tau": SIGMA_TAU, "sigma_xi": SIGMA_XI, "noise_std": [NOISE] * len(p0)}
    mixing = shifts * (p0 * (1 - p0))[:, None]
    return {"weight": 0.5, "t0": t0, "p0": p0, "v0": v0, "mixing_matrix": mixing} | spreads


def simulate(subtypes: list[dict[str, Any]], subjects: int, seed: int) -> Simulated:
    names = [f"y{k + 1}" for k in range(len(subtypes[0]["p0"]))]
    ends = {"best": [0] * len(names), "worst": [1] * len(names)}
    model = dcm.load({"features": names, "subtypes": subtypes} | ends)
    table = model.simulate(subjects, seed, visits=7, interval=0.7, effects=True)
    effects = table.groupby("id", sort=False).first().filter(like="true_")
    return Simulated(model, table[["id", "age", *names]], effects)


def signed_auc(labels: pd.Series, subjects: pd.DataFrame) -> float:
    """Below one half where the subtypes are numbered the other way round."""
    return float(roc_auc_score(np.asarray(labels) == 1, subjects["p_subtype_1"]))


def auc(labels: pd.Series, subjects: pd.DataFrame) -> float:
    return 0.5 + abs(signed_auc(labels, subjects) - 0.5)


def ceiling(cohort: Simulated) -> float:
    """The AUC of the true parameters."""
    return auc(cohort.effects["true_subtype"], cohort.model.personalize(cohort.visits))
