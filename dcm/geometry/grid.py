"""A cometric interpolated between control points, in a chart where the range is -2 to 2."""

from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcm.geometry.smoothed import squared_slope
from dcm.options.fitting import points_per_axis

PULL = 0.1  # towards the flat metric


@dataclass(frozen=True)
class Grid:
    """Each control point has a triangular factor L = U diag(exp(a)); U has a diagonal of ones.

    `entries` has a row for each entry of a and then of U, and a column for each control point.
    """

    n_features: int
    delta: float
    kernel: str

    @property
    def n_entries(self) -> int:
        return self.n_features * (self.n_features + 1) // 2

    @property
    def axis(self) -> np.ndarray:
        """The control points along one feature: delta apart, and centred on the range."""
        n = points_per_axis(self.delta)
        return 4 * self.delta * (np.arange(n) - (n - 1) / 2)

    @property
    def penalty(self) -> np.ndarray:
        """∫ |∇f|² + PULL f² over the unit cube, so that one smoothness suits any delta."""
        d, identity = self.n_features, np.eye(len(self.axis))
        along = squared_slope(self.axis / 4) / self.delta
        factors = ([along if j == k else identity for j in range(d)] for k in range(d))
        slopes = sum(reduce(np.kron, own) for own in factors)
        return self.delta**d * (slopes + PULL * np.eye(len(identity) ** d))

    def cometric(self, entries: Array, position: Array) -> Array:
        """The paper sums LᵀL under Gaussian weights, whose exponent it prints without its minus.

        That sum cannot fall steeply, and vanishes off the grid. The log kernel averages a and U.
        """
        exponents = -(((position[:, None] - self.axis) / (4 * self.delta)) ** 2)
        if self.kernel == "paper":
            return jax.vmap(self._square, 1, 2)(entries) @ _outer(jnp.exp(exponents))
        return self._square(entries @ _outer(jax.nn.softmax(exponents)))

    def _square(self, entries: Array) -> Array:
        """LᵀL"""
        d, identity = self.n_features, np.eye(self.n_features)
        rows, columns = np.triu_indices(d, 1)
        units = identity[rows, :, None] * identity[columns, None]
        factor = jnp.exp(entries[:d]) * (identity + (entries[d:, None, None] * units).sum(0))
        return (factor[:, :, None] * factor[:, None]).sum(0)


def _outer(weights: Array) -> Array:
    """The kernel is a product of one weight along each axis."""
    return reduce(lambda a, b: (a[:, None] * b).ravel(), weights)
