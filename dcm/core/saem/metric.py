"""The M-step of a learned metric, and the estimate of its smoothness."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import block_diag, cho_factor, cho_solve

from dcm.core.cohort import Cohort
from dcm.core.likelihood import Subtype
from dcm.core.model import Model
from dcm.core.parameters import unflatten
from dcm.core.saem.descent import descend
from dcm.core.saem.scoring import Scoring, flat_subtypes, move, natural_lengths
from dcm.core.saem.state import SaemState
from dcm.core.saem.trust import STEP, Matrix, trusted_step
from dcm.geometry import Smoothed

LEAP_RIDGE, RETURN_RIDGE = 1.0, 30.0  # the way back to the valley's floor is in stiff directions
FIRST_REPEATED, MOST_REPEATS = 10, 8
WORK_PER_STEP = 6e6  # observed values times coefficients, up to which the E-step is repeated
PARSIMONY = 1.5  # parameters' worth of evidence that a function needs before it may bend
SMOOTHNESS = (0.03, 1e4)  # the estimate's bounds
LONGEST_CHANGE = 1.2  # of the log-smoothness in one iteration


@dataclass(frozen=True)
class MetricScoring(Scoring):
    """The E-step gives a quadratic model of the likelihood in the subtypes' rows.

    The rows are far from linear in the metric, so the M-step maximises that model with the true
    rows, which costs nothing per subject.
    """

    straight_within = 0.0  # a rate trades against a warp along a curved ridge

    def n_sweeps(self, state: SaemState, subtypes: Subtype, batches: Cohort) -> Array:
        """Several, once near the top and where the cohort is small.

        Subjects on a plateau have far from Gaussian posteriors, whose noise would carry t0 off.
        """
        affordable = WORK_PER_STEP / subtypes.rows.size / batches.observed.sum()
        repeats = jnp.clip(affordable, 1, MOST_REPEATS).astype(int)
        return jnp.where(state.k < FIRST_REPEATED, 1, repeats)

    def maximise(
        self, model: Model, by_subtypes: Array, information: Array, radius: Array
    ) -> tuple[Array, Array]:
        theta, geometry = model.parameters, cast(Smoothed, model.likelihood.geometry)
        flat, unravel = ravel_pytree(theta)
        first = unflatten(np.arange(len(flat)), theta).metric[0, 0]
        values = slice(first + geometry.n_settings, first + theta.metric.size)
        mask = ravel_pytree(model.free)[0]

        def resolve(step: Array, geometry: Smoothed = geometry) -> Array:
            likelihood = replace(model.likelihood, geometry=geometry)
            subtypes = likelihood.subtypes(move(theta, unravel(mask * step)))
            return flat_subtypes(subtypes).ravel()

        rows, push = jax.linearize(resolve, 0 * flat)
        pull = jax.vmap(lambda by_rows: jax.linear_transpose(push, flat)(by_rows)[0])
        by_rows, of_rows = by_subtypes.ravel(), block_diag(*information)
        by_prior, stiffness = model.hyperprior_slopes()
        bend = geometry.precision(theta.metric[0])
        of_prior = jnp.diag(stiffness).at[values, values].add(bend)
        pulled = pull(jnp.vstack([by_rows, of_rows]))
        gradient, information = pulled[0] + by_prior, pull(pulled[1:].T) + of_prior
        newton, ridge = _newton(gradient, information, radius * natural_lengths(theta))

        def loss(step: Array) -> Array:
            # Trial rows are exact, but their Jacobian is the one already paid for.
            change, trial = push(step), resolve(jax.lax.stop_gradient(step), geometry.strict)
            change += jax.lax.stop_gradient(trial - rows - change)
            cost = change @ of_rows @ change + step @ (of_prior @ step + ridge * step)
            return cost / 2 - STEP * (by_rows @ change + by_prior @ step)

        curvature = information + jnp.diag(ridge + RETURN_RIDGE)
        if getattr(geometry, "descent", None) == "line-search":
            newton, curvature = 0 * newton, _forget(curvature, gradient, values)
        step, is_blocked = descend(
            loss, -STEP * gradient, newton, partial(cho_solve, cho_factor(curvature))
        )
        step *= mask
        if geometry.smoothness is None:
            change = _resmooth(geometry, unravel(flat + step).metric[0], information, values)
            step = step.at[first : first + len(change)].set(change)
        # A fit that failed integrations hold back must not pass for converged.
        return jnp.where(is_blocked, jnp.nan, gradient), step


def _resmooth(geometry: Smoothed, metric: Array, information: Array, values: slice) -> Array:
    """MacKay's step towards the log-smoothness that maximises the evidence.

    There, each function's roughness equals its effective number of parameters.
    """
    identity, membership = jnp.eye(len(information)), geometry.membership
    covariance = cho_solve(cho_factor(information), identity[:, values])[values]
    effective = membership @ (1 - (covariance * geometry.precision(metric)).sum(1))
    # A surcharge that fades with the function itself, so that a flat one can still wake.
    effective *= 1 + PARSIMONY / (1 + effective)
    change = jnp.log(effective / geometry.roughness(metric))
    change = jnp.clip(jnp.nan_to_num(change), -LONGEST_CHANGE, LONGEST_CHANGE)
    current = metric[: len(change)]
    return jnp.clip(current + change, *np.log(SMOOTHNESS)) - current


def _newton(gradient: Array, information: Array, longest: Array) -> tuple[Array, Array]:
    """The linear step, and the diagonal that keeps it within `longest` and bounds the descent."""
    step = trusted_step(
        gradient, Matrix(information + LEAP_RIDGE * jnp.eye(len(gradient))), longest
    )
    size = (STEP * gradient - information @ step) @ step / jnp.sum((step / longest) ** 2)
    return step, jnp.maximum(size, 0) / longest**2


def _forget(curvature: Array, gradient: Array, values: slice) -> Array:
    """Of the metric's curvature, keep only that along its gradient: the paper's descent."""
    is_metric = np.zeros(len(gradient), bool)
    is_metric[values] = True
    gradient *= is_metric
    along = gradient @ curvature @ gradient / (gradient @ gradient)
    return curvature * np.outer(~is_metric, ~is_metric) + jnp.diag(along * is_metric)
