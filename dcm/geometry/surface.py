"""A smooth function of the stage and the sources, tabulated so that a visit costs no integration.

It is a cubic spline in asinh(stage) times a polynomial in the sources. Past its nodes it goes on
linearly in both, as clamping would hide from a subject the way back.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import factorial, prod
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

LAST_STAGE = 5.0  # in spreads of the cohort's stages
LAST_SOURCE = 3.0


@dataclass(frozen=True)
class Surface:
    n_features: int
    n_sources: int

    @property
    def n_side(self) -> int:
        """Nodes on each side of stage 0."""
        return 12 if self.n_features <= 2 else 8

    @property
    def degree(self) -> int:
        """It does not depend on the number of sources, so an idle source changes nothing."""
        return min(4, 6 - self.n_features)

    @property
    def gap(self) -> float:
        return float(np.arcsinh(LAST_STAGE)) / self.n_side

    def stages(self, n_steps: int = 1) -> np.ndarray:
        """From 0 to the last node, with that many steps between nodes."""
        return np.sinh(self.gap / n_steps * np.arange(self.n_side * n_steps + 1))

    @cached_property
    def _quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(self.degree + 1)
        index = np.array(list(product(range(len(nodes)), repeat=self.n_sources)), int)
        return nodes[index], (weights / weights.sum())[index].prod(1)

    @property
    def sources(self) -> np.ndarray:
        """The nodes (j, q) in the sources."""
        return self._quadrature[0]

    def coefficients(self, values: Array) -> Array:
        """Rows (d, p), from the values (stages, j, d) at the nodes."""
        knots = np.arange(-self.n_side, self.n_side + 1.0)
        through = np.linalg.inv([self._splines(knot, np) for knot in knots])
        onto = [w * self._polynomials(s, np) for s, w in zip(*self._quadrature, strict=True)]
        rows = jnp.einsum("ak,kjd,jb->dab", through, values, np.array(onto))
        return rows.reshape(len(rows), -1)

    def read(self, row: Array, stage: Array, sources: Array) -> Array:
        splines = self._splines(jnp.arcsinh(stage) / self.gap, jnp)
        return (splines @ row.reshape(len(splines), -1) * self._polynomials(sources, jnp)).sum()

    def _splines(self, x: Any, xp: Any) -> Any:
        """Cubic B-splines on the integers. The coefficients just outside continue the last two."""
        knots = np.arange(-self.n_side, self.n_side + 1)
        inside = xp.clip(x, -self.n_side, self.n_side)
        away = xp.abs(inside - knots)
        splines = (xp.maximum(2 - away, 0) ** 3 - 4 * xp.maximum(1 - away, 0) ** 3) / 6
        beyond = xp.maximum(xp.abs(inside) + 1 - self.n_side, 0) ** 3 / 6
        last, before = (np.abs(knots) == self.n_side - j for j in (0, 1))
        ends = beyond * (2.0 * last - before) + xp.abs(x - inside) * (1.0 * last - before)
        return splines + (x * knots > 0) * ends

    def _polynomials(self, sources: Any, xp: Any) -> Any:
        """Products of Hermite polynomials, orthonormal under the sources' law."""
        axes = []
        for source in sources:
            inside = xp.clip(source, -LAST_SOURCE, LAST_SOURCE)
            terms = [1.0, inside]
            for n in range(1, self.degree):
                terms.append(inside * terms[n] - n * terms[n - 1])
            extended = (x + n * terms[n - 1] * (source - inside) for n, x in enumerate(terms))
            axes.append([x / factorial(n) ** 0.5 for n, x in enumerate(extended)])
        powers = product(range(self.degree + 1), repeat=self.n_sources)
        kept = (own for own in powers if sum(own) <= self.degree)
        return xp.asarray(
            [prod((axes[j][n] for j, n in enumerate(own)), start=1.0) for own in kept]
        )
