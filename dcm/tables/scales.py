"""Settle each feature's direction, range, support and outcome, and put its values on them."""

import math
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dcm.errors import InputError
from dcm.options.reading import Named, Pair, Reading
from dcm.tables.features import CLEAR, WEAK, Column, Tally, severity
from dcm.tables.names import by_feature
from dcm.tables.rows import SAMPLE, Rows
from dcm.tables.schema import Feature, Visits
from dcm.tables.screening import has_limit
from dcm.tables.wording import counted, listed, number, option

OUTER_SHARE = 0.01  # of the values lie beyond each estimated end
END_CELLS = 5  # averaged in each, so that a model holds no subject's own value
MOST_LEVELS, MOST_DEFAULT_LEVELS = 40, 7
FARTHEST = 1e6  # times a feature's range: no kept extreme can be fitted beyond it
ROUNDING = 1e-6  # as in a file of single precision
FEWEST_TRIPLES = 80  # of visits, to judge whether noise grows
LEAST_RATIO, LEAST_EVIDENCE = 1.4, 3.5  # of growing noise; the second in standard errors


def named_outcomes(reading: Reading, names: Collection[str]) -> dict[str, str | Named]:
    """The outcomes that the user gave, under the table's names for the features."""
    return by_feature(reading.outcome, names, "--outcome")


def rounded_ends(low: float, high: float) -> Pair:
    """Ends moved outward to round numbers, so that a model holds no subject's own value."""
    digits = 1 - math.floor(math.log10(max(high - low, 1e-100)))
    step = 10.0**-digits
    low, high = math.floor(low / step) * step, math.ceil(high / step) * step
    return round(low, digits), round(high, digits)


def settle_features(
    rows: Rows, columns: list[Column], ranges: dict[str, Pair], logged: Collection[str]
) -> tuple[Feature, ...]:
    asked = named_outcomes(rows.table.reading, [x.name for x in columns])
    scaled = [replace(x, values=np.log(x.values)) if x.name in logged else x for x in columns]
    features = []
    for column, sign in zip(columns, _directions(rows, scaled, ranges), strict=True):
        name = column.name
        feature = _rising(name, column.tally, name in logged)
        best, worst = ranges.get(name) or (feature.best, feature.worst)[::sign]
        feature = replace(feature, best=best, worst=worst, declared=name in ranges)
        feature = _with_outcome(
            _with_support(feature, column.tally.levels), column, asked.get(name)
        )
        features.append(feature)
        _note_ends(rows, feature, column.tally)
    kinds = ("binary", "ordinal", "censored")
    chosen = {x: [f.name for f in features if f.outcome == x and not f.asked] for x in kinds}
    if found := [f"{listed(names)} as {kind}" for kind, names in chosen.items() if names]:
        rows.note(f"Took {'; '.join(found)}. --outcome overrides this.")
    return tuple(features)


def _directions(rows: Rows, columns: list[Column], ranges: dict[str, Pair]) -> list[int]:
    """1 where higher is worse: as declared, by the trend, or by association with the others."""
    signs = {x: x.trend for x in columns if x.trend and abs(x.trend) > ROUNDING}
    signs |= {x: ranges[x.name][1] - ranges[x.name][0] for x in columns if x.name in ranges}
    if undecided := [x for x in columns if x not in signs]:
        guides = [severity(rows, signs.items()), Column(rows, "", rows.times).standardised()]
        for x in undecided:  # with no other clue, the first value off the mean decides
            clues = np.r_[np.stack(guides) @ x.standardised(), x.standardised()]
            signs[x] = clues[(np.abs(clues) > ROUNDING).argmax()]

    if unrepeated := [x.name for x in columns if x.trend is None]:
        rows.note(f"No repeated measures of {listed(unrepeated)}: no subject has two.")
    estimated = [x for x in columns if x.name not in ranges]
    ways = {"higher": [x.name for x in estimated if signs[x] > 0]}
    ways["lower"] = [x.name for x in estimated if signs[x] <= 0]
    if found := "; ".join(f"{way} is worse for {listed(own)}" for way, own in ways.items() if own):
        rows.note(f"Estimated the direction and range where no --range was given: {found}.")
    if unsure := [x.name for x in estimated if abs(x.trend or 0) < WEAK]:
        rows.note(f"The direction of {listed(unsure)} is uncertain. Give a --range if you know it.")
    for x in (x for x in columns if (x.trend or 0) * np.sign(signs[x]) < -CLEAR):
        reverse = option("--range", "{0}={2:g}:{1:g}".format(x.name, *ranges[x.name]))
        rows.note(f"{x.name} improves over time. A range is BEST:WORST: did you mean {reverse}?")
    return [1 if signs[x] > 0 else -1 for x in columns]


def _rising(name: str, tally: Tally, log: bool) -> Feature:
    """The feature with ends from the data, as if it rose with the disease."""
    scaled = Tally(np.log(tally.levels), tally.counts) if log else tally
    shares = np.minimum(OUTER_SHARE + np.arange(END_CELLS) / tally.counts.sum(), 0.25)
    lows, highs = scaled.quantiles(*shares), scaled.quantiles(*1 - shares)
    # In this form the mean of a pile at a bound is exactly the bound.
    low, high = (x[0] + (x - x[0]).mean() for x in (lows, highs))
    ends = np.r_[low, scaled.quantiles(0.5), high]
    if ends[0] == ends[2] or len(scaled.levels) == 2:  # a rare sign still has two ends
        ends[[0, 2]] = rounded_ends(*scaled.levels[[0, -1]])
    best, median, worst = (np.exp(ends) if log else ends).tolist()
    if worst - best < 1e-12 * max(abs(best), abs(worst), 1e-88):
        raise InputError(f"{name} is constant but for rounding. Leave it out with --features.")
    low, high = rounded_ends(tally.levels[0], tally.levels[-1])
    return Feature(name, best, worst, False, log, low, float(f"{median:.2g}"), high)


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


def _with_outcome(feature: Feature, column: Column, asked: str | Named | None) -> Feature:
    if not isinstance(asked, str | None):
        return replace(feature, outcome=asked.name, asked=True)
    name, outcome = feature.name, asked or _default_outcome(feature, column)
    feature = replace(feature, outcome=outcome, asked=bool(asked))
    if outcome in ("binary", "ordinal"):
        return _with_levels(feature, column)
    if asked not in (None, "censored", "censored-growing"):
        return feature
    floor, ceiling = (_bound(feature, column, outward) for outward in (-1, 1))
    if floor is not None or ceiling is not None:
        return replace(feature, outcome=asked or "censored", floor=floor, ceiling=ceiling)
    if asked and column.side is None:
        raise InputError(
            f"{name} has no ties at its lowest or highest value, so it has no bound to be censored "
            f"at. Give the bounds with {option('--range', f'{name}=BEST:WORST')}, or fit it "
            f"{_as_continuous(name)}."
        )
    return feature


def _default_outcome(feature: Feature, column: Column) -> str:
    """The scale decides, and not the part of it that this cohort happens to cover."""
    seen, counts = column.tally.levels, column.tally.counts
    if len(seen) > MOST_DEFAULT_LEVELS:
        return "gaussian"
    n_levels = len(_scale_levels(feature, seen))
    # Levels are stored in the model, where one subject's odd value has no place.
    if not all(level % 0.5 == 0 or _is_shared(column, level) for level in seen):
        return "gaussian"
    if n_levels == 2:
        return "binary"
    if feature.whole and not feature.declared:  # 24 to 30 is the end of a scale that starts at 0
        n_levels += max(seen[0], -seen[-1], 1) / np.diff(seen).min() - 1
    repeated = counts.sum() >= 5 * len(seen) and np.median(counts) >= 3
    return "ordinal" if n_levels <= MOST_DEFAULT_LEVELS and repeated else "gaussian"


def _scale_levels(feature: Feature, seen: np.ndarray) -> np.ndarray:
    """The levels that were seen, and those in step with them over a declared range."""
    if not feature.declared:
        return seen
    low, high = sorted([feature.best, feature.worst])
    marks = np.union1d(seen, [np.ceil(low), np.floor(high)] if feature.whole else [low, high])
    gaps, step = np.diff(marks), np.diff(seen).min()
    if feature.whole:
        step = math.gcd(*map(int, gaps))
    elif ((np.diff(seen) == 1) & (seen[1:] % 1 == 0)).any():  # 0, 0.5, 1 and 2 go on to 3
        step = 1
    counts = np.clip(np.round(gaps / step), 1, MOST_LEVELS).astype(int)
    between = (
        np.linspace(*ends, n + 1)[1:-1] for ends, n in zip(pairwise(marks), counts, strict=True)
    )
    return np.union1d(marks, np.concatenate([*between]).round(12))


def _with_levels(feature: Feature, column: Column) -> Feature:
    name, outcome, seen = feature.name, feature.outcome, column.tally.levels
    most = 2 if outcome == "binary" else MOST_LEVELS
    if len(seen) > most:
        ordinal = f"with {option('--outcome', f'{name}=ordinal')}"
        raise InputError(
            f"{name} has {len(seen):,} distinct values ({listed(map(number, seen), len(seen), 4)}),"
            f" and the {outcome} outcome takes at most {most}. Fit it "
            f"{ordinal if len(seen) <= MOST_LEVELS else _as_continuous(name)}."
        )
    if feature.log:
        raise InputError(
            f"{name} is {outcome}, so --log has no meaning for it. Remove it from --log, or fit "
            f"it {_as_continuous(name)}."
        )
    scale = _scale_levels(feature, seen)
    levels = tuple((scale if len(scale) <= most else seen)[:: feature.direction].tolist())
    if feature.declared:
        feature = replace(feature, low=float(scale[0]), high=float(scale[-1]))
    return replace(feature, best=levels[0], worst=levels[-1], levels=levels)


def _bound(feature: Feature, column: Column, outward: int) -> float | None:
    """The floor (-1) or the ceiling (1). Counts decide, so units and signs do not."""
    extreme, counts = float(column.tally.levels[::-outward][0]), column.tally.counts[::-outward]
    count, inner, share = counts[0], counts[1], counts[0] / counts.sum()
    end = sorted([feature.best, feature.worst])[outward > 0] if feature.declared else extreme
    if feature.asked:
        return end if feature.declared or _is_shared(column, end) else None
    if outward > 0 and extreme == end and has_limit(column.tally):
        return end
    if extreme != end or count < 5 or share < 0.005:
        return None
    # A coarse score ties in its tails too, but there each step holds fewer values than the last.
    abrupt = count >= 10 and (count > inner or (share >= 0.05 and 2 * count >= inner))
    is_pile = (abrupt or count >= 3 * inner) and _is_shared(column, end)
    return end if feature.declared or is_pile else None


def _is_shared(column: Column, value: float) -> bool:
    return bool(np.ptp(column.rows.subject[column.values == value]))


def _as_continuous(name: str) -> str:
    return f"with {option('--outcome', f'{name}=gaussian')}"


def _note_ends(rows: Rows, feature: Feature, tally: Tally) -> None:
    name, levels, shares = feature.name, tally.levels, tally.counts / tally.counts.sum()
    for end, word in ((-1, "ceiling"), (0, "floor")):
        piled = len(levels) > MOST_DEFAULT_LEVELS and tally.counts[end] >= 5 and shares[end] >= 0.05
        if levels[end] == getattr(feature, word) or (piled and not feature.levels):
            share = f"{shares[end]:.{int(shares[end] < 0.01)}%}"
            rows.note(f"{share} of {name} values are at the {word} ({number(levels[end])}).")
    if (
        feature.declared
        and (far := shares[np.abs(feature.to_unit(levels) - 0.5) > 0.65].sum()) > 0.05
    ):
        rows.note(f"{far:.0%} of {name} values are well outside its declared range.")


def on_unit_scale(column: Column, feature: Feature) -> tuple[np.ndarray, np.ndarray | int]:
    """The values, with 0 best and 1 worst; and their sides, with those at a bound censored."""
    rows, name, values = column.rows, column.name, column.values
    side = np.zeros(len(values), np.int8) if column.side is None else column.side
    if column.side is not None:
        where = rows.cite(side != 0, name)
        if feature.levels:
            raise InputError(
                f"{name} is {feature.outcome}, so it cannot have a censored cell, as on {where}. "
                f"Write the level, or fit it {_as_continuous(name)}."
            )
        cells = zip(side[side != 0], values[side != 0], strict=True)
        limits = dict.fromkeys(f"{'above' if x > 0 else 'below'} {number(at)}" for x, at in cells)
        count = counted(np.count_nonzero(side), "cell")
        rows.note(f"Read {count} of {name} as censored {listed(limits, most=3)}: {where}.")
    if feature.levels:
        values = _nearest_levels(column, feature)
    for bound, outward, word in feature.bounds:
        excess = outward * (values - bound) / abs(feature.worst - feature.best)
        tolerance = 0 if feature.log else ROUNDING  # a log scale tells tiny values apart
        at = (excess >= -tolerance) & (side != -outward)  # <30 is not at a ceiling of 30
        if (past := at & (excess > tolerance)).any():
            rows.note(f"{column.cite(past)}: counted as censored at its {word} ({number(bound)}).")
        values, side = np.where(at, bound, values), np.where(at, np.int8(outward), side)
    unit = feature.to_unit(values)
    if np.fmax.reduce(unit) > FARTHEST or np.fmin.reduce(unit) < -FARTHEST:
        raise InputError(
            f"{column.cite(np.abs(unit) > FARTHEST)}, over a million times its range, which no "
            "curve can follow. Correct the cells or the --range, or fit it with --log."
        )
    return unit, side * feature.direction


def _nearest_levels(column: Column, feature: Feature) -> np.ndarray:
    """A value that is no level of the model's must be in step with them, and within its range."""
    values, levels, nearest = (
        column.values,
        np.sort(feature.levels),
        feature.possible(column.values),
    )
    if (unseen := np.abs(values - nearest) > ROUNDING * np.ptp(levels)).any():
        known = listed(map(number, levels), most=12)
        position = (values - levels[0]) / (np.diff(levels).min() if (levels % 1).any() else 1)
        low, high = feature.known_range if feature.declared else levels[[0, -1]]
        fits = (np.abs(position - position.round()) < ROUNDING) & (values >= low) & (values <= high)
        fault = f"but the model only knows the levels {known}. Correct it, or fit with its --range"
        column.refuse(unseen & ~fits, fault)
        column.rows.note(f"{column.cite(unseen)}: counted as the nearest of the levels {known}.")
    return nearest


def settle_growth(visits: Visits) -> Visits:
    """With constant noise, intervals would be too wide at one end and too narrow at the other."""
    features, found = list(visits.schema.features), []
    for k, feature in enumerate(features):
        values = visits.values[:SAMPLE, k]
        exact = True if visits.side is None else visits.side[:SAMPLE, k] == 0
        seen = np.flatnonzero(~np.isnan(values) & exact)
        is_open = not (feature.asked or feature.levels)
        if is_open and _grows(visits.subject[seen], visits.times[seen], values[seen]):
            outcome = "growing" if feature.outcome == "gaussian" else "censored-growing"
            features[k] = replace(feature, outcome=outcome)
            found.append(feature.name)
    note = f"The noise of {listed(found)} changes with the level. --outcome overrides this."
    schema = replace(visits.schema, features=tuple(features))
    return replace(visits, schema=schema, notes=visits.notes + (note,) * bool(found))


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
