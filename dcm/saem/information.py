"""The score and curvature of the marginal likelihood, with each subject's z eliminated."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import block_diag

from dcm.cohort import Batch
from dcm.model.laplace import Proposal, gram
from dcm.model.likelihood import Likelihood, Subtype, standard_effects
from dcm.saem.resampling import Scores

# A variance near zero has almost no marginal information but a noisy score. This share of the
# information that the posterior spread would add keeps its steps short.
VARIANCE_DAMPING = 0.03


def eliminate(
    likelihood: Likelihood,
    subtype: Subtype,
    proposal: Proposal,
    scores: Scores,
    batch: Batch,
    temperature: Array | float,
) -> tuple[Array, Array]:
    """One subtype's score g_θ - H_θz H_zz⁻¹ g_z and information H_θθ - H_θz H_zz⁻¹ H_zθ.

    θ is the flattened subtype, and H the Gauss-Newton curvature at the modes. As g_z has mean
    zero, its term leaves the score unbiased and removes most of the sampling noise.
    """
    z, share = proposal.centre, scores.membership
    (n, m), (d, p) = z.shape, subtype.reference.shape

    means, by_row, by_z = likelihood.jacobians(subtype, z[batch.subject], batch.offset)
    weight = batch.observed * likelihood.outcome.information(means, subtype.log_noise)
    weighted = weight[..., None] * by_row
    row_z = batch.total(by_z.mT[..., None] * weighted[:, None]).reshape(n, m, d * p)
    row_row = jnp.einsum("vdp,vdr->dpr", weighted * share[batch.subject, None, None], by_row)
    precision = share[:, None] * batch.total(weighted[..., 0] * by_row[..., 0])
    doubt = gram(proposal.root[..., 2:], proposal.root[..., 2:])
    row_row = row_row.at[:, 2:m, 2:m].add(
        VARIANCE_DAMPING * jnp.einsum("nd,nqr->dqr", precision, doubt)
    )
    row_row = (jnp.eye(d)[:, None, :, None] * row_row[:, :, None]).reshape(d * p, d * p)

    def residuals(prior: Array, z: Array, centre: Array) -> Array:
        moved = subtype._replace(mean=prior[:m], log_sigma=prior[m:])
        return standard_effects(moved, z, centre) / jnp.sqrt(temperature)

    by_prior, prior_by_z = jax.vmap(jax.jacfwd(residuals, (0, 1)), (None, 0, 0))(
        jnp.append(subtype.mean, subtype.log_sigma), z, batch.centre
    )
    prior_prior = jnp.einsum("nmp,nmr->pr", by_prior * share[:, None, None], by_prior)
    prior_prior += VARIANCE_DAMPING * share.sum() * jnp.diag(jnp.arange(m + 2) >= m)

    cross = proposal.root @ jnp.concatenate([row_z, gram(prior_by_z, by_prior)], -1)
    control = jnp.einsum("nmp,nm->p", cross, (proposal.root * scores.by_z[:, None]).sum(-1))
    # How z follows a rate or a shift is itself linear in z, which gives a second control variate.
    by_level, by_rate = (cross[..., j : d * p : p] for j in (0, 1))
    stein = proposal.root @ scores.stein
    second = jnp.einsum("nmd,nmj->dj", by_level, stein)
    paced = jnp.einsum("nmd,nm->d", by_rate - z[:, :1, None] * by_level, stein[..., 1])
    second = jnp.column_stack([second[:, 0] + paced, second[:, 2:]])
    control = control.at[: d * p].add(jnp.pad(second, ((0, 0), (1, p - m))).ravel())
    scaled = (cross * jnp.sqrt(share)[:, None, None]).reshape(n * m, -1)
    coupled = block_diag(row_row, prior_prior) - scaled.T @ scaled

    # Like the curvature of the other variances, that of the noise is half its Fisher information.
    counts = jnp.append(share[batch.subject] @ batch.observed, share.sum())
    score = ravel_pytree(scores.by_subtype)[0] - jnp.pad(control, (0, d + 1))
    return score, block_diag(coupled, jnp.diag(counts))
