"""A first guess at one trajectory, from the subjects' mean scores and their own slopes."""

import numpy as np

from dcm.core import Parameters
from dcm.core.correlated import N_LAW, N_TRANSFORM, Correlated
from dcm.core.effects import ONSET
from dcm.core.likelihood import Likelihood
from dcm.inference.panel import Panel
from dcm.outcomes import Ordinal
from dcm.search.structure import ABSENT

MOST_SUBJECTS = 20_000
INSIDE = 0.03, 0.97  # values are held off the asymptotes, where the chart is infinite
LEAST_SIGMA_TAU, SIGMA_XI = 0.05, 0.5  # a start that is too wide is the safer one


def from_moments(likelihood: Likelihood, panel: Panel, n_sources: int) -> Parameters:
    n_causes = 0 if panel.events is None else int(panel.events[:, 1].max())
    panel = panel.spaced(MOST_SUBJECTS)
    geometry, seen = likelihood.geometry, ~np.isnan(panel.values)
    scores = geometry.chart(np.clip(np.where(seen, panel.values, 0.5), *INSIDE))
    weight = seen * geometry.slope(scores) ** 2
    mass = panel.total(weight)

    def within(per_visit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = panel.total(weight * per_visit) / np.maximum(mass, 1e-12)
        return means, per_visit - means[panel.subject]

    (mean_scores, changes), (_, elapsed) = within(scores), within(panel.times[:, None])
    measured = mass > 0
    level = mean_scores.sum(0) / np.maximum(measured.sum(0), 1)
    deviations = measured * (mean_scores - level)
    spread = np.sqrt((deviations**2).sum(0) / np.maximum(measured.sum(0), 1)) + 0.1

    # A slope too shallow to explain the spread between subjects is more likely a noisy one.
    rate = (weight * changes * elapsed).sum(0) / ((weight * elapsed**2).sum(0) + 1e-9)
    rate = np.maximum(rate, spread * max(0.3 * np.median(rate / spread), 0.1))
    stage = deviations @ rate / (measured @ rate**2)
    residuals = measured * (deviations - np.outer(stage, rate))
    variances, axes = np.linalg.eigh(residuals.T @ residuals / panel.n_subjects)
    shifts = (axes * np.sqrt(np.maximum(variances, 1e-3)))[:, ::-1][:, :n_sources]
    shifts *= np.where(np.sqrt(np.arange(len(rate)) + 1) @ shifts < 0, -1, 1)

    repeats = seen.sum(0) - measured.sum(0)
    noise = np.zeros((1, len(rate), max(1, *(o.n_noise for o in likelihood.outcomes))))
    squares = (weight * (changes - rate * elapsed) ** 2).sum(0)
    noise[..., 0] = np.log((squares + 0.01) / (repeats + 1)) / 2

    form = np.zeros((1, len(rate), likelihood.residuals.n_own))
    for k, outcome in enumerate(likelihood.outcomes):
        if isinstance(outcome, Ordinal):
            form[0, k, : outcome.n_form] = np.log(4 / (outcome.n_levels - 1))

    onsets, design = panel.subjects.centre - stage, panel.subjects.design
    mean = np.zeros((1, design.shape[1], 2 + n_sources))
    mean[0, 0, ONSET], sigma_tau = onsets.mean(), onsets.std() + LEAST_SIGMA_TAU
    hazard = np.zeros((1, n_causes, 4 + n_sources))
    if panel.events is not None:
        counts = np.bincount(panel.events[:, 1].astype(int), minlength=n_causes + 1)[1:]
        hazard[0, :, 0] = np.log((counts + 0.5) / panel.n_subjects) - 0.5
        hazard[0, :, 1] = -np.log(stage.std() + 1)
    stages = float(np.linalg.norm([1, onsets.mean(), sigma_tau]))  # the spread of t - t0 - tau
    guess = Parameters(
        level=level[None],
        log_rate=np.log(rate)[None],
        shifts=shifts[None],
        metric=geometry.placed(geometry.start_metric(len(rate)), level, stages)[None],
        form=form,
        noise=noise,
        mean=mean,
        log_sigma=np.log([[sigma_tau, SIGMA_XI]]),
        hazard=hazard,
        log_weight=np.zeros((1, design.shape[1])),
    )
    return with_parts(guess, likelihood)


def with_parts(parameters: Parameters, likelihood: Likelihood) -> Parameters:
    """With any of the likelihood's parts that they lack at the centre of its prior."""
    residuals, d = likelihood.residuals, len(likelihood.outcomes)
    is_correlated = isinstance(residuals, Correlated)
    sizes = {
        "regression": residuals.n_regressors,
        "transform": N_TRANSFORM * is_correlated,
        "residual": N_LAW * is_correlated,
        "skew": 2 * is_correlated,
        "asymmetry": 1 * is_correlated,
    }
    for name, size in sizes.items():
        if getattr(parameters, name).shape[2] != size:
            parameters = parameters._replace(
                **{name: np.zeros((1, 1 if name == "skew" else d, size))}
            )
    # From its value in a model without the part, a parameter would have no slope to climb.
    return parameters._replace(
        residual=parameters.residual * (parameters.residual != ABSENT[: sizes["residual"]])
    )
