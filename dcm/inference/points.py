"""Evaluate curves at any number of points, given what a subject's visits say of its residuals."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dcm.core.cohort import take
from dcm.core.curves import Points, foresee, observe_series
from dcm.core.kalman import Predictive
from dcm.core.likelihood import Likelihood, Subtype
from dcm.inference.panel import VISITS_PER_BATCH, Panel
from dcm.runtime.compiler import compiled

FEW_POINTS, MANY_POINTS, VALUES_PER_CALL = 512, 4096, 2**17
DRAWS_PER_CALL, MOST_DRAWS = 16, 256  # for which the filter is run


def evaluate(
    function: Callable[..., Any],
    likelihood: Likelihood,
    subtypes: Subtype,
    points: Points,
    *more: Any,
) -> np.ndarray:
    """Call a function of `dcm.core.curves` on pieces of one of two sizes, to compile little."""
    n, most = len(points.z), VALUES_PER_CALL >> len(likelihood.outcomes).bit_length()
    size, parts = FEW_POINTS if n <= MANY_POINTS else max(FEW_POINTS, most), []
    for first in range(0, n, size):
        rows = slice(first, first + size) if first + size <= n else np.r_[first : first + size] % n
        parts.append(compiled(function)(likelihood, subtypes, *take((points, *more), rows)))
    return np.concatenate(parts)[:n]


def observe_visits(
    likelihood: Likelihood, subtypes: Subtype, panel: Panel, points: Points, shares: np.ndarray
) -> np.ndarray:
    """The values (v, d) that uniform shares stand for, at visits that are at these points."""
    return np.concatenate(
        [
            compiled(observe_series)(likelihood, subtypes, take(points, rows), batch, shares[rows])[
                rows >= 0
            ]
            for batch, _, rows in panel.pack().filled()
        ]
    )


def at_last_visits(
    likelihood: Likelihood,
    subtypes: Subtype,
    panel: Panel,
    subtype: np.ndarray,
    effects: np.ndarray,
) -> Points:
    """Each subject's last visit given those before, for draws (n, draws) of its state."""
    n_draws, last = subtype.shape[1], panel.starts + panel.counts - 1
    regressors = jax.tree.map(lambda x: x[last].repeat(n_draws, 0), panel.regressors)
    if not panel.lane:
        return Points.at(subtype, effects, panel.times[last, None])._replace(regressors=regressors)

    step = max(1, n_draws // MOST_DRAWS)
    subtype, effects = subtype[:, ::step], effects[:, ::step]
    laws = np.empty((3, *subtype.shape, panel.values.shape[1]))
    for batch, _, rows in panel.pack((VISITS_PER_BATCH // 2, VISITS_PER_BATCH)).filled():
        who, is_last = panel.subject[rows], np.isin(rows, last)
        for first in range(0, subtype.shape[1], DRAWS_PER_CALL):
            some = np.r_[first : first + DRAWS_PER_CALL][:, None] % subtype.shape[1]
            points = Points.at(subtype[who, some], effects[who, some], panel.times[rows])
            points = jax.tree.map(lambda x: x.reshape(DRAWS_PER_CALL, -1, *x.shape[1:]), points)
            found = compiled(foresee)(likelihood, subtypes, points, batch)
            laws[:, who[is_last], some] = found[:, :, is_last].swapaxes(0, 1)
    subtype, effects = subtype.repeat(step, 1), effects.repeat(step, 1)
    predictive = Predictive._make(laws.repeat(step, 2).reshape(3, -1, laws.shape[-1]))
    return Points(*Points.at(subtype, effects, panel.times[last, None])[:2], regressors, predictive)
