"""The default sampler kernel: iterated importance resampling of (subtype, z) around the modes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dcm.cohort import Batch
from dcm.model.effects import Prior, to_effects
from dcm.model.laplace import Proposal, log_deviates, to_deviates
from dcm.model.likelihood import Likelihood, Subtype, log_normaliser, log_weight
from dcm.saem.loop import Trace

N_FRESH = 3
SCALE = 0.65


class Scores(NamedTuple):
    """Posterior averages over the draws, weighted by membership."""

    by_subtype: Subtype  # gradient of the complete log-likelihood
    by_z: Array  # (c, n, m) gradient by z, whose expectation is zero
    stein: Array  # (c, n, m, m) that gradient times (z - mode)ᵀ, plus I: zero too, by parts
    membership: Array  # (c, n)


def resample(
    key: Array,
    likelihood: Likelihood,
    subtypes: Subtype,
    proposals: Proposal,
    retained: Array,
    log_allowed: Array,
    batch: Batch,
    temperature: Array | float,
    stretch: float = 0.0,
) -> tuple[Array, Scores, Trace]:
    """One transition of each subject's retained deviate (n, m).

    The candidates are the retained deviate, fresh ones and all their mirror images. Every subtype
    places the same deviates, so the transition leaves the joint posterior of the subtype and z
    invariant. `log_allowed` (c, n) is 0, or very negative to keep a subject out of a subtype.
    A `stretch` gives the stage's deviates heavier tails.
    """
    n, m = retained.shape
    uniforms = jax.random.uniform(key, (N_FRESH * m + 1, n), jnp.float32, 1e-7).astype(float)
    fresh = to_deviates(uniforms[1:].reshape(N_FRESH, m, n).mT, SCALE)
    deviates = jnp.concatenate([retained[None], fresh])
    deviates = jnp.concatenate([deviates, -deviates])

    def log_joints(subtypes: Subtype, draws: Array) -> tuple[Array, Array]:
        by_draw = jax.vmap(likelihood.log_joint, (None, 0, None, None))
        joint = jax.vmap(by_draw, (0, 0, None, None))(subtypes, draws, batch, temperature)
        return joint - log_normaliser(subtypes, batch.subjects), joint

    log_source = log_deviates(deviates, SCALE)
    placed = deviates
    if stretch:
        placed = deviates.at[..., 0].set(jnp.sinh(stretch * deviates[..., 0]) / stretch)
        log_source -= jnp.log(jnp.cosh(stretch * deviates[..., 0]))
    draws = jax.vmap(Proposal.place, (0, None))(proposals, placed)
    _, pull_back, log_joint = jax.vjp(log_joints, subtypes, draws, has_aux=True)
    log_proposal = log_source - proposals.log_volume[:, None]
    log_weights = log_joint - log_proposal + log_allowed[:, None]
    weights = jax.nn.softmax(log_weights, (0, 1)) * batch.present
    by_subtype, by_draw = pull_back(weights)

    chosen = (jnp.cumsum(weights.sum(0), 0)[:-1] < uniforms[0]).sum(0)
    retained = jnp.take_along_axis(deviates, chosen[None, :, None], 0)[0]
    membership, away = weights.sum(1), draws - proposals.centre[:, None]
    stein = (by_draw[..., None] * away[..., None, :]).sum(1)
    stein += membership[..., None, None] * jnp.eye(m)

    effects = to_effects(draws, batch.subjects)
    prior = jax.vmap(Prior.log_prob, (0, 0, None))(subtypes.prior, effects, batch.subjects)
    chances = jax.vmap(log_weight, (0, None))(subtypes, batch.subjects)
    data = log_joint - chances[:, None] - prior / temperature + draws[..., 1]
    trace = Trace(jnp.vdot(weights, data), jnp.vdot(weights, prior))
    return retained, Scores(by_subtype, by_draw.sum(1), stein, membership), trace
