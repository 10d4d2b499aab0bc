"""Where a fit starts."""

import numpy as np

from dcm.cohort import Cohort
from dcm.geometry import Geometry
from dcm.model.parameters import Parameters


def from_moments(cohort: Cohort, geometry: Geometry, n_sources: int) -> Parameters:
    """One subtype, from the subjects' mean scores and the slopes within subjects."""
    seen = ~np.isnan(cohort.values)
    scores = geometry.chart(np.clip(np.where(seen, cohort.values, 0.5), 0.03, 0.97))
    weight = seen * geometry.slope(scores) ** 2
    mass = cohort.total(weight)

    def within(per_visit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = cohort.total(weight * per_visit) / np.maximum(mass, 1e-12)
        return means, per_visit - means[cohort.subject]

    (mean_scores, changes), (_, elapsed) = within(scores), within(cohort.times[:, None])
    measured = mass > 0
    level = mean_scores.sum(0) / np.maximum(measured.sum(0), 1)
    deviations = measured * (mean_scores - level)
    spread = np.sqrt((deviations**2).sum(0) / np.maximum(measured.sum(0), 1)) + 0.1

    # A slope too shallow to explain the spread between subjects is more likely a noisy one.
    rate = (weight * changes * elapsed).sum(0) / ((weight * elapsed**2).sum(0) + 1e-9)
    rate = np.maximum(rate, spread * max(0.3 * np.median(rate / spread), 0.1))
    stage = deviations @ rate / (measured @ rate**2)
    residuals = measured * (deviations - np.outer(stage, rate))
    variances, axes = np.linalg.eigh(residuals.T @ residuals / cohort.n_subjects)
    shifts = (axes * np.sqrt(np.maximum(variances, 1e-3)))[:, ::-1][:, :n_sources]
    shifts *= np.where(np.sqrt(np.arange(len(rate)) + 1) @ shifts < 0, -1, 1)

    repeats = seen.sum(0) - measured.sum(0)
    noise = np.sqrt(((weight * (changes - rate * elapsed) ** 2).sum(0) + 0.01) / (repeats + 1))
    onsets = cohort.centres - stage
    return Parameters(
        level=level[None],
        log_rate=np.log(rate)[None],
        shifts=shifts[None],
        ends=None,
        log_noise=np.log(noise)[None],
        mean=np.r_[onsets.mean(), np.zeros(1 + n_sources)][None],
        log_sigma=np.log([[onsets.std() + 0.05, 0.5]]),
        log_weight=np.zeros(1),
    )
