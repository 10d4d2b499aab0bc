"""Refuse the missing codes, slips and other units that would spoil a fit unseen.

Real measurements thin out gradually, however skewed they are. So these tests look for a gap
between some values and the rest, and none rests on the distance from the mean.
"""

import re

import numpy as np

from dcm.errors import InputError
from dcm.options.reading import Pair
from dcm.tables.features import FEWEST_CHANGES, MOST_CODES, Column, Tally
from dcm.tables.rows import SAMPLE, Rows
from dcm.tables.schema import Feature, Schema
from dcm.tables.wording import if_real, listed, number, option

FEWEST_PILED = 3  # equal values, to be no coincidence
MOST_STRAYS = 0.05  # of a column's values; more are its noise
_CODE = re.compile(r"-\d|-?(9+[5-9]?|8+|7+)|-?99+\.9+|-10+")


def check_codes(columns: list[Column], known: dict[str, Pair]) -> None:
    """One message for all of the columns, since they tend to share their codes."""
    screened = (x.exact for x in columns if not x.rows.table.keeps(x.name))
    if found := {x: own for x in screened if (own := find_codes(x, known.get(x.name)))}:
        codes = [f"{code:.7g}" for code in sorted(set().union(*found.values()))]
        flags = " ".join(option("--missing", code) for code in codes)
        places = "; ".join(
            f"{x.name} on {x.rows.table.cite(x.rows.position[np.isin(x.values, own)], x.name)}"
            for x, own in list(found.items())[:8]
        )
        raise InputError(
            f"{listed(codes)} {'look' if codes[1:] else 'looks'} like a code for a missing value, "
            f"in {places}. If so, pass {flags}. {if_real(','.join(x.name for x in found))}"
        )


def find_codes(column: Column, known: Pair | None) -> list[float]:
    """Values like -4 or 999 that stand apart from the rest, and from the `known` real ones."""
    levels, counts = column.tally.levels, column.tally.counts
    first, last = 0, len(levels) - 1
    # Whatever its digits, a value that piles up far from the rest is a code, or else a limit.
    first += _pile_gap(column.tally.mirrored()) > 1
    last -= _pile_gap(column.tally) > 1 and not has_limit(column.tally)
    while first <= last and _CODE.fullmatch(f"{levels[first]:.7g}"):
        first += 1
    while first <= last and _CODE.fullmatch(f"{levels[last]:.7g}"):
        last -= 1
    real = [*(levels[[first, last]] if first <= last else ()), *(known or ())]
    if len(set(real)) < 2 or not levels.size:
        return []
    low, high = min(real), max(real)

    def stands_apart(k: int | np.integer, gap: float) -> bool:
        # The next step of a short scale is no gap, and a lone value needs a wider one than a pile.
        share = 0.25 if known or counts[k] >= FEWEST_PILED else 1.0
        return gap > max(share * (high - low), 0 if known else 2)

    codes: list[float] = []
    for k in np.flatnonzero(levels > high):
        if stands_apart(k, levels[k] - high):
            codes += levels[k:].tolist()
            break
        high = levels[k]
    below = np.flatnonzero(levels < low)[::-1]
    # A score that is never negative does not run on through zero. A scale such as -2 to 2 does,
    # and so does noise that overshoots both ends of a known range.
    centred = high > known[1] if known else high <= -3 * levels[0]
    centred &= (np.diff(levels[: (len(below) if known else first) + 1]) == 1).all()
    for k in below:
        if stands_apart(k, low - levels[k]) or (levels[k] < 0 <= low and not centred):
            return sorted(codes + levels[: k + 1].tolist())
        low = levels[k]
    return codes


def _pile_gap(tally: Tally) -> float:
    """The gap below a pile at the top, in widths of the rest; 0 if there is no pile."""
    levels = tally.levels
    is_piled = len(levels) >= MOST_CODES and tally.counts[-1] >= FEWEST_PILED
    return float(levels[-1] - levels[-2]) / float(levels[-2] - levels[0]) if is_piled else 0.0


def has_limit(tally: Tally) -> bool:
    """Whether a pile above the rest is a limit, as 300 seconds is. Codes are 99 or 100."""
    is_apart = 0.25 < _pile_gap(tally) < 5
    return is_apart and bool(re.fullmatch(r"(?!10+$)[1-9]\d*0", number(tally.levels[-1])))


def check_values(column: Column, known: Pair | None, log: bool, robust: bool) -> None:
    """For a feature to be fitted. A `robust` outcome expects outliers."""
    if known:
        check_range(column, known, 0.25, "its declared", robust)
        if np.abs(column.tally.levels).max() <= 1.2 and known[1] >= 20 and not log:
            fault = f"like shares, but its declared range is {_span(known)}. Correct the --range"
            column.refuse(~np.isnan(column.values), fault)
    elif not robust:
        check_wild(column, log)
    if not robust and len(column.tally.levels) > MOST_CODES and _strays(column.head, log).any():
        strays, (low, median, high) = _strays(column, log), column.tally.quantiles(0.05, 0.5, 0.95)
        if high - median > 2.5 * (median - low) and column.tally.levels[0] > 0:
            strays &= _strays(column, log=True)  # a skewed value's noise is in proportion to it
        fault = "far from the subject's other visits. Correct it, or declare it with --missing"
        column.refuse(strays, fault)


def check_wild(column: Column, log: bool) -> None:
    """For a column with no declared range."""
    values, tally = column.values, column.tally
    fractions, between, large = np.diff(np.searchsorted(tally.levels, [0, 1.1, 4, np.inf])).tolist()
    if min(fractions, large) >= max(10, 5 * between):
        column.refuse(values < 1.1, "but others are over 4 and few between. Give all in one unit")
    scale = np.log if log else np.asarray
    tally = Tally(scale(tally.levels), tally.counts)
    if _outside(tally.levels, ends := _fences(tally, 3, 10)).any():
        rest = _span(values[~(wild := _outside(scale(values), ends))])
        column.refuse(wild, f"far from its other values ({rest}). Correct it, or pass --missing")


def _strays(column: Column, log: bool) -> np.ndarray:
    """The few values that leave their subject's course by far more than any other does."""
    rows, values, strays = column.rows, column.exact.values, np.zeros(len(column.values), bool)
    # Repeats that disagree have a note of their own.
    judged = ~(np.isnan(values) | rows.is_repeat | np.roll(rows.is_repeat, -1))
    seen = np.flatnonzero(
        judged & (not has_limit(column.tally) or values < column.tally.levels[-1])
    )
    same, wait = rows[seen].is_return[1:], np.diff(rows.times[seen])
    if same.sum() < FEWEST_CHANGES:
        return strays
    change = np.diff(np.log(values[seen]) if log else values[seen])
    change = np.where(same, change / np.maximum(1, wait / np.median(wait[same])), np.nan)
    before, after, size = np.r_[np.nan, change], np.r_[-change, np.nan], np.abs(change[same])
    excursion = np.nan_to_num(np.fmax(np.fmin(before, after), np.fmin(-before, -after)))
    most = max(4, int(MOST_STRAYS * len(seen)))
    farthest, rank, rest = (
        np.argsort(-excursion)[:most],
        np.full(len(seen), most),
        np.zeros(most + 1),
    )
    rank[farthest] = np.arange(most)
    np.maximum.at(rest, np.minimum(rank[1:], rank[:-1])[same], size)
    rest = np.maximum.accumulate(rest[::-1])[-2::-1]  # the largest change but for the k farthest
    # Normal noise has changes of up to 5 times their median. A longer tail needs a wider gap.
    apart = excursion[farthest] * np.median(size) > rest * np.maximum(
        2 * np.median(size), rest / 2.5
    )
    if not apart.any():
        return strays
    last = np.flatnonzero(apart)[-1]
    chosen, is_inner = rank <= last, ~np.isnan(before + after)
    # A large cohort has a few steep subjects by chance. They hardly add to the noise, as slips do.
    weight = (excursion[chosen] ** 2).sum() / np.mean(np.minimum(size, rest[last]) ** 2)
    if weight > min(len(size) / 10, 100):
        beside = np.roll(chosen & is_inner, 1) | np.roll(chosen & is_inner, -1)
        strays[seen] = chosen & (is_inner | ~beside)
    return strays


def check_range(column: Column, known: Pair, slack: float, whose: str, robust: bool) -> None:
    """Noise may carry values past the `known` range: by a gap of up to `slack` times its width."""
    tally, gap = column.tally, slack * (known[1] - known[0])

    def reach(levels: np.ndarray, edge: float) -> float:
        trail = np.r_[edge, levels[levels > edge]]
        breaks = np.diff(trail) > gap + 3 * (trail[:-1] - edge)
        return np.inf if robust else trail[breaks.argmax() if breaks.any() else -1]

    ends = (known[0] - 2 * gap, known[1] + 2 * gap)
    if tally.counts[_outside(tally.levels, ends)].sum() <= 0.25 * tally.counts.sum():
        ends = -reach(tally.mirrored().levels, -known[0]), reach(tally.levels, known[1])
    fault = f"outside {whose} range ({_span(known)}). Check the scale, or declare it with --missing"
    column.refuse(_outside(column.values, ends), fault)


def check_on_scale(column: Column, feature: Feature) -> None:
    """For new visits. With no declared range, a patient may be far beyond the fitted cohort."""
    known, median, levels = feature.known_range, feature.median or 0, column.tally.levels
    is_skewed = median - known[0] < (known[1] - known[0]) / 4
    slack = 10 if feature.log else 0.5 if feature.declared else 4 if is_skewed else 1
    check_range(column, known, slack, "the model's", feature.outcome == "student")
    # Scores divided by their maximum, and kilograms for grams, fall within the range.
    n_fractions, top = np.count_nonzero(levels % 1), np.abs(levels).max(initial=0)
    is_share = abs(median) >= 5 and n_fractions >= 3 and top <= 1.2
    if is_share or (n_fractions and 20 * top < (feature.low or 0) and not feature.declared):
        fault = f"but was typically {median:g} in the model's data. Give it on the model's scale"
        column.refuse(~np.isnan(column.values), fault)
    # Bounds that the user declared were allowed to be passed in the fit, too.
    for bound, outward, word in () if feature.asked and feature.declared else feature.bounds:
        excess = feature.to_unit(column.values) - feature.to_unit(bound)
        fault = f"beyond the model's {word} of {number(bound)}, at which it would be censored"
        column.refuse(outward * feature.direction * excess > 0.02, fault)


def check_times(rows: Rows) -> None:
    """Rows are in order of subject and time."""
    times = Column(rows, rows.clock.name, rows.times)
    wild = _outside(rows.times, _fences(times.tally, 1.5, 1.5))
    n_wild, visits = np.bincount(rows.subject, wild), np.bincount(rows.subject)
    if 0 < np.count_nonzero(n_wild) < 0.75 * len(visits):  # what most subjects have is the schedule
        # A subject who is unusually young at every visit is likelier to be real than one visit is.
        throughout = ((n_wild == visits) & (visits > 1))[rows.subject]
        slips = wild & ~throughout & ((wild.sum() <= max(2, 0.02 * len(wild))) | (rows.times <= 0))
        fault = f"far from the other visits ({_span(rows.times[~wild])})"
        slips |= _outside(rows.times, _fences(times.tally, 5, 5))
        times.refuse(slips, f"{fault}. Correct it, leave it blank or declare it with --missing")
        rows.note(f"{times.cite(wild)}, {fault}.")
    waits = np.diff(rows.times) * rows.is_return[1:]
    if np.count_nonzero(waits) >= 50:
        long = np.flatnonzero(waits > 6 * np.quantile(waits[waits > 0][:SAMPLE], 0.98))
        if long.size:
            where = rows.cite(np.union1d(long, long + 1))
            rows.note(f"The visits on {where} are much further apart than is usual in this cohort.")


def check_new_times(rows: Rows, schema: Schema, forecast: bool) -> list[str]:
    """Refuses times far from the fitted ones. A forecast may reach far ahead, and gets a note."""
    first, last, times = (
        schema.first_time,
        schema.last_time,
        Column(rows, rows.clock.name, rows.times),
    )
    if first is None or last is None:
        return []
    reach = 1.5 * (last - first)
    # The second terms leave room around a cohort whose ages were narrow.
    off = _outside(rows.times, (min(first - reach, first / 2), max(last + reach, 2 * last)))
    # Months for years go over ten times as far.
    is_ahead = (rows.times > last) & (rows.times <= 10 * max(first, last - first))
    fault = f"far from the fitted visits ({schema.time} {first:g} to {last:g})"
    if not forecast or (off & ~is_ahead).all():
        times.refuse(off, f"{fault}. Use the same unit and origin")
    return [f"{times.cite(off)}, {fault}: forecast from the curves' shape."] if off.any() else []


def _fences(tally: Tally, ratio: float, skewed_ratio: float) -> Pair:
    """The ends of the bulk: past them lies a gap of over `ratio` times the bulk's width."""
    return -_bulk_end(tally.mirrored(), ratio, skewed_ratio), _bulk_end(tally, ratio, skewed_ratio)


def _bulk_end(tally: Tally, ratio: float, skewed_ratio: float) -> float:
    levels, reached = tally.levels, np.cumsum(tally.counts)
    total = reached[-1]
    bottom, median = levels[np.searchsorted(reached, [0.02 * total, 0.5 * total])]
    # The bulk holds most of the rows and most of the distinct values.
    start = max(np.searchsorted(levels, median), (len(levels) - 1) // 2)
    ends = levels[start:-1]
    skewed = ends - median > 4 * (median - bottom)
    wide = np.diff(levels[start:]) > np.where(skewed, skewed_ratio, ratio) * (ends - bottom)
    if len(levels) < 10:  # uneven steps, as in weeks 0, 1, 2 and 24, are well attended
        wide &= (reached[start:-1] > 0.95 * total) & (ends > bottom)
    return ends[wide.argmax()] if wide.any() else levels[-1]


def _outside(values: np.ndarray, ends: Pair) -> np.ndarray:
    return (values < ends[0]) | (values > ends[1])


def _span(values: np.ndarray | Pair) -> str:
    return f"{np.nanmin(values):g} to {np.nanmax(values):g}"
