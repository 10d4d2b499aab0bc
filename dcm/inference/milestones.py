"""The disease time at which a noise-free curve reaches a level."""

import jax
import jax.numpy as jnp
from jax import Array

from dcm.inference.curves import Points, course_at
from dcm.model.likelihood import Likelihood, Subtype
from dcm.runtime.compiler import program

REACH = 16.0  # how far from stage 0 a curve is followed, in the cohort's spreads of time
N_HALVINGS = 12


@program("likelihood")
def reach(
    likelihood: Likelihood, subtypes: list[Subtype], points: Points, feature: Array, level: Array
) -> Array:
    """The stage (p,) at which each point's feature reaches its level on the unit scale.

    It is inf if the curve stays short of the level, and -inf if it is always past it.
    """
    rows = jnp.arange(len(level))

    def probe(i: Array, bracket: Array) -> Array:
        """A bracket (2, 2, p) holds the stage and the excess on each side of the crossing."""
        stage = jnp.where(i < 2, (2 * i - 1) * REACH, bracket[:, 0].mean(0))
        courses = course_at(likelihood, subtypes, points._replace(z=points.z.at[:, 0].set(stage)))
        values = jnp.stack([likelihood.by_outcome(lambda o, x: o.typical(x), x) for x in courses])
        excess = values[points.subtype, rows, feature] - level
        side = jnp.where(i < 2, i, excess >= 0)
        return jnp.where(jnp.arange(2)[:, None, None] == side, jnp.stack([stage, excess]), bracket)

    bracket = jax.lax.fori_loop(0, 2 + N_HALVINGS, probe, jnp.zeros((2, 2, len(level))))
    (early, short), (late, over) = bracket
    between = early + (late - early) * short / (short - over)
    return jnp.where(short >= 0, -jnp.inf, jnp.where(over >= 0, between, jnp.inf))
