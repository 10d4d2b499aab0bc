"""Give each feature its best and worst ends: as declared, or from the data."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from dcm.errors import InputError
from dcm.options.reading import Pair, Reading
from dcm.tables.extremes import Tally
from dcm.tables.features import SAMPLE, Columns
from dcm.tables.names import require_all
from dcm.tables.rows import Rows
from dcm.tables.schema import Feature
from dcm.tables.wording import listed, option

OUTER_SHARE = 0.01  # of the values lie beyond each estimated end
END_CELLS = 5  # averaged in each, so that a model holds no subject's own value
_NO_TREND = 1e-6  # a smaller score is rounding error, whose sign would depend on the units


def declared_ranges(
    reading: Reading, names: Collection[str], logged: Collection[str]
) -> dict[str, Pair]:
    given = reading.ranges if isinstance(reading.ranges, Mapping) else {}
    named = {name: pair for name, pair in given.items() if name}
    ranges = dict.fromkeys(names, given[""]) if "" in given else {}
    ranges |= zip(
        require_all(list(named), names, "--range", "feature"), named.values(), strict=True
    )
    for name in logged:
        if name in ranges and min(ranges[name]) <= 0:
            raise InputError(
                f"{name} is on a log scale, so both ends of its --range must be above 0."
            )
    return ranges


def rounded_ends(low: float, high: float) -> Pair:
    """Ends moved outward to round numbers, so that a model holds no subject's own value."""
    digits = 1 - math.floor(math.log10(max(high - low, 1e-100)))
    step = 10.0**-digits
    return round(math.floor(low / step) * step, digits), round(
        math.ceil(high / step) * step, digits
    )


def find_scales(
    rows: Rows,
    columns: Columns,
    tallies: dict[str, Tally],
    ranges: dict[str, Pair],
    logged: Collection[str],
) -> tuple[Feature, ...]:
    """Nothing here depends on a feature's unit, offset or sign, or on the unit of time."""
    features = {name: _rising(name, tallies[name], name in logged) for name in columns}
    clock = (rows.times - rows.times.min()) / np.ptp(rows.times)
    trends = {name: _trend(rows.subject, clock, features[name], columns[name]) for name in columns}
    unrepeated = [name for name, trend in trends.items() if trend is None]
    if unrepeated:
        rows.note(
            f"No repeated measures of {listed(unrepeated)}: no subject has values at two times."
        )

    signs = {name: trend for name, trend in trends.items() if trend and abs(trend) > _NO_TREND}
    signs |= {name: worst - best for name, (best, worst) in ranges.items()}
    if undecided := [name for name in columns if name not in signs]:
        severity = _severity(
            [features[name].to_unit(columns[name]) * np.sign(sign) for name, sign in signs.items()],
            len(clock),
        )
        for name in undecided:
            signs[name] = _association(features[name].to_unit(columns[name]), severity, clock)

    for name, feature in features.items():
        if name in ranges:
            features[name] = replace(
                feature, best=ranges[name][0], worst=ranges[name][1], declared=True
            )
        elif signs[name] < 0:
            features[name] = replace(feature, best=feature.worst, worst=feature.best)
    _note_directions(rows, list(features.values()), trends)
    return tuple(_with_support(feature, tallies[name].levels) for name, feature in features.items())


def _with_support(feature: Feature, seen: np.ndarray) -> Feature:
    """A declared range that no value leaves is a bound. Failing that, a sign is kept."""
    feature = replace(feature, whole=bool((seen == seen.round()).all()))
    least, most = sorted([feature.best, feature.worst])
    if feature.declared and least <= seen[0] and seen[-1] <= most:
        return replace(feature, least=least, most=most)
    if feature.log or seen[0] < 0 < seen[-1]:
        return feature
    if seen[0] == 0:
        return replace(feature, least=0.0)
    if seen[-1] == 0:
        return replace(feature, most=0.0)
    # Small beside the spread, so that a subject far beyond the cohort is still followed.
    small = min(np.abs(seen[[0, -1]]).min(), (seen[-1] - seen[0]) / 20)
    return replace(feature, near_zero=math.copysign(10.0 ** math.floor(math.log10(small)), seen[0]))


def _rising(name: str, tally: Tally, log: bool) -> Feature:
    """The feature with ends from the data, as if it rose with the disease."""
    scaled = Tally(np.log(tally.levels), tally.counts) if log else tally
    shares = np.minimum(OUTER_SHARE + np.arange(END_CELLS) / tally.counts.sum(), 0.25)
    lows, highs = scaled.quantiles(*shares), scaled.quantiles(*1 - shares)
    # In this form the mean of a pile at a bound is exactly the bound.
    low, high = (x[0] + (x - x[0]).mean() for x in (lows, highs))
    ends = np.r_[low, scaled.quantiles(0.5), high]
    if ends[0] == ends[2] or len(scaled.levels) == 2:  # a rare sign still has two ends
        ends[[0, 2]] = scaled.levels[[0, -1]]
    best, median, worst = (np.exp(ends) if log else ends).tolist()
    if worst - best < 1e-12 * max(abs(best), abs(worst), 1e-88):
        raise InputError(f"{name} is constant but for rounding. Leave it out with --features.")
    low, high = rounded_ends(tally.levels[0], tally.levels[-1])
    return Feature(name, best, worst, False, log, low, float(f"{median:.2g}"), high)


def _trend(
    subject: np.ndarray, times: np.ndarray, feature: Feature, values: np.ndarray
) -> float | None:
    """The pooled within-subject slope in standard errors, or None with no repeated measures."""
    if len(values) > 2 * SAMPLE:
        trend = _trend(subject[:SAMPLE], times[:SAMPLE], feature, values[:SAMPLE])
        if trend and abs(trend) > 10:
            return trend
    seen = np.flatnonzero(~np.isnan(values))
    subject, times, values = subject[seen], times[seen], feature.to_unit(values[seen])
    starts = np.flatnonzero(np.diff(subject, prepend=-1))
    counts = np.diff(starts, append=len(subject))
    if (times[starts] == times[starts + counts - 1]).all():
        return None
    centred = times - np.repeat(np.add.reduceat(times, starts) / counts, counts)
    products = np.add.reduceat(centred * (values - np.repeat(values[starts], counts)), starts)
    return float(products.sum() / (np.linalg.norm(products) + 1e-9))


def _severity(oriented: list[np.ndarray], n_rows: int) -> np.ndarray:
    """How far each visit is along the features whose direction is known."""
    return sum(
        (np.nan_to_num(values - np.nanmean(values)) for values in oriented), np.zeros(n_rows)
    )


def _association(values: np.ndarray, *guides: np.ndarray) -> float:
    """The covariance with the first guide that has any, or else the first value off the mean."""
    seen = ~np.isnan(values)
    centred = values[seen] - values[seen].mean()
    clues = np.r_[[centred @ guide[seen] for guide in guides], centred]
    return float(clues[(np.abs(clues) > _NO_TREND).argmax()])


def _note_directions(rows: Rows, features: list[Feature], trends: dict[str, float | None]) -> None:
    estimated = [feature for feature in features if not feature.declared]
    rising = [f.name for f in estimated if f.worst > f.best]
    falling = [f.name for f in estimated if f.worst < f.best]
    if estimated:
        ways = (("higher", rising), ("lower", falling))
        found = "; ".join(f"{way} is worse for {listed(names)}" for way, names in ways if names)
        rows.note(f"Estimated the direction and range where no --range was given: {found}.")
    if unsure := [f.name for f in estimated if abs(trends[f.name] or 0) < 2]:
        rows.note(f"The direction of {listed(unsure)} is uncertain. Give a --range if you know it.")
    for feature in features:
        trend = trends[feature.name] or 0
        if feature.declared and trend * np.sign(feature.worst - feature.best) < -3:
            reverse = option("--range", f"{feature.name}={feature.worst:g}:{feature.best:g}")
            rows.note(
                f"{feature.name} {'rises' if trend > 0 else 'falls'} over time, against its "
                f"declared range. A range runs from best to worst: did you mean {reverse}?"
            )
