"""Competing events on a subject's disease time ψ.

Each cause has a row (a, log g, log w, γ, ζ...) and the cumulative hazard

    log H = a + g w ln 4 log(softplus(ψ / w) / ln 2) + γ xi + ζ · sources.

That is a Gompertz law well before ψ = 0 and a Weibull law well after, with a bend of width w.
As w shrinks it becomes Leaspy's Weibull law, which allows no event before ψ = 0.
"""

import functools
import math
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcm.core.cohort import Events, Subjects
from dcm.core.effects import XI, Effects, Prior

LOG_TWO = math.log(2)
LOG_CERTAIN = 20  # caps the cumulative hazard, short of overflow
DEEPEST_BEND = -30  # below it, the log of softplus is its argument
NODES = np.array([0, 0.35, 0.7, 0.85, 1])  # two spans of follow-up, each with its middle


def log_hazards(hazard: Array, z: Array, offset: Array) -> tuple[Array, Array]:
    """The logs of each cause's cumulative hazard H and of H′ / H, both (..., e)."""
    slope, width = 2 * LOG_TWO * jnp.exp(hazard[:, 1]), jnp.exp(hazard[:, 2])
    bend = Effects.of(z).stage_after(offset)[..., None] / width
    near = jnp.maximum(bend, DEEPEST_BEND)
    softplus = jax.nn.softplus(near)
    log_softplus = jnp.log(softplus)
    level = hazard[:, 0] + (z[..., None, XI:] * hazard[:, 3:]).sum(-1)
    log_cumulative = level + slope * width * (log_softplus + bend - near - math.log(LOG_TWO))
    log_growth = jnp.log(slope) + near - softplus - log_softplus + z[..., XI, None]
    return log_cumulative, log_growth


def exposure(log_start: Array | float, log_end: Array) -> Array:
    """What the cumulative hazard gains. A difference of two capped values would be none."""
    return -jnp.exp(jnp.minimum(log_end, LOG_CERTAIN)) * jnp.expm1(log_start - log_end)


def _before_entry(hazard: Array, z: Array, events: Events) -> Array:
    """The hazard (..., e) that a subject survived unseen, where that is why it is in the cohort."""
    assert events.selected is not None
    return events.selected[..., None] * exposure(-jnp.inf, log_hazards(hazard, z, events.entry)[0])


def log_event(hazard: Array, z: Array, events: Events) -> Array:
    """The log-density of the event, or the log-probability of none, from the first visit on."""
    log_cumulative, log_growth = log_hazards(hazard, z, events.exit)
    occurred = events.cause[..., None] == np.arange(1, len(hazard) + 1)
    survived = exposure(log_hazards(hazard, z, events.entry)[0], log_cumulative)
    if events.selected is not None:
        survived += _before_entry(hazard, z, events)
    log_hazard = jnp.minimum(log_cumulative, LOG_CERTAIN) + log_growth - events.log_unit[..., None]
    return (occurred * log_hazard - survived).sum(-1)


def event_roots(hazard: Array, z: Array, events: Events) -> tuple[Array, Array]:
    """Terms f and weights w, such that J = w ∇f gives one subject's information as JᵀJ.

    That information is ∫ h ∇log h ∇log hᵀ dt.
    """
    offsets = events.entry + (events.exit - events.entry) * NODES
    log_cumulative, log_growth = log_hazards(hazard, z, offsets)
    terms, edges = (log_cumulative + log_growth)[1::2], log_cumulative[::2]
    exposures = jnp.abs(exposure(edges[:-1], edges[1:]))
    if events.selected is not None:
        terms = jnp.append(terms, edges[0])
        exposures = jnp.append(exposures, events.selected * exposure(-jnp.inf, edges[0]))
    return terms.ravel(), jnp.sqrt(exposures.ravel() + 1e-30)


def log_entry(prior: Prior, subjects: Subjects, n_points: int) -> Array:
    """The log-probability of reaching the first visit free of events, over all effects."""
    assert subjects.events is not None
    z = prior.place(_normal_rule(n_points, prior.mean.shape[-1])[:, None], subjects)
    log_alive = -_before_entry(prior.hazard, z, subjects.events).sum(-1)
    return jax.nn.logsumexp(log_alive, 0) - math.log(n_points)


@functools.cache
def _normal_rule(n_points: int, m: int) -> np.ndarray:
    """Evenly spread points whose moments are a standard normal's up to the third."""
    half = n_points // 2
    steps = np.r_[1 / half, np.sqrt(np.arange(1, m) + np.e) % 1]
    ranks = (np.outer(np.arange(half), steps) % 1).argsort(0).argsort(0)
    points = np.vectorize(NormalDist().inv_cdf)((ranks + 0.5) / half)
    points[:, 0] = np.vectorize(NormalDist().inv_cdf)(0.5 + (ranks[:, 0] + 0.5) / n_points)
    points = np.linalg.solve(np.linalg.cholesky(points.T @ points / half), points.T).T
    return np.r_[points, -points]
