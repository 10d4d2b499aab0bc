"""Integrate over each subject's effects, by importance sampling on randomised lattices."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from dcm.core.cohort import Cohort
from dcm.core.effects import ONSET, STAGE, XI, from_z
from dcm.core.laplace import Proposal, find_modes, log_deviates, to_deviates
from dcm.core.likelihood import Likelihood, Subtype, log_normaliser
from dcm.core.model import Model

N_LOCAL, N_WIDE = 73, 23  # primes: draws around the mode, and from the prior to bound the weights
WIDE_SCALE = 0.6  # of logistic deviates, which makes them a little wider than the prior
ONSETS = np.linspace(-3.3, 3.3, 13)  # in sigma_tau: the best starts the search for the mode
N_STEPS, N_SPARE = 10, 40  # of that search. A fast subject on a steep curve needs the spare ones
DRAWS_AT_ONCE = 8  # which keeps their values in the processor's cache


class Sample(NamedTuple):
    """Weighted draws. Each round gives an independent, unbiased estimate of the integral."""

    log_rounds: Float[Any, "n rounds"]  # before `log_normaliser`
    stage_sd: Float[Any, " n"]  # by Laplace's approximation
    mean: Float[Any, "n m"]  # of the papers' effects
    variance: Float[Any, "n m"]
    effects: Float[Any, "n draws m"]
    weights: Float[Any, "n draws"]  # a subject's sum to 1


@functools.cache
def lattice(n_points: int, m: int) -> np.ndarray:
    """The Korobov lattice (n_points, m) with the least worst-case error for smooth integrands."""
    powers = np.array([[pow(a, j, n_points) for j in range(m)] for a in range(1, n_points)])
    points = np.arange(n_points)[:, None] * powers[:, None] % n_points / n_points
    errors = np.prod(1 + 6 * (points**2 - points + 1 / 6), -1).mean(-1)
    return points[errors.round(9).argmin()]


def approximate(likelihood: Likelihood, subtype: Subtype, cohort: Cohort) -> Proposal:
    """Laplace's approximation of each subject's posterior in one subtype, from scratch."""
    deviates = np.outer(ONSETS, np.arange(subtype.prior.mean.shape[-1]) == ONSET)
    grid = subtype.prior.place(deviates[:, None], cohort.subjects)
    log_joints = jax.vmap(lambda z: likelihood.log_joint(subtype, z, cohort))(grid)
    start = jnp.take_along_axis(grid, jnp.nanargmax(log_joints, 0)[None, :, None], 0)[0]
    return find_modes(likelihood, subtype, start, cohort, 1.0, 0, N_STEPS, N_SPARE).proposal


def sample(
    likelihood: Likelihood,
    subtype: Subtype,
    cohort: Cohort,
    shifts: Float[Array, "n rounds m"],
    proposal: Proposal | None = None,
) -> Sample:
    """Sample under one subtype, with lattices moved by the uniform `shifts`."""
    (n, n_rounds, m), prior, subjects = shifts.shape, subtype.prior, cohort.subjects
    local = proposal or approximate(likelihood, subtype, cohort)
    # A proposal wider than the posterior makes the weights smooth, which lattices reward.
    scale = 0.6 + 1.2 / m
    points = np.vstack([lattice(N_LOCAL, m), lattice(N_WIDE, m)])
    is_wide = np.arange(len(points)) >= N_LOCAL

    def draw(shift: Array, point: Array, wide: Array) -> tuple[Array, Array]:
        uniforms, edge = (
            point + shift - jnp.floor(point + shift),
            jnp.finfo(shift.dtype).eps ** 0.75,
        )
        deviates = to_deviates(jnp.clip(uniforms, edge, 1 - edge), 1.0)
        z = jnp.where(
            wide, prior.place(WIDE_SCALE * deviates, subjects), local.place(scale * deviates)
        )
        effects = from_z(z, subjects.centre)
        log_local = log_deviates(local.locate(z), scale) - local.log_volume + math.log(N_LOCAL)
        standard, log_jacobian = prior.standardise(effects, subjects)
        log_wide = log_deviates(standard, WIDE_SCALE) + math.log(N_WIDE) + log_jacobian - z[:, XI]
        # Veach's power heuristic: each source counts where it is the denser by far.
        log_squares = jnp.logaddexp(2 * log_local, 2 * log_wide)
        log_proposal = log_squares - jnp.where(wide, log_wide, log_local)
        log_weight = likelihood.log_joint(subtype, z, cohort) - log_proposal
        return effects, jnp.where(jnp.isnan(log_weight), -jnp.inf, log_weight)

    inputs = (
        jnp.repeat(shifts.swapaxes(0, 1), len(points), 0),
        np.tile(points, (n_rounds, 1)),
        np.tile(is_wide, n_rounds),
    )
    effects, log_weights = jax.lax.map(lambda x: draw(*x), inputs, batch_size=DRAWS_AT_ONCE)
    log_rounds = jax.nn.logsumexp(log_weights.reshape(n_rounds, -1, n), 1)
    weights = jnp.exp(log_weights - jax.nn.logsumexp(log_rounds, 0))
    mean = (weights[..., None] * effects).sum(0)
    variance = (weights[..., None] * (effects - mean) ** 2).sum(0)
    stage_sd = jnp.linalg.norm(local.root[..., STAGE], axis=-1)
    return Sample(log_rounds.T, stage_sd, mean, variance, effects.swapaxes(0, 1), weights.T)


@functools.partial(jax.jit, static_argnames="n_rounds")
def log_marginal(model: Model, cohort: Cohort, key: Array, n_rounds: int = 8) -> Float[Array, ""]:
    """log p(values, events), with subtypes and effects integrated out, on the unit scale.

    A round has 96 draws for each subject and subtype, and at least two are needed. For one key
    the estimate is smooth in the model, and `grad` gives its exact derivative.
    """
    likelihood, subtypes, batches = model.likelihood, model.subtypes, cohort.batches
    shape = n_rounds, batches.present.shape[1], 1, 2 + model.parameters.n_sources

    @jax.checkpoint
    def of_batch(batch: Cohort, key: Array) -> Array:
        proposals = jax.vmap(approximate, (None, 0, None))(likelihood, subtypes, batch)

        @jax.checkpoint
        def of_round(shifts: Array) -> Array:
            each = jax.vmap(sample, (None, 0, None, None, 0))
            drawn = each(likelihood, subtypes, batch, shifts, proposals)
            return jax.nn.logsumexp(drawn.log_rounds[..., 0], 0)

        log_rounds = jax.lax.map(of_round, jax.random.uniform(key, shape))
        log_mean = jax.nn.logsumexp(log_rounds, 0) - math.log(n_rounds)
        # The log of an unbiased estimate is too low by half its variance.
        variance = jnp.exp(log_rounds - log_mean).var(0, ddof=1) / n_rounds
        each = log_mean + variance / 2 - log_normaliser(subtypes, batch.subjects)
        return jnp.where(batch.present, each, 0).sum()

    keys = jax.random.split(key, len(batches.present))
    return jax.lax.map(lambda x: of_batch(*x), (batches, keys)).sum()
