"""The gradient and curvature of the marginal likelihood, with each subject's z eliminated."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import block_diag
from jaxtyping import Float

from dcm.core.cohort import Cohort, Subjects
from dcm.core.correlated import Correlated
from dcm.core.effects import SOURCES
from dcm.core.laplace import Proposal
from dcm.core.likelihood import Likelihood, Subtype, Temperature, latent_roots
from dcm.core.residuals import gram

# A variance near zero has almost no marginal information but a noisy gradient. This share of the
# information that the posterior spread would add keeps its steps short.
VARIANCE_DAMPING = 0.03


class Gradients(NamedTuple):
    """Posterior averages over the draws, weighted by membership."""

    by_subtype: Subtype  # of the complete log-likelihood
    by_z: Float[Array, "*c n m"]  # whose expectation is zero
    stein: Float[Array, "*c n m m"]  # that gradient times (z - mode)ᵀ, plus I: zero too, by parts
    membership: Float[Array, "*c n"]


class Information(NamedTuple):
    """H_θθ by its blocks, and the factor F of what z takes from it: H_θz H_zz⁻¹ H_zθ = Fᵀ F."""

    blocks: tuple[Array, ...]  # (count, size, size) for each field of a subtype
    rows: Float[Array, "n*m d*p"]  # F for the rows
    prior: Float[Array, "n*m law"]  # and for the flattened prior

    def dense(self) -> Array:
        rows, prior, noise, weight = map(_diagonal, self.blocks)
        between = -self.prior.T @ self.rows
        coupled = jnp.block(
            [
                [rows - self.rows.T @ self.rows, between.T],
                [between, prior - self.prior.T @ self.prior],
            ]
        )
        return block_diag(coupled, noise, weight)


def eliminate(
    likelihood: Likelihood,
    subtype: Subtype,
    proposal: Proposal,
    gradients: Gradients,
    cohort: Cohort,
    temperature: Temperature,
) -> tuple[Array, Information]:
    """One subtype's gradient g_θ - H_θz H_zz⁻¹ g_z and information H_θθ - H_θz H_zz⁻¹ H_zθ.

    θ is the flattened subtype, and H the Gauss-Newton curvature at the modes. As g_z has mean
    zero, its term leaves the gradient unbiased and removes most of the sampling noise.
    """
    z, share = proposal.centre, gradients.membership
    (n, m), (d, p) = z.shape, subtype.rows.shape
    root = proposal.root * jnp.sqrt(share)[:, None, None]
    row_row, row_z, noise_noise = _of_observations(likelihood, subtype, proposal, share, cohort)
    prior_prior, prior_z, standard_by_z = _of_prior(subtype, z, share, cohort.subjects, temperature)

    # In coordinates where H_zz is the identity. `row_z` is large, so it is read but never copied.
    prior_z = root @ prior_z
    pull = (root * gradients.by_z[:, None]).sum(-1) / (share[:, None] + 1e-30)
    control, prior_control = (jnp.tensordot(pull, x, 2) for x in (row_z, prior_z))
    # A variance's gradient is quadratic in z, and so is the noise in Stein's identity.
    spread = proposal.root.mT @ proposal.root @ gradients.stein
    quadratic = (standard_by_z @ spread * standard_by_z).sum((0, 2))
    if not isinstance(likelihood.residuals, Correlated):  # where it costs more than it saves
        control += _second_control(likelihood, subtype, z, spread, cohort).ravel()
    prior_control = prior_control.at[(at := subtype.prior.mean.size) : at + 2].add(-quadratic)

    control = jnp.append(control, prior_control)
    gradient, design = ravel_pytree(gradients.by_subtype)[0], cohort.subjects.design
    gradient -= jnp.pad(control, (0, len(gradient) - len(control)))
    weight_weight = gram(share[:, None] * design, design)
    blocks = row_row, prior_prior[None], noise_noise, weight_weight[None]
    return gradient, Information(blocks, row_z.reshape(n * m, d * p), prior_z.reshape(n * m, -1))


def _second_control(
    likelihood: Likelihood, subtype: Subtype, z: Array, spread: Array, cohort: Cohort
) -> Array:
    """How z follows a coefficient itself changes with z: a second control variate, (d, p)."""

    def expand(rows: Array) -> tuple[Array, Array]:
        moved = subtype._replace(rows=rows)
        scores, _, by_z = likelihood.jacobians(moved, z[cohort.subject], cohort.offset)
        return by_z, scores

    by_z, pull_back, scores = jax.vjp(expand, subtype.rows, has_aux=True)
    link, course = likelihood.geometry.link, likelihood.course(subtype, scores)
    weighted = likelihood.residuals.information(link, course, cohort, 0)[0, 0, ..., None] * by_z
    return pull_back(weighted @ spread[cohort.subject])[0]


def _of_observations(
    likelihood: Likelihood, subtype: Subtype, proposal: Proposal, share: Array, cohort: Cohort
) -> tuple[Array, Array, Array]:
    """Curvatures of the rows (d, p, p), rows by whitened z (n, m, d p), and noise (d, s, s)."""
    (n, m), residuals, weight = proposal.centre.shape, likelihood.residuals, share[cohort.subject]
    z = proposal.centre[cohort.subject]
    scores, by_row, by_z = likelihood.jacobians(subtype, z, cohort.offset)
    course, link = likelihood.course(subtype, scores), likelihood.geometry.link
    by_z, weighted, of_level, row_row, noise_noise = residuals.curvatures(
        link, course, cohort, by_row, by_z, weight
    )
    whitened = (proposal.root * jnp.sqrt(share)[:, None, None])[cohort.subject] @ by_z.mT
    row_z = cohort.total(whitened[..., None] * weighted[:, None]).reshape(n, m, -1)
    if likelihood.geometry.is_flat:
        precision = share[:, None] * cohort.total(of_level)
        doubt = gram(proposal.root[..., SOURCES], proposal.root[..., SOURCES])
        damping = VARIANCE_DAMPING * jnp.einsum("nd,nqr->dqr", precision, doubt)
        row_row = row_row.at[:, 2:m, 2:m].add(damping)
    return row_row, row_z, noise_noise


def _of_prior(
    subtype: Subtype, z: Array, share: Array, subjects: Subjects, temperature: Temperature
) -> tuple[Array, Array, Array]:
    """The flattened prior's curvatures, by itself and by z; and standard tau and xi by z."""
    flat, unflatten = ravel_pytree(subtype.prior)

    def roots(flat: Array, z: Array, subject: Subjects) -> tuple[Array, Array]:
        return latent_roots(unflatten(flat), z, subject, temperature)

    slopes, weights = jax.vmap(jax.jacfwd(roots, (0, 1), True), (None, 0, 0))(flat, z, subjects)
    by_prior, by_z = (weights[..., None] * x for x in slopes)
    prior_prior = jnp.einsum("nmp,nmr->pr", by_prior * share[:, None, None], by_prior)
    mean, _, hazard, skew = subtype.prior
    is_variance = np.repeat([0, 1, 0, 1], [mean.size, 2, hazard.size, 2 * (skew is not None)])
    damping = VARIANCE_DAMPING * share.sum() * np.diag(is_variance)
    return prior_prior + damping, gram(by_z, by_prior), by_z[:, :2]


def _diagonal(blocks: Array) -> Array:
    d, p, _ = blocks.shape
    return (jnp.eye(d)[:, None, :, None] * blocks[:, :, None]).reshape(d * p, d * p)
