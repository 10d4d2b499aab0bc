"""The score and curvature of the marginal likelihood, with each subject's z eliminated."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import block_diag

from dcm.cohort import Batch, Subjects
from dcm.model.laplace import Proposal, gram
from dcm.model.likelihood import Likelihood, Subtype, latent_roots
from dcm.outcomes import Course, Outcome
from dcm.saem.resampling import Scores

# A variance near zero has almost no marginal information but a noisy score. This share of the
# information that the posterior spread would add keeps its steps short.
VARIANCE_DAMPING = 0.03


class Information(NamedTuple):
    """H_θθ by its blocks, and the factor F of what z takes from it: H_θz H_zz⁻¹ H_zθ = Fᵀ F."""

    blocks: tuple[Array, ...]  # (count, size, size) for each field of a subtype
    rows: Array  # (n m, d p) F for the rows
    prior: Array  # and for the flattened prior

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
    scores: Scores,
    batch: Batch,
    temperature: Array | float,
) -> tuple[Array, Information]:
    """One subtype's score g_θ - H_θz H_zz⁻¹ g_z and information H_θθ - H_θz H_zz⁻¹ H_zθ.

    θ is the flattened subtype, and H the Gauss-Newton curvature at the modes. As g_z has mean
    zero, its term leaves the score unbiased and removes most of the sampling noise.
    """
    z, share = proposal.centre, scores.membership
    (n, m), (d, p) = z.shape, subtype.rows.shape
    root = proposal.root * jnp.sqrt(share)[:, None, None]
    row_row, row_z, noise_noise = _of_observations(likelihood, subtype, proposal, share, batch)
    prior_prior, prior_z, standard_by_z = _of_prior(subtype, z, share, batch.subjects, temperature)

    # In coordinates where H_zz is the identity. `row_z` is large, so it is read but never copied.
    prior_z = root @ prior_z
    pull = (root * scores.by_z[:, None]).sum(-1) / (share[:, None] + 1e-30)
    control, prior_control = (jnp.tensordot(pull, x, 2) for x in (row_z, prior_z))
    # A variance's score is quadratic in z, and so is the noise in Stein's identity.
    spread = proposal.root.mT @ proposal.root @ scores.stein
    quadratic = (standard_by_z @ spread * standard_by_z).sum((0, 2))
    control += _second_control(likelihood, subtype, z, spread, batch).ravel()
    prior_control = prior_control.at[(at := subtype.prior.mean.size) : at + 2].add(-quadratic)

    control = jnp.append(control, prior_control)
    score, design = ravel_pytree(scores.by_subtype)[0], batch.subjects.design
    score -= jnp.pad(control, (0, len(score) - len(control)))
    weight_weight = gram(share[:, None] * design, design)
    blocks = row_row, prior_prior[None], noise_noise, weight_weight[None]
    return score, Information(blocks, row_z.reshape(n * m, d * p), prior_z.reshape(n * m, -1))


def _second_control(
    likelihood: Likelihood, subtype: Subtype, z: Array, spread: Array, batch: Batch
) -> Array:
    """How z follows a coefficient itself changes with z: a second control variate, (d, p)."""

    def expand(rows: Array) -> tuple[Array, Array]:
        moved = subtype._replace(rows=rows)
        scores, _, by_z = likelihood.jacobians(moved, z[batch.subject], batch.offset)
        return by_z, scores

    by_z, pull_back, scores = jax.vjp(expand, subtype.rows, has_aux=True)
    weighted = likelihood.information(subtype, scores, batch)[0, 0, ..., None] * by_z
    return pull_back(weighted @ spread[batch.subject])[0]


def _of_observations(
    likelihood: Likelihood, subtype: Subtype, proposal: Proposal, share: Array, batch: Batch
) -> tuple[Array, Array, Array]:
    """Curvatures of the rows (d, p, p), rows by whitened z (n, m, d p), and noise (d, s, s)."""
    (n, m), r = proposal.centre.shape, likelihood.n_form
    scores, by_row, by_z = likelihood.jacobians(
        subtype, proposal.centre[batch.subject], batch.offset
    )
    information = likelihood.information(subtype, scores, batch, r)
    by_form = jnp.moveaxis(information[0, 1:], 0, -1)
    weighted = jnp.concatenate([information[0, 0, ..., None] * by_row, by_form], -1)
    whitened = (proposal.root * jnp.sqrt(share)[:, None, None])[batch.subject] @ by_z.mT
    row_z = batch.total(whitened[..., None] * weighted[:, None]).reshape(n, m, -1)

    weight = share[batch.subject]
    row_row = jnp.einsum("vdp,vdr->dpr", by_row * weight[:, None, None], weighted)
    if r:
        form_form = jnp.einsum("v,ijvd->dij", weight, information[1:, 1:])
        row_row = jnp.concatenate(
            [row_row, jnp.concatenate([row_row[..., -r:].mT, form_form], 2)], 1
        )
    if likelihood.geometry.is_flat:
        precision = share[:, None] * batch.total(weighted[..., 0] * by_row[..., 0])
        doubt = gram(proposal.root[..., 2:], proposal.root[..., 2:])
        damping = VARIANCE_DAMPING * jnp.einsum("nd,nqr->dqr", precision, doubt)
        row_row = row_row.at[:, 2:m, 2:m].add(damping)

    def noise_slopes(outcome: Outcome, course: Course) -> Array:
        def log_spread(move: Array) -> Array:
            moved = course._replace(noise=course.noise + move[:, None])
            return jnp.broadcast_to(outcome.log_spread(moved), course.score.shape)

        return jnp.moveaxis(jax.jacfwd(log_spread)(jnp.zeros(len(course.noise))), -1, 0)

    # Like the curvature of the other variances, that of the noise is half its Fisher information.
    slopes = batch.observed * likelihood.by_outcome(
        noise_slopes, likelihood.course(subtype, scores)
    )
    return row_row, row_z, jnp.einsum("v,ijvd->dij", weight, slopes[:, None] * slopes)


def _of_prior(
    subtype: Subtype, z: Array, share: Array, subjects: Subjects, temperature: Array | float
) -> tuple[Array, Array, Array]:
    """The flattened prior's curvatures, by itself and by z; and standard tau and xi by z."""
    flat, unflatten = ravel_pytree(subtype.prior)

    def roots(flat: Array, z: Array, subject: Subjects) -> Array:
        return latent_roots(unflatten(flat), z, subject, temperature)

    by_prior, by_z = jax.vmap(jax.jacfwd(roots, (0, 1)), (None, 0, 0))(flat, z, subjects)
    prior_prior = jnp.einsum("nmp,nmr->pr", by_prior * share[:, None, None], by_prior)
    is_variance = np.isin(np.arange(len(flat)) - subtype.prior.mean.size, (0, 1))
    damping = VARIANCE_DAMPING * share.sum() * np.diag(is_variance)
    return prior_prior + damping, gram(by_z, by_prior), by_z[:, :2]


def _diagonal(blocks: Array) -> Array:
    d, p, _ = blocks.shape
    return (jnp.eye(d)[:, None, :, None] * blocks[:, :, None]).reshape(d * p, d * p)
