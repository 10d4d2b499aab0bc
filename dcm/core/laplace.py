"""Each subject's posterior mode and curvature, and the proposal that they define."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from dcm.core.cohort import Cohort
from dcm.core.effects import ONSET, XI
from dcm.core.likelihood import Likelihood, Subtype, Temperature, latent_roots, log_latent
from dcm.core.residuals import gram

N_GRID, GRID_GAP = 9, 0.75  # onsets tried by a search from scratch, and their gap in sigma_tau
BACKTRACK = 0.3  # of a step that did not raise the density
SHORT_STEP = 0.5  # in the posterior's standard deviations: a proposal so far off does no harm


class Proposal(NamedTuple):
    """z = centre + rootᵀ ε, where the deviates ε are near standard normal under the posterior."""

    centre: Float[Any, "*n m"]
    root: Float[Any, "*n m m"]  # triangular; rootᵀ root is the covariance
    inverse: Float[Any, "*n m m"]  # of the root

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


def expand(
    likelihood: Likelihood, subtype: Subtype, z: Array, cohort: Cohort, temperature: Temperature
) -> tuple[Array, Array, Array]:
    """The log-posterior at z, its gradient and its Gauss-Newton curvature, per subject."""
    scores, _, by_z = likelihood.jacobians(subtype, z[cohort.subject], cohort.offset)
    link, course = likelihood.geometry.link, likelihood.course(subtype, scores)
    log_terms, slope, curvature = likelihood.residuals.expand(link, course, cohort, by_z)
    arguments, axes = (subtype.prior, z, cohort.subjects, temperature), (None, 0, 0, None)
    latent, latent_slope = jax.vmap(jax.value_and_grad(log_latent, 1), axes)(*arguments)
    roots_by_z, weights = jax.vmap(jax.jacfwd(latent_roots, 1, has_aux=True), axes)(*arguments)
    roots_by_z *= weights[..., None]
    return (
        latent + cohort.total(log_terms.sum(-1)),
        latent_slope + cohort.total(slope),
        gram(roots_by_z, roots_by_z) + cohort.total(curvature),
    )


class Modes(NamedTuple):
    log_density: Float[Any, " n"]  # of the posterior at the proposal's centre, less a constant
    proposal: Proposal
    step: Float[Any, "n m"]  # the next to try


def find_modes(
    likelihood: Likelihood,
    subtype: Subtype,
    start: Float[Array, "n m"],
    cohort: Cohort,
    temperature: Temperature,
    n_grid: Array | int,
    n_steps: Array | int,
    n_spare: int = 0,
) -> Modes:
    """Take damped Gauss-Newton steps from the best of `start` and `n_grid` onsets.

    A subject who is still far from its mode goes on for up to `n_spare` more.
    """
    n, m = start.shape

    def is_moving(i: Array, best: Modes) -> Array:
        length = (best.proposal.locate(best.proposal.centre + best.step) ** 2).sum(-1)
        return (i <= n_grid + n_steps) | (cohort.present & (length > SHORT_STEP**2))

    def attempt(i: Array, best: Modes) -> Modes:
        onset = (jnp.arange(m) == ONSET) * GRID_GAP * (i - (N_GRID + 1) / 2)
        on_grid = subtype.prior.place(onset, cohort.subjects)
        z = jnp.where((i > 0) & (i <= n_grid), on_grid, best.proposal.centre + best.step)
        log_density, slope, curvature = expand(likelihood, subtype, z, cohort, temperature)
        inverse, root = cholesky(curvature)
        step = (root * (root * slope[:, None]).sum(-1)[..., None]).sum(-2)
        step /= jnp.maximum(1, jnp.abs(step[:, XI, None]))  # the curvature changes with exp(xi)
        better = (log_density > best.log_density) & jnp.isfinite(step.sum(-1))
        better &= is_moving(i, best) if n_spare else True
        return jax.tree.map(
            lambda new, old: jnp.where(jnp.expand_dims(better, range(1, new.ndim)), new, old),
            Modes(log_density, Proposal(z, root, inverse), step),
            best._replace(step=best.step * jnp.where(i > n_grid, BACKTRACK, 1)),
        )

    identity = jnp.broadcast_to(jnp.eye(m), (n, m, m))
    first = Modes(jnp.full(n, -jnp.inf), Proposal(start, identity, identity), jnp.zeros((n, m)))

    def if_needed(i: Array, best: Modes) -> Modes:
        return jax.lax.cond(is_moving(i, best).any(), attempt, lambda _, same: same, i, best)

    count = 1 + n_grid + n_steps + n_spare
    return jax.lax.fori_loop(0, count, if_needed if n_spare else attempt, first)
