"""The chance of an event in some span of time, and when events happen."""

import jax
import jax.numpy as jnp
from jax import Array

from dcm.compiler import program
from dcm.inference.curves import Points
from dcm.model.events import cumulative
from dcm.model.likelihood import Likelihood, Subtype

N_STEPS = 12


def _cumulative(subtypes: list[Subtype], points: Points, offset: Array) -> Array:
    """Each cause's cumulative hazard (p, e), at `offset` after the points."""
    hazards = jnp.stack([subtype.prior.hazard for subtype in subtypes])[points.subtype]
    return jax.vmap(cumulative)(hazards, points.z, offset)


@program("likelihood")
def incidence(
    likelihood: Likelihood, subtypes: list[Subtype], points: Points, span: Array
) -> Array:
    """The chance (p, e) that each cause comes first within `span` of event-free points."""
    n_steps = N_STEPS if len(subtypes[0].prior.hazard) > 1 else 1
    offsets = jnp.linspace(0, 1, n_steps + 1)[:, None] * span
    hazard = jax.vmap(lambda offset: _cumulative(subtypes, points, offset))(offsets)
    alive, gained = jnp.exp((hazard[0] - hazard).sum(-1, keepdims=True)), jnp.diff(hazard, axis=0)
    return (-jnp.diff(alive, axis=0) * gained / (gained.sum(-1, keepdims=True) + 1e-300)).sum(0)


@program("likelihood")
def waits(
    likelihood: Likelihood,
    subtypes: list[Subtype],
    points: Points,
    exponentials: Array,
    from_birth: Array,
) -> Array:
    """How long after the points each cause's hazard adds up to `exponentials` (p, e).

    Where `from_birth` (p,), the hazard before the points counts too, and a wait may be negative.
    """
    exponentials += ~from_birth[:, None] * _cumulative(subtypes, points, jnp.zeros(len(from_birth)))

    def wait(cause: int) -> Array:
        def halve(i: Array, guess: Array) -> Array:
            passed = _cumulative(subtypes, points, guess)[:, cause] > exponentials[:, cause]
            return guess + jnp.where(passed, -50.0, 50.0) * 0.5**i

        return jax.lax.fori_loop(0, 32, halve, jnp.zeros(len(exponentials)))

    return jnp.stack([wait(cause) for cause in range(exponentials.shape[1])], 1)
