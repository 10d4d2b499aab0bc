"""Importance sampling of each subject's effects within one subtype, on randomised lattices."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcm.cohort import Batch
from dcm.model.effects import to_effects
from dcm.model.laplace import climb, log_deviates, to_deviates
from dcm.model.likelihood import Likelihood, Subtype
from dcm.runtime.compiler import program

N_ROUNDS = 2
N_LOCAL, N_WIDE = 73, 23  # primes: draws around the mode, and from the prior to bound the weights
WIDE_SCALE = 0.6
ONSETS = np.linspace(-3.3, 3.3, 13)  # in standard deviations: the best starts the climb to the mode


class Sample(NamedTuple):
    """Weighted draws. Each round gives an independent, unbiased estimate of the integral."""

    log_rounds: Any  # (n, rounds)
    blur: Any  # (n,) the stage's uncertainty
    mean: Any  # (n, m) of the effects (t0 + tau, xi, sources)
    variance: Any  # (n, m)
    effects: Any  # (n, draws, m)
    weights: Any  # (n, draws), summing to 1


@functools.cache
def lattice(n_points: int, m: int) -> np.ndarray:
    """The Korobov lattice (n_points, m) with the least worst-case error for smooth integrands."""
    powers = np.array([[pow(a, j, n_points) for j in range(m)] for a in range(1, n_points)])
    points = np.arange(n_points)[:, None] * powers[:, None] % n_points / n_points
    errors = np.prod(1 + 6 * (points**2 - points + 1 / 6), -1).mean(-1)
    return points[errors.round(9).argmin()]


@program("likelihood")
def sample(likelihood: Likelihood, subtype: Subtype, batch: Batch, shifts: Array) -> Sample:
    """Sample under one subtype, with lattices moved by the uniform `shifts` (n, rounds, m)."""
    (n, _, m), prior, subjects = shifts.shape, subtype.prior, batch.subjects
    grid = prior.place(np.outer(ONSETS, np.arange(m) == 0)[:, None], subjects)
    heights = jax.vmap(lambda z: likelihood.log_joint(subtype, z, batch))(grid)
    start = jnp.take_along_axis(grid, jnp.nanargmax(heights, 0)[None, :, None], 0)[0]
    proposal = climb(likelihood, subtype, start, batch, 1.0, 0, 10).proposal

    # A proposal wider than the posterior makes the weights smooth, which lattices reward.
    scale = 0.6 + 1.2 / m
    points = np.vstack([lattice(N_LOCAL, m), lattice(N_WIDE, m)])
    is_wide = np.arange(len(points)) >= N_LOCAL

    def draw(shift: Array, point: Array, wide: Array) -> tuple[Array, Array]:
        uniforms = jnp.clip(point + shift - jnp.floor(point + shift), 1e-12, 1 - 1e-12)
        deviates = to_deviates(uniforms, 1.0)
        z = jnp.where(
            wide, prior.place(WIDE_SCALE * deviates, subjects), proposal.place(scale * deviates)
        )
        effects = to_effects(z, subjects)
        log_local = log_deviates(proposal.locate(z), scale) - proposal.log_volume + np.log(N_LOCAL)
        log_wide = log_deviates(prior.standardise(effects, subjects), WIDE_SCALE)
        log_wide += np.log(N_WIDE) - prior.log_sigma.sum() - z[:, 1]
        # Veach's power heuristic: each source counts where it is the denser by far.
        log_squares = jnp.logaddexp(2 * log_local, 2 * log_wide)
        log_proposal = log_squares - jnp.where(wide, log_wide, log_local)
        log_weight = likelihood.log_joint(subtype, z, batch) - log_proposal
        log_weight = jnp.where(jnp.isnan(log_weight), -jnp.inf, log_weight)
        return effects, log_weight

    inputs = (
        jnp.repeat(shifts.swapaxes(0, 1), len(points), 0),
        np.tile(points, (N_ROUNDS, 1)),
        np.tile(is_wide, N_ROUNDS),
    )
    effects, log_weights = jax.lax.map(lambda x: draw(*x), inputs, batch_size=8)
    log_rounds = jax.nn.logsumexp(log_weights.reshape(N_ROUNDS, -1, n), 1)
    weights = jnp.exp(log_weights - jax.nn.logsumexp(log_rounds, 0))
    mean = (weights[..., None] * effects).sum(0)
    variance = (weights[..., None] * (effects - mean) ** 2).sum(0)
    blur = jnp.linalg.norm(proposal.root[..., 0], axis=-1)
    return Sample(log_rounds.T, blur, mean, variance, effects.swapaxes(0, 1), weights.T)
