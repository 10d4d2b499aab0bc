"""Whether subtypes are real: the bootstrap likelihood-ratio test, and stability."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from dcm.options.fitting import Fitting
from dcm.results.fitted import Fitted, make_geometry
from dcm.results.fitting import Task, best_fit, prepare, to_fitted
from dcm.results.replicates import replicate
from dcm.results.simulated import simulate
from dcm.results.subjects import check_finite
from dcm.tables import Visits

KEPT_SETTINGS = ("share", "single_noise", "shared_speed", "left_truncated", "tries")
DISSOLVED = 0.5  # Jaccard index at or below which a subtype has not been found again


def task_like(fitted: Fitted, visits: Visits, seed: int) -> Task:
    """A fit of the same model from scratch, by the default algorithm, which reaches a maximum."""
    record, parameters = fitted.record, fitted.parameters
    options = Fitting(
        sources=parameters.n_sources,
        subtypes=parameters.n_subtypes,
        geometry=make_geometry(record.geometry),
        seed=seed,
        **{name: record.settings[name] for name in KEPT_SETTINGS if name in record.settings},
    )
    return Task(visits.take(visits.order_by_data()), options, record.outcomes)


def _redrawn(task: Task, visits: Visits, rng: np.random.Generator) -> Task:
    options = replace(task.options, seed=int(rng.integers(2**63)))
    return replace(task, visits=visits, options=options)


class Ratio(NamedTuple):
    statistic: float  # twice the log-likelihood that one more subtype gains
    converged: bool
    smaller: Fitted


def likelihood_ratio(task: Task) -> Ratio:
    """The one procedure for the observed cohort and for the simulated ones."""
    search, origin, unit = prepare(task)
    c, q = task.options.subtypes, task.options.sources
    smaller, larger = search.fit(c, q), search.fit(c + 1, q)
    gain = larger.posterior.log_likelihood.sum() - smaller.posterior.log_likelihood.sum()
    statistic = 2 * float(gain) if gain > 0 else 0.0  # the larger model holds the smaller
    converged = bool(smaller.converged and larger.converged)
    return Ratio(statistic, converged, to_fitted(task, smaller, origin, unit))


def null_statistics(task: Task, null: Fitted, count: int) -> Iterable[float]:
    """From cohorts that have the task's own times, covariates and missing values."""
    plan = null.cohort(task.visits)

    def draw(rng: np.random.Generator) -> float:
        return likelihood_ratio(_redrawn(task, simulate(rng, null, plan)[0], rng)).statistic

    return map(float, replicate(draw, task.options.seed, count))


def sequential_p(
    observed: float, simulated: Iterable[float], enough: int
) -> tuple[float, list[float]]:
    """Besag and Clifford's p-value and the statistics it used: it stops at `enough` as large."""
    used, as_large = [], 0
    for statistic in simulated:
        used.append(statistic)
        as_large += statistic >= observed
        if as_large == enough:
            return enough / len(used), used
    return (as_large + 1) / (len(used) + 1), used


def match(labels: np.ndarray, others: np.ndarray, c: int) -> tuple[np.ndarray, np.ndarray]:
    """Each subtype's counterpart among the others, one to one, and their Jaccard index."""
    both = np.bincount(labels * c + others, minlength=c * c).reshape(c, c)
    jaccard = both / np.maximum(both.sum(1)[:, None] + both.sum(0) - both, 1)
    own, counterpart = linear_sum_assignment(jaccard, maximize=True)
    return counterpart, jaccard[own, counterpart]


def stability_table(fitted: Fitted, task: Task, count: int) -> pd.DataFrame:
    """Refit to resampled subjects, and let each refit sort the whole cohort."""
    visits, c = task.visits, fitted.parameters.n_subtypes

    def labels_by(model: Fitted) -> np.ndarray:
        posterior = model.infer(model.cohort(visits), refine=False)
        check_finite(visits, posterior)
        return posterior.membership.argmax(1)

    def draw(rng: np.random.Generator) -> list[np.ndarray]:
        resampled = _redrawn(task, visits.take(rng.integers(len(labels), size=len(labels))), rng)
        refit = best_fit(resampled)
        counterpart, jaccard = match(labels, labels_by(refit), c)
        return [jaccard, refit.shares[counterpart]]

    labels = labels_by(fitted)
    jaccard, weights = np.array(list(replicate(draw, task.options.seed, count))).swapaxes(0, 1)
    return pd.DataFrame(
        {
            "subtype": np.arange(1, c + 1),
            "n_subjects": np.bincount(labels, minlength=c),
            "jaccard": jaccard.mean(0),
            "jaccard_se": jaccard.std(0, ddof=1) / np.sqrt(count),
            "dissolved": (jaccard <= DISSOLVED).mean(0),
            "weight": fitted.shares,
            "weight_sd": weights.std(0, ddof=1),
        }
    )
