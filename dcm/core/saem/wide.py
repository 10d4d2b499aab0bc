"""The scoring M-step for many features, at a cost that grows linearly with their number.

The subjects' effects mostly follow the few moves that all features make together, such as a shift
of every level along the rates. Nyström's approximation of Fᵀ F is exact for those moves, and
elsewhere overstates the information a little. That shortens steps, but leaves the maximum in place.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from dcm.core.likelihood import Subtype
from dcm.core.model import Model
from dcm.core.saem.information import Information
from dcm.core.saem.scoring import Scoring, natural_lengths, resolver
from dcm.core.saem.trust import Operator, trusted_step

N_PROBES = 16  # random vectors, by which the diagonal is estimated


class Sketch(NamedTuple):
    blocks: tuple[Array, ...]
    followed: Array  # (moves, d p + prior) Vᵀ Fᵀ F, where V holds the joint moves


@dataclass(frozen=True)
class WideScoring(Scoring):
    def condense(self, information: Information, subtype: Subtype) -> Sketch:
        factor = jnp.concatenate([information.rows, information.prior], 1)
        return Sketch(information.blocks, _along_moves(factor, subtype).T @ factor)

    def no_information(self, subtypes: Subtype) -> Sketch:
        def nothing(subtype: Subtype) -> Sketch:
            prior = ravel_pytree(subtype.prior)[0][None]
            fields = subtype.rows, prior, subtype.noise, subtype.log_weight[None]
            blocks = tuple(jnp.zeros((*x.shape, x.shape[1])) for x in fields)
            return self.condense(Information(blocks, subtype.rows.reshape(1, -1), prior), subtype)

        return jax.tree.map(jnp.zeros_like, jax.vmap(nothing)(subtypes))

    def maximise(
        self, model: Model, by_subtypes: Array, information: Sketch, radius: Array
    ) -> tuple[Array, Array]:
        flat, (blocks, followed) = ravel_pytree(model.parameters)[0], information
        push = jax.linearize(resolver(model), flat)[1]
        transposed = jax.linear_transpose(push, flat)
        by_prior, stiffness = model.hyperprior_slopes()
        roots = jax.vmap(_nystrom)(followed, model.subtypes)

        def apply(step: Array) -> Array:
            return transposed(jax.vmap(_times)(blocks, roots, push(step)))[0] + stiffness * step

        # Random signs give the diagonal of Jᵀ D J without the Jacobian.
        own = jnp.hstack([x.diagonal(0, -2, -1).reshape(len(x), -1) for x in blocks])
        signs = np.random.default_rng(0).choice([-1, 1], (N_PROBES, *own.shape)).astype(np.int8)
        diagonal = (jax.vmap(transposed)(signs * jnp.sqrt(own))[0] ** 2).mean(0) + stiffness
        gradient = transposed(by_subtypes)[0] + by_prior
        longest = radius * natural_lengths(model.parameters)
        return gradient, trusted_step(gradient, Operator(apply, diagonal), longest)


def _along_moves(x: Array, subtype: Subtype) -> Array:
    """x V. A move adds one column of the rows, or a constant, to another; or is in the prior."""
    (d, p), m = subtype.rows.shape, subtype.prior.mean.shape[1]
    columns = jnp.column_stack([jnp.ones(d), subtype.rows[:, :m]])
    mixed = jnp.einsum("kdp,da->kap", x[:, : d * p].reshape(-1, d, p), columns)
    return jnp.hstack([mixed.reshape(len(x), -1), x[:, d * p :]])


def _nystrom(followed: Array, subtype: Subtype) -> Array:
    """R, such that Rᵀ R approximates Fᵀ F from below. Idle sources make some moves void."""
    core = _along_moves(followed, subtype)
    scale = jax.lax.rsqrt(jnp.diagonal(core) + 1e-20)
    values, vectors = jnp.linalg.eigh(core * jnp.outer(scale, scale))
    kept = values > 1e3 * jnp.finfo(core.dtype).eps * values[-1]
    return (vectors * scale[:, None] * jnp.where(kept, jax.lax.rsqrt(values), 0)).T @ followed


def _times(blocks: tuple[Array, ...], root: Array, x: Array) -> Array:
    parts = jnp.split(x, np.cumsum([len(block) * block.shape[1] for block in blocks])[:-1])
    own = [
        (b * part.reshape(len(b), 1, -1)).sum(-1).ravel()
        for b, part in zip(blocks, parts, strict=True)
    ]
    n = root.shape[1]
    return jnp.concatenate(own).at[:n].add(-(root @ x[:n]) @ root)
