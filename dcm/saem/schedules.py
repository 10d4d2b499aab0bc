"""The temperature and the gain, as functions of the iteration number."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

NEVER = 2**31 - 1


class Schedule(NamedTuple):
    """Traced numbers, so that changing them compiles nothing."""

    burn_in: int = NEVER  # iterations at full gain
    hold: int = 0  # iterations for which subjects keep their starting labels
    amplitude: float = 0.0
    phase: float = 0.0
    period: float = 40.0

    def temperature(self, k: Array) -> Array:
        """T = 1 + b sin(κ) / κ with κ = Δ + 2πk / p (section 3.3 of the mixture paper)."""
        return 1 + self.amplitude * jnp.sinc(self.phase / jnp.pi + 2 * k / self.period)

    def gain(self, k: Array) -> Array:
        """The step size of the stochastic approximation."""
        return (1 + jnp.maximum(0, k + 1 - self.burn_in) / 1.5) ** -0.9
