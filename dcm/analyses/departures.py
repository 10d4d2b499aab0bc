"""Forecasts for a patient who is beyond every curve of the model."""

from typing import Any

import numpy as np
import pandas as pd

from dcm.analyses.draws import Draws
from dcm.analyses.fitted import Fitted
from dcm.core.curves import observe
from dcm.tables import Visits

FEW = 16  # draws, which place a subject's curve well enough
# A value departs from its curve past this quantile of the noise, and wholly so a quarter further.
FAR_SHARE, RAMP = 0.9999, 0.25
# A subject's own spread can explain any value. It is not trusted to, beyond all that was fitted.
BEYOND_SHARE = 0.9
LONE = 1 / 3  # the chance that a departure lasts, if the value before it showed none


def departures(
    fitted: Fitted, visits: Visits, draws: Draws, subject: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """For each row and feature, a shift on the unit scale and the chance that it holds.

    A curve has asymptotes, and a patient can be beyond them. Where the latest value is further from
    the subject's curve than noise can explain, the forecast keeps that distance.
    """
    own, d = visits.take(draws.rows), visits.values.shape[1]
    few = draws.thinned(FEW)
    histories = fitted.panel(own).histories(own.subject, fitted.to_core(own.times))
    (points,) = fitted.foreseen(histories, *few.of(own.subject, draws.rows[own.subject])[1:])

    def quantile(share: float) -> np.ndarray:
        found: Any = fitted.evaluate(observe, points, np.full((len(points.z), 1), share))
        return np.median(found.reshape(len(own.times), -1, d), 1)

    low, high = quantile(1 - FAR_SHARE), quantile(FAR_SHARE)
    if "spread" in fitted.parts and (beyond := _is_beyond(fitted, own.values)).any():
        low = np.where(beyond, quantile(1 - BEYOND_SHARE), low)
        high = np.where(beyond, quantile(BEYOND_SHARE), high)
    shift = own.values - (low + high) / 2
    counts = np.array([not feature.levels for feature in fitted.schema.features])
    counts = counts if own.side is None else counts & (own.side * shift >= 0)
    distance = pd.DataFrame(2 * shift * counts / (high - low + 1e-12))
    before = distance.groupby(own.subject).ffill().groupby(own.subject).shift()
    chance = ((distance.abs() - 1) / RAMP).clip(0, 1) * np.where(before / distance < RAMP, LONE, 1)
    known = pd.DataFrame(np.c_[shift, chance]).groupby(own.subject).ffill().fillna(0).to_numpy()

    # NumPy orders complex numbers by their real part first.
    whose = draws.rows[own.subject]
    latest = np.searchsorted(whose + 1j * own.times, subject + 1j * times, "right") - 1
    return np.stack(np.hsplit(known[np.maximum(latest, np.searchsorted(whose, subject))], 2))


def _is_beyond(fitted: Fitted, values: np.ndarray) -> np.ndarray:
    """Whether each value is outside those of the fitted cohort, and no expected outlier."""
    features = fitted.schema.features
    ends = np.sort([f.to_unit(np.array([f.low, f.high], float)) for f in features])
    is_robust = np.array([f.outcome == "student" for f in features])
    return ((values < ends[:, 0]) | (values > ends[:, 1])) & ~is_robust
