"""The one likelihood: curves observed through outcomes, individual effects, and events."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from dcm.cohort import Batch, Subjects
from dcm.geometry import Geometry
from dcm.model.effects import Prior, time_warp, to_effects
from dcm.model.events import event_roots, log_entry, log_event
from dcm.model.parameters import Parameters, flatten, log_barrier, prior_scales
from dcm.outcomes import Cells, Course, Gaussian, Outcome


class Subtype(NamedTuple):
    """What the likelihood needs of one subtype, with all sharing and constraints resolved."""

    rows: Any  # (d, p + r) the geometry's coefficients, then the outcome's form
    prior: Prior
    noise: Any  # (d, s)
    log_weight: Any  # (x,) before `log_normaliser`


@dataclass(frozen=True)
class Likelihood:
    """Methods take one subtype and one z (n, m); `vmap` adds subtypes and draws."""

    geometry: Geometry
    outcomes: tuple[Outcome, ...]  # one for each feature

    @cached_property
    def n_form(self) -> int:
        return max(outcome.n_form for outcome in self.outcomes)

    @cached_property
    def has_ends(self) -> np.ndarray:
        return np.array([isinstance(o, Gaussian) and o.free_ends for o in self.outcomes])

    def subtypes(self, parameters: Parameters) -> Subtype:
        """All subtypes, stacked on a leading axis."""
        d, full = len(self.outcomes), parameters._replace(metric=None)

        def resolve(own: Parameters) -> Subtype:
            rate = jnp.broadcast_to(jnp.exp(own.log_rate), d)
            reference = self.geometry.reference(own.level, rate, own.shifts, parameters.metric[0])
            return Subtype(
                jnp.concatenate([reference, own.form], 1),
                Prior(own.mean, own.log_sigma, own.hazard),
                jnp.broadcast_to(own.noise, (d, own.noise.shape[1])),
                own.log_weight,
            )

        c = parameters.n_subtypes
        return jax.vmap(resolve)(
            jax.tree.map(lambda x: jnp.broadcast_to(x, (c, *x.shape[1:])), full)
        )

    def hyperprior_precision(self, parameters: Parameters) -> np.ndarray:
        return flatten(prior_scales(parameters, self.has_ends)) ** -2

    def log_hyperprior(self, parameters: Parameters) -> Array:
        flat = jnp.concatenate([x.ravel() for x in parameters])
        gaussian = -0.5 * self.hyperprior_precision(parameters) @ flat**2
        return gaussian + log_barrier(parameters) + self.geometry.log_prior(parameters.metric[0])

    def hyperprior(self, parameters: Parameters) -> tuple[Array, Array]:
        """Its flattened gradient, and its curvature but for that of the geometry's own prior."""
        pull, barrier = (
            ravel_pytree(jax.grad(log_density)(parameters))[0]
            for log_density in (self.log_hyperprior, log_barrier)
        )
        return pull, self.hyperprior_precision(parameters) + 2 * barrier

    # From effects to curves

    def _score(self, row: Array, z: Array, offset: Array) -> Array:
        return self.geometry.score(row, time_warp(z, offset), z[2:])

    def _reference(self, subtype: Subtype) -> Array:
        return subtype.rows[:, : subtype.rows.shape[1] - self.n_form]

    def scores(self, subtype: Subtype, z: Array, offset: Array) -> Array:
        """All features (v, d) in the chart, given each visit's z (v, m)."""
        return _per_observation(self._score)(self._reference(subtype), z, offset)

    def jacobians(self, subtype: Subtype, z: Array, offset: Array) -> tuple[Array, Array, Array]:
        """`scores`, and their derivatives by own coefficients (v, d, p) and by z (v, d, m)."""
        differentiate = _per_observation(jax.value_and_grad(self._score, (0, 1)))
        scores, (by_row, by_z) = differentiate(self._reference(subtype), z, offset)
        return scores, by_row, by_z

    def course(self, subtype: Subtype, scores: Array) -> Course:
        form = subtype.rows[:, subtype.rows.shape[1] - self.n_form :]
        return Course(scores, self.geometry.link(scores), form.T, subtype.noise.T)

    # From curves to observations

    @cached_property
    def groups(self) -> dict[Outcome, np.ndarray]:
        """The features that have each outcome."""
        distinct = dict.fromkeys(self.outcomes)
        return {o: np.flatnonzero([o == other for other in self.outcomes]) for o in distinct}

    def by_outcome(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call `method(outcome, *arguments)` on each outcome's features, the last axis."""
        if len(self.groups) == 1:
            return method(self.outcomes[0], *arguments)
        parts = [
            method(outcome, *jax.tree.map(lambda x, own=own: x[..., own], arguments))
            for outcome, own in self.groups.items()
        ]
        order = np.argsort(np.concatenate(list(self.groups.values())))
        return jax.tree.map(lambda *x: jnp.concatenate(x, -1)[..., order], *parts)

    def log_observations(self, subtype: Subtype, scores: Array, batch: Batch) -> Array:
        """(v, d), zero where missing."""
        cells, course = Cells(batch.values, batch.side), self.course(subtype, scores)
        log_prob = self.by_outcome(lambda o, *x: o.log_prob(*x), cells, course)
        return jnp.where(batch.observed, log_prob, 0)

    def information(self, subtype: Subtype, scores: Array, batch: Batch, n_form: int = 0) -> Array:
        """Each observation's information about its score and `n_form` rows of its form.

        The shape is (1 + n_form, 1 + n_form, v, d).
        """

        def measure(outcome: Outcome, cells: Cells, course: Course) -> Array:
            def locate(move: Array) -> Array:
                score = course.score + move[0]
                form = course.form + jnp.pad(move[1:], (0, len(course.form) - n_form))[:, None]
                moved = Course(score, self.geometry.link(score), form, course.noise)
                return outcome.coordinates(cells, moved)

            slopes = jax.vmap(lambda unit: jax.jvp(locate, (0 * unit,), (unit,))[1])(
                jnp.eye(1 + n_form, dtype=scores.dtype)
            )
            products = slopes[:, None] * slopes * outcome.information(cells, course)
            return products.sum(tuple(range(2, products.ndim - 2)))

        cells, course = Cells(batch.values, batch.side), self.course(subtype, scores)
        return batch.observed * self.by_outcome(measure, cells, course)

    def log_given_scores(self, subtype: Subtype, scores: Array, batch: Batch) -> Array:
        return batch.total(self.log_observations(subtype, scores, batch).sum(-1))

    def log_data(self, subtype: Subtype, z: Array, batch: Batch) -> Array:
        """log q(y | z) per subject, the papers' fit."""
        scores = self.scores(subtype, z[batch.subject], batch.offset)
        return self.log_given_scores(subtype, scores, batch)

    def log_joint(
        self, subtype: Subtype, z: Array, batch: Batch, temperature: Array | float = 1.0
    ) -> Array:
        """log p(subtype, z, y) per subject, before `log_normaliser`."""
        latent = log_latent(subtype.prior, z, batch.subjects, temperature)
        return log_weight(subtype, batch.subjects) + latent + self.log_data(subtype, z, batch)


def log_latent(prior: Prior, z: Array, subjects: Subjects, temperature: Array | float) -> Array:
    """The tempered prior as a density of z, which brings the Jacobian exp(-xi); and the event."""
    latent = prior.log_prob(to_effects(z, subjects), subjects) / temperature - z[..., 1]
    if subjects.events is None:
        return latent
    return latent + log_event(prior.hazard, z, subjects.events)


def latent_roots(prior: Prior, z: Array, subjects: Subjects, temperature: Array | float) -> Array:
    """Terms whose Jacobian J gives the Gauss-Newton curvature of `log_latent` as JᵀJ."""
    roots = prior.standardise(to_effects(z, subjects), subjects) * temperature**-0.5
    if subjects.events is None:
        return roots
    return jnp.concatenate([roots, event_roots(prior.hazard, z, subjects.events)], -1)


def log_weight(subtype: Subtype, subjects: Subjects) -> Array:
    return (subjects.design * subtype.log_weight).sum(-1)


def log_normaliser(subtypes: Subtype, subjects: Subjects, n_points: int = 128) -> Array:
    """What turns weights into probabilities, and allows for left truncation."""
    terms = jax.vmap(log_weight, (0, None))(subtypes, subjects)
    if subjects.events is not None and subjects.events.selected is not None:
        terms += jax.vmap(lambda prior: log_entry(prior, subjects, n_points))(subtypes.prior)
    return jax.nn.logsumexp(terms, 0)


def _per_observation(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.vmap(jax.vmap(function, (0, None, None)), (None, 0, 0))
