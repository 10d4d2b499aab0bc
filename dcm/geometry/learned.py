"""The learned Riemannian metric of Sauty and Durrleman (2022)."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcm.geometry.grid import Grid
from dcm.geometry.smoothed import Smoothed
from dcm.geometry.surface import Surface
from dcm.geometry.warp import Warp

WARP = Warp(15)


@dataclass(frozen=True)
class Learned(Smoothed):
    """A `Grid`'s metric. With the log kernel it is pushed forward by a `Warp` of each feature.

    The warps draw plateaus and asymptotes, however coarse the grid, and leave the equations
    smooth. A row of `reference` is a scale and an offset of the stage, then a `Surface` of the
    Exp-parallel curves.
    """

    name = "learned"
    has_asymptotes = False
    is_flat = False
    first_smoothness = 3.0
    delta: float = 0.25
    kernel: str = "log"
    transport: str = "ode"
    descent: str = "newton"
    margin: float = 0.25  # how far a curve can leave the range, as a share of it
    tolerance: float = 0.5  # of the energy's drift; past it, an integration has failed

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
    def grid(self) -> Grid:
        return Grid(self.n_features, self.delta, self.kernel)

    @property
    def penalties(self) -> list[np.ndarray]:
        n_warps = self.n_features * (self.kernel == "log")
        return [self.grid.penalty] * self.grid.n_entries + [WARP.penalty] * n_warps

    @property
    def n_settings(self) -> int:
        return super().n_settings + 2

    @property
    def strict(self) -> "Learned":
        """Leaves room for averaging the iterates, and for turning the sources."""
        return replace(self, tolerance=self.tolerance / 4)

    def placed(self, metric: np.ndarray, level: np.ndarray, spread: float) -> np.ndarray:
        """With its last settings: the table is centred near `level`, on stages of that spread."""
        return np.r_[
            metric[: self.n_settings - 2], level.sum(), np.log(spread), metric[self.n_settings :]
        ]

    def unpack(self, metric: Array) -> tuple[Array, Array]:
        """The grid's entries, and the warps' coefficients."""
        size = self.grid.n_entries * len(self.grid.axis) ** self.n_features
        entries, warps = jnp.split(metric[self.n_settings :], [size])
        return entries.reshape(self.grid.n_entries, -1), WARP.coefficients(warps)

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
        from dcm.geometry.parallels import tabulate  # other geometries need not wait for diffrax

        (entries, warps), (*start, clock) = self.unpack(metric), self.anchor(level, rate, metric)
        points, drift = tabulate(self.grid, self.transport, entries, *start, shifts)
        if len(warps):
            points = jnp.vectorize(WARP, signature="(k),()->()")(warps, points)
        rows = Surface(*shifts.shape).coefficients(points)
        rows += jnp.where(drift < self.tolerance, 0, jnp.nan)
        return jnp.column_stack([jnp.tile(clock, (len(rows), 1)), rows])

    def score(self, row: Array, stage: Array, sources: Array) -> Array:
        surface = Surface(self.n_features, len(sources))
        return surface.read(row[2:], row[0] * stage + row[1], sources)
