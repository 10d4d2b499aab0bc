"""Curves, observations and events at any points, each a subtype and a z.

Every function takes the likelihood, the stacked subtypes and the points, then one value a point.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from dcm.core.cohort import Cohort
from dcm.core.effects import STAGE, to_z
from dcm.core.events import exposure, log_hazards
from dcm.core.kalman import Predictive, truncate
from dcm.core.likelihood import Likelihood, Subtype
from dcm.outcomes import Cells, Course

FARTHEST_STAGE = 16.0  # to which a curve is followed, in the cohort's spreads of time
LONGEST_WAIT = 100.0  # for an event, in the same unit
CROSSING_HALVINGS, WAIT_HALVINGS = 12, 32
# Where the causes' shares are measured. It is the same at every horizon, so no risk can fall.
RISK_GRID = np.sinh(np.linspace(0, np.arcsinh(4 * LONGEST_WAIT), 49)) / 4


class Points(NamedTuple):
    subtype: Int[Any, " p"]
    z: Float[Any, "p m"]  # with the stage at the time of interest
    # For a model with such parts: the visit's regressors, and what the earlier values say of it.
    regressors: Float[Any, "p k"] | None = None
    predictive: Predictive | None = None

    @classmethod
    def at(cls, subtype: Any, effects: np.ndarray, times: Any) -> "Points":
        """Where subjects with the papers' effects (..., m) are at these times, flattened."""
        z = to_z(effects, times)
        return cls(np.broadcast_to(subtype, z.shape[:-1]).ravel(), z.reshape(-1, z.shape[-1]))


def on_course(
    likelihood: Likelihood, subtypes: Subtype, points: Points, method: Callable[[Course], Array]
) -> Array:
    """`method` gives (..., p, d) for one subtype's course, and each point gets its own."""

    def of_subtype(subtype: Subtype) -> Array:
        scores = likelihood.scores(subtype, points.z, jnp.zeros(len(points.z)))
        return method(
            likelihood.residuals.shifted(likelihood.course(subtype, scores), points.regressors)
        )

    found = list(map(of_subtype, subtypes.unstack()))
    return jnp.select([points.subtype[:, None] == c for c in range(len(found))], found)


def typical(likelihood: Likelihood, subtypes: Subtype, points: Points) -> Float[Array, "p d"]:
    """The noise-free curves."""

    def curves(course: Course) -> Array:
        residuals = likelihood.residuals
        return residuals.restored(residuals.by_outcome(lambda o, x: o.typical(x), course), course)

    return on_course(likelihood, subtypes, points, curves)


def observe(
    likelihood: Likelihood, subtypes: Subtype, points: Points, shares: Float[Array, "p _"]
) -> Float[Array, "p d"]:
    """The quantiles of the observations at these shares, of each feature or of all."""
    shares = jnp.broadcast_to(shares, (len(shares), len(likelihood.outcomes)))
    return on_course(
        likelihood,
        subtypes,
        points,
        lambda x: likelihood.residuals.quantile(shares, x, points.predictive),
    )


def level_chances(
    likelihood: Likelihood, subtypes: Subtype, points: Points
) -> Float[Array, "p d levels"]:
    """0 for a level that a feature lacks."""
    chances = partial(likelihood.residuals.level_chances, predictive=points.predictive)
    found = on_course(likelihood, subtypes, points, chances)
    return jnp.moveaxis(found, 0, -1)


def deviates(
    likelihood: Likelihood, subtypes: Subtype, points: Points, values: Array, side: Array | None
) -> Float[Array, "p 2 d"]:
    """Each independent value's normal deviate and its size less the mean size, or their means."""

    def of_course(course: Course) -> Array:
        by_outcome = likelihood.residuals.by_outcome
        value, way, end, _ = by_outcome(lambda o, *x: o.to_normal(*x), Cells(values, side), course)
        mean = jnp.where(way == 0, value, way * truncate(way * value, way * end)[1])
        return jnp.stack([mean, (way == 0) * (jnp.abs(value) - np.sqrt(2 / np.pi))])

    return on_course(likelihood, subtypes, points, of_course).swapaxes(0, 1)


def observe_series(
    likelihood: Likelihood, subtypes: Subtype, points: Points, cohort: Cohort, shares: Array
) -> Float[Array, "v d"]:
    """Observations at a cohort's visits, which are at these points, drawn jointly."""
    sample = partial(likelihood.residuals.sample, shares, cohort=cohort)
    return on_course(likelihood, subtypes, points, sample)


def foresee(
    likelihood: Any, subtypes: Subtype, points: Points, cohort: Cohort
) -> Float[Array, "draws 4 v d"]:
    """The `Predictive` law at a cohort's visits, for each of several draws of their points."""

    def laws(course: Course) -> Array:
        return jnp.stack(likelihood.residuals.predictive(course, cohort))

    return jax.vmap(lambda own: on_course(likelihood, subtypes, own, laws))(points)


def crossing_stage(
    likelihood: Likelihood, subtypes: Subtype, points: Points, feature: Array, level: Array
) -> Float[Array, " p"]:
    """The stage at which each point's feature reaches its level on the unit scale.

    It is inf if the curve stays short of the level, and -inf if it is always past it.
    """

    def probe(i: Array, bracket: Array) -> Array:
        """A bracket (2, 2, p) holds the stage and the excess on each side of the crossing."""
        stage = jnp.where(i < 2, (2 * i - 1) * FARTHEST_STAGE, bracket[:, 0].mean(0))
        values = typical(likelihood, subtypes, points._replace(z=points.z.at[:, STAGE].set(stage)))
        excess = values[jnp.arange(len(level)), feature] - level
        side = jnp.where(i < 2, i, excess >= 0)
        return jnp.where(jnp.arange(2)[:, None, None] == side, jnp.stack([stage, excess]), bracket)

    bracket = jax.lax.fori_loop(0, 2 + CROSSING_HALVINGS, probe, jnp.zeros((2, 2, len(level))))
    (early, short), (late, over) = bracket
    between = early + (late - early) * short / (short - over)
    return jnp.where(short >= 0, -jnp.inf, jnp.where(over >= 0, between, jnp.inf))


def _log_cumulative(subtypes: Subtype, points: Points, offset: Array | float) -> Array:
    """The log of each cause's cumulative hazard (p, e), at `offset` after the points."""
    hazards, offset = subtypes.prior.hazard[points.subtype], jnp.broadcast_to(offset, len(points.z))
    return jax.vmap(log_hazards)(hazards, points.z, offset)[0]


def incidence(
    _: Likelihood, subtypes: Subtype, points: Points, span: Float[Array, " p"]
) -> Float[Array, "p e"]:
    """The chance that each cause comes first within `span` of event-free points."""
    log_now = _log_cumulative(subtypes, points, 0.0)
    failed = -jnp.expm1(-exposure(log_now, _log_cumulative(subtypes, points, span)).sum(1))
    if log_now.shape[1] == 1:
        return failed[:, None]

    def step(carry: Any, end: Any) -> Any:
        """Those who fail in a step are shared out by what each hazard gains in the whole of it."""
        log_start, before, risks = carry
        log_end = _log_cumulative(subtypes, points, end)
        after = jnp.minimum(-jnp.expm1(-exposure(log_now, log_end).sum(1)), failed)
        gained = exposure(log_start, log_end) + 1e-300
        risks += (after - before)[:, None] * gained / gained.sum(1, keepdims=True)
        return (log_end, after, risks), None

    return jax.lax.scan(step, (log_now, 0 * failed, 0 * log_now), RISK_GRID[1:])[0][2]


def waits(
    subtypes: Subtype, points: Points, exponentials: Float[Array, "p e"], from_birth: Bool[Any, ""]
) -> Float[Array, "p e"]:
    """How long after the points each cause's hazard adds up to its exponential variate.

    If `from_birth`, the hazard before the points counts too, and a wait may be negative.
    """
    log_start = jnp.where(from_birth, -jnp.inf, _log_cumulative(subtypes, points, 0.0))

    def wait(cause: int) -> Array:
        def halve(i: Array, guess: Array) -> Array:
            gained = exposure(log_start, _log_cumulative(subtypes, points, guess))
            passed = gained[:, cause] > exponentials[:, cause]
            return guess + jnp.where(passed, -LONGEST_WAIT, LONGEST_WAIT) * 0.5 ** (i + 1)

        return jax.lax.fori_loop(0, WAIT_HALVINGS, halve, jnp.zeros(len(exponentials)))

    return jnp.stack([wait(cause) for cause in range(exponentials.shape[1])], 1)
