"""A monotone transform h of each feature's values, on whose scale the curve and the noise apply.

h′ is linear between five knots and constant beyond them, and h keeps 0 and 1 in place. The log of
h′ at the knots is a sum of cosines, so that zero coefficients (4, d) give the identity.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

N_KNOTS = 5
GAP = 1 / (N_KNOTS - 1)
KNOTS = GAP * np.arange(N_KNOTS)
COSINES = np.cos(np.pi * np.outer(np.arange(N_KNOTS) + 0.5, np.arange(1, N_KNOTS)) / N_KNOTS)
# The prior of the coefficients: first differences of log h′ are N(0, 1), and second N(0, 1/4).
_ROUGHNESS = (np.diff(COSINES, axis=0) ** 2).sum(0) + 4 * (np.diff(COSINES, 2, axis=0) ** 2).sum(0)
PRIOR_SCALES = _ROUGHNESS**-0.5


def _slopes(coefficients: Array) -> Array:
    """h′ at the knots (5, d)."""
    slopes = jnp.exp(COSINES @ coefficients)
    return slopes / (GAP * (slopes[1:] + slopes[:-1]).sum(0) / 2)


def transform(coefficients: Float[Array, "4 d"], values: Array) -> tuple[Array, Array]:
    """h and log h′ at values (..., d)."""
    slopes = _slopes(coefficients)
    rises, beyond = jnp.diff(slopes, axis=0).T, values[..., None] - KNOTS[:-1]
    part = jnp.clip(beyond / GAP, 0, 1)
    found = slopes[0] * values + (rises * part * (beyond - GAP * part / 2)).sum(-1)
    return found, jnp.log(slopes[0] + (rises * part).sum(-1))


def untransform(coefficients: Float[Array, "4 d"], values: Array) -> Array:
    """The inverse of h: each interval adds the root of its quadratic."""
    slopes = _slopes(coefficients)
    left, right = slopes[:-1].T, slopes[1:].T
    widths = GAP * (left + right) / 2
    part = jnp.clip(values[..., None] - (jnp.cumsum(widths, 1) - widths), 0, widths)
    inside = 2 * part / (left + jnp.sqrt(left**2 + 2 * (right - left) / GAP * part))
    return (
        inside.sum(-1)
        + jnp.minimum(values, 0) / slopes[0]
        + jnp.maximum(values - 1, 0) / slopes[-1]
    )
