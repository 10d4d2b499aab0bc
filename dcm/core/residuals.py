"""How a subject's values scatter around its curves, jointly over its visits.

An `Outcome` is the law of one value. This is the one place that combines those laws: into a
density, into the curvatures that the modes and the M-step need, and into a sample.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from dcm.core.cohort import Cohort
from dcm.outcomes import Cells, Course, Gaussian, Outcome

Link = Callable[[Array], Array]


@dataclass(frozen=True)
class Independent:
    """Given the effects, each value is independent of the others, as in the papers."""

    outcomes: tuple[Outcome, ...]  # one for each feature

    @cached_property
    def n_form(self) -> int:
        return max(outcome.n_form for outcome in self.outcomes)

    @cached_property
    def has_ends(self) -> np.ndarray:
        """Which features' forms begin with their asymptotes."""
        return np.array([isinstance(o, Gaussian) and o.free_ends for o in self.outcomes])

    def by_outcome(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call `method(outcome, *arguments)` on each outcome's features, the last axis."""
        groups = {o: np.flatnonzero([o == x for x in self.outcomes]) for o in self.outcomes}
        if len(groups) == 1:
            return method(self.outcomes[0], *arguments)
        parts = [
            method(outcome, *jax.tree.map(lambda x, own=own: x[..., own], arguments))
            for outcome, own in groups.items()
        ]
        order = np.argsort(np.concatenate(list(groups.values())))
        return jax.tree.map(lambda *x: jnp.concatenate(x, -1)[..., order], *parts)

    def log_terms(self, course: Course, cohort: Cohort) -> Float[Array, "v d"]:
        """Each value's log-density given the subject's earlier ones, and 0 where it is missing."""
        cells = Cells(cohort.values, cohort.side)
        log_prob = self.by_outcome(lambda o, *x: o.log_prob(*x), cells, course)
        return jnp.where(cohort.observed, log_prob, 0)

    def sample(self, shares: Float[Array, "v d"], course: Course) -> Float[Array, "v d"]:
        """The values that uniform shares stand for."""
        return self.by_outcome(lambda o, *x: o.quantile(*x), shares, course)

    def weigh(
        self, link: Link, course: Course, cohort: Cohort, slopes: Float[Array, "v d k"]
    ) -> Float[Array, "v d k"]:
        """W J, where W is the information about the scores, so that JᵀW J is a curvature."""
        return self._information(link, course, cohort, 0)[0, 0, ..., None] * slopes

    def weigh_rows(
        self, link: Link, course: Course, cohort: Cohort, by_row: Array, weight: Array
    ) -> tuple[Float[Array, "v d p+r"], Float[Array, "d p+r p+r"]]:
        """`weigh` for the geometry's coefficients and then the form; and their own curvature.

        The curvature is a sum over the visits, with a `weight` for each.
        """
        r = self.n_form
        information = self._information(link, course, cohort, r)
        by_form = jnp.moveaxis(information[0, 1:], 0, -1)
        weighted = jnp.concatenate([information[0, 0, ..., None] * by_row, by_form], -1)
        upper = jnp.einsum("vdp,vdr->dpr", by_row * weight[:, None, None], weighted)
        if not r:
            return weighted, upper
        corner = jnp.einsum("v,ijvd->dij", weight, information[1:, 1:])
        lower = jnp.concatenate([upper[..., -r:].mT, corner], 2)
        return weighted, jnp.concatenate([upper, lower], 1)

    def noise_curvature(self, course: Course, cohort: Cohort, weight: Array) -> Array:
        """(d, s, s). Like that of the other variances, it is half the Fisher information."""

        def slopes(outcome: Outcome, course: Course) -> Array:
            def log_spread(move: Array) -> Array:
                moved = course._replace(noise=course.noise + move[:, None])
                return jnp.broadcast_to(outcome.log_spread(moved), course.score.shape)

            return jnp.moveaxis(jax.jacfwd(log_spread)(jnp.zeros(len(course.noise))), -1, 0)

        found = cohort.observed * self.by_outcome(slopes, course)
        return jnp.einsum("v,ijvd->dij", weight, found[:, None] * found)

    def _information(self, link: Link, course: Course, cohort: Cohort, n_form: int) -> Array:
        """Each value's, about its score and `n_form` rows of its form: (1 + r, 1 + r, v, d)."""

        def measure(outcome: Outcome, cells: Cells, course: Course) -> Array:
            def locate(move: Array) -> Array:
                score = course.score + move[0]
                form = course.form + jnp.pad(move[1:], (0, len(course.form) - n_form))[:, None]
                return outcome.coordinates(cells, Course(score, link(score), form, course.noise))

            slopes = jax.vmap(lambda unit: jax.jvp(locate, (0 * unit,), (unit,))[1])(
                jnp.eye(1 + n_form, dtype=course.score.dtype)
            )
            products = slopes[:, None] * slopes * outcome.information(cells, course)
            return products.sum(tuple(range(2, products.ndim - 2)))

        return cohort.observed * self.by_outcome(measure, Cells(cohort.values, cohort.side), course)
