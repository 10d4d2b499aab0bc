"""What reading gives: the columns and scales that a model remembers, and checked visits."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dcm.tables.cells import as_text


@dataclass(frozen=True)
class Feature:
    """One measured quantity. All numbers are in the user's units."""

    name: str
    best: float
    worst: float
    declared: bool = True  # otherwise best and worst are outer quantiles of the data
    log: bool = False
    # Rounded summaries of the fitted data, by which a later file on another scale is recognised.
    # With levels, low and high take in any declared range.
    low: float | None = None
    median: float | None = None
    high: float | None = None
    outcome: str = "gaussian"
    asked: bool = False  # the user named the outcome
    floor: float | None = None  # the lowest and highest values, where the score is censored
    ceiling: float | None = None
    levels: tuple[float, ...] = ()  # of a binary or ordinal feature, from best to worst
    # The support: what the feature can take, apart from its floor, ceiling and levels.
    least: float | None = None
    most: float | None = None
    near_zero: float = 0.0  # if not 0, values have its sign, and past it they only approach 0
    whole: bool = False

    @property
    def is_growing(self) -> bool:
        return self.outcome in ("growing", "censored-growing")

    @property
    def direction(self) -> int:
        """1 if higher is worse, and otherwise -1."""
        return 1 if self.worst > self.best else -1

    @property
    def bounds(self) -> list[tuple[float, int, str]]:
        """Each censored bound, with its outward sign in the user's units and its name."""
        ends = ((self.floor, -1, "floor"), (self.ceiling, 1, "ceiling"))
        return [(bound, outward, word) for bound, outward, word in ends if bound is not None]

    @property
    def known_range(self) -> tuple[float, float]:
        """What was declared or fitted. With no declared range, any value nearer to 0 is real."""
        ends = [self.best, self.worst, self.low, self.high, None if self.declared else 0]
        return min(x for x in ends if x is not None), max(x for x in ends if x is not None)

    def bounded(self, values: ArrayLike) -> np.ndarray:
        """The values, moved within the feature's bounds by a map that keeps their order."""
        values = np.asarray(values, float)
        if self.near_zero:
            ratio = values / self.near_zero
            values = np.where(ratio < 1, self.near_zero / (2 - np.minimum(ratio, 1)), values)
        return np.clip(np.clip(values, self.least, self.most), self.floor, self.ceiling)

    def possible(self, values: ArrayLike) -> np.ndarray:
        """As `bounded`, and then the nearest level or whole number, if the feature has those."""
        if self.levels:
            steps = len(self.levels) - 1
            nearest = np.round(self.to_unit(values) * steps + 1e-6)  # a tie goes to the worse
            return np.interp(nearest, np.arange(steps + 1), self.levels)
        if not self.whole:
            return self.bounded(values)
        low, high = self.bounded([-1e15, 1e15])
        low = max(low, 1) if self.log else low
        return np.clip(np.round(np.asarray(values, float)), np.ceil(low), np.floor(high)) + 0.0

    def transform(self, values: ArrayLike) -> np.ndarray:
        """The values on the scale that is modelled, before the range is applied."""
        values = np.asarray(values, float)
        return np.log(values) if self.log else values

    def to_unit(self, values: ArrayLike) -> np.ndarray:
        """Best is 0 and worst is 1. Levels are evenly spaced, whatever their values."""
        if self.levels:
            rising = slice(None, None, self.direction)
            return np.interp(self.transform(values), self.levels[rising], self._steps()[rising])
        best, worst = self.transform([self.best, self.worst])
        unit = self.transform(values) - best
        unit /= worst - best
        return unit

    def from_unit(self, values: ArrayLike) -> np.ndarray:
        if self.levels:
            return np.interp(np.asarray(values, float), self._steps(), self.levels)
        best, worst = self.transform([self.best, self.worst])
        scaled = best + (worst - best) * np.asarray(values, float)
        return np.exp(scaled) if self.log else scaled

    def log_slope(self, values: np.ndarray) -> np.ndarray:
        """The log of the absolute derivative of `to_unit`, and 0 where a value is missing."""
        if self.levels:  # a probability has no unit
            return np.zeros(np.shape(values))
        width = np.ptp(self.transform([self.best, self.worst]))
        if self.log:
            return -np.nan_to_num(np.log(width * values))
        return ~np.isnan(values) * -np.log(width)

    def _steps(self) -> np.ndarray:
        return np.arange(len(self.levels)) / (len(self.levels) - 1)


@dataclass(frozen=True)
class Term:
    """One column of `Visits.covariates`: (x - centre) / scale.

    x is the covariate itself if it is numeric, and otherwise 1 at `level` and 0 elsewhere. For
    an interaction it is the product of its factors, and `column` is a name such as site=b:male.
    """

    column: str
    level: str | None
    reference: str | None
    centre: float
    scale: float
    has_rare: bool = False  # some levels were too rare to be stored, so an unknown one is no slip
    factors: tuple[int, ...] = ()  # of an interaction: positions among the terms before it

    @property
    def name(self) -> str:
        return self.column if self.level is None else f"{self.column}={self.level}"

    @property
    def lower_code(self) -> int | None:
        """Of a numeric covariate coded like 0/1 or 1/2, which its mean and spread give away."""
        lower, share = divmod(self.centre, 1)
        is_coded = not self.factors and math.isclose(self.scale**2, share * (1 - share))
        return int(lower) if is_coded else None


def multiply(terms: Sequence[Term], scaled: np.ndarray, factors: Sequence[int]) -> np.ndarray:
    """The product of some terms' columns, each centred and in the user's units."""
    return np.prod([scaled[:, j] * terms[j].scale for j in factors], axis=0)


def with_interactions(terms: Sequence[Term], scaled: np.ndarray) -> np.ndarray:
    """The columns of all terms, from those of the plain ones, which come first."""
    more = [(multiply(terms, scaled, x.factors) - x.centre) / x.scale for x in terms if x.factors]
    return np.column_stack([scaled, *more])


@dataclass(frozen=True)
class Event:
    """The columns of an event, and the statuses that stand for causes 1, 2 and so on."""

    time: str
    status: str
    causes: tuple[str, ...]
    censored: tuple[str, ...] = ("0",)
    has_rare: bool = False  # as for a `Term`


@dataclass(frozen=True)
class Schema:
    """How to read later files as the fitted one was read."""

    id: str
    time: str  # names the model's clock: the user's column, or the age that was worked out
    features: tuple[Feature, ...]
    missing: tuple[str, ...] = ()
    long: tuple[str, ...] = ()
    visit_time: str | None = None  # the dates or times since entry from which ages are worked out
    birth_date: str | None = None
    entry_age: str | None = None
    time_unit: str | None = None
    first_time: float | None = None  # rounded ends of the fitted times
    last_time: float | None = None
    terms: tuple[Term, ...] = ()
    event: Event | None = None
    wide: bool = False  # times are the numbers in the columns' names
    running_age: bool = False  # `entry_age` is in fact a rough age at each visit

    @property
    def covariates(self) -> list[str]:
        return list(dict.fromkeys(term.column for term in self.terms if not term.factors))

    @property
    def interactions(self) -> list[tuple[str, ...]]:
        """The columns of each."""
        columns = (tuple(self.terms[j].column for j in term.factors) for term in self.terms)
        return list(dict.fromkeys(filter(None, columns)))

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def levels(self) -> list[str]:
        """Those of the categorical covariates, and the event's causes."""
        levels = [x for term in self.terms for x in (term.level, term.reference) if x is not None]
        return [*levels, *(self.event.causes if self.event else ())]

    def to_unit(self, values: ArrayLike) -> np.ndarray:
        """Map (..., d) values in the user's units to the scale where best is 0 and worst is 1."""
        return self._each(Feature.to_unit, values)

    def from_unit(self, values: ArrayLike) -> np.ndarray:
        """The inverse of `to_unit`."""
        return self._each(Feature.from_unit, values)

    def _each(
        self, convert: Callable[[Feature, ArrayLike], np.ndarray], values: ArrayLike
    ) -> np.ndarray:
        columns = zip(self.features, np.moveaxis(np.asarray(values, float), -1, 0), strict=True)
        return np.stack([convert(feature, column) for feature, column in columns], axis=-1)


@dataclass(frozen=True, eq=False)
class Visits:
    """The v visits of n subjects, sorted by subject, time and values."""

    schema: Schema
    ids: pd.Index  # (n,) the user's own ids
    subject: np.ndarray  # (v,) index into ids
    times: np.ndarray  # (v,)
    values: np.ndarray  # (v, d) on the unit scale; NaN is missing
    notes: tuple[str, ...] = ()
    origins: np.ndarray | None = None  # (n,) birth date or age at entry, where ages came from one
    # (v, d) on the unit scale, the true value is at or above (1), at or below (-1), or exact (0)
    side: np.ndarray | None = None
    # (n, x) by term, at each subject's first visit
    covariates: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    events: np.ndarray | None = None  # (n, 2) time on the model's clock, and cause (0 is censored)
    imputed: np.ndarray | None = None  # (n, x) the covariates that were not known, and are 0
    date_order: str | None = None  # of day and month, where the table's dates showed it
    varying: np.ndarray | None = None  # (v, x) each visit's terms, if the table changed any

    def __post_init__(self) -> None:
        if not self.covariates.size:
            object.__setattr__(self, "covariates", np.empty((len(self.ids), 0)))

    @cached_property
    def log_jacobian(self) -> np.ndarray:
        """(n,) takes a unit-scale log-likelihood to the data's units.

        A censored cell has a probability and not a density, so it adds nothing.
        """
        total = np.zeros(len(self.subject))
        for k, (feature, unit) in enumerate(zip(self.schema.features, self.values.T, strict=True)):
            slopes = feature.log_slope(feature.from_unit(unit) if feature.log else unit)
            total += slopes if self.side is None else slopes * (self.side[:, k] == 0)
        return np.bincount(self.subject, total)

    @property
    def last(self) -> np.ndarray:
        """(n,) the row of each subject's last visit."""
        return np.cumsum(np.bincount(self.subject)) - 1

    @property
    def terms_by_visit(self) -> np.ndarray:
        """(v, x) whether or not they change."""
        return self.covariates[self.subject] if self.varying is None else self.varying

    def locate(self, ids: Iterable[Any]) -> np.ndarray:
        """The position of each id in `self.ids`, or -1. The number 7 matches the text "7"."""
        return as_text(self.ids).get_indexer(as_text(ids))

    def order_by_data(self) -> np.ndarray:
        """An order of the subjects that depends on their visits, and not on how ids are spelt."""
        counts, last = np.bincount(self.subject), self.last
        first = last + 1 - counts
        values = np.c_[self.values[first], self.values[last]].round(9)  # units round differently
        return np.lexsort([*values.T, counts, self.times[last], self.times[first]])

    def take(self, subjects: np.ndarray) -> Self:
        """Some of the subjects: by a mask, or by their positions and in that order."""
        subjects = np.arange(len(self.ids))[subjects]
        counts = np.bincount(self.subject)
        starts, counts = (np.cumsum(counts) - counts)[subjects], counts[subjects]
        rows = np.repeat(starts + counts - np.cumsum(counts), counts) + np.arange(counts.sum())
        return self._part(subjects, counts, rows)

    def keep(self, mask: np.ndarray) -> Self:
        """Some of the visits, less the subjects that are left with none. Events are unchanged."""
        subjects, counts = np.unique(self.subject[mask], return_counts=True)
        return self._part(subjects, counts, np.flatnonzero(mask))

    def _part(self, subjects: np.ndarray, counts: np.ndarray, rows: np.ndarray) -> Self:
        index = dict.fromkeys(["ids", "origins", "covariates", "events", "imputed"], subjects)
        index |= dict.fromkeys(["times", "values", "side", "varying"], rows)
        parts = {x: vars(self)[x][at] for x, at in index.items() if vars(self)[x] is not None}
        if self.varying is not None:
            parts["covariates"] = parts["varying"][np.cumsum(counts) - counts]
        return replace(self, subject=np.repeat(np.arange(len(subjects)), counts), **parts)


@dataclass(frozen=True, eq=False)
class Times:
    """The r rows of a request for forecasts, in their own order."""

    ids: pd.Index
    times: np.ndarray  # on the model's clock
    given: pd.Index  # as the user gave them
    notes: tuple[str, ...] = ()
