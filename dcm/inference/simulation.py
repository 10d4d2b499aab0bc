"""New cohorts from a model, through the same parts as its likelihood."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dcm.cohort import Cohort
from dcm.inference.curves import evaluate, observe, place
from dcm.inference.risk import waits
from dcm.model.likelihood import Likelihood, Subtype

MOST_REDRAWS = 200


class People(NamedTuple):
    subtype: np.ndarray  # (n,)
    effects: np.ndarray  # (n, m) of (t0 + tau, xi, sources)
    event_time: np.ndarray | None = None  # (n,) of the first event, followed up or not
    cause: np.ndarray | None = None


def draw_people(
    rng: np.random.Generator,
    likelihood: Likelihood,
    subtypes: list[Subtype],
    design: np.ndarray,
    entry: np.ndarray,
    truncated: bool = False,
) -> People:
    """Subjects with these covariates (n, x), who are at risk from `entry` (n,) on.

    If `truncated`, whoever would have had an event before then is drawn again.
    """
    n, m = len(design), subtypes[0].prior.mean.shape[1]
    weights, means = (
        np.stack(x) for x in zip(*((s.log_weight, s.prior.mean) for s in subtypes), strict=True)
    )
    scales = np.exp(np.pad([s.prior.log_sigma for s in subtypes], ((0, 0), (0, m - 2))))
    subtype, effects = np.zeros(n, int), np.zeros((n, m))
    wait, wanted = np.zeros((n, len(subtypes[0].prior.hazard))), np.arange(n)
    for _ in range(MOST_REDRAWS):
        own = design[wanted]
        drawn = (own @ weights.T + rng.gumbel(size=(len(own), len(subtypes)))).argmax(1)
        subtype[wanted] = drawn
        effects[wanted] = np.einsum("nx,nxm->nm", own, means[drawn])
        effects[wanted] += scales[drawn] * rng.standard_normal((len(own), m))
        if not wait.size:
            return People(subtype, effects)
        points = place(drawn, effects[wanted], entry[wanted])
        exponentials = rng.exponential(size=wait[wanted].shape)
        wait[wanted] = evaluate(
            waits, likelihood, subtypes, points, exponentials, np.full(len(own), truncated)
        )
        if not (wanted := np.flatnonzero(truncated & (wait.min(1) <= 0))).size:
            break
    return People(subtype, effects, entry + np.maximum(wait.min(1), 1e-6), wait.argmin(1) + 1)


def draw_cohort(
    rng: np.random.Generator,
    likelihood: Likelihood,
    subtypes: list[Subtype],
    plan: Cohort,
    terminal: bool,
) -> tuple[Cohort, People]:
    """A cohort with the plan's times, covariates and missing values. Nothing is censored yet.

    Follow-up for events ends at the plan's event time, or else at its last visit.
    """
    people = draw_people(
        rng, likelihood, subtypes, plan.subjects.design, plan.times[plan.starts], plan.truncated
    )
    points = place(people.subtype[plan.subject], people.effects[plan.subject], plan.times)
    shares = rng.uniform(1e-12, 1, plan.values.shape)
    values = evaluate(observe, likelihood, subtypes, points, shares)
    cohort = replace(plan, values=np.where(np.isnan(plan.values), np.nan, values), side=None)
    if people.event_time is None or people.cause is None:
        return cohort, people
    end = plan.last_times
    end = end if plan.events is None else np.maximum(end, plan.events[:, 0])
    events = np.c_[np.minimum(people.event_time, end), people.cause * (people.event_time <= end)]
    kept = (plan.times <= people.event_time[plan.subject]) | (not terminal)
    visits = plan.subject[kept], plan.times[kept], cohort.values[kept]
    return Cohort(*visits, None, plan.covariates, events, plan.truncated), people
