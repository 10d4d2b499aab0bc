"""Curves and observations at any number of points, each a subtype, a stage and some sources."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcm.model.likelihood import Likelihood, Subtype
from dcm.outcomes import Course, Ordinal, Outcome
from dcm.runtime.compiler import program

VALUES_PER_CALL = 2**17


class Points(NamedTuple):
    subtype: Any  # (p,)
    z: Any  # (p, m), with the stage at the time of interest


def place(subtype: np.ndarray, effects: np.ndarray, times: np.ndarray) -> Points:
    """Where subjects with these effects (..., m) are at these times, flattened."""
    stage = np.exp(effects[..., 1]) * (times - effects[..., 0])
    z = np.array(np.broadcast_to(effects, (*stage.shape, effects.shape[-1])))
    z[..., 0] = stage
    return Points(np.broadcast_to(subtype, stage.shape).ravel(), z.reshape(-1, z.shape[-1]))


def course_at(likelihood: Likelihood, subtypes: list[Subtype], points: Points) -> list[Course]:
    offset = jnp.zeros(len(points.z))
    return [likelihood.course(one, likelihood.scores(one, points.z, offset)) for one in subtypes]


def _chosen(points: Points, by_subtype: list[Array]) -> Array:
    return jnp.select([points.subtype[:, None] == c for c in range(len(by_subtype))], by_subtype)


@program("likelihood")
def typical(likelihood: Likelihood, subtypes: list[Subtype], points: Points) -> Array:
    """The noise-free curves (p, d)."""
    courses = course_at(likelihood, subtypes, points)
    return _chosen(points, [likelihood.by_outcome(lambda o, x: o.typical(x), x) for x in courses])


@program("likelihood")
def observe(
    likelihood: Likelihood, subtypes: list[Subtype], points: Points, shares: Array
) -> Array:
    """The quantiles (p, d) of the observations at `shares`, (p, d) or (p, 1)."""
    shares = jnp.broadcast_to(shares, (len(shares), len(likelihood.outcomes)))
    return _chosen(
        points,
        [
            likelihood.by_outcome(lambda o, *x: o.quantile(*x), shares, course)
            for course in course_at(likelihood, subtypes, points)
        ],
    )


@program("likelihood")
def level_chances(likelihood: Likelihood, subtypes: list[Subtype], points: Points) -> Array:
    """(p, d, levels), and 0 for a level that a feature lacks."""
    most = max(o.n_levels for o in likelihood.outcomes if isinstance(o, Ordinal))

    def chances(outcome: Outcome, course: Course) -> Array:
        found = jnp.zeros((most, *course.score.shape))
        if isinstance(outcome, Ordinal):
            return found.at[: outcome.n_levels].set(jnp.exp(outcome.log_levels(course)))
        return found

    courses = course_at(likelihood, subtypes, points)
    return jnp.moveaxis(
        _chosen(points, [likelihood.by_outcome(chances, x) for x in courses]), 0, -1
    )


def evaluate(
    function: Callable[..., Any], likelihood: Likelihood, subtypes: list[Subtype], *arguments: Any
) -> np.ndarray:
    """Call one of the programs above on pieces of one size, so that it is compiled once."""
    n = len(arguments[0].z)
    size = 512 if n <= 4096 else max(512, VALUES_PER_CALL >> len(likelihood.outcomes).bit_length())
    parts = []
    for first in range(0, n, size):
        rows = slice(first, first + size) if first + size <= n else (first + np.arange(size)) % n
        piece = jax.tree.map(lambda x, rows=rows: x[rows], arguments)
        parts.append(function(likelihood, subtypes, *piece))
    return np.concatenate(parts)[:n]
