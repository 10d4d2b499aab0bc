"""A monotone spline f of one coordinate, which can level off anywhere."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcm.geometry.smoothed import squared_slope

REACH = 3.5  # of the knots
CROWDING = 1.5  # of the knots towards the middle, where curves move most
PULL = 0.05  # towards the identity


@dataclass(frozen=True)
class Warp:
    """f′ is linear between the knots and constant beyond them, and f(0) = 0."""

    n_knots: int

    @property
    def knots(self) -> np.ndarray:
        return REACH * np.sinh(np.linspace(-CROWDING, CROWDING, self.n_knots)) / np.sinh(CROWDING)

    @property
    def penalty(self) -> np.ndarray:
        """On log f′ at the knots."""
        return squared_slope(self.knots) + PULL * np.diag(np.gradient(self.knots))

    def coefficients(self, log_slopes: Array) -> Array:
        """For each of several warps: f′ at the first knot, then its change over each interval."""
        return jnp.diff(jnp.exp(log_slopes.reshape(-1, self.n_knots)), prepend=0)

    def __call__(self, coefficients: Array, x: Array) -> Array:
        return _spline(tuple(self.knots.tolist()), coefficients, x)


def _ramp(x: Any, low: Any, high: Any) -> Array:
    """The integral from 0 to x of what rises linearly from 0 at `low` to 1 at `high`."""

    def primitive(x: Any, xp: Any) -> Array:
        inside = xp.clip(x, low, high)
        return (inside - low) * (x - (inside + low) / 2) * (1 / (high - low))

    return primitive(x, jnp) - primitive(0.0, np)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _spline(knots: tuple[float, ...], coefficients: Array, x: Array) -> Array:
    terms = (coefficients[j + 1] * _ramp(x, *ends) for j, ends in enumerate(pairwise(knots)))
    return sum(terms, coefficients[0] * x)


@_spline.defjvp
def _spline_jvp(knots: tuple[float, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Written out, as the derivative of the unrolled sum costs the square of the knots."""
    (coefficients, x), (coefficients_moved, x_moved) = primals, tangents
    rises = (jnp.clip((x - low) * (1 / (high - low)), 0, 1) for low, high in pairwise(knots))
    slope = sum((coefficients[j + 1] * rise for j, rise in enumerate(rises)), coefficients[0])
    ramps = _ramp(x, np.r_[knots[0] - 1, knots[:-1]], np.array(knots))
    basis = jnp.where(np.arange(len(knots)) == 0, x, ramps)
    return _spline(knots, coefficients, x), slope * x_moved + basis @ coefficients_moved
