"""The chance of an event in some span of time, and when events happen."""

import jax
import jax.numpy as jnp
from jax import Array

from dcm.inference.curves import Points
from dcm.model.events import exposure, log_hazards
from dcm.model.likelihood import Likelihood, Subtype
from dcm.runtime.compiler import program

N_STEPS = 12


def _log_cumulative(subtypes: list[Subtype], points: Points, offset: Array) -> Array:
    """The log of each cause's cumulative hazard (p, e), at `offset` after the points."""
    hazards = jnp.stack([subtype.prior.hazard for subtype in subtypes])[points.subtype]
    return jax.vmap(log_hazards)(hazards, points.z, offset)[0]


@program("likelihood")
def incidence(
    likelihood: Likelihood, subtypes: list[Subtype], points: Points, span: Array
) -> Array:
    """The chance (p, e) that each cause comes first within `span` of event-free points."""
    n_steps = N_STEPS if len(subtypes[0].prior.hazard) > 1 else 1
    offsets = jnp.linspace(0, 1, n_steps + 1)[:, None] * span
    logs = jax.vmap(lambda offset: _log_cumulative(subtypes, points, offset))(offsets)
    gained = exposure(logs[:-1], logs[1:])
    total = gained.sum(-1, keepdims=True)
    failed = -jnp.exp(total - jnp.cumsum(total, 0)) * jnp.expm1(-total)
    return (failed * gained / (total + 1e-300)).sum(0)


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
    log_now = _log_cumulative(subtypes, points, jnp.zeros(len(from_birth)))
    log_start = jnp.where(from_birth[:, None], -jnp.inf, log_now)

    def wait(cause: int) -> Array:
        def halve(i: Array, guess: Array) -> Array:
            gained = exposure(log_start, _log_cumulative(subtypes, points, guess))
            passed = gained[:, cause] > exponentials[:, cause]
            return guess + jnp.where(passed, -50.0, 50.0) * 0.5**i

        return jax.lax.fori_loop(0, 32, halve, jnp.zeros(len(exponentials)))

    return jnp.stack([wait(cause) for cause in range(exponentials.shape[1])], 1)
