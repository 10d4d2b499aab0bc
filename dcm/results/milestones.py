"""When features cross thresholds, and how far each subject has come."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.inference.curves import Points, evaluate
from dcm.inference.milestones import reach
from dcm.results.fitted import Fitted
from dcm.results.forecasts import QUANTILES, Draws, draw
from dcm.results.papers import asymptotes
from dcm.tables import Visits
from dcm.tables.wording import number


class Threshold(NamedTuple):
    feature: int
    value: float  # in the user's units
    level: float  # on the unit scale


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
    typical, n = fitted.parameters.mean[:, 0], len(thresholds)
    if not n:
        return np.zeros((len(typical), 0))
    subtype = np.repeat(np.arange(len(typical)), n)
    feature, _, level = (np.tile(x, len(typical)) for x in zip(*thresholds, strict=True))
    points = Points(subtype, typical[subtype])
    stages = reach(fitted.likelihood, fitted.subtypes, points, feature, level).reshape(-1, n)
    return fitted.to_user(typical[:, :1] + stages * np.exp(-typical[:, 1:2]))


def stage_table(fitted: Fitted, visits: Visits, thresholds: list[Threshold]) -> pd.DataFrame:
    """One row per subject, as of their last visit."""
    last = visits.times[visits.last]
    parts = [
        pd.DataFrame(_stages(fitted, draws, fitted.to_core(last), thresholds))
        for pieces in draw(fitted, visits, np.arange(len(last)))
        for draws in pieces
    ]
    return pd.DataFrame({"id": visits.ids, "time": last}).join(pd.concat(parts, ignore_index=True))


def _stages(
    fitted: Fitted, draws: Draws, now: np.ndarray, thresholds: list[Threshold]
) -> dict[str, np.ndarray]:
    subtype, effects, unit = draws.subtype, draws.effects, fitted.record.unit
    pace, typical = np.exp(effects[..., 1]), fitted.parameters.mean[subtype, 0]
    stage = pace * (now[draws.rows, None] - effects[..., 0])
    elapsed = stage * np.exp(-typical[..., 1])
    columns = _interval("stage", unit * elapsed)
    columns |= _interval("disease_age", fitted.to_user(typical[..., 0] + elapsed))
    points = Points(subtype.ravel(), effects.reshape(subtype.size, -1))
    for threshold in thresholds:
        name = f"{fitted.schema.names[threshold.feature]}_{number(threshold.value)}"
        targets = (np.full(subtype.size, x) for x in (threshold.feature, threshold.level))
        crossed = evaluate(reach, fitted.likelihood, fitted.subtypes, points, *targets)
        wait = unit * (crossed.reshape(stage.shape) - stage) / pace
        columns |= _interval(f"time_to_{name}", wait) | {f"p_past_{name}": (wait <= 0).mean(1)}
    return columns


def _interval(name: str, draws: np.ndarray) -> dict[str, np.ndarray]:
    ordered = np.sort(draws, 1)
    return {
        f"{name}_{end}".removesuffix("_median"): ordered[:, int(share * draws.shape[1])]
        for end, share in QUANTILES.items()
    }
