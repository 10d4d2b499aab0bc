"""Product geometries: each feature follows its own monotone curve of one shared disease time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array


@dataclass(frozen=True)
class Geometry(ABC):
    """A metric that is flat in a chart, so that geodesics and their parallels are lines there."""

    @abstractmethod
    def link(self, score: Array) -> Array:
        """From the chart to the unit scale."""

    @abstractmethod
    def chart(self, value: np.ndarray) -> np.ndarray:
        """The inverse of `link`."""

    @abstractmethod
    def slope(self, score: np.ndarray) -> np.ndarray:
        """The derivative of `link`: it turns rates into `v0`, and shifts into the mixing matrix."""

    def reference(self, level: Array, rate: Array, shifts: Array, ends: Array | None) -> Array:
        """A row of coefficients per feature: level, rate, shifts, then any estimated asymptotes.

        The space shifts (d, q) are made orthogonal to the velocity `rate` (d,).
        """
        shifts = shifts - jnp.outer(rate, rate @ shifts) / (rate @ rate)
        return jnp.column_stack([level, rate, shifts, *([] if ends is None else [ends])])

    def curve(self, row: Array, stage: Array, sources: Array) -> Array:
        """One feature's mean at disease time `stage` (equation 1 of the mixture paper).

        The printed equation adds t0 to the stage, with which the curve would miss p0 at t0.
        """
        n_linear = 2 + len(sources)
        value = self.link(row[0] + row[1:n_linear] @ jnp.append(stage, sources))
        if len(row) == n_linear:
            return value
        return row[-2] + (1 + row[-1] - row[-2]) * value


@dataclass(frozen=True)
class Logistic(Geometry):
    """The metric 1 / (p (1 - p))² on each feature."""

    def link(self, score: Array) -> Array:
        return 0.5 + 0.5 * jnp.tanh(score / 2)

    def chart(self, value: np.ndarray) -> np.ndarray:
        return np.log(value / (1 - value))

    def slope(self, score: np.ndarray) -> np.ndarray:
        return 0.25 / np.cosh(score / 2) ** 2


@dataclass(frozen=True)
class Linear(Geometry):
    """The Euclidean metric. The chart is scaled to touch the logistic one at mid-range."""

    def link(self, score: Array) -> Array:
        return 0.5 + score / 4

    def chart(self, value: np.ndarray) -> np.ndarray:
        return 4 * (value - 0.5)

    def slope(self, score: np.ndarray) -> np.ndarray:
        return np.full_like(score, 0.25)


GEOMETRIES: dict[str, Geometry] = {"logistic": Logistic(), "linear": Linear()}
