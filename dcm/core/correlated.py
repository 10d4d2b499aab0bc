"""Residuals that depend on each other along a subject's visits.

Each outcome turns its value into a normal deviate, or an interval of one, and `dcm.core.kalman`
filters those. So with no level, drift, pace or spread this is the independent model again.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from jaxtyping import Float

from dcm.core.cohort import Cohort
from dcm.core.kalman import FEWEST_DEGREES, Filtered, Law, Predictive, Series, run_filter
from dcm.core.residuals import Curvatures, Independent, Link, gram
from dcm.core.transform import N_KNOTS, transform, untransform
from dcm.outcomes import Cells, Course, Gaussian, Ordinal, Outcome

N_LAW, N_TRANSFORM = len(Law._fields), N_KNOTS - 1
N_ENTRY = 4  # regressors, which follow the covariates


@dataclass(frozen=True)
class Correlated(Independent):
    """A course's form ends with its asymmetry and its transform, and its noise with the `Law`."""

    @property
    def n_form(self) -> int:
        return super().n_form + 1 + N_TRANSFORM

    @property
    def is_gaussian(self) -> np.ndarray:
        return np.array([type(outcome) is Gaussian for outcome in self.outcomes])

    def course(self, link: Link, score: Array, form: Array, noise: Array) -> Course:
        """The asymmetry leaves mid-range and its slope alone. At -0.6 it is nearly Gompertz's."""
        lean = form[-1 - N_TRANSFORM] * score
        return Course(score, link(score * (3 + lean + jnp.sqrt(1 + lean**2)) / 4), form, noise)

    def shifted(self, course: Course, regressors: Array | None) -> Course:
        """A covariate adds to a value as it was measured, so it acts outside the transform."""
        if regressors is None:
            return course
        is_covariate = np.arange(self.n_regressors) < self.n_regressors - N_ENTRY
        whole: Any = super().shifted(course, regressors).shift
        offset: Any = self.is_gaussian * super().shifted(course, regressors * is_covariate).shift
        return course._replace(shift=whole - offset, offset=offset)

    def log_terms(self, course: Course, cohort: Cohort) -> Float[Array, "v d"]:
        return self._filter(course, cohort)[1]

    def predictive(self, course: Course, cohort: Cohort) -> Predictive:
        """The law of each visit's deviates, given the subject's earlier values."""
        return self._filter(course, cohort)[0].predictive

    def sample(self, shares: Array, course: Course, cohort: Cohort) -> Array:
        series = self._series(course, cohort)[0]._replace(side=None)
        predictive = run_filter(_law(course), series, len(cohort.regressors), shares).predictive
        return self.quantile(shares, self.shifted(course, cohort.regressors), predictive)

    def quantile(self, shares: Array, course: Course, predictive: Any) -> Array:
        deviates = predictive.quantile(shares) / self._stretch(course)
        return self.restored(
            self.by_outcome(lambda o, *x: o.from_normal(*x), deviates, course), course
        )

    def level_chances(self, course: Course, predictive: Any) -> Array:
        def normals(outcome: Outcome, course: Course) -> Array:
            shape = self.most_levels + 1, *course.score.shape
            if not isinstance(outcome, Ordinal):
                return jnp.zeros(shape)
            edges = outcome.normal_edges(course)
            return jnp.concatenate([edges, jnp.broadcast_to(edges[-1], shape)])[: shape[0]]

        edges = predictive.to_normal(self.by_outcome(normals, course) * self._stretch(course))
        below, above = (jnp.diff(ndtr(side * edges), axis=0) for side in (1, -1))
        return jnp.where(edges[:-1] < 0, below, -above)  # each is accurate in its own tail

    def restored(self, values: Array, course: Course) -> Array:
        values = jnp.where(
            self.is_gaussian, untransform(course.form[-N_TRANSFORM:], values), values
        )
        return values if course.offset is None else values + course.offset

    def expand(
        self, link: Link, course: Course, cohort: Cohort, by_z: Array
    ) -> tuple[Array, Array, Array]:
        """The gradient leaves out how z changes the variances. A proposal need not be exact."""
        by_score = self._slopes(link, course, cohort, 0)[0]
        filtered, terms = self._filter(course, cohort, by_score * by_z)
        weight, by_z = self._precision(filtered, course, cohort), filtered.innovations
        slope = (weight * filtered.surprise)[..., None] * by_z
        return terms, slope.sum(-2), gram((weight * filtered.weight)[..., None] * by_z, by_z)

    def curvatures(
        self, link: Link, course: Course, cohort: Cohort, by_row: Array, by_z: Array, weight: Array
    ) -> Curvatures:
        r, m = self.n_form, by_z.shape[-1]
        by_score, by_form, of_transform = self._slopes(link, course, cohort, r)
        columns = jnp.concatenate([by_score * by_z, by_score * by_row, by_form], -1)

        def moments(move: Array) -> tuple[Array, Any]:
            """The log of each value's predictive scale, and its predictive mean."""
            moved = course._replace(noise=course.noise + move[:, None])
            filtered, unit = self._filter(moved, cohort, columns)[0], self._unit(moved)
            found = jnp.log(unit**2 * filtered.variance) / 2, unit * filtered.predictive.mean
            return jnp.stack(found), (filtered, unit)

        by_noise, (filtered, unit) = jax.jacfwd(moments, has_aux=True)(jnp.zeros(len(course.noise)))
        by_z, by_row = jnp.split(filtered.innovations, [m], -1)
        precision = self._precision(filtered, course, cohort) * filtered.weight
        weighted, seen = precision[..., None] * by_row, weight[:, None] * cohort.observed
        of_form = _squares(seen, of_transform)
        if any(isinstance(outcome, Ordinal) and outcome.n_form for outcome in self.outcomes):
            own = self._of_thresholds(link, course, cohort, weight)
            of_form = of_form.at[:, : self.n_own, : self.n_own].add(own)
        of_rows = _squares(seen * precision, by_row).at[:, -r:, -r:].add(of_form)

        of_noise = _squares(seen * filtered.weight, by_noise[0])
        of_noise += _squares(seen * precision / unit**2 / 2, by_noise[1])
        # A subject's own spread takes up part of any change of scale.
        eta, count = _law(course).heaviness, cohort.total(filtered.weight)
        share = cohort.total(seen * filtered.weight) / (count + 1e-9)
        overall = cohort.total(filtered.weight[..., None] * by_noise[0])
        of_noise -= _squares(share * eta / (1 + eta * count), overall)
        known = eta * count / (1 + eta * count) * (1 - FEWEST_DEGREES * eta)
        at = Law._fields.index("spread") - N_LAW
        of_noise = of_noise.at[:, at, at].add(2 * (share * known**2).sum(0))
        return Curvatures(by_z, weighted, weighted[..., 0] * by_row[..., 0], of_rows, of_noise)

    def _stretch(self, course: Course) -> Array:
        """A Gaussian's noise is the white part alone. Other outcomes keep their law as a whole."""
        law = _law(course)
        total = jnp.sqrt(1 + jnp.exp(2 * law.level) + jnp.exp(2 * law.drift))
        return jnp.where(self.is_gaussian, 1, total)

    def _unit(self, course: Course) -> Array:
        """How far each outcome's location must move, to move its residual by one."""
        return self.by_outcome(lambda o, x: o.normal_unit(x), course) / self._stretch(course)

    def _series(self, course: Course, cohort: Cohort) -> tuple[Series, Array]:
        """And the log of the residuals' derivatives by the values."""
        course, stretch = self.shifted(course, cohort.regressors), self._stretch(course)
        values, log_slope = transform(course.form[-N_TRANSFORM:], cohort.values - course.offset)
        cells = Cells(jnp.where(self.is_gaussian, values, cohort.values), cohort.side)
        found = self.by_outcome(lambda o, *x: o.to_normal(*x), cells, course)
        has_intervals = any(getattr(o, "censored", True) for o in self.outcomes)

        is_first = jnp.diff(cohort.subject, prepend=-1) > 0
        location = self.by_outcome(lambda o, x: o.locate(x), course)
        at_entry = location[jax.lax.cummax(is_first * jnp.arange(len(is_first)))]
        series = Series(
            is_first[:, None],
            jnp.abs(jnp.diff(cohort.offset, prepend=0))[:, None],
            (location - at_entry) / self._unit(course),
            cohort.observed,
            stretch * found.value,
            found.side if has_intervals else None,
            stretch * found.far_end if any(isinstance(o, Ordinal) for o in self.outcomes) else None,
        )
        return series, self.is_gaussian * log_slope + found.log_slope + jnp.log(stretch)

    def _filter(self, course: Course, cohort: Cohort, columns: Array | None = None) -> Any:
        """What the filter finds, and the `log_terms`."""
        series, log_slope = self._series(course, cohort)
        filtered = run_filter(_law(course), series, len(cohort.regressors), columns=columns)
        terms = filtered.predictive.log_density(series.residual) + log_slope
        if filtered.log_chance is not None:
            terms = jnp.where(series.side == 0, terms, filtered.log_chance)
        return filtered, jnp.where(cohort.observed, terms, 0)

    def _precision(self, filtered: Filtered, course: Course, cohort: Cohort) -> Array:
        """Of each innovation (v, d), at the subject's likely spread."""
        eta, is_exact = _law(course).heaviness, filtered.weight == 1
        terms = is_exact[..., None] * jnp.stack(
            [1 + 0 * filtered.variance, filtered.surprise**2 / filtered.variance], -1
        )
        count, squares = jnp.unstack(1 + eta[:, None] * cohort.total(terms), axis=-1)
        return cohort.observed * (count / squares)[cohort.subject] / filtered.variance

    def _slopes(self, link: Link, course: Course, cohort: Cohort, n_form: int) -> tuple[Array, ...]:
        """The derivatives (v, d, k) of minus the residuals, by the score and by the form.

        The third is that of log h′ by the form, whose square adds to the curvature.
        """

        def locate(move: Array) -> Array:
            moved = self.moved(link, course, move, cohort)
            location = self.by_outcome(lambda o, x: o.locate(x), moved)
            values, log_slope = transform(moved.form[-N_TRANSFORM:], cohort.values - moved.offset)
            return jnp.stack([location - self.is_gaussian * values, self.is_gaussian * log_slope])

        slopes, own = jax.jacfwd(locate)(jnp.zeros(1 + n_form))
        slopes /= self._unit(self.shifted(course, cohort.regressors))[..., None]
        return slopes[..., :1], slopes[..., 1:], own[..., 1:]

    def _of_thresholds(self, link: Link, course: Course, cohort: Cohort, weight: Array) -> Array:
        """Their curvature if values were independent, which is more than they have."""
        independent = Independent(self.outcomes, self.n_regressors)
        information = independent.information(link, course, cohort, self.n_own)[1:, 1:]
        is_ordinal = np.array([isinstance(outcome, Ordinal) for outcome in self.outcomes])
        return jnp.einsum("v,ijvd->dij", weight, is_ordinal * information)


def _squares(weights: Array, slopes: Array) -> Array:
    """Each feature's weighted sum of outer products."""
    return jnp.einsum("vdp,vdr->dpr", weights[..., None] * slopes, slopes)


def _law(course: Course) -> Law:
    return Law._make(course.noise[-N_LAW:])
