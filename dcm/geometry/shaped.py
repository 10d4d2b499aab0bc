"""A product of learned one-dimensional metrics, whose geodesics have a closed form."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from dcm.geometry.product import Logistic
from dcm.geometry.smoothed import Smoothed
from dcm.geometry.warp import Warp


@dataclass(frozen=True)
class Shaped(Smoothed, Logistic):
    """A feature is logistic(f(u)), where u is its flat coordinate and f its own `Warp`.

    The metric is the pull-back of du². Its values are log f′, so zero is the logistic metric.
    """

    name = "shaped"
    first_smoothness = 100.0

    @property
    def warp(self) -> Warp:
        """An iteration's cost grows with all knots together, so many features get few each."""
        return Warp(15 if self.n_features <= 4 else 7 if self.n_features <= 30 else 4)

    @property
    def penalties(self) -> list[np.ndarray]:
        return [self.warp.penalty] * self.n_features

    def reference(self, level: Array, rate: Array, shifts: Array, metric: Array) -> Array:
        warps = self.warp.coefficients(metric[self.n_settings :])
        return super().reference(level, rate, shifts, warps)

    def score(self, row: Array, stage: Array, sources: Array) -> Array:
        return self.warp(row[2 + len(sources) :], super().score(row, stage, sources))
