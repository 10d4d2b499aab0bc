"""Put visits on one clock: a time as given, or an age from dates or from the time since entry."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.options.reading import UNITS_PER_YEAR, Reading
from dcm.tables.dates import read_dates
from dcm.tables.names import BIRTH, DATE_NAME, fold, is_called, match, require
from dcm.tables.numbers import is_mostly_numeric, numeric_codes, read_numbers
from dcm.tables.schema import Schema
from dcm.tables.table import Table


@dataclass(frozen=True)
class Clock:
    """The columns that tell the time. The origin column may be absent, if origins are known."""

    column: str
    birth_date: str | None = None
    entry_age: str | None = None
    unit: str | None = None

    @property
    def origin(self) -> str | None:
        return self.birth_date or self.entry_age

    @property
    def name(self) -> str:
        if not self.origin:
            return self.column
        return "age_at_visit" if "age" in (fold(self.origin), fold(self.column)) else "age"

    def read(self, table: Table, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
        """Each row's time as a number, and its origin."""
        columns = [self.column, *(name for name in table.names if name == self.origin)]
        if self.birth_date:
            read = read_dates(table, columns, reading)
        else:
            read = [_without_codes(table, column, reading) for column in columns]
        return read[0], read[1] if read[1:] else np.full(len(table.frame), np.nan)

    def read_event(self, table: Table, column: str, reading: Reading) -> np.ndarray:
        """Each row's time of an event, which is counted as the visits' times are."""
        if not self.birth_date:
            return _without_codes(table, column, reading)
        others = [name for name in table.names if name in (self.column, self.birth_date)]
        return read_dates(table, [column, *others], reading)[0]

    def age(self, times: np.ndarray, origins: np.ndarray) -> np.ndarray:
        if self.birth_date:
            return (times - origins) / UNITS_PER_YEAR["days"]
        return origins + times / UNITS_PER_YEAR[self.unit or "years"]

    def origins(
        self, table: Table, ids: pd.Index, subject: np.ndarray, by_row: np.ndarray
    ) -> np.ndarray:
        """Each subject's origin, which may be written on any of its rows but must not change."""
        rows = np.flatnonzero(np.isfinite(by_row) & (subject >= 0))
        origins = np.full(len(ids), np.nan)
        origins[subject[rows]] = by_row[rows]
        if (changed := rows[origins[subject[rows]] != by_row[rows]]).size:
            who = subject[changed[0]]
            raise InputError(
                f"{self.origin} is not the same on all rows of subject {ids[who]} "
                f"({table.cite(rows[subject[rows] == who])}). Give each subject one value."
            )
        return origins


def find_clock(table: Table, column: str, reading: Reading, schema: Schema | None) -> Clock:
    cells = table.frame[column]
    if reading.birth_date:
        return Clock(column, birth_date=require(reading.birth_date, table.names, BIRTH.flag))
    if is_called(column, DATE_NAME) or not is_mostly_numeric(cells, reading):
        remembered = schema.birth_date if schema else None
        births = [match(remembered or "", table.names), *BIRTH.candidates(table.names), remembered]
        if birth := next(filter(None, births), None):
            return Clock(column, birth_date=birth)
        raise InputError(
            f"{column} seems to hold dates or text. To make ages of dates, name the column of "
            "birth dates with --birth-date. Otherwise give the times as numbers, in a column "
            "called age or time."
        )
    entry, unit = reading.entry_age, reading.time_unit
    if entry:
        entry = require(entry, table.names, "--entry-age")
    if schema and schema.entry_age and fold(column) == fold(schema.visit_time or ""):
        entry = entry or match(schema.entry_age, table.names) or schema.entry_age
        unit = unit or schema.time_unit
    if entry and not unit:
        unit = next((name for name in UNITS_PER_YEAR if name[:-1] in fold(column)), None)
    if entry and not unit:
        raise InputError(
            f"To add {column} to {entry}, give its unit: --time-unit days, weeks, months or years."
        )
    if unit and not entry:
        raise InputError(
            "--time-unit is the unit of a time since entry. Add --entry-age with the column of "
            "ages at entry, or leave it out to use the times as they are."
        )
    return Clock(column, entry_age=entry, unit=unit)


def _without_codes(table: Table, column: str, reading: Reading) -> np.ndarray:
    """The code 99 for a missing score is also a real age, so codes count only where no time is."""
    times = read_numbers(table, column, reading)
    if not (codes := numeric_codes(reading, column)):
        return times
    coded = np.isin(times, codes)
    others = times[~coded & ~np.isnan(times)]
    low, high = (others.min(), others.max()) if others.size else (0, 0)
    if low == high:
        return times
    outside = (np.maximum(low - times, times - high) > high - low) | ((times < 0) & (low >= 0))
    return np.where(coded & outside, np.nan, times)
