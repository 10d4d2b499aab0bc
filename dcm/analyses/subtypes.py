"""Ask whether a model's subtypes are real."""

__lazy_modules__ = ["dcm.analyses.fitted", "dcm.analyses.simulate", "scipy.optimize"]

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from dcm.analyses.check import bullets
from dcm.analyses.fitted import Fitted
from dcm.analyses.model import Model, load, resumable_refits
from dcm.analyses.simulate import draw_visits
from dcm.analyses.task import Task, best_fit, search_for, task_like, to_fitted
from dcm.errors import InputError
from dcm.options.fitting import MOST_SUBTYPES, check_number
from dcm.runtime.progress import watch
from dcm.runtime.threads import replicate
from dcm.tables import FEWEST_SUBJECTS, Data, Visits
from dcm.tables.wording import counted, listed

MOST_REPLICATES = 10_000
LEVEL = 0.05
DISSOLVED = 0.5  # Jaccard index at or below which a subtype has not been found again


@dataclass(frozen=True, repr=False)
class LikelihoodRatio:
    """The test of `subtypes` against one more."""

    subtypes: int
    statistic: float  # twice the gain in log-likelihood
    p_value: float
    simulated: list[float]  # the statistic in cohorts simulated with `subtypes`
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        fewer, more = counted(self.subtypes, "subtype"), self.subtypes + 1
        as_large = sum(x >= self.statistic for x in self.simulated)
        verdict = f"The data give no evidence of more than {fewer}."
        if not self.simulated:
            return f"{fewer} against {more}: no further distinct subtype, p = 1.\n{verdict}"
        if self.p_value <= LEVEL:
            verdict = (
                f"A model with {fewer} does not account for these data. Fit {more} to see what "
                "sets the further one apart, and check it with dcm stability."
            )
        elif not as_large:
            verdict = "Those are too few to tell."
        head = (
            f"{fewer} against {more}: likelihood ratio {self.statistic:,.1f}, p = "
            f"{self.p_value:.2g}.\nOf {counted(len(self.simulated), 'cohort')} simulated with "
            f"{fewer}, {as_large:,} gave a ratio as large.\n{verdict}"
        )
        return f"{head}\n\n{bullets(self.notes)}".strip()


def lrt(
    model: Model | Any,
    visits: Data,
    replicates: int = 99,
    stop_after: int = 10,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    quiet: bool = False,
    **options: Any,
) -> LikelihoodRatio:
    """The parametric bootstrap test of the model's number of subtypes against one more.

    Both are fitted afresh, to the visits and to each simulated cohort. Takes the options of
    `Reading` that describe a file.

    Parameters
    ----------
    replicates
        Most cohorts to simulate.
    stop_after
        Stop once this many have a likelihood ratio as large as the observed one.
    seed
        Seed of the random draws.
    checkpoint
        File from which an interrupted run resumes. The command's default is beside --out.
    quiet
        Show no progress.
    """
    check_number("replicates", replicates, 1, MOST_REPLICATES, Integral)
    check_number("stop-after", stop_after, 1, MOST_REPLICATES, Integral)
    model = load(model)
    if model.n_subtypes >= MOST_SUBTYPES:
        raise InputError(f"No model has more than {MOST_SUBTYPES} subtypes. Test a smaller one.")
    found = _read_for_refits(model, visits, model.n_subtypes + 1, seed, options)

    task = task_like(model.fitted, found, seed)
    with watch(quiet), resumable_refits(checkpoint, "lrt", model, found, seed):
        observed = likelihood_ratio(task)
        simulated = null_statistics(task, observed.smaller, replicates * (observed.statistic > 0))
        p_value, used = sequential_p(observed.statistic, simulated, stop_after)
    notes = []
    if not observed.converged:
        notes.append("A fit to the observed cohort has not converged, so the ratio is inexact.")
    if (replicates + 1) * LEVEL < 1:
        notes.append(f"p cannot reach {LEVEL} with so few --replicates. Use 19 or more.")
    return LikelihoodRatio(model.n_subtypes, observed.statistic, p_value, used, notes)


def stability(
    model: Model | Any,
    visits: Data,
    replicates: int = 50,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    quiet: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """For each subtype, how well refits to resampled subjects find its members again.

    Takes the options of `Reading` that describe a file.

    Parameters
    ----------
    replicates
        Number of resamples.
    seed
        Seed of the resamples and of their fits.
    checkpoint
        File from which an interrupted run resumes. The command's default is beside --out.
    quiet
        Show no progress.
    """
    check_number("replicates", replicates, 2, MOST_REPLICATES, Integral)
    model = load(model)
    if model.n_subtypes == 1:
        raise InputError("The model has one subtype. Fit it with --subtypes 2 or more first.")
    found = _read_for_refits(model, visits, model.n_subtypes, seed, options)

    with watch(quiet), resumable_refits(checkpoint, "stability", model, found, seed):
        return stability_table(model.fitted, task_like(model.fitted, found, seed), replicates)


def check_followed(visits: Visits, least: int, remedy: str) -> None:
    """So that every part or resample of the cohort has subjects who show a pace."""
    is_later = (np.diff(visits.subject) == 0) & (np.diff(visits.times) > 0)
    if (followed := len(np.unique(visits.subject[1:][is_later]))) < least:
        raise InputError(
            f"This needs {least} subjects with two or more visits, and the table has {followed}. "
            f"{remedy}"
        )


def _read_for_refits(
    model: Model, data: Data, n_subtypes: int, seed: int, options: dict[str, Any]
) -> Visits:
    """A model can read tables that are too poor to fit one to."""
    check_number("seed", seed, 0, 2**63, Integral)
    visits, remedy = model.read(data, **options), "Give the cohort that the model was fitted to."
    check_followed(visits, FEWEST_SUBJECTS * n_subtypes, remedy)
    if (empty := np.isnan(visits.values).all(0)).any():
        raise InputError(
            f"There is no value of {listed(np.array(model.features)[empty])}. {remedy}"
        )
    if (event := visits.schema.event) and (visits.events is None or not visits.events[:, 1].any()):
        raise InputError(f"There is no event in {event.status}. {remedy}")
    return visits


def _redrawn(task: Task, visits: Visits, rng: np.random.Generator) -> Task:
    options = replace(task.options, seed=int(rng.integers(2**63)))
    return replace(task, visits=visits, options=options)


class Ratio(NamedTuple):
    statistic: float  # twice the log-likelihood that one more distinct subtype gains
    converged: bool
    smaller: "Fitted"


def likelihood_ratio(task: Task) -> Ratio:
    """The one procedure for the observed cohort and for the simulated ones."""
    search, c, q = search_for(task), task.options.subtypes, task.options.sources
    smaller = search.fit(c, q)
    larger = search.fit(c + 1, q, None if task.options.is_papers else smaller)
    if not larger.is_eligible:
        return Ratio(0.0, smaller.converged, to_fitted(task, smaller))
    gain = larger.posterior.log_likelihood.sum() - smaller.posterior.log_likelihood.sum()
    statistic = 2 * float(gain) if gain > 0 else 0.0  # the larger model holds the smaller
    converged = bool(smaller.converged and larger.converged)
    return Ratio(statistic, converged, to_fitted(task, smaller))


def null_statistics(task: Task, null: Fitted, count: int) -> Iterable[float]:
    """From cohorts that have the task's own times, covariates and missing values."""
    plan = null.panel(task.visits)

    def draw(rng: np.random.Generator) -> float:
        return likelihood_ratio(_redrawn(task, draw_visits(rng, null, plan)[0], rng)).statistic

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
        return model.infer(visits, refine=False).membership.argmax(1)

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
