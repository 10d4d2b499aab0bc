"""New cohorts from a model, through the same parts as its likelihood."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from dcm.core.clock import disease_time
from dcm.core.cohort import Cohort, Subjects
from dcm.core.curves import Points, observe_series, waits
from dcm.core.effects import STAGE, XI, from_z
from dcm.core.likelihood import Likelihood, Subtype, log_weight
from dcm.core.model import Model

MOST_REDRAWS = 200  # of a subject who did not live to enter a left-truncated cohort
SHORTEST_WAIT = 1e-6  # so that an event comes after the first visit


class People(NamedTuple):
    """The truth behind a simulated cohort."""

    subtype: Int[Any, " n"]
    effects: Float[Any, "n m"]  # the papers'
    event_time: Float[Any, " n"] | None = None  # of the first event, followed up or not
    cause: Int[Any, " n"] | None = None


class Variates(NamedTuple):
    """The standard random numbers that make each subject."""

    gumbel: Float[Any, "n c"]
    normal: Float[Any, "n m"]
    exponential: Float[Any, "n e"]

    @classmethod
    def draw(cls, key: Array, subtypes: Subtype, n: int) -> "Variates":
        (c, _, m), e = subtypes.prior.mean.shape, subtypes.prior.hazard.shape[1]
        laws = jax.random.gumbel, jax.random.normal, jax.random.exponential
        each = zip(laws, jax.random.split(key, 3), (c, m, e), strict=True)
        return cls._make(law(key, (n, size)) for law, key, size in each)


def simulate(model: Model, cohort: Cohort, key: Array) -> tuple[Cohort, People]:
    """New subjects with the cohort's times, covariates, missing values and ends of follow-up.

    No value is censored, and visits go on after an event.
    """
    subtypes, keys = model.subtypes, jax.random.split(key, 3)
    variates = Variates.draw(keys[0], subtypes, len(cohort.present))
    shares = jax.random.uniform(keys[1], cohort.values.shape, minval=math.ulp(1.0))
    return realise(model.likelihood, subtypes, cohort, variates, shares, keys[2])


def realise(
    likelihood: Likelihood,
    subtypes: Subtype,
    cohort: Cohort,
    variates: Variates,
    shares: Float[Array, "v d"],
    key: Array,
) -> tuple[Cohort, People]:
    """`simulate`, given its random numbers. The key only serves left truncation."""
    subjects, events = cohort.subjects, cohort.subjects.events
    points, wait = _draw(subtypes, subjects, variates)
    if events is not None and events.selected is not None:
        points, wait = _survivors(key, subtypes, subjects, points, wait)
    visits = _after(jax.tree.map(lambda x: x[cohort.subject], points), cohort.offset)
    values = jnp.where(
        cohort.observed, observe_series(likelihood, subtypes, visits, cohort, shares), 0
    )
    cohort = cohort._replace(values=values, side=jax.tree.map(jnp.zeros_like, cohort.side))
    people = People(points.subtype, from_z(points.z, subjects.centre))
    if events is None:
        return cohort, people
    time, cause = events.entry + jnp.maximum(wait.min(1), SHORTEST_WAIT), wait.argmin(1) + 1
    seen = events._replace(exit=jnp.minimum(time, events.exit), cause=cause * (time <= events.exit))
    people = people._replace(event_time=subjects.centre + time, cause=cause)
    return cohort._replace(subjects=subjects._replace(events=seen)), people


def _draw(subtypes: Subtype, subjects: Subjects, variates: Variates) -> tuple[Points, Array]:
    """Each subject at its centre, and its waits (n, e) from the first visit."""
    subtype = (jax.vmap(log_weight, (0, None), 1)(subtypes, subjects) + variates.gumbel).argmax(1)
    z = jax.vmap(lambda prior: prior.place(variates.normal, subjects))(subtypes.prior)
    points = Points(subtype, z[subtype, jnp.arange(len(subtype))])
    if (events := subjects.events) is None:
        return points, variates.exponential
    at_entry = _after(points, events.entry)
    return points, waits(subtypes, at_entry, variates.exponential, events.selected is not None)


def _survivors(
    key: Array, subtypes: Subtype, subjects: Subjects, points: Points, wait: Array
) -> tuple[Points, Array]:
    """Draw again whoever would have had an event before the first visit."""

    def redraw(carry: Any) -> Any:
        attempt, old = carry
        variates = Variates.draw(jax.random.fold_in(key, attempt), subtypes, len(wait))
        new, lost = _draw(subtypes, subjects, variates), old[1].min(1) <= 0
        return attempt + 1, jax.tree.map(lambda x, y: jnp.where(lost, x.T, y.T).T, new, old)

    def unfinished(carry: Any) -> Array:
        return (carry[0] < MOST_REDRAWS) & (carry[1][1] <= 0).any()

    return jax.lax.while_loop(unfinished, redraw, (0, (points, wait)))[1]


def _after(points: Points, elapsed: Array) -> Points:
    stage = disease_time(points.z[:, STAGE], points.z[:, XI], elapsed)
    return points._replace(z=points.z.at[:, STAGE].set(stage))
