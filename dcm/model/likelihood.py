"""The one likelihood: time warp, data term and prior of the individual effects.

Subjects are described by z = (stage, xi, sources), where the stage is the disease time
exp(xi) (t - t0 - tau) at the subject's mean visit time. Posteriors are far closer to Gaussian
there than in the papers' effects (tau, xi, sources).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dcm.cohort import Batch
from dcm.geometry import Geometry
from dcm.model.parameters import Parameters
from dcm.outcomes import LOG_ROOT_TWO_PI, Gaussian


class Subtype(NamedTuple):
    """What the likelihood needs of one subtype, with all sharing and constraints resolved."""

    reference: Array  # (d, p) the geometry's coefficients
    mean: Array  # (m,) of (t0 + tau, xi, sources)
    log_sigma: Array  # (2,) of tau and xi; sources have unit variance
    log_noise: Array  # (d,)
    log_weight: Array  # ()

    @property
    def log_scale(self) -> Array:
        return jnp.pad(self.log_sigma, (0, len(self.mean) - 2))


def to_effects(z: Array, centre: Array) -> Array:
    """From z (..., m) to (t0 + tau, xi, sources)."""
    onset = centre[..., None] - z[..., :1] * jnp.exp(-z[..., 1:2])
    return jnp.concatenate([onset, z[..., 1:]], -1)


def from_effects(effects: Array, centre: Array) -> Array:
    stage = jnp.exp(effects[..., 1:2]) * (centre[..., None] - effects[..., :1])
    return jnp.concatenate([stage, effects[..., 1:]], -1)


def standardise(subtype: Subtype, effects: Array) -> Array:
    """Rescale the effects to have a standard normal prior."""
    return (effects - subtype.mean) * jnp.exp(-subtype.log_scale)


def standard_effects(subtype: Subtype, z: Array, centre: Array) -> Array:
    return standardise(subtype, to_effects(z, centre))


def log_prior(subtype: Subtype, effects: Array) -> Array:
    """log p(tau, xi, sources), the papers' regularisation and the only tempered term."""
    squares = standardise(subtype, effects) ** 2
    return -jnp.sum(squares / 2 + LOG_ROOT_TWO_PI, -1) - subtype.log_sigma.sum()


def log_latent(subtype: Subtype, z: Array, centre: Array, temperature: Array | float) -> Array:
    """The tempered prior as a density of z, which brings the Jacobian exp(-xi)."""
    return log_prior(subtype, to_effects(z, centre)) / temperature - z[..., 1]


@dataclass(frozen=True)
class Likelihood:
    """Methods take one subtype and one z (n, m); `vmap` adds subtypes and draws."""

    geometry: Geometry
    outcome: Gaussian = field(default_factory=Gaussian)

    def subtypes(self, parameters: Parameters) -> Subtype:
        """All subtypes, stacked on a leading axis."""
        full = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (parameters.n_subtypes, *x.shape[1:])), parameters
        )
        reference = jax.vmap(self.geometry.reference)(
            full.level, jnp.exp(full.log_rate), full.shifts, full.ends
        )
        log_noise = jnp.broadcast_to(full.log_noise, full.level.shape)
        log_weight = jax.nn.log_softmax(full.log_weight)
        return Subtype(reference, full.mean, full.log_sigma, log_noise, log_weight)

    def mean(self, row: Array, z: Array, offset: Array) -> Array:
        """One feature at one visit, `offset` after the subject's mean visit time."""
        return self.geometry.curve(row, z[0] + jnp.exp(z[1]) * offset, z[2:])

    def means(self, subtype: Subtype, z: Array, offset: Array) -> Array:
        """All features (v, d), given each visit's z (v, m)."""
        return _per_observation(self.mean)(subtype.reference, z, offset)

    def jacobians(self, subtype: Subtype, z: Array, offset: Array) -> tuple[Array, Array, Array]:
        """`means`, and their derivatives by own coefficients (v, d, p) and by z (v, d, m)."""
        differentiate = _per_observation(jax.value_and_grad(self.mean, (0, 1)))
        means, (by_row, by_z) = differentiate(subtype.reference, z, offset)
        return means, by_row, by_z

    def log_observations(self, subtype: Subtype, means: Array, batch: Batch) -> Array:
        """(v, d), zero where missing."""
        log_prob = self.outcome.log_prob(batch.values, means, subtype.log_noise)
        return jnp.where(batch.observed, log_prob, 0)

    def log_given_means(self, subtype: Subtype, means: Array, batch: Batch) -> Array:
        return batch.total(self.log_observations(subtype, means, batch).sum(-1))

    def log_data(self, subtype: Subtype, z: Array, batch: Batch) -> Array:
        """log q(y | z) per subject, the papers' fit."""
        means = self.means(subtype, z[batch.subject], batch.offset)
        return self.log_given_means(subtype, means, batch)

    def log_joint(
        self, subtype: Subtype, z: Array, batch: Batch, temperature: Array | float = 1.0
    ) -> Array:
        """log p(subtype, z, y) per subject."""
        latent = log_latent(subtype, z, batch.centre, temperature)
        return subtype.log_weight + latent + self.log_data(subtype, z, batch)


def _per_observation(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.vmap(jax.vmap(function, (0, None, None)), (None, 0, 0))
