"""Find the features whose noise changes with their level."""

from dataclasses import replace

import numpy as np

from dcm.tables.schema import Visits
from dcm.tables.wording import listed

MOST_ROWS = 20_000
FEWEST_TRIPLES = 80
LEAST_RATIO, LEAST_EVIDENCE = 1.4, 3.5  # the second in standard errors


def settle_growth(visits: Visits) -> Visits:
    """With constant noise, intervals would be too wide at one end and too narrow at the other."""
    subject, times, features = visits.subject[:MOST_ROWS], visits.times[:MOST_ROWS], []
    for k, feature in enumerate(visits.schema.features):
        if not (feature.asked or feature.levels):
            values = visits.values[:MOST_ROWS, k]
            exact = True if visits.side is None else visits.side[:MOST_ROWS, k] == 0
            seen = np.flatnonzero(~np.isnan(values) & exact)
            if _grows(subject[seen], times[seen], values[seen]):
                name = "growing" if feature.outcome == "gaussian" else "censored-growing"
                feature = replace(feature, outcome=name)
        features.append(feature)
    notes = visits.notes
    if found := [f.name for f in features if f.is_growing and not f.asked]:
        notes += (
            f"The noise of {listed(found)} changes with the level, and is modelled so. --outcome "
            "overrides this.",
        )
    return replace(visits, schema=replace(visits.schema, features=tuple(features)), notes=notes)


def _grows(subject: np.ndarray, times: np.ndarray, values: np.ndarray) -> bool:
    """Compares how far values lie off the line through their neighbours, at low and high levels."""
    middle = 1 + np.flatnonzero((subject[2:] == subject[:-2]) & (times[2:] > times[:-2]))
    if len(middle) < FEWEST_TRIPLES:
        return False
    before, own, after = (values[middle + step] for step in (-1, 0, 1))
    late = (times[middle] - times[middle - 1]) / (times[middle + 1] - times[middle - 1])
    miss, level = own - (1 - late) * before - late * after, (before + own + after).round(9)
    # A precise feature misses the line mostly because its curve bends, in a way set by the level.
    spans = late * (1 - late) * (times[middle + 1] - times[middle - 1]) ** 2
    bends = spans[:, None] * np.vander(level / 3 - 0.5, 4)
    miss -= bends @ np.linalg.lstsq(bends, miss)[0]
    miss = np.abs(miss) / np.sqrt(1 + late**2 + (1 - late) ** 2)
    miss = np.minimum(miss, np.quantile(miss, 0.98)) + 1e-9
    low, high = np.quantile(level, [0.25, 0.75])
    ends = miss[level <= low], miss[level >= high]
    log_ratio = abs(np.log(ends[1].mean() / ends[0].mean()))
    # Neighbouring triples overlap, which adds half as much variance again.
    error = np.sqrt(1.5 * sum(end.var() / end.mean() ** 2 / len(end) for end in ends))
    return bool(log_ratio > max(np.log(LEAST_RATIO), LEAST_EVIDENCE * error))
