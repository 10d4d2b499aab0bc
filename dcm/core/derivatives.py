"""Exact first and second derivatives of log p(subtype, z, y), at draws of each subject's z.

θ is one subtype as `flatten_subtype` lays it out: feature by feature, then its law of subjects.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from dcm.core.cohort import Cohort, Subjects
from dcm.core.correlated import Correlated
from dcm.core.effects import to_z
from dcm.core.likelihood import Likelihood, Subtype, log_latent, log_normaliser, log_weight
from dcm.core.parameters import flatten


class Derivatives(NamedTuple):
    by_theta: Float[Any, "draws n theta"]
    by_z: Float[Any, "draws n m"]
    z_z: Float[Any, "draws n m m"]
    z_theta: Float[Any, "2 n m theta"]  # weighted mean of the draws, as they are and times xi_gap
    features: Float[Any, "d p p"]  # of θ by θ: that mean, summed over subjects by their mass
    law: Float[Any, "law law"]  # likewise, of the rest of θ


def flatten_subtype(subtype: Subtype) -> np.ndarray:
    return flatten((np.c_[subtype.rows, subtype.noise], _law(subtype)))


def _law(subtype: Subtype) -> Subtype:
    return subtype._replace(rows=None, noise=None)


def _of_observations(
    likelihood: Likelihood, subtype: Subtype, z: Array, cohort: Cohort, mass: Array
) -> tuple[Array, ...]:
    """An independent value sees z and its curve only through its score, so the chain rule is short.

    The last result, z by θ, is (m, p, v, d): with visits last, its loops vectorise.
    """
    z, offset, mass = z[cohort.subject], cohort.offset, mass[cohort.subject, None]
    r, p, m = likelihood.residuals.n_form, subtype.rows.shape[1], z.shape[1]
    scores, by_row, by_z = likelihood.jacobians(subtype, z, offset)

    def log_terms(move: Array) -> Array:
        rows = subtype.rows + jnp.pad(move[1 : 1 + r], (p - r, 0))
        moved = subtype._replace(rows=rows, noise=subtype.noise + move[1 + r :])
        return likelihood.log_terms(moved, scores + move[0], cohort)

    second, first = _hessian(jax.jacfwd(log_terms), jnp.zeros(1 + r + subtype.noise.shape[1]))
    slope, rest = first[..., 0], (0, second.shape[-1] - 1)
    own, mixed = (
        jnp.concatenate([x[..., :1] * by_row, x[..., 1:]], -1) for x in (first, second[..., 0])
    )

    # The scores' own second derivatives, each weighted by its observation's slope.
    def along_z(move: Array) -> tuple[Array, Array]:
        pull = jax.grad(lambda z: jnp.vdot(slope, likelihood.scores(subtype, z, offset)))
        return pull(z + move), likelihood.jacobians(subtype, z + move, offset)[1]

    def along_row(move: Array) -> Array:
        moved = subtype._replace(rows=subtype.rows + jnp.pad(move, (0, r)))
        return ((mass * slope)[..., None] * likelihood.jacobians(moved, z, offset)[1]).sum(0)

    z_z, row_z = jax.jacfwd(along_z)(jnp.zeros(m))
    upper = jnp.einsum("vdp,vdr->dpr", mass[..., None] * by_row, mixed)
    upper += jnp.pad(jax.jacfwd(along_row)(jnp.zeros(p - r)), ((0, 0), (0, 0), rest))
    corner = (mass[..., None, None] * second[..., 1:, 1:]).sum(0)
    lower = jnp.concatenate([upper[..., p - r :].mT, corner], 2)

    left, right = jax.lax.optimization_barrier((by_z.transpose(2, 0, 1), mixed.transpose(2, 0, 1)))
    z_z += (left[:, None] * left * second[..., 0, 0]).sum(-1).T
    bent = jnp.pad(slope * row_z.transpose(3, 2, 0, 1), ((0, 0), rest, (0, 0), (0, 0)))
    per_visit = own.reshape(len(z), -1), (slope * left).sum(-1).T, z_z
    features = jnp.concatenate([upper, lower], 1)
    return *map(cohort.total, per_visit), features, left[:, None] * right + bent


def _of_series(
    likelihood: Likelihood, subtype: Subtype, z: Array, cohort: Cohort, mass: Array
) -> tuple[Array, ...]:
    """The same where a subject's values depend on each other. Its features still do not."""
    z, (d, p) = z[cohort.subject], subtype.rows.shape
    size = p + subtype.noise.shape[1]
    # A subject's slopes by its own scores only scale with its weight, so one pass gives both.
    weight = jnp.where(mass == 0, 1e-30, mass)[cohort.subject, None]

    def gradients(move: Array) -> tuple[Array, ...]:
        def log_terms(by_feature: Array, by_score: Array) -> tuple[Array, Array]:
            rows, noise = subtype.rows + by_feature[:, :p], subtype.noise + by_feature[:, p:]
            moved = subtype._replace(rows=rows, noise=noise)
            scores, _, by_z = likelihood.jacobians(moved, z + move[size:], cohort.offset)
            return likelihood.log_terms(moved, scores + by_score, cohort), by_z

        at = jnp.broadcast_to(move[:size], (d, size)), jnp.zeros(cohort.values.shape)
        terms, pull_back, by_z = jax.vjp(log_terms, *at, has_aux=True)
        by_feature, by_score = pull_back(weight + at[1])
        return terms, by_feature, (by_score / weight)[..., None] * by_z

    terms, features, by_z = jax.jacfwd(gradients)(jnp.zeros(size + z.shape[1]))
    per_visit = (
        terms[..., :size].reshape(len(z), -1),
        terms[..., size:].sum(1),
        by_z[..., size:].sum(1),
    )
    return (
        *map(cohort.total, per_visit),
        features[..., :size],
        by_z[..., :size].transpose(2, 3, 0, 1),
    )


def _hessian(gradient: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """And the gradient itself."""
    return jax.jacfwd(lambda x: (gradient(x),) * 2, has_aux=True)(at)


def _of_law(subtype: Subtype, z: Array, subjects: Subjects, mass: Array) -> tuple[Array, ...]:
    (flat, unflatten), m = ravel_pytree(_law(subtype)), z.shape[1]

    def log_law(x: Array, subject: Subjects) -> Array:
        law = unflatten(x[m:])
        return log_weight(law, subject) + log_latent(law.prior, x[:m], subject, 1.0)

    def differentiate(z: Array, subject: Subjects) -> tuple[Array, Array]:
        return _hessian(lambda x: jax.grad(log_law)(x, subject), jnp.concatenate([z, flat]))

    second, first = jax.vmap(differentiate)(z, subjects)
    law = (mass[:, None, None] * second[:, m:, m:]).sum(0)
    return first[:, m:], first[:, :m], second[:, :m, :m], law, second[:, :m, m:]


def slopes_in_z(likelihood: Likelihood, subtype: Subtype, cohort: Cohort, effects: Array) -> Array:
    """`Derivatives.by_z` alone, at a small part of the cost."""
    slope = jax.grad(lambda z: likelihood.log_joint(subtype, z, cohort).sum())
    return jax.lax.map(slope, to_z(effects, cohort.subjects.centre))


def differentiate(
    likelihood: Likelihood,
    subtype: Subtype,
    cohort: Cohort,
    effects: Array,
    xi_gap: Array,
    weights: Array,
    mass: Array,
) -> Derivatives:
    """At `effects` (draws, n, m), with xi less its mean and weights (draws, n)."""

    of_values = _of_series if isinstance(likelihood.residuals, Correlated) else _of_observations

    def at(totals: Any, draw: tuple[Array, Array, Array]) -> tuple[Any, Any]:
        z, gap, weight = draw
        seen = of_values(likelihood, subtype, z, cohort, mass * weight)
        law, factors = _of_law(subtype, z, cohort.subjects, mass * weight), (weight, weight * gap)
        crosses = (
            [factor[cohort.subject, None] * seen[4] for factor in factors],
            [factor[:, None, None] * law[4] for factor in factors],
        )
        each = jnp.concatenate([seen[0], law[0]], -1), seen[1] + law[1], seen[2] + law[2]
        return jax.tree.map(jnp.add, totals, (*crosses, seen[3], law[3])), each

    z, (v, d), (n, m) = (
        to_z(effects, cohort.subjects.centre),
        cohort.values.shape,
        effects.shape[1:],
    )
    p, size = subtype.rows.shape[1] + subtype.noise.shape[1], ravel_pytree(_law(subtype))[0].size
    crosses = [jnp.zeros((m, p, v, d))] * 2, [jnp.zeros((n, m, size))] * 2
    zero = *crosses, jnp.zeros((d, p, p)), jnp.zeros((size, size))
    (seen, law, features, law_law), (by_theta, by_z, z_z) = jax.lax.scan(
        at, zero, (z, xi_gap, weights)
    )
    z_theta = [
        jnp.concatenate([cohort.total(x.transpose(2, 0, 3, 1).reshape(v, m, -1)), y], -1)
        for x, y in zip(seen, law, strict=True)
    ]
    return Derivatives(by_theta, by_z, z_z, jnp.stack(z_theta), features, law_law)


def normalise(subtypes: list[Subtype], subjects: Subjects, present: Array) -> tuple[Array, Array]:
    """The Hessian and gradient of the subjects' `log_normaliser`, by all the subtypes' laws."""
    flat, unflatten = ravel_pytree(list(map(_law, subtypes)))

    def total(flat: Array) -> Array:
        laws = jax.tree.map(lambda *x: jnp.stack(x), *unflatten(flat))
        return log_normaliser(laws, subjects) @ present

    return _hessian(jax.grad(total), flat)
