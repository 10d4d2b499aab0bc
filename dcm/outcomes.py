"""How a curve is observed."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Gaussian:
    """Additive noise. Every method acts elementwise."""

    def log_prob(self, value: Array, mean: Array, log_noise: Array) -> Array:
        return -0.5 * ((value - mean) * jnp.exp(-log_noise)) ** 2 - log_noise - LOG_ROOT_TWO_PI

    def cdf(self, value: Array, mean: Array, log_noise: Array) -> Array:
        return ndtr((value - mean) * jnp.exp(-log_noise))

    def information(self, mean: Array, log_noise: Array) -> Array:
        """Fisher information about the mean."""
        return jnp.exp(-2 * log_noise)

    def sample(self, deviate: Array, mean: Array, log_noise: Array) -> Array:
        """The observation that a standard normal deviate stands for."""
        return mean + jnp.exp(log_noise) * deviate
