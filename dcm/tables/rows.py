"""Give each row of a table its subject and its time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.options.reading import UNITS_PER_YEAR, Reading
from dcm.tables.cells import MISSING_WORDS, Table, as_text, read_dates, read_numbers, rough_numbers
from dcm.tables.formulas import find_covariates
from dcm.tables.names import (
    BIRTH_NAME,
    DATE_NAME,
    ID_NAMES,
    TIME_NAMES,
    VISIT_NAME,
    Role,
    first_called,
    fold,
    is_called,
    match,
    present,
    require,
    require_all,
)
from dcm.tables.schema import Schema, Visits
from dcm.tables.wording import counted, listed, option

SAMPLE = 20_000  # rows, which settle most questions about a large table
AGE_ROUNDING = 1.25  # years: one for an age in whole years, and the rest for a visit off schedule
_SUMMARIES = ["total", "totals", "total:", "grand total", "sum", "mean", "average", "median"]


@dataclass(frozen=True)
class Clock:
    """The columns that tell the time. The origin's may be absent, if origins are known."""

    column: str
    birth_date: str | None = None
    entry_age: str | None = None
    unit: str | None = None  # of a time since entry; with an origin and no unit, visits are dated
    running_age: bool = False  # `entry_age` is in fact a rough age at each visit

    @property
    def origin(self) -> str | None:
        return self.birth_date or self.entry_age

    @property
    def name(self) -> str:
        if not self.origin:
            return self.column
        return "age_at_visit" if "age" in (fold(self.origin), fold(self.column)) else "age"

    def read(self, table: Table, column: str) -> np.ndarray:
        """A column that is counted as the visits' times are: in days, if they are dated."""
        if not self.origin or self.unit:
            return _read_times(table, column)
        others = [name for name in table.names if name in (self.column, self.birth_date)]
        return read_dates(table, column, *others)[0]

    def age(self, times: np.ndarray, origins: np.ndarray | float) -> np.ndarray:
        per_year = UNITS_PER_YEAR[self.unit or "days"]
        return (times - origins) / per_year if self.birth_date else origins + times / per_year


@dataclass(frozen=True, eq=False)
class Rows:
    """A selection of a table's rows."""

    table: Table
    id_column: str
    clock: Clock
    ids: pd.Index
    position: np.ndarray  # of each selected row in the table
    subject: np.ndarray
    times: np.ndarray
    covariates: list[str]
    event: list[str]
    origins: np.ndarray | None = None  # for each id

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        position, subject, times = (x[chosen] for x in (self.position, self.subject, self.times))
        return replace(self, position=position, subject=subject, times=times)

    @property
    def other_columns(self) -> list[str]:
        taken = [
            self.id_column,
            self.clock.column,
            self.clock.origin,
            *self.covariates,
            *self.event,
        ]
        return [name for name in self.table.names if name not in taken]

    @cached_property
    def is_return(self) -> np.ndarray:
        """Whether each row has the subject of the row before."""
        return np.r_[False, self.subject[1:] == self.subject[:-1]][: len(self.subject)]

    @cached_property
    def is_repeat(self) -> np.ndarray:
        """Whether each row has both the subject and the time of the row before."""
        return self.is_return & np.r_[False, self.times[1:] == self.times[:-1]]

    @cached_property
    def is_whole_table(self) -> bool:
        return np.array_equal(self.position, np.arange(len(self.table.frame)))

    def note(self, sentence: str) -> None:
        self.table.notes.append(sentence)

    def cite(self, chosen: np.ndarray, column: str = "") -> str:
        """'line 3 (subject S1)', for a mask or an array of indices."""
        who = self.who(np.unique(self.subject[chosen]))
        return f"{self.table.cite(self.position[chosen], column)} ({who})"

    def who(self, subjects: np.ndarray) -> str:
        ids = self.ids[subjects]
        return f"subject{'s' * (len(ids) > 1)} {listed(ids, len(ids), most=4)}"

    def without(self, chosen: np.ndarray, lacking: str) -> Self:
        if not chosen.any():
            return self
        self.note(
            f"Left out {counted(chosen.sum(), 'row')} with no {lacking}: {self.cite(chosen)}."
        )
        return self[~chosen]

    def of(self, subjects: np.ndarray) -> Self:
        """The rows of the subjects in a mask, who are numbered afresh."""
        if subjects.all():
            return self
        rows, origins = self[subjects[self.subject]], self.origins
        origins = None if origins is None else origins[subjects]
        subject = (np.cumsum(subjects) - 1)[rows.subject]
        return replace(rows, ids=self.ids[subjects], subject=subject, origins=origins)

    def in_order(self) -> Self:
        """By subject, then time. Two plain sorts take a quarter of the time of `np.lexsort`."""
        step, wait = np.diff(self.subject), np.diff(self.times)
        if ((step > 0) | ((step == 0) & (wait >= 0))).all():
            return self
        rank = np.empty(len(self.times), np.int64)
        rank[np.argsort(self.times)] = np.arange(len(rank))
        return self[np.argsort(self.subject * len(rank) + rank)]

    def groups(self, column: str) -> tuple[np.ndarray, pd.Index]:
        """Each row's index among the column's distinct cells, or -1 if its cell is blank."""
        codes, cells = self.table.factorize(column, at=self.position)
        is_blank = cells.isin([*map(str.upper, MISSING_WORDS), *MISSING_WORDS])
        return np.where(np.r_[is_blank, True][codes], -1, codes), cells

    def extremes(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's least and greatest value, or NaN."""
        low, high = np.full((2, len(self.ids)), np.nan)
        np.fmin.at(low, self.subject, values)
        np.fmax.at(high, self.subject, values)
        return low, high

    def per_subject(self, column: str, values: np.ndarray) -> np.ndarray:
        """The value that is written on some of each subject's rows, or NaN."""
        low, high = self.extremes(values)
        if (low < high).any():
            first = (self.subject == (low < high).argmax()) & ~np.isnan(values)
            cells = as_text(self.table.frame[column].iloc[self.position[first]]).unique()
            raise InputError(
                f"{column} changes within a subject, on {self.cite(first)}: it is "
                f"{listed((repr(cell[:60]) for cell in cells), most=3)}. Give each subject one "
                "value. If sites reuse ids, name both columns, as in --id site,id."
            )
        return low


def find_roles(reading: Reading, schema: Schema | None) -> tuple[Role, Role]:
    usual: tuple[str, ...] = TIME_NAMES
    if reading.birth_date:
        usual = (DATE_NAME, *usual)
    elif reading.entry_age:  # an age cannot be the time since entry
        usual = tuple(pattern for pattern in usual if "age" not in pattern)
    ids = (schema.id,) if schema else ()
    times = (schema.visit_time or schema.time, schema.time) if schema else ()
    return (
        Role("--id", "subject ids", ID_NAMES, reading.id, ids),
        Role("--time", "visit times", usual, reading.time, times),
    )


def read_rows(table: Table, schema: Schema | None, own_ids: bool, known: Visits | None) -> Rows:
    """The rows that belong to a subject, in the table's order, with NaN for an unknown time.

    Ids are text, unless `own_ids`. `known` supplies birth dates or ages at entry.
    """
    reading = table.reading
    id_role, time_role = find_roles(reading, schema)
    id_column = _join_ids(table, id_role.parts(table.names)) or id_role.find(table.names)
    covariates = find_covariates(reading.covariates, table.names)[0]
    event = require_all(reading.event, table.names, "--event")
    if schema:
        covariates = present(schema.covariates, table.names)
    if schema and schema.event and not event:
        event = present([schema.event.time, schema.event.status], table.names)
    entry = reading.entry_age or (schema and schema.entry_age) or id_column
    free = [name for name in table.names if fold(name) not in (fold(id_column), fold(entry))]
    # A covariate or an event's column may be called age or time, too.
    likelier = [name for name in free if name not in covariates + event]
    free = likelier if time_role.candidates(likelier) else free
    is_aged = schema and schema.running_age and not time_role.candidates(free)
    column = time_role.find(table.names if is_aged else free)
    if schema and not reading.time and fold(column) not in map(fold, time_role.remembered):
        table.notes.append(f"Took {column} for the model's {schema.time}.")

    def on(clock: Clock) -> Rows:
        times = clock.read(table, clock.column)
        ids, subject = _read_ids(table, id_column, times, own_ids)
        at = np.flatnonzero(subject >= 0)
        if not at.size:
            raise InputError(f"The table has no rows with both {id_column} and {column} filled in.")
        return Rows(table, id_column, clock, ids, at, subject[at], times[at], covariates, event)

    rows = on(_find_clock(table, column, schema))
    if not (schema or reading.time or rows.clock.origin) and (finer := _finer_clock(rows)):
        rows = on(finer)
    return _as_ages(rows, known) if rows.clock.origin else rows


def _join_ids(table: Table, columns: list[str]) -> str:
    """Adds a column such as site,id, with cells such as A/7, and gives its name."""
    if columns:
        parts = [np.r_[texts, [""]][codes] for codes, _, texts in map(table.labels, columns)]
        joined = ["/".join(row) if all(row) else "" for row in zip(*parts, strict=True)]
        table.frame[",".join(columns)] = joined
    return ",".join(columns)


def _read_ids(
    table: Table, column: str, times: np.ndarray, own: bool
) -> tuple[pd.Index, np.ndarray]:
    """The ids in order, and each row's index among them, or -1 if it has no id and no time."""
    subject, cells, texts = table.labels(column)
    timed = ~np.isnan(times)
    order = _natural_order(texts, np.bincount(subject + 1, timed, len(cells) + 1)[1:] > 0)
    texts = texts[order]
    is_new = np.r_[texts[:1] != "", texts[1:] != texts[:-1]]  # a blank sorts first, and gets -1
    rank = np.full(len(cells) + 1, -1)
    rank[order] = np.cumsum(is_new) - 1
    subject, texts = rank[subject], texts[is_new]

    if (timed & (subject < 0)).any():
        subject = _carry_down(table, column, subject, times)
    rest = table.frame.iloc[orphans := np.flatnonzero(subject < 0)].astype(object).fillna("")
    if (filled := orphans[[bool("".join(map(str, x)).strip()) for x in rest.to_numpy()]]).size:
        table.notes.append(f"Left out {table.cite(filled)}, with no {column} and no time.")
    lower = texts.str.lower()
    for summary in np.flatnonzero(lower.isin(_SUMMARIES)).tolist():
        if table.frame.index[rows := np.flatnonzero(subject == summary)].nunique() == 1:
            table.notes.append(f"Left out {table.cite(rows)} ({texts[summary]}) as a summary.")
            subject[rows] = -1
    has_both_cases = not (texts.equals(lower) or texts.equals(texts.str.upper()))
    if has_both_cases and lower.has_duplicates and not table.keeps(column):
        alike = sorted(texts[lower.duplicated(keep=False)], key=str.lower)
        raise InputError(
            f"The ids {listed(alike)} differ "
            "only in letter case. Spell each subject's id one way, or if they are different "
            f"subjects, pass {option('--keep-extremes', column)}."
        )
    return (cells[order[is_new]] if own else texts).rename(None), subject


def _natural_order(texts: pd.Index, in_use: np.ndarray) -> np.ndarray:
    """S2 comes before S10. Ids that are padded with zeros are made to be sorted as text."""
    order = texts.argsort()
    if (texts.str.contains(r"(?:^|\D)0\d") & in_use).any():
        return order
    stems = pd.factorize(texts.str.rstrip("0123456789"), sort=True)[0]
    return order[np.lexsort([texts.str.len().to_numpy()[order], stems[order]])]


def _carry_down(table: Table, column: str, subject: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For a table that writes each id once, on the subject's first row."""
    written, blank = np.flatnonzero(subject >= 0), np.flatnonzero(~np.isnan(times) & (subject < 0))
    each_once = len(written) == subject.max() + 1 > 0
    # Where visits are in order, a step back in time is the next subject, whose id is lacking.
    back = blank[times[blank] < times[blank - 1]]
    if not (each_once and written[0] < blank[0] and 4 * len(blank) >= len(written)):
        stray = blank
    else:
        stray = back if len(back) < 0.1 * len(blank) else back[:0]
    if stray.size:
        raise InputError(
            f"{column} is blank on {table.cite(stray)}. Fill in the id, or remove the row."
        )
    table.notes.append(f"{column} is only written on each subject's first row: carried it down.")
    subject[blank] = subject[written[np.searchsorted(written, blank) - 1]]
    return subject


def _find_clock(table: Table, column: str, schema: Schema | None) -> Clock:
    reading, names = table.reading, table.names
    if reading.birth_date:
        return Clock(column, require(reading.birth_date, names, "--birth-date"))
    entry = reading.entry_age and require(reading.entry_age, names, "--entry-age")
    unit, running = reading.time_unit, False
    if schema and schema.entry_age and fold(column) == fold(schema.visit_time or ""):
        entry = entry or match(schema.entry_age, names) or schema.entry_age
        unit, running = unit or schema.time_unit, schema.running_age
    if is_called(column, DATE_NAME) or not table.is_numeric(column):
        if entry and not unit:
            return Clock(column, None, entry, None, running)
        known = schema.birth_date if schema else None
        if birth := match(known or "", names) or first_called(names, BIRTH_NAME) or known:
            return Clock(column, birth)
        raise InputError(
            f"{column} seems to hold dates or text. To make ages of dates, name a column with "
            "--birth-date or --entry-age. Otherwise name a column of numbers with --time."
        )
    if entry and not (unit := unit or _unit_in(column)):
        raise InputError(
            f"To add {column} to {entry}, give its unit: --time-unit days, weeks, months or years."
        )
    if unit and not entry:
        raise InputError(
            "--time-unit is the unit of a time since entry. Add --entry-age with the column of "
            "ages at entry, or leave it out to use the times as they are."
        )
    return Clock(column, None, entry, unit, running)


def _unit_in(name: str) -> str | None:
    return next((unit for unit in UNITS_PER_YEAR if unit[:-1] in fold(name)), None)


def _finer_clock(rows: Rows) -> Clock | None:
    """Ages from a second clock, where the first is in whole years or blank at many visits."""
    table, first, rows = rows.table, rows.clock.column, rows[rows.subject < SAMPLE // 10]

    def n_visits(name: str) -> int:
        codes = rows.groups(name)[0]
        return len(np.unique((codes * len(rows.ids) + rows.subject)[codes >= 0]))

    is_age = is_called(first, "(visit)?age(atvisit)?(in)?(years?|yrs?|y)?")
    is_whole = is_age and not (rows.times % 1 > 0).any()
    names = [name for name in rows.other_columns if not match(name, table.reading.features)]
    clocks = [name for name in names if table.is_dated(name)]
    clocks += [name for name in names if is_called(name, *TIME_NAMES, VISIT_NAME)]
    rivals = []
    for name in dict.fromkeys(clocks + [x for x in names if is_whole and table.is_numeric(x)]):
        ratio = n_visits(name) / max(n_visits(first), 1.1 * len(np.unique(rows.subject)))
        is_finer = name in clocks and ratio > 1.1  # beyond a few repeats of a visit
        clock = _aged(rows, name) if is_age and (is_finer or (is_whole and ratio > 0.95)) else None
        if clock and not rows.event:  # whose time could be on either clock
            return clock
        rivals += [name] * bool(clock or is_finer)
    if rivals:
        second = option("--time", rivals[0])
        ages = f" For ages, add {option('--entry-age', first)} or --birth-date." * is_age
        raise InputError(
            f"{rivals[0]} tells visits apart better than {first} does. Choose with {second} or "
            f"{option('--time', first)}.{ages}"
        )
    return None


def _aged(rows: Rows, name: str) -> Clock | None:
    """The clock that adds `name` to the rows' rough ages, if it agrees with them and is finer."""
    table, ages, is_dated = rows.table, rows.times, rows.table.is_dated(name)
    has_age = ~np.isnan(rows.extremes(ages)[0])
    if is_dated and (birth := first_called(table.names, BIRTH_NAME)):
        born, dates = (days[rows.position] for days in read_dates(table, birth, name))
        gap = (dates - rows.extremes(born)[0][rows.subject]) / UNITS_PER_YEAR["days"] - ages
        if np.count_nonzero(np.abs(gap) < AGE_ROUNDING) >= has_age.sum():
            return Clock(name, birth)
    at = rows.position
    times = read_dates(table, name)[0][at] if is_dated else rough_numbers(table, name, at)
    (start, end), (young, old) = rows.extremes(times), rows.extremes(ages)
    unit, n_years = "days" if is_dated else _unit_in(name), np.nansum(old - young)
    if not unit and n_years and np.isin(start[has_age], [0, 1]).mean() > 0.8:
        per_year = np.nansum(end - start) / n_years
        unit = next((x for x, n in UNITS_PER_YEAR.items() if abs(per_year / n - 1) < 0.2), None)
    if not unit:
        return None
    years = (times - start[rows.subject]) / UNITS_PER_YEAR[unit]
    low, high = rows.extremes(ages - years)
    agrees = np.count_nonzero(high - low < AGE_ROUNDING) >= 0.95 * has_age.sum() > 0
    # An age that is repeated unchanged could be the age at entry, or at diagnosis.
    if agrees and (np.isnan(ages).mean() > 0.1 or (n_years and (years % 1 > 0).any())):
        return Clock(name, None, rows.clock.column, None if is_dated else unit, True)
    return None


def _as_ages(rows: Rows, known: Visits | None) -> Rows:
    table, clock, column = rows.table, rows.clock, str(rows.clock.origin)
    origins = np.full(len(rows.ids), np.nan)
    if column in table.names:
        cells = (clock.read if clock.birth_date else _read_times)(table, column)[rows.position]
        if clock.entry_age:
            low, origins = rows.extremes(cells - clock.age(rows.times, 0))
            if np.less(*rows.extremes(cells)).any() and not (origins - low > AGE_ROUNDING).any():
                clock = replace(clock, running_age=True)
        if not clock.running_age:
            written = rows.per_subject(column, cells)
            origins = written if clock.birth_date or clock.unit else origins
    if known is not None and known.origins is not None:
        supplied = np.r_[known.origins, np.nan][known.locate(rows.ids)]
        origins = np.where(np.isnan(supplied), origins, supplied)
    if np.isnan(origins).all():
        raise InputError(
            f"Ages are worked out from {clock.column} and {column}, but {column} is not given for "
            "these subjects. Add that column, or name a column of ages with --time."
        )
    ages = clock.age(rows.times, origins[rows.subject])
    if clock.birth_date and (unborn := ages < -1).any():  # scans before birth are real
        raise InputError(
            f"{clock.column} is before {column} on {rows.cite(unborn)}. Correct the dates, and "
            "write years with four digits."
        )
    rows.note(f"Time is the age in years, worked out from {clock.column} and {column}.")
    return replace(rows, clock=clock, origins=origins, times=ages)


def _read_times(table: Table, column: str) -> np.ndarray:
    """The code 99 for a missing score is also a real age, so codes count only where no time is."""
    times = read_numbers(table, column)[0]
    if not (coded := np.isin(times, table.missing_numbers(column))).any():
        return times
    low, high = (end.reduce(times[~coded], initial=np.nan) for end in (np.fmin, np.fmax))
    outside = (np.maximum(low - times, times - high) > high - low) | ((times < 0) & (low >= 0))
    return np.where(coded & outside & (low < high), np.nan, times)
