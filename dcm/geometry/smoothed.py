"""What the two learned geometries share: functions on grids, under a smoothing prior."""

__lazy_modules__ = ["scipy.linalg"]

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import block_diag

from dcm.geometry.product import Geometry


@dataclass(frozen=True)
class Smoothed(Geometry):
    """`metric` holds `n_settings` settings, then the values x of some functions.

    The settings begin with the log of each function's smoothness λ, and no gradient reaches them.
    A function's prior is exp(-λ xᵀ S x / 2).
    """

    first_smoothness: ClassVar[float]  # where the estimate starts
    n_features: int = 1
    smoothness: float | None = None  # None: estimated for each function

    @property
    @abstractmethod
    def penalties(self) -> list[np.ndarray]:
        """Each function's S, which is positive definite."""

    @cached_property
    def membership(self) -> np.ndarray:
        """(functions, values) 1 where the value belongs to the function."""
        return block_diag(*(np.ones(len(penalty)) for penalty in self.penalties))

    @property
    def n_settings(self) -> int:
        return len(self.membership) + super().n_settings

    @property
    def strict(self) -> "Smoothed":
        """The geometry in which a trial step must succeed."""
        return self

    def sized(self, n_features: int) -> Self:
        return replace(self, n_features=n_features)

    def start_metric(self, n_features: int) -> np.ndarray:
        metric = np.zeros(self.n_settings + self.membership.shape[1])
        metric[: len(self.membership)] = np.log(self.smoothness or self.first_smoothness)
        return metric

    def precision(self, metric: Array) -> Array:
        """Of the values' prior."""
        estimates = jnp.exp(jax.lax.stop_gradient(metric[: len(self.membership)]))
        weights = self.smoothness or estimates @ self.membership
        return jnp.asarray(weights) * block_diag(*self.penalties)

    def roughness(self, metric: Array) -> Array:
        """λ xᵀ S x for each function."""
        values = metric[self.n_settings :]
        return self.membership @ (values * (self.precision(metric) @ values))

    def log_prior(self, metric: Array) -> Array:
        return -self.roughness(metric).sum() / 2


def squared_slope(knots: np.ndarray) -> np.ndarray:
    """The quadratic form ∫ f′² of the broken line through some values at these knots."""
    differences = np.diff(np.eye(len(knots)), axis=0)
    return differences.T / np.diff(knots) @ differences
