"""Whether visits look as the model says they should. Both checks serve any outcome."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from dcm.analyses.fitted import Fitted
from dcm.analyses.simulate import draw_panel
from dcm.core.curves import observe
from dcm.inference.panel import Panel
from dcm.inference.posterior import Posterior

FARTHEST, N_HALVINGS, TIE = 5.0, 9, 1e-9
N_REPLICATES, MOST_BINS, VISITS_PER_BIN, FEWEST_VALUES = 80, 6, 60, 5
PERCENTILES = (10, 50, 90)
NEGLIGIBLE = 0.02  # of the range; whole-number scores miss a percentile by about as much


def quantile_residuals(fitted: Fitted, panel: Panel, posterior: Posterior) -> np.ndarray:
    """Dunn and Smyth's randomised residuals (v, d), at one posterior draw of each subject.

    At a draw they are standard normal, where at the posterior mean they would be too small.
    Each is given the subject's earlier values.
    """
    rng, values = np.random.default_rng(0), panel.values
    subtype, effects = posterior.resample(64)
    chosen = panel.subject, rng.integers(64, size=panel.n_subjects)[panel.subject]
    earlier = panel.histories(panel.subject, panel.times, "left")
    (points,) = fitted.foreseen(earlier, subtype[chosen][:, None], effects[chosen][:, None])

    def share_below(limits: np.ndarray) -> np.ndarray:
        deviates = np.zeros(values.shape)
        for step in FARTHEST / 2 ** np.arange(1, N_HALVINGS + 1):
            found = fitted.evaluate(observe, points, ndtr(deviates))
            deviates += np.where(found < limits, step, -step)
        return ndtr(deviates)

    side = 0 if panel.side is None else panel.side
    low = np.where(side < 0, ndtr(-FARTHEST), share_below(values - TIE))
    high = np.where(side > 0, ndtr(FARTHEST), share_below(values + TIE))
    return np.where(np.isnan(values), np.nan, ndtri(low + (high - low) * rng.random(values.shape)))


class PredictiveCheck(NamedTuple):
    """Percentiles within bins of time, in the user's units. For a feature in levels, its mean."""

    times: np.ndarray  # (b,)
    observed: np.ndarray  # (3, b, d), NaN where there are too few values
    low: np.ndarray  # the ends of their 95% range over simulated cohorts
    high: np.ndarray
    misfit: np.ndarray  # (d,) root mean square of the gaps, each over what chance would give


def predictive_check(fitted: Fitted, panel: Panel) -> PredictiveCheck:
    """Simulate new subjects at the cohort's own times, with its covariates and missing values."""
    plan = panel.take(np.tile(np.arange(panel.n_subjects), N_REPLICATES))
    rng = np.random.default_rng(0)
    drawn = draw_panel(rng, fitted, plan)[0].values
    drawn = drawn.reshape(N_REPLICATES, *panel.values.shape)
    if panel.side is not None:  # a limit of detection holds for the simulated values too
        for way, clip in ((1, np.minimum), (-1, np.maximum)):
            limits = np.where(panel.side == way, way * panel.values, -np.inf).max(0)
            drawn = clip(drawn, way * np.where(np.isfinite(limits), limits, np.inf))
    cohorts = fitted.from_unit(np.concatenate([panel.values[None], drawn]))

    n_bins = np.clip(len(panel.times) // VISITS_PER_BIN, 1, MOST_BINS)
    edges = np.quantile(panel.times, np.arange(1, n_bins) / n_bins)
    home = np.searchsorted(edges, panel.times)
    bins = [home == b for b in np.unique(home)]
    found = np.full((3, len(cohorts), len(bins), panel.values.shape[1]), np.nan)
    for k, feature in enumerate(fitted.schema.features):
        for b, rows in enumerate(bins):
            values = cohorts[:, rows & ~np.isnan(panel.values[:, k]), k]
            if values.shape[1] >= FEWEST_VALUES and feature.levels:
                found[1, :, b, k] = values.mean(1)
            elif values.shape[1] >= FEWEST_VALUES:
                found[..., b, k] = np.percentile(values, PERCENTILES, 1)
    low, high = np.quantile(found[:, 1:], [0.025, 0.975], 1)
    times = fitted.to_user([np.median(panel.times[rows]) for rows in bins])
    unit = fitted.schema.to_unit(found)
    gaps = (unit[:, 0] - unit[:, 1:].mean(1)) / np.hypot(unit[:, 1:].std(1), NEGLIGIBLE)
    squares = np.nansum(gaps**2, (0, 1)) / np.maximum(np.isfinite(gaps).sum((0, 1)), 1)
    return PredictiveCheck(times, found[:, 0], low, high, np.sqrt(squares))
