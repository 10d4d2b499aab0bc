"""A geometry from any cometric, whose curves are integrated once and read from a table."""

__lazy_modules__ = ["dcm.geometry.parallels"]  # other geometries need not wait for diffrax

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcm.geometry.parallels import tabulate
from dcm.geometry.product import Geometry
from dcm.geometry.surface import Surface


@dataclass(frozen=True)
class Riemannian(Geometry):
    """A subclass gives `cometric`, in a chart where each feature runs from -2 (best) to 2.

    The last two settings in `metric` place the table. A row of `reference` is a scale and an
    offset of the stage, then a `Surface` of the Exp-parallel curves.
    """

    has_asymptotes = False
    is_flat = False
    n_features: int = 1
    transport: str = "ode"
    margin: float = 0.25  # how far a curve can leave the range, as a share of it
    tolerance: float = 0.5  # of the energy's drift; past it, an integration has failed

    @abstractmethod
    def cometric(self, coefficients: Array, position: Array) -> Array:
        """The inverse metric (d, d) at a position (d,), given whatever the geometry learns."""

    @property
    def n_exp_steps(self) -> int:
        return 3

    def coefficients(self, metric: Array) -> Array:
        return metric[self.n_settings :]

    def push(self, metric: Array, points: Array) -> Array:
        """A change of coordinates, applied to the integrated points."""
        return points

    # The chart is linear over the range. It levels off outside, where no data shape the metric.

    def link(self, score: Any) -> Any:
        return 0.5 + score / 4 / self._crowding(score, score.__array_namespace__())

    def chart(self, value: np.ndarray) -> np.ndarray:
        return 4 * (value - 0.5) / (1 - ((value - 0.5) / (0.5 + self.margin)) ** 8) ** 0.125

    def slope(self, score: np.ndarray) -> np.ndarray:
        return 0.25 / self._crowding(score, np) ** 9

    def _crowding(self, score: Any, xp: Any) -> Any:
        return xp.sqrt(xp.sqrt(xp.sqrt(1 + (score / (2 + 4 * self.margin)) ** 8)))

    @property
    def n_settings(self) -> int:
        return super().n_settings + 2

    def sized(self, n_features: int) -> Self:
        return replace(self, n_features=n_features)

    def start_metric(self, n_features: int) -> np.ndarray:
        return np.zeros(self.n_settings)

    def placed(self, metric: np.ndarray, level: np.ndarray, spread: float) -> np.ndarray:
        end = self.n_settings
        return np.r_[metric[: end - 2], level.sum(), np.log(spread), metric[end:]]

    def anchor(self, level: Array, rate: Array, metric: Array) -> tuple[Array, Array, Array]:
        """The position and velocity that start the geodesic; the scale and offset of its time.

        It starts where the line of `level` and `rate` meets a fixed plane. Moving t0 along the
        course, which the data hardly resist, is then a straight step that changes only the offset.
        """
        plane, log_spread = jax.lax.stop_gradient(metric[self.n_settings - 2 : self.n_settings])
        velocity = rate * jnp.exp(log_spread)
        offset = (level.sum() - plane) / velocity.sum()
        return level - offset * velocity, velocity, jnp.stack([jnp.exp(-log_spread), offset])

    def reference(self, level: Array, rate: Array, shifts: Array, metric: Array) -> Array:
        """NaN if an integration has failed, so that nothing can use it."""
        *start, clock = self.anchor(level, rate, metric)
        # The tolerance is no part of the table, which is then traced once for every program.
        points, drift = tabulate(
            replace(self, tolerance=0), self.coefficients(metric), *start, shifts
        )
        rows = Surface(*shifts.shape).coefficients(self.push(metric, points))
        rows += jnp.where(drift < self.tolerance, 0, jnp.nan)
        return jnp.column_stack([jnp.tile(clock, (len(rows), 1)), rows])

    def score(self, row: Array, stage: Array, sources: Array) -> Array:
        surface = Surface(self.n_features, len(sources))
        return surface.read(row[2:], row[0] * stage + row[1], sources)
