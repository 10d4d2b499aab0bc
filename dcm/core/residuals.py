"""How a subject's values scatter around its curves, jointly over its visits.

An `Outcome` is the law of one value. This is the one place that combines those laws: into a
density, into the curvatures that the modes and the M-step need, and into a sample.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from dcm.core.cohort import Cohort
from dcm.outcomes import Cells, Course, Gaussian, Ordinal, Outcome

Link = Callable[[Array], Array]
LONG_AXIS = 24  # past which a matrix product beats a fused sum


class Curvatures(NamedTuple):
    """Gauss-Newton curvatures. That of z by the rows is a sum of `by_z` times `weighted`."""

    by_z: Float[Array, "v d m"]
    weighted: Float[Array, "v d p+r"]
    of_level: Float[Array, "v d"]  # each value's information about the first coefficient
    of_rows: Float[Array, "d p+r p+r"]  # this and the next are weighted sums over the visits
    of_noise: Float[Array, "d s s"]  # like that of other variances, half the Fisher information


@dataclass(frozen=True)
class Independent:
    """Given the effects, each value is independent of the others, as in the papers."""

    outcomes: tuple[Outcome, ...]  # one for each feature
    n_regressors: int = 0  # whose effects on the features' levels follow the outcomes' own form

    @cached_property
    def n_own(self) -> int:
        return max(outcome.n_form for outcome in self.outcomes)

    @property
    def n_form(self) -> int:
        return self.n_own + self.n_regressors

    @property
    def most_levels(self) -> int:
        return max(o.n_levels for o in self.outcomes if isinstance(o, Ordinal))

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

    def course(self, link: Link, score: Array, form: Array, noise: Array) -> Course:
        return Course(score, link(score), form, noise)

    def shifted(self, course: Course, regressors: Array | None) -> Course:
        if regressors is None or not (k := self.n_regressors):
            return course
        effects = course.form[self.n_own : self.n_own + k]
        return course._replace(shift=regressors.reshape(-1, k) @ effects)

    def moved(self, link: Link, course: Course, move: Array, cohort: Cohort) -> Course:
        """With every feature's score, and then the first rows of its form, moved alike."""
        score, rest = course.score + move[0], len(course.form) + 1 - len(move)
        form = course.form + jnp.pad(move[1:], (0, rest))[:, None]
        return self.shifted(self.course(link, score, form, course.noise), cohort.regressors)

    def log_terms(self, course: Course, cohort: Cohort) -> Float[Array, "v d"]:
        """Each value's log-density given the subject's earlier ones, and 0 where it is missing."""
        cells, course = Cells(cohort.values, cohort.side), self.shifted(course, cohort.regressors)
        log_prob = self.by_outcome(lambda o, *x: o.log_prob(*x), cells, course)
        return jnp.where(cohort.observed, log_prob, 0)

    def sample(self, shares: Array, course: Course, cohort: Cohort) -> Float[Array, "v d"]:
        """The values at a cohort's visits that uniform shares stand for."""
        return self.quantile(shares, self.shifted(course, cohort.regressors), None)

    def quantile(self, shares: Array, course: Course, predictive: Any) -> Float[Array, "v d"]:
        """Of each value by itself. `predictive` is what the subject's earlier values say of it."""
        return self.by_outcome(lambda o, *x: o.quantile(*x), shares, course)

    def level_chances(self, course: Course, predictive: Any) -> Float[Array, "levels v d"]:
        """0 for a level that a feature lacks."""

        def chances(outcome: Outcome, course: Course) -> Array:
            found = jnp.zeros((self.most_levels, *course.score.shape))
            if isinstance(outcome, Ordinal):
                return found.at[: outcome.n_levels].set(jnp.exp(outcome.log_levels(course)))
            return found

        return self.by_outcome(chances, course)

    def restored(self, values: Array, course: Course) -> Array:
        """From the scale on which the noise applies, to the unit scale."""
        return values

    def expand(
        self, link: Link, course: Course, cohort: Cohort, by_z: Float[Array, "v d m"]
    ) -> tuple[Float[Array, "v d"], Float[Array, "v m"], Float[Array, "v m m"]]:
        """`log_terms`, and each visit's part in their gradient and their curvature by z."""

        def log_terms(score: Array) -> Array:
            return self.log_terms(course._replace(score=score, progress=link(score)), cohort)

        terms, slope = jax.jvp(log_terms, (course.score,), (jnp.ones_like(course.score),))
        weighted = self.information(link, course, cohort, 0)[0, 0, ..., None] * by_z
        return terms, (slope[..., None] * by_z).sum(-2), gram(weighted, by_z)

    def curvatures(
        self, link: Link, course: Course, cohort: Cohort, by_row: Array, by_z: Array, weight: Array
    ) -> Curvatures:
        """Given the scores' derivatives, and a weight for each visit."""
        r = self.n_form
        information = self.information(link, course, cohort, r)
        by_form = jnp.moveaxis(information[0, 1:], 0, -1)
        weighted = jnp.concatenate([information[0, 0, ..., None] * by_row, by_form], -1)
        of_rows = jnp.einsum("vdp,vdr->dpr", by_row * weight[:, None, None], weighted)
        if r:
            corner = jnp.einsum("v,ijvd->dij", weight, information[1:, 1:])
            lower = jnp.concatenate([of_rows[..., -r:].mT, corner], 2)
            of_rows = jnp.concatenate([of_rows, lower], 1)

        def slopes(outcome: Outcome, course: Course) -> Array:
            def log_spread(move: Array) -> Array:
                moved = course._replace(noise=course.noise + move[:, None])
                return jnp.broadcast_to(outcome.log_spread(moved), course.score.shape)

            return jnp.moveaxis(jax.jacfwd(log_spread)(jnp.zeros(len(course.noise))), -1, 0)

        found = cohort.observed * self.by_outcome(slopes, self.shifted(course, cohort.regressors))
        of_noise = jnp.einsum("v,ijvd->dij", weight, found[:, None] * found)
        return Curvatures(by_z, weighted, weighted[..., 0] * by_row[..., 0], of_rows, of_noise)

    def information(self, link: Link, course: Course, cohort: Cohort, n_form: int) -> Array:
        """Each value's, about its score and `n_form` rows of its form: (1 + r, 1 + r, v, d)."""

        def measure(outcome: Outcome, cells: Cells, course: Course) -> Array:
            def locate(move: Array) -> Array:
                return outcome.coordinates(cells, self.moved(link, course, move, cohort))

            slopes = jax.vmap(lambda unit: jax.jvp(locate, (0 * unit,), (unit,))[1])(
                jnp.eye(1 + n_form, dtype=course.score.dtype)
            )
            products = slopes[:, None] * slopes * outcome.information(cells, course)
            return products.sum(tuple(range(2, products.ndim - 2)))

        cells, course = Cells(cohort.values, cohort.side), self.shifted(course, cohort.regressors)
        return cohort.observed * self.by_outcome(measure, cells, course)


def gram(left: Array, right: Array) -> Array:
    """leftᵀ right over the last two axes, where a matrix product only pays if they are long."""
    if left.shape[-2] > LONG_AXIS:
        return left.mT @ right
    return (left[..., :, None] * right[..., None, :]).sum(-3)
