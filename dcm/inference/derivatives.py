"""Exact first and second derivatives of log p(subtype, z, y), at draws of each subject's z.

θ is one subtype as `flatten_subtype` lays it out: feature by feature, then its law of subjects.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from dcm.cohort import Batch, Subjects
from dcm.compiler import program
from dcm.model.laplace import gram
from dcm.model.likelihood import Likelihood, Subtype, log_latent, log_normaliser, log_weight
from dcm.model.parameters import flatten


class Derivatives(NamedTuple):
    by_theta: Any  # (draws, n, θ)
    by_z: Any  # (draws, n, m)
    z_z: Any  # (draws, n, m, m)
    z_theta: Any  # (2, n, m, θ) summed over draws, as they are and times the lever
    features: Any  # (d, p, p) of θ by θ, summed over draws and over subjects by their mass
    law: Any  # likewise, of the rest of θ


def flatten_subtype(subtype: Subtype) -> np.ndarray:
    return flatten((np.c_[subtype.rows, subtype.noise], _law(subtype)))


def _law(subtype: Subtype) -> Subtype:
    return subtype._replace(rows=None, noise=None)


def _of_observations(
    likelihood: Likelihood, subtype: Subtype, z: Array, batch: Batch, mass: Array
) -> tuple[Array, ...]:
    """An observation sees z and its curve only through its score, so the chain rule is short."""
    z, offset, mass = z[batch.subject], batch.offset, mass[batch.subject, None]
    r, (d, p), m = likelihood.n_form, subtype.rows.shape, z.shape[1]

    def log_terms(move: Array) -> Array:
        rows = subtype.rows + jnp.pad(move[1 : 1 + r], (p - r, 0))
        moved = subtype._replace(rows=rows, noise=subtype.noise + move[1 + r :])
        return likelihood.log_observations(moved, scores + move[0], batch)

    def along_z(move: Array) -> tuple[Any, Any]:
        found = likelihood.jacobians(subtype, z + move, offset)
        return found[1:], found

    def along_row(move: Array) -> Array:
        moved = subtype._replace(rows=subtype.rows + jnp.pad(move, (0, r)))
        return ((mass * slope)[..., None] * likelihood.jacobians(moved, z, offset)[1]).sum(0)

    (row_z, z_z), (scores, by_row, by_z) = jax.jacfwd(along_z, has_aux=True)(jnp.zeros(m))
    second, first = jax.jacfwd(lambda move: (jax.jacfwd(log_terms)(move),) * 2, has_aux=True)(
        jnp.zeros(1 + r + subtype.noise.shape[1])
    )
    slope = first[..., 0]

    def lift(x: Array) -> Array:
        """From derivatives by (score, form, noise) to those by the feature's parameters."""
        return jnp.concatenate([x[..., :1] * by_row, x[..., 1:]], -1)

    mixed, rest = lift(second[..., 0]), (0, second.shape[-1] - 1)
    z_theta = by_z.mT[..., None] * mixed[:, None]
    z_theta += jnp.pad(
        slope[:, None, :, None] * jnp.moveaxis(row_z, -1, 1), ((0, 0),) * 3 + (rest,)
    )
    upper = jnp.einsum("vdp,vdr->dpr", mass[..., None] * by_row, mixed)
    upper += jnp.pad(jax.jacfwd(along_row)(jnp.zeros(p - r)), ((0, 0), (0, 0), rest))
    corner = (mass[..., None, None] * second[..., 1:, 1:]).sum(0)
    lower = jnp.concatenate([upper[..., p - r :].mT, corner], 2)
    per_visit = (
        lift(first).reshape(len(z), -1),
        (slope[..., None] * by_z).sum(1),
        gram(second[..., 0, :1] * by_z, by_z) + (slope[..., None, None] * z_z).sum(1),
        z_theta.reshape(len(z), m, -1),
    )
    return *map(batch.total, per_visit), jnp.concatenate([upper, lower], 1)


def _of_law(subtype: Subtype, z: Array, subjects: Subjects, mass: Array) -> tuple[Array, ...]:
    (flat, unflatten), m = ravel_pytree(_law(subtype)), z.shape[1]

    def log_law(x: Array, subject: Subjects) -> Array:
        law = unflatten(x[m:])
        return log_weight(law, subject) + log_latent(law.prior, x[:m], subject, 1.0)

    def differentiate(z: Array, subject: Subjects) -> tuple[Array, Array]:
        slopes = jax.jacfwd(lambda x: (jax.grad(log_law)(x, subject),) * 2, has_aux=True)
        return slopes(jnp.concatenate([z, flat]))

    second, first = jax.vmap(differentiate)(z, subjects)
    law = (mass[:, None, None] * second[:, m:, m:]).sum(0)
    return first[:, m:], first[:, :m], second[:, :m, :m], second[:, :m, m:], law


@program("likelihood")
def differentiate(
    likelihood: Likelihood, subtype: Subtype, batch: Batch, z: Array, lever: Array, mass: Array
) -> Derivatives:
    """At the draws z (draws, n, m), which have levers (draws, n), of subjects of some mass (n,)."""

    def at(totals: Any, draw: tuple[Array, Array]) -> tuple[Any, Any]:
        seen = _of_observations(likelihood, subtype, draw[0], batch, mass)
        law = _of_law(subtype, draw[0], batch.subjects, mass)
        cross = jnp.concatenate([seen[3], law[3]], -1)
        terms = jnp.stack([cross, draw[1][:, None, None] * cross]), seen[4], law[4]
        each = jnp.concatenate([seen[0], law[0]], -1), seen[1] + law[1], seen[2] + law[2]
        return jax.tree.map(jnp.add, totals, terms), each

    d, p = len(subtype.rows), subtype.rows.shape[1] + subtype.noise.shape[1]
    size = ravel_pytree(_law(subtype))[0].size
    shapes = (2, *z.shape[1:], d * p + size), (d, p, p), (size, size)
    totals, each = jax.lax.scan(at, tuple(map(jnp.zeros, shapes)), (z, lever))
    return Derivatives(*each, *totals)


@program()
def normalise(subtypes: list[Subtype], subjects: Subjects, present: Array) -> tuple[Array, Array]:
    """The Hessian and gradient of the subjects' `log_normaliser`, by all the subtypes' laws."""
    flat, unflatten = ravel_pytree(list(map(_law, subtypes)))

    def total(flat: Array) -> Array:
        laws = jax.tree.map(lambda *x: jnp.stack(x), *unflatten(flat))
        return log_normaliser(laws, subjects) @ present

    return jax.jacfwd(lambda x: (jax.grad(total)(x),) * 2, has_aux=True)(flat)
