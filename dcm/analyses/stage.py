"""When features cross thresholds, and how far each subject has come."""

__lazy_modules__ = [
    "dcm.analyses.estimates",
    "dcm.analyses.fitted",
    "dcm.analyses.draws",
    "dcm.core",
    "dcm.core.clock",
    "dcm.core.curves",
    "dcm.core.effects",
    "dcm.inference.panel",
    "dcm.runtime.compiler",
]

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dcm.analyses.draws import QUANTILES, Draws, draw, in_chunks, in_pieces
from dcm.analyses.estimates import asymptotes
from dcm.analyses.fitted import Fitted
from dcm.analyses.model import Model, load
from dcm.core import Effects
from dcm.core.clock import time_until
from dcm.core.curves import Points, crossing_stage, observe, typical
from dcm.core.effects import ONSET, XI
from dcm.errors import InputError
from dcm.inference.panel import Panel
from dcm.options.protocol import read_thresholds
from dcm.runtime.compiler import compiled
from dcm.runtime.progress import watch
from dcm.tables import Data, Visits
from dcm.tables.wording import number

Thresholds = Mapping[str, float | Sequence[float]] | None


class Threshold(NamedTuple):
    feature: int
    value: float  # in the user's units
    level: float  # on the unit scale


def stage(
    model: Model | str | Path, visits: Data, *, thresholds: Thresholds = None, **options: Any
) -> pd.DataFrame:
    """Each subject's disease stage at their last visit, and the time from then to thresholds.

    `thresholds` is a dict such as {"MMSE": 24}. Options of `Reading` may describe the file.

    Parameters
    ----------
    thresholds
        Values whose crossing is timed.
    """
    model = load(model)
    given, found = read_thresholds(thresholds, model.features), model.read(visits, **options)

    with watch():
        return stage_table(model.fitted, found, to_thresholds(model.fitted, given))


def to_thresholds(fitted: Fitted, given: list[tuple[int, float]]) -> list[Threshold]:
    """Refuses one that lies outside the feature's range, and that no typical curve crosses."""
    found = []
    for k, value in given:
        feature = fitted.schema.features[k]
        with np.errstate(all="ignore"):
            found.append(Threshold(k, value, float(feature.to_unit(value))))
    ends = asymptotes(fitted).T
    for (k, value, _), times in zip(found, crossing_times(fitted, found).T, strict=True):
        feature, (low, high) = fitted.schema.features[k], sorted(ends[k])
        is_beyond = any(way * (value - bound) > 0 for bound, way, _ in feature.bounds)
        if is_beyond or not (low < value < high or np.isfinite(times).any()):
            low, high = np.clip([low, high], feature.floor, feature.ceiling)
            raise InputError(
                f"The curve of {feature.name} never crosses {number(value)}. Choose a --threshold "
                f"between {low:.4g} and {high:.4g}."
            )
    return found


def with_mid_ranges(fitted: Fitted, thresholds: list[Threshold]) -> list[Threshold]:
    named = {threshold.feature for threshold in thresholds}
    halfway = fitted.schema.from_unit(np.full(len(fitted.schema.features), 0.5))
    middles = (Threshold(k, float(f"{x:.6g}"), 0.5) for k, x in enumerate(halfway))
    return thresholds + [middle for middle in middles if middle.feature not in named]


def crossing_times(fitted: Fitted, thresholds: list[Threshold]) -> np.ndarray:
    """(c, thresholds) for each subtype's typical subject, on the user's clock; ±inf if never."""
    usual, n = fitted.typical, len(thresholds)
    if not n:
        return np.zeros((len(usual), 0))
    subtype = np.repeat(np.arange(len(usual)), n)
    feature, _, level = (np.tile(x, len(usual)) for x in zip(*thresholds, strict=True))
    points = Points(subtype, usual[subtype])
    stages = compiled(crossing_stage)(
        fitted.likelihood, fitted.subtypes, points, feature, level
    ).reshape(-1, n)
    return fitted.to_user(usual[:, ONSET, None] + time_until(0, usual[:, XI, None], stages))


def stage_table(fitted: Fitted, visits: Visits, thresholds: list[Threshold]) -> pd.DataFrame:
    """One row per subject, as of their last visit."""
    last, panel = visits.times[visits.last], fitted.panel(visits)
    parts = [
        pd.DataFrame(
            _stages(
                fitted,
                chunk.of(rows, rows),
                panel.histories(rows, panel.last_times[rows]),
                thresholds,
            )
        )
        for chunk in map(partial(draw, fitted, visits), in_chunks(np.arange(len(last))))
        for rows in in_pieces(fitted, chunk.rows)
    ]
    return pd.DataFrame({"id": visits.ids, "time": last}).join(pd.concat(parts, ignore_index=True))


def _stages(
    fitted: Fitted, draws: Draws, histories: "Panel", thresholds: list[Threshold]
) -> dict[str, np.ndarray]:
    (now,) = fitted.foreseen(histories, draws.subtype, draws.effects)
    points, usual, unit = (
        Points(*now[:2]),
        fitted.typical[now.subtype.reshape(draws.subtype.shape)],
        fitted.record.unit,
    )
    stage, xi, _ = Effects.of(points.z.reshape(draws.effects.shape))
    elapsed = time_until(0, usual[..., XI], stage)
    columns = _interval("stage", unit * elapsed)
    columns |= _interval("disease_age", fitted.to_user(usual[..., ONSET] + elapsed))
    for threshold in thresholds:
        name = f"{fitted.schema.names[threshold.feature]}_{number(threshold.value)}"
        k, level = threshold.feature, np.full(stage.size, threshold.level)
        if now.regressors is not None:  # the subject keeps its present distance from the curve
            if fitted.schema.features[k].levels:
                own = fitted.evaluate(typical, now)
            else:
                own = fitted.evaluate(observe, now, np.full((stage.size, 1), 0.5))
            level -= (own - fitted.evaluate(typical, points))[:, k]
        targets = np.full(stage.size, k), level
        crossed = fitted.evaluate(crossing_stage, points, *targets)
        wait = unit * time_until(stage, xi, crossed.reshape(stage.shape))
        columns |= _interval(f"time_to_{name}", wait) | {f"p_past_{name}": (wait <= 0).mean(1)}
    return columns


def _interval(name: str, draws: np.ndarray) -> dict[str, np.ndarray]:
    ordered = np.sort(draws, 1)
    return {
        f"{name}_{end}".removesuffix("_median"): ordered[:, int(share * draws.shape[1])]
        for end, share in QUANTILES.items()
    }
