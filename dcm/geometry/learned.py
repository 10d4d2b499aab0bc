"""The learned Riemannian metric of Sauty and Durrleman (2022)."""

import math
from dataclasses import dataclass, replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcm.geometry.riemannian import Riemannian
from dcm.geometry.smoothed import Smoothed, squared_slope
from dcm.geometry.warp import Warp
from dcm.options.fitting import points_per_axis

WARP = Warp(15)
PULL = 0.1  # towards the flat metric


@dataclass(frozen=True)
class Grid:
    """A cometric between control points, each with a triangular factor L = U diag(exp(a)).

    U has a diagonal of ones. `entries` has a row for each entry of a and then of U, and a column
    for each control point.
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


@dataclass(frozen=True)
class Learned(Smoothed, Riemannian):
    """A `Grid`'s metric. With the log kernel it is pushed forward by a `Warp` of each feature.

    The warps draw plateaus and asymptotes, however coarse the grid, and leave the equations
    smooth.
    """

    name = "learned"
    first_smoothness = 3.0
    delta: float = 0.25
    kernel: str = "log"
    descent: str = "newton"

    @property
    def grid(self) -> Grid:
        return Grid(self.n_features, self.delta, self.kernel)

    @property
    def penalties(self) -> list[np.ndarray]:
        n_warps = self.n_features * (self.kernel == "log")
        return [self.grid.penalty] * self.grid.n_entries + [WARP.penalty] * n_warps

    @property
    def strict(self) -> "Learned":
        """Leaves room for averaging the iterates, and for turning the sources."""
        return replace(self, tolerance=self.tolerance / 4)

    @property
    def n_exp_steps(self) -> int:
        """A finer grid takes more."""
        return max(super().n_exp_steps, len(self.grid.axis) * 2 // 3)

    def cometric(self, coefficients: Array, position: Array) -> Array:
        return self.grid.cometric(coefficients, position)

    def coefficients(self, metric: Array) -> Array:
        """The grid's entries, which the warps' values follow."""
        shape = self.grid.n_entries, len(self.grid.axis) ** self.n_features
        return metric[self.n_settings :][: math.prod(shape)].reshape(shape)

    def push(self, metric: Array, points: Array) -> Array:
        warps = WARP.coefficients(metric[self.n_settings + self.coefficients(metric).size :])
        return jnp.vectorize(WARP, signature="(k),()->()")(warps, points) if len(warps) else points
