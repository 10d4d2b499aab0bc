"""Recognise missing codes and slips of the keyboard by the gap that parts them from the rest.

Real measurements thin out gradually, however skewed they are, so no test here rests on the
distance from the mean.
"""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from dcm.options.reading import Pair

_CODE = re.compile(r"-\d|-?(9+[5-9]?|8+|7+)|-?99+\.9+|-10+")


@dataclass(frozen=True)
class Tally:
    """A column's distinct values in rising order, and how often each occurs."""

    levels: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        ordered = np.sort(values)
        ordered = ordered[: np.searchsorted(ordered, np.nan)]  # NaN sorts last
        starts = np.flatnonzero(np.r_[ordered.size > 0, ordered[1:] != ordered[:-1]])
        return cls(ordered[starts], np.diff(starts, append=len(ordered)))

    def mirrored(self) -> Self:
        return type(self)(-self.levels[::-1], self.counts[::-1])

    def quantiles(self, *shares: float) -> np.ndarray:
        """Interpolated, so that mirrored values give mirrored quantiles."""
        reached = np.cumsum(self.counts)
        rank = np.array(shares) * (reached[-1] - 1)
        below, above = self.levels[
            np.searchsorted(reached, [np.floor(rank), np.ceil(rank)], "right")
        ]
        return below + (above - below) * (rank % 1)


def find_codes(tally: Tally, known: Pair | None) -> list[float]:
    """Values like -4 or 999 that stand apart from the rest, and from the `known` real ones."""
    levels = tally.levels
    if not levels.size:
        return []
    first, last = 0, len(levels) - 1
    if len(levels) >= 10:  # whatever its digits, a value that piles up far from the rest is a code
        first += int(tally.counts[0] >= 3 and levels[1] - levels[0] > levels[-1] - levels[1])
        last -= int(tally.counts[-1] >= 3 and levels[-1] - levels[-2] > levels[-2] - levels[0])
    while first <= last and _CODE.fullmatch(f"{levels[first]:.7g}"):
        first += 1
    while first <= last and _CODE.fullmatch(f"{levels[last]:.7g}"):
        last -= 1
    real = [*(levels[[first, last]] if first <= last else ()), *(known or ())]
    if len(set(real)) < 2:
        return []
    low, high = min(real), max(real)

    def stands_apart(k: int | np.integer, gap: float) -> bool:
        # The next step of a short scale is no gap, and a lone value needs a wider one than a pile.
        share = 0.25 if known or tally.counts[k] >= 3 else 1.0
        return gap > max(share * (high - low), 0 if known else 2)

    codes: list[float] = []
    for k in np.flatnonzero(levels > high):
        if stands_apart(k, levels[k] - high):
            codes += levels[k:].tolist()
            break
        high = levels[k]
    below = np.flatnonzero(levels < low)[::-1]
    # A scale such as -2 to 2 runs on through zero; a score that is never negative does not.
    centred = bool(
        not known and high <= -3 * levels[0] and (np.diff(levels[: first + 1]) == 1).all()
    )
    # So does noise that overshoots both ends of a known range.
    centred |= bool(known and high > known[1] and (np.diff(levels[: len(below) + 1]) == 1).all())
    for k in below:
        if stands_apart(k, low - levels[k]) or (levels[k] < 0 <= low and not centred):
            codes += levels[: k + 1].tolist()
            break
        low = levels[k]
    return sorted(codes)


def fences(tally: Tally, ratio: float, skewed_ratio: float | None = None) -> Pair:
    """The ends of the bulk: past them lies a gap of over `ratio` times the bulk's width."""
    low, high = (
        _bulk_end(side, ratio, skewed_ratio or ratio) for side in (tally.mirrored(), tally)
    )
    return -low, high


def fences_around(tally: Tally, known: Pair, ratio: float) -> Pair:
    """The ends of the values that `known` holds, or that trail off from it with no wide gap."""
    width = known[1] - known[0]

    def end(levels: np.ndarray, edge: float) -> float:
        trail = np.r_[edge, levels[levels > edge]]
        breaks = np.diff(trail) > ratio * width + 3 * (trail[:-1] - edge)
        return trail[breaks.argmax() if breaks.any() else -1]

    return -end(tally.mirrored().levels, -known[0]), end(tally.levels, known[1])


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
