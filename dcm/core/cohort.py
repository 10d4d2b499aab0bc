"""Visits as padded arrays.

Axes throughout the core: c subtypes, n subjects, v visits, d features, q sources, m = 2 + q
individual effects, x covariates and a constant, e causes of an event. Values are on the unit
scale (0 best, 1 worst), and times are standardised. A field holds a NumPy or a JAX array.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int


class Events(NamedTuple):
    """Times are offsets from the subject's centre."""

    entry: Float[Any, "*n"]  # the first visit, from which the subject is at risk
    exit: Float[Any, "*n"]  # the event, or the end of follow-up
    cause: Int[Any, "*n"]  # 0 if censored
    log_unit: Float[Any, "*n"]  # of time, so that an event's density is per unit of the user's
    selected: Bool[Any, "*n"] | None = None  # if only those who were event-free could enter


class Subjects(NamedTuple):
    centre: Float[Any, "*n"]  # the mean visit time
    design: Float[Any, "*n x"]  # a one, then the covariates
    events: Events | None = None


class Cohort(NamedTuple):
    """Visits in order of subject and time. Padding is neither present nor observed.

    A large cohort is cut into batches of one shape, which stack on a leading axis.
    """

    subject: Int[Any, "*v"]
    offset: Float[Any, "*v"]  # the time since the subject's centre
    values: Float[Any, "*v d"]  # 0 where missing
    observed: Bool[Any, "*v d"]
    side: Int[Any, "*v d"] | None  # as in `Cells`
    subjects: Subjects
    present: Bool[Any, "*n"]
    # Covariates, then functions of the time since entry. The visits are cut into lanes of equal
    # length, and no subject is in two.
    regressors: Float[Any, "*lanes length k"] | Any = None

    @property
    def batches(self) -> "Cohort":
        """With the leading axis of batches, even if there is only one."""
        return self if self.present.ndim > 1 else jax.tree.map(lambda x: x[None], self)

    def total(self, per_visit: Float[Array, "v ..."]) -> Float[Array, "n ..."]:
        """Sum over each subject's visits."""
        return jax.ops.segment_sum(
            per_visit, self.subject, len(self.present), indices_are_sorted=True
        )

    def only(self, subject: int | Array, n_visits: int) -> "Cohort":
        """A cohort of one subject's first `n_visits`, padded if there are fewer."""
        rows = jnp.searchsorted(self.subject, subject) + jnp.arange(n_visits)
        is_own = jnp.take(self.subject, rows, fill_value=-1) == subject
        offset, values, observed, side = jax.tree.map(
            lambda x: jnp.take(x, rows, 0, mode="clip"), self[1:5]
        )
        own = take((self.subjects, self.present), jnp.array([subject]))
        lane = jax.tree.map(
            lambda x: jnp.take(jnp.vstack(x), rows[None], 0, mode="clip"), self.regressors
        )
        observed &= is_own[:, None]
        return Cohort(jnp.zeros_like(rows), offset, values, observed, side, own[0], own[1], lane)


def take[T](stacked: T, index: Any) -> T:
    """Index the leading axis of every array in a pytree."""
    return jax.tree.map(lambda x: x[index], stacked)
