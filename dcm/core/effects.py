"""A subject's effects, and their prior.

The core samples z = (stage, xi, sources), where the stage is the disease time at the subject's
mean visit time. Posteriors are far closer to Gaussian there than in the papers' effects
(onset, xi, sources), where the onset is t0 + tau. The prior and the results use the papers'.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from dcm.core.clock import disease_time, time_until
from dcm.core.cohort import Subjects
from dcm.outcomes import LOG_ROOT_TWO_PI

# Where each effect stands in a flat vector. In z, the stage takes the onset's place.
ONSET, STAGE, XI, SOURCES = 0, 0, 1, slice(2, None)


class Effects(NamedTuple):
    """z by name."""

    stage: Float[Any, "*n"]
    xi: Float[Any, "*n"]  # the log of the pace
    sources: Float[Any, "*n q"]

    @classmethod
    def of(cls, z: Float[Any, "*n m"]) -> "Effects":
        return cls(z[..., STAGE], z[..., XI], z[..., SOURCES])

    @property
    def z(self) -> Float[Array, "*n m"]:
        return jnp.concatenate([self.stage[..., None], self.xi[..., None], self.sources], -1)

    def stage_after(self, elapsed: Any) -> Array:
        return disease_time(self.stage, self.xi, elapsed)


class Prior(NamedTuple):
    """One subtype's law of the papers' effects, and of events given them."""

    mean: Float[Any, "*c x m"]
    log_sigma: Float[Any, "*c 2"]  # of tau and xi; sources have unit variance
    hazard: Float[Any, "*c e 4+q"]  # as in `dcm.core.events`
    skew: Float[Any, "*c 2"] | None = None  # of tau and xi, as in a sinh-arcsinh law

    @property
    def log_scale(self) -> Float[Array, " m"]:
        return jnp.pad(self.log_sigma, (0, self.mean.shape[-1] - 2))

    def centre(self, subjects: Subjects) -> Float[Array, "*n m"]:
        """The effects' mean, given the covariates."""
        return (subjects.design[..., None] * self.mean).sum(-2)

    def standardise(self, effects: Array, subjects: Subjects) -> tuple[Array, Array]:
        """The effects' standard normal deviates, and the log of that map's Jacobian."""
        deviates = (effects - self.centre(subjects)) * jnp.exp(-self.log_scale)
        if self.skew is None:
            return deviates, -self.log_sigma.sum()
        sinh, cosh = self._hyperbolic()
        lifted = cosh * deviates + sinh
        root = jnp.sqrt(1 + lifted**2)
        log_slopes = jnp.log(cosh * (cosh - sinh * lifted / root))
        return cosh * lifted - sinh * root, log_slopes.sum(-1) - self.log_sigma.sum()

    def place(self, deviates: Any, subjects: Subjects) -> Array:
        """The z that standard normal deviates stand for. Skew keeps the median and its density."""
        if self.skew is not None:
            sinh, cosh = self._hyperbolic()
            deviates = deviates + sinh / cosh * (jnp.sqrt(1 + deviates**2) - 1)
        return to_z(self.centre(subjects) + jnp.exp(self.log_scale) * deviates, subjects.centre)

    def log_prob(self, effects: Array, subjects: Subjects) -> Array:
        """log p(tau, xi, sources), the papers' regularisation and the only tempered term."""
        deviates, log_jacobian = self.standardise(effects, subjects)
        return log_jacobian - jnp.sum(deviates**2 / 2 + LOG_ROOT_TWO_PI, -1)

    def _hyperbolic(self) -> tuple[Array, Array]:
        assert self.skew is not None
        sinh = jnp.pad(self.skew, (0, self.mean.shape[-1] - 2))
        return sinh, jnp.sqrt(1 + sinh**2)


def to_z(effects: Any, time: Any) -> Any:
    """From the papers' effects (..., m) to z, with its stage at `time`. NumPy stays NumPy."""
    xi, xp = effects[..., XI], effects.__array_namespace__()
    stage = disease_time(0, xi, time - effects[..., ONSET])[..., None]
    others = xp.broadcast_to(effects[..., XI:], (*stage.shape[:-1], effects.shape[-1] - 1))
    return xp.concat([stage, others], axis=-1)


def from_z(z: Array, time: Any) -> Array:
    onset = time + time_until(z[..., STAGE], z[..., XI], 0)
    return jnp.concatenate([onset[..., None], z[..., XI:]], -1)
