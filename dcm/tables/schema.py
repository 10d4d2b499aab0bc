"""What reading gives: the columns and scales that a model remembers, and checked visits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dcm.tables.ids import as_text


@dataclass(frozen=True)
class Feature:
    """One measured quantity. All numbers are in the user's units."""

    name: str
    best: float
    worst: float
    declared: bool = True  # otherwise best and worst are outer quantiles of the data
    log: bool = False
    # Rounded summaries of the fitted data, by which a later file on another scale is recognised.
    low: float | None = None
    median: float | None = None
    high: float | None = None

    def transform(self, values: ArrayLike) -> np.ndarray:
        """The values on the scale that is modelled, before the range is applied."""
        return np.log(values) if self.log else np.asarray(values, float)

    def to_unit(self, values: ArrayLike) -> np.ndarray:
        best, worst = self.transform([self.best, self.worst])
        return (self.transform(values) - best) / (worst - best)

    def from_unit(self, values: ArrayLike) -> np.ndarray:
        best, worst = self.transform([self.best, self.worst])
        scaled = best + (worst - best) * np.asarray(values, float)
        return np.exp(scaled) if self.log else scaled

    def log_slope(self, values: np.ndarray) -> np.ndarray:
        """The log of the absolute derivative of `to_unit`, and 0 where a value is missing."""
        width = np.ptp(self.transform([self.best, self.worst]))
        if self.log:
            return -np.nan_to_num(np.log(width * values))
        return ~np.isnan(values) * -np.log(width)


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

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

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
    values: np.ndarray  # (v, d) on the unit scale; NaN is missing, and no row is wholly so
    log_jacobian: np.ndarray  # (n,) takes a unit-scale log-likelihood to the data's units
    notes: tuple[str, ...] = ()
    origins: np.ndarray | None = None  # (n,) birth date or age at entry, where ages came from one

    def locate(self, ids: Iterable[Any]) -> np.ndarray:
        """The position of each id in `self.ids`, or -1. The number 7 matches the text "7"."""
        return as_text(self.ids).get_indexer(as_text(ids))

    def order_by_data(self) -> np.ndarray:
        """An order of the subjects that depends on their visits, and not on how ids are spelt."""
        counts = np.bincount(self.subject)
        last = np.cumsum(counts) - 1
        first = last + 1 - counts
        values = np.c_[self.values[first], self.values[last]].round(9)  # units round differently
        return np.lexsort([*values.T, counts, self.times[last], self.times[first]])


@dataclass(frozen=True, eq=False)
class Times:
    """The r rows of a request for forecasts, in their own order."""

    ids: pd.Index
    times: np.ndarray  # on the model's clock
    given: pd.Index  # as the user gave them
