"""The temperature and the gain, as functions of the iteration number k."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

NEVER = 2**31 - 1
# The gain's exponent is within Robbins and Monro's (1/2, 1], and near a plain average.
GAIN_DELAY, GAIN_DECAY = 1.5, 0.9


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """No tempering. Every subclass is a pytree of its fields, so new numbers compile nothing."""

    burn_in: int = NEVER  # iterations at full gain
    hold: int = 0  # iterations for which subjects keep their starting labels

    def __init_subclass__(cls) -> None:
        _register(cls)

    def temperature(self, k: Array) -> Array:
        """It divides the log-prior of the effects."""
        return jnp.ones(jnp.shape(k))

    def gain(self, k: Array) -> Array:
        """The step size of the stochastic approximation."""
        return (1 + jnp.maximum(0, k + 1 - self.burn_in) / GAIN_DELAY) ** -GAIN_DECAY


def _register(kind: type[Schedule]) -> None:
    def build(names: tuple[str, ...], values: Any) -> Schedule:
        return kind(**dict(zip(names, values, strict=True)))

    jax.tree_util.register_pytree_node(kind, lambda x: (vars(x).values(), (*vars(x),)), build)


_register(Schedule)


@dataclass(frozen=True)
class Sinc(Schedule):
    """T = 1 + b sin(κ) / κ with κ = Δ + 2πk / p (section 3.3 of the mixture paper)."""

    amplitude: float = 0.0
    phase: float = 0.0
    period: float = 40.0

    def temperature(self, k: Array) -> Array:
        return 1 + self.amplitude * jnp.sinc(self.phase / jnp.pi + 2 * k / self.period)
