"""Whether a visit is likelier to be a subject's last if its values are worse, or better."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, expit, logit

from dcm.inference.panel import Panel

MOST_SUBJECTS = 5000
N_PERIODS = 10  # of time since entry, each with its own rate of leaving
SLOPE_SCALE = 0.3  # of the prior, in log-odds for each standard deviation of a feature
N_STEPS = 8  # of Newton's method


def fit_dropout(panel: Panel, level: float) -> tuple[float, ...]:
    """The log-hazard of leaving at a visit whose values are all 0, then its slope by each.

    It is empty unless a score test of the slopes has p under the `level`.
    """
    panel = panel.spaced(MOST_SUBJECTS)
    values, is_last = _recent_values(panel), np.diff(panel.subject, append=-1) != 0
    centre, spread = values.mean(0), values.std(0) + 1e-9
    periods = _periods(panel)
    design, k = np.c_[periods, (values - centre) / spread], periods.shape[1]
    precision = np.r_[np.full(k, 1e-3), np.full(len(centre), SLOPE_SCALE**-2)]
    x = np.r_[logit((is_last @ periods + 0.01) / (periods.sum(0) + 0.02)), 0 * centre]
    for index in range(N_STEPS):
        chance = expit(design @ x)
        gradient = (is_last - chance) @ design - precision * x
        curvature = design.T * (chance * (1 - chance)) @ design + np.diag(precision)
        x += (step := np.linalg.solve(curvature, gradient))
        if index == 0 and chdtrc(len(centre), gradient[k:] @ step[k:]) > level:
            return ()
    slopes = x[k:] / spread
    # Everyone leaves when a study ends, which says nothing of them. So only those who stayed count.
    rate = chance[~is_last].mean() / np.exp((values[~is_last] - centre) @ slopes).mean()
    return float(np.log(rate) - centre @ slopes), *slopes.tolist()


def _recent_values(panel: Panel) -> np.ndarray:
    """The mean of each feature's last two, which has less noise than one."""
    now = pd.DataFrame(panel.values).groupby(panel.subject).ffill()
    now = now.fillna(now.mean().fillna(0))
    return (now + now.groupby(panel.subject).shift().fillna(now)).to_numpy() / 2


def _periods(panel: Panel) -> np.ndarray:
    """(v, periods) 1 for each visit's own."""
    elapsed = panel.elapsed.round(6)
    edges = np.unique(np.quantile(elapsed, np.arange(N_PERIODS) / N_PERIODS, method="lower"))
    return np.eye(len(edges))[np.searchsorted(edges, elapsed, "right") - 1]
