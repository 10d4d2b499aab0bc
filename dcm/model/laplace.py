"""Each subject's posterior mode and curvature, and the proposal that they define."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dcm.cohort import Batch
from dcm.model.likelihood import Likelihood, Subtype, latent_roots, log_latent

N_GRID = 9  # onsets tried by a search from scratch


class Proposal(NamedTuple):
    """z = centre + rootᵀ ε, where ε has independent logistic coordinates."""

    centre: Array  # (n, m)
    root: Array  # (n, m, m) triangular; rootᵀ root is the covariance
    inverse: Array  # of the root

    @property
    def log_volume(self) -> Array:
        return jnp.log(jnp.diagonal(self.root, 0, -2, -1)).sum(-1)

    def place(self, deviates: Array) -> Array:
        """From ε (..., n, m) to z."""
        return self.centre + (deviates[..., None] * self.root).sum(-2)

    def locate(self, z: Array) -> Array:
        """From z to ε."""
        return ((z - self.centre)[..., None] * self.inverse).sum(-2)


def to_deviates(uniforms: Array, scale: float) -> Array:
    """Logistic deviates: at a scale of 0.55 they have unit variance, and heavy tails."""
    return scale * jnp.log(uniforms / (1 - uniforms))


def log_deviates(deviates: Array, scale: float) -> Array:
    """The log-density of ε (..., m)."""
    size = jnp.abs(deviates) / scale
    constant = deviates.shape[-1] * math.log(scale)
    return -size.sum(-1) - 2 * jnp.log(jnp.prod(1 + jnp.exp(-size), -1)) - constant


def cholesky(matrices: Array) -> tuple[Array, Array]:
    """Lower factors of (n, m, m) matrices, and their inverses.

    One elimination serves all subjects at once; LAPACK would be called once for each.
    """
    m = matrices.shape[-1]
    index = jnp.arange(m)[:, None]

    def eliminate(j: Array, rows: Array) -> Array:
        pivot = rows[:, j] * jax.lax.rsqrt(rows[:, j, j, None])
        below = jnp.where(index > j, pivot[:, :m, None], 0) * pivot[:, None]
        return jnp.where(index == j, pivot[:, None], rows - below)

    identity = jnp.broadcast_to(jnp.eye(m), matrices.shape)
    rows = jax.lax.fori_loop(0, m, eliminate, jnp.concatenate([matrices, identity], -1))
    return rows[..., :m].mT, rows[..., m:]


def gram(left: Array, right: Array) -> Array:
    """leftᵀ right over the last two axes, where a matrix product only pays if they are long."""
    if left.shape[-2] > 24:
        return left.mT @ right
    return (left[..., :, None] * right[..., None, :]).sum(-3)


def expand(
    likelihood: Likelihood, subtype: Subtype, z: Array, batch: Batch, temperature: Array | float
) -> tuple[Array, Array, Array]:
    """The log-posterior at z, its gradient and its Gauss-Newton curvature, per subject."""
    scores, _, by_z = likelihood.jacobians(subtype, z[batch.subject], batch.offset)
    log_terms, slope = jax.jvp(
        lambda x: likelihood.log_observations(subtype, x, batch),
        (scores,),
        (jnp.ones_like(scores),),
    )
    weight = likelihood.information(subtype, scores, batch)[0, 0]
    arguments, axes = (subtype.prior, z, batch.subjects, temperature), (None, 0, 0, None)
    latent, latent_slope = jax.vmap(jax.value_and_grad(log_latent, 1), axes)(*arguments)
    roots_by_z = jax.vmap(jax.jacfwd(latent_roots, 1), axes)(*arguments)
    return (
        latent + batch.total(log_terms.sum(-1)),
        latent_slope + batch.total((slope[..., None] * by_z).sum(-2)),
        gram(roots_by_z, roots_by_z) + batch.total(gram(weight[..., None] * by_z, by_z)),
    )


class Climb(NamedTuple):
    height: Array  # (n,) of the log-posterior at the proposal's centre
    proposal: Proposal
    step: Array


def climb(
    likelihood: Likelihood,
    subtype: Subtype,
    start: Array,
    batch: Batch,
    temperature: Array | float,
    n_grid: Array | int,
    n_steps: Array | int,
) -> Climb:
    """Climb by damped Gauss-Newton steps from the best of `start` and `n_grid` onsets."""
    n, m = start.shape

    def attempt(i: Array, best: Climb) -> Climb:
        onset = (jnp.arange(m) == 0) * 0.75 * (i - (N_GRID + 1) / 2)
        on_grid = subtype.prior.place(onset, batch.subjects)
        z = jnp.where((i > 0) & (i <= n_grid), on_grid, best.proposal.centre + best.step)
        height, slope, curvature = expand(likelihood, subtype, z, batch, temperature)
        inverse, root = cholesky(curvature)
        step = (root * (root * slope[:, None]).sum(-1)[..., None]).sum(-2)
        step /= jnp.maximum(1, jnp.abs(step[:, 1:2]))  # the curvature changes with exp(xi)
        better = (height > best.height) & jnp.isfinite(step.sum(-1))
        return jax.tree.map(
            lambda new, old: jnp.where(jnp.expand_dims(better, range(1, new.ndim)), new, old),
            Climb(height, Proposal(z, root, inverse), step),
            best._replace(step=best.step * jnp.where(i > n_grid, 0.3, 1)),
        )

    identity = jnp.broadcast_to(jnp.eye(m), (n, m, m))
    first = Climb(jnp.full(n, -jnp.inf), Proposal(start, identity, identity), jnp.zeros((n, m)))
    return jax.lax.fori_loop(0, 1 + n_grid + n_steps, attempt, first)
