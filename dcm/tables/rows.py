"""Give each row of a table its subject and its time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.clock import Clock, find_clock
from dcm.tables.ids import read_ids
from dcm.tables.names import DATE_NAME, ID, TIME, Role, fold, match, require_all
from dcm.tables.schema import Schema, Visits
from dcm.tables.sources import Data, load
from dcm.tables.table import Table
from dcm.tables.wording import counted, listed


@dataclass(frozen=True, eq=False)
class Rows:
    """A selection of a table's rows, in any order."""

    table: Table
    id_column: str
    clock: Clock
    ids: pd.Index
    origins: np.ndarray | None  # for each id
    position: np.ndarray  # of each selected row in the table
    subject: np.ndarray
    times: np.ndarray
    covariates: tuple[str, ...] = ()  # the columns that describe subjects, and not visits
    event: tuple[str, ...] = ()

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return replace(
            self,
            position=self.position[chosen],
            subject=self.subject[chosen],
            times=self.times[chosen],
        )

    @property
    def other_columns(self) -> list[str]:
        taken = (
            self.id_column,
            self.clock.column,
            self.clock.origin,
            *self.covariates,
            *self.event,
        )
        return [name for name in self.table.names if name not in taken]

    @cached_property
    def is_return(self) -> np.ndarray:
        """Whether each row has the subject of the row before."""
        return np.r_[False, self.subject[1:] == self.subject[:-1]]

    @cached_property
    def is_repeat(self) -> np.ndarray:
        """Whether each row has both the subject and the time of the row before."""
        return self.is_return & np.r_[False, self.times[1:] == self.times[:-1]]

    def note(self, sentence: str) -> None:
        self.table.notes.append(sentence)

    def cite(self, chosen: np.ndarray, column: str | None = None) -> str:
        """'line 3 (subject S1)', for a mask or an array of indices."""
        who = np.unique(self.subject[chosen])
        subjects = f"subject{'s' * (len(who) > 1)} {listed(self.ids[who[:4]], len(who), most=4)}"
        return f"{self.table.cite(self.position[chosen], column)} ({subjects})"

    def in_order(self) -> Self:
        """By subject, then time. Two plain sorts take a quarter of the time of `np.lexsort`."""
        step, wait = np.diff(self.subject), np.diff(self.times)
        if ((step > 0) | ((step == 0) & (wait >= 0))).all():
            return self
        rank = np.empty(len(self.times), np.int64)
        rank[np.argsort(self.times)] = np.arange(len(rank))
        return self[np.argsort(self.subject * len(rank) + rank)]


def read_rows(
    data: Data, reading: Reading, schema: Schema | None = None, known: Visits | None = None
) -> Rows:
    """The rows that belong to a subject, in the table's order, with NaN for an unknown time.

    `known` supplies birth dates or entry ages that the table lacks.
    """
    id_role, time_role = _roles(reading, schema)
    table = load(data, reading, [id_role, time_role])
    id_column = id_role.find(table.names)
    entry = reading.entry_age or (schema.entry_age if schema else None)
    covariates, event = _subject_columns(table, reading, schema)
    taken = [fold(id_column), fold(entry or id_column)]
    # A covariate or an event's column may be called age or time, too.
    if time_role.candidates(
        [n for n in table.names if fold(n) not in taken and n not in covariates + event]
    ):
        taken += map(fold, covariates + event)
    time_column = time_role.find([name for name in table.names if fold(name) not in taken])
    if schema and not reading.time and fold(time_column) not in map(fold, time_role.remembered):
        table.notes.append(f"Took {time_column} for the model's {schema.time}.")

    clock = find_clock(table, time_column, reading, schema)
    times, row_origins = clock.read(table, reading)
    ids, subject = read_ids(table, id_column, times, own=isinstance(data, pd.DataFrame))
    position = np.flatnonzero(subject >= 0)
    if not position.size:
        raise InputError(
            f"The table has no rows with both {id_column} and {time_column} filled in."
        )
    rows = Rows(table, id_column, clock, ids, None, position, subject[position], times[position])
    rows = replace(rows, covariates=covariates, event=event)
    _note_orphans(table, np.flatnonzero((subject < 0) & np.isnan(times)), id_column, time_column)
    if not clock.origin:
        return rows

    origins = clock.origins(table, ids, subject, row_origins)
    if known is not None and known.origins is not None:
        supplied = np.r_[known.origins, np.nan][known.locate(ids)]
        origins = np.where(np.isnan(origins), supplied, origins)
    if np.isnan(origins).all():
        raise InputError(
            f"Ages are worked out from {time_column} and {clock.origin}, but {clock.origin} is not "
            "given for these subjects. Add that column, or name a column of ages with --time."
        )
    rows = replace(rows, origins=origins, times=clock.age(rows.times, origins[rows.subject]))
    if clock.birth_date and (unborn := rows.times < -1).any():  # scans before birth are real
        raise InputError(
            f"{time_column} is before {clock.origin} on {rows.cite(unborn)}. Correct the dates, "
            "and write years with four digits."
        )
    rows.note(f"Time is the age in years, worked out from {time_column} and {clock.origin}.")
    return rows


def _subject_columns(
    table: Table, reading: Reading, schema: Schema | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The table's names for the covariates and for the event's time and status."""
    covariates = require_all(reading.covariates, table.names, "--covariates")
    event = require_all(reading.event, table.names, "--event")
    if schema:
        found = (match(term.column, table.names) for term in schema.terms)
        covariates = list(dict.fromkeys(filter(None, found)))
    if schema and schema.event and not event:
        wanted = (schema.event.time, schema.event.status)
        event = [name for name in (match(name, table.names) for name in wanted) if name]
    return tuple(covariates), tuple(event)


def check_roles(rows: Rows, schema: Schema | None = None) -> None:
    """A column plays one part, though the age at entry may be a covariate as well."""
    for flag, names in (("--covariates", rows.covariates), ("--event", rows.event)):
        for name in [n for n in names if n in (rows.id_column, rows.clock.column, rows.clock.name)]:
            raise InputError(f"{name} names the visits' ids or times. Remove it from {flag}.")
    for name in sorted(set(rows.covariates) & set(rows.event)):
        raise InputError(f"{name} is in both --covariates and --event. Remove it from one.")
    if schema and schema.event and len(rows.event) == 1:
        raise InputError(
            f"The model's event needs both {schema.event.time} and {schema.event.status}, but the "
            f"table has only {rows.event[0]}. Add the other column, or remove this one."
        )


def _roles(reading: Reading, schema: Schema | None) -> tuple[Role, Role]:
    usual = TIME.usual
    if reading.birth_date:
        usual = (DATE_NAME, *usual)
    elif reading.entry_age:  # an age cannot be the time since entry
        usual = tuple(pattern for pattern in usual if "age" not in pattern)
    id_role, time_role = (
        replace(ID, given=reading.id),
        replace(TIME, given=reading.time, usual=usual),
    )
    if not schema:
        return id_role, time_role
    times = (schema.visit_time or schema.time, schema.time)
    return replace(id_role, remembered=(schema.id,)), replace(time_role, remembered=times)


def timed(rows: Rows) -> Rows:
    """The rows that have a time."""
    untimed = np.isnan(rows.times)
    lacking = " or ".join(filter(None, [rows.clock.column, rows.clock.origin]))
    if untimed.all():
        raise InputError(f"{lacking} is blank on every row. Name the visits' times with --time.")
    if not untimed.any():
        return rows
    count = counted(int(untimed.sum()), "row")
    rows.note(f"Left out {count} with no {lacking}: {rows.cite(untimed)}.")
    return rows[~untimed]


def _note_orphans(table: Table, orphans: np.ndarray, *columns: str) -> None:
    if orphans.size:
        cells = table.frame.iloc[orphans].astype(object).fillna("").to_numpy()
        filled = orphans[[bool("".join(map(str, row)).strip()) for row in cells]]
        if filled.size:
            table.notes.append(
                f"Left out {table.cite(filled)}, with no {' and no '.join(columns)}."
            )
