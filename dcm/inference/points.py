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
DRAWS_PER_CALL, DRAWS_PER_STATE = 16, 4  # the filter runs once for a few draws of the noise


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
    count: int = 1,
) -> list[Points]:
    """Each of a subject's last visits given those before, for draws (n, draws) of its state."""
    n_draws, ends = subtype.shape[1], panel.starts + panel.counts
    laws, step = None, np.clip(n_draws // DRAWS_PER_CALL, 1, DRAWS_PER_STATE)
    if panel.lane:
        subtype, effects = subtype[:, ::step], effects[:, ::step]
        laws = _foreseen(likelihood, subtypes, panel, subtype, effects, count)
        subtype, effects = subtype.repeat(step, 1), effects.repeat(step, 1)

    def at(k: int) -> Points:
        rows = ends - count + k
        regressors = jax.tree.map(lambda x: x[rows].repeat(n_draws, 0), panel.regressors)
        points = Points.at(subtype, effects, panel.times[rows, None])
        if laws is None:
            return points._replace(regressors=regressors)
        predictive = laws[:, k].repeat(step, 2).reshape(len(laws), len(points.z), -1)
        return Points(*points[:2], regressors, Predictive._make(predictive))

    return list(map(at, range(count)))


def _foreseen(
    likelihood: Likelihood,
    subtypes: Subtype,
    panel: Panel,
    subtype: np.ndarray,
    effects: np.ndarray,
    count: int,
) -> np.ndarray:
    """The fields of `Predictive` at the last visits, as (fields, count, n, draws, d)."""
    laws = np.empty((len(Predictive._fields), count, *subtype.shape, panel.values.shape[1]))
    for batch, _, rows in panel.pack((VISITS_PER_BATCH // 2, VISITS_PER_BATCH)).filled():
        who = panel.subject[rows]
        place = rows + count - (panel.starts + panel.counts)[who]
        wanted = (rows >= 0) & (place >= 0)
        for first in range(0, subtype.shape[1], DRAWS_PER_CALL):
            some = np.r_[first : first + DRAWS_PER_CALL][:, None] % subtype.shape[1]
            points = Points.at(subtype[who, some], effects[who, some], panel.times[rows])
            points = jax.tree.map(lambda x: x.reshape(DRAWS_PER_CALL, -1, *x.shape[1:]), points)
            found = compiled(foresee)(likelihood, subtypes, points, batch)
            laws[:, place[wanted], who[wanted], some] = found[:, :, wanted].swapaxes(0, 1)
    return laws
