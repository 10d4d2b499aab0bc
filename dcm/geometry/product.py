"""Product geometries: each feature follows its own monotone curve of one shared disease time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array


@dataclass(frozen=True)
class Geometry(ABC):
    """A metric that is flat in a chart, so that geodesics and their parallels are lines there.

    Fields are static: they select the compiled program. What is learned goes in `metric`.
    """

    name: ClassVar[str]
    has_asymptotes: ClassVar[bool] = True
    is_flat: ClassVar[bool] = True  # each row of `reference` begins with level, rate and shifts

    @abstractmethod
    def link(self, score: Any) -> Any:
        """From the chart to the unit scale, for NumPy and JAX arrays alike."""

    @abstractmethod
    def chart(self, value: np.ndarray) -> np.ndarray:
        """The inverse of `link`."""

    @abstractmethod
    def slope(self, score: np.ndarray) -> np.ndarray:
        """The derivative of `link`: it turns rates into `v0`, and shifts into the mixing matrix."""

    @property
    def n_settings(self) -> int:
        """How many leading entries of `metric`, on its last axis, are not parameters."""
        return 0

    def start_metric(self, n_features: int) -> np.ndarray:
        return np.zeros((n_features, 0))

    def sized(self, n_features: int) -> Self:
        """The geometry for so many features."""
        return self

    def placed(self, metric: np.ndarray, level: np.ndarray, spread: float) -> np.ndarray:
        """The starting metric, once the course is known to pass `level` over stages so spread."""
        return metric

    def log_prior(self, metric: Array) -> Array:
        return jnp.zeros(())

    def reference(self, level: Array, rate: Array, shifts: Array, metric: Array) -> Array:
        """A row of coefficients per feature, solved once and shared by all subjects."""
        return jnp.column_stack([level, rate, orthogonal(shifts, rate), metric])

    def score(self, row: Array, stage: Array, sources: Array) -> Array:
        """One feature in the chart, at disease time `stage` (equation 1 of the mixture paper).

        The printed equation adds t0 to the stage, with which the curve would miss p0 at t0.
        """
        return row[: 2 + len(sources)] @ jnp.concatenate(
            [jnp.ones(1, stage.dtype), stage[None], sources]
        )


def orthogonal(shifts: Any, rate: Any) -> Any:
    """The space shifts (d, q), less their part along the velocity (d,)."""
    return shifts - rate[:, None] * (rate @ shifts) / (rate @ rate)


@dataclass(frozen=True)
class Logistic(Geometry):
    """The metric 1 / (p (1 - p))² on each feature."""

    name = "logistic"

    def link(self, score: Any) -> Any:
        return 0.5 + 0.5 * score.__array_namespace__().tanh(score / 2)

    def chart(self, value: np.ndarray) -> np.ndarray:
        return np.log(value / (1 - value))

    def slope(self, score: np.ndarray) -> np.ndarray:
        return 0.25 / np.cosh(score / 2) ** 2


@dataclass(frozen=True)
class Linear(Geometry):
    """The Euclidean metric. The chart is scaled to touch the logistic one at mid-range."""

    name = "linear"
    has_asymptotes = False

    def link(self, score: Any) -> Any:
        return 0.5 + score / 4

    def chart(self, value: np.ndarray) -> np.ndarray:
        return 4 * (value - 0.5)

    def slope(self, score: np.ndarray) -> np.ndarray:
        return np.full_like(score, 0.25)
