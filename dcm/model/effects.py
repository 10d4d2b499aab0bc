"""A subject's effects, and their prior.

Subjects are described by z = (stage, xi, sources), where the stage is the disease time
exp(xi) (t - t0 - tau) at the subject's mean visit time. Posteriors are far closer to Gaussian
there than in the papers' effects (tau, xi, sources).
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from dcm.cohort import Subjects
from dcm.outcomes import LOG_ROOT_TWO_PI


class Prior(NamedTuple):
    """One subtype's law of the effects (t0 + tau, xi, sources), and of events given them."""

    mean: Any  # (x, m)
    log_sigma: Any  # (2,) of tau and xi; sources have unit variance
    hazard: Any  # (e, 4 + q)

    @property
    def log_scale(self) -> Array:
        return jnp.pad(self.log_sigma, (0, self.mean.shape[-1] - 2))

    def centre(self, subjects: Subjects) -> Array:
        """The effects' mean, given the covariates."""
        return (subjects.design[..., None] * self.mean).sum(-2)

    def standardise(self, effects: Array, subjects: Subjects) -> Array:
        return (effects - self.centre(subjects)) * jnp.exp(-self.log_scale)

    def place(self, deviates: Any, subjects: Subjects) -> Array:
        """The z that standard normal deviates stand for."""
        return from_effects(self.centre(subjects) + jnp.exp(self.log_scale) * deviates, subjects)

    def log_prob(self, effects: Array, subjects: Subjects) -> Array:
        """log p(tau, xi, sources), the papers' regularisation and the only tempered term."""
        squares = self.standardise(effects, subjects) ** 2
        return -jnp.sum(squares / 2 + LOG_ROOT_TWO_PI, -1) - self.log_sigma.sum()


def to_effects(z: Array, subjects: Subjects) -> Array:
    """From z (..., m) to (t0 + tau, xi, sources)."""
    onset = subjects.centre[..., None] - z[..., :1] * jnp.exp(-z[..., 1:2])
    return jnp.concatenate([onset, z[..., 1:]], -1)


def from_effects(effects: Array, subjects: Subjects) -> Array:
    stage = jnp.exp(effects[..., 1:2]) * (subjects.centre[..., None] - effects[..., :1])
    return jnp.concatenate([stage, effects[..., 1:]], -1)


def time_warp(z: Array, offset: Array) -> Array:
    """ψ = exp(xi) (t - t0 - tau), at `offset` from the subject's mean visit time."""
    return z[..., 0] + jnp.exp(z[..., 1]) * offset
