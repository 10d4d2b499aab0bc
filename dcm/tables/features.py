"""Choose the columns to model, and read their values at each visit."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.tables.cells import as_text, check_size, plain_number, read_numbers, tidy
from dcm.tables.layout import note_copies
from dcm.tables.names import ID_NAMES, TIME_NAMES, VISIT_NAME, is_called, match, require_all
from dcm.tables.rows import SAMPLE, Rows
from dcm.tables.schema import Schema
from dcm.tables.wording import if_real, listed, number, option

FEWEST_CHANGES = 20  # between visits, for a pattern in them to be no accident
MOST_CODES = 10  # distinct whole numbers in a column that may be a rater, a drug or a status
WEAK, CLEAR = 2, 3  # trends, in standard errors
_BOOKKEEPING = (
    *ID_NAMES,
    *TIME_NAMES,
    VISIT_NAME,
    "(row|record)(id|number|num|no)?|index|rater(id)?|.*complete",
)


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


@dataclass(frozen=True, eq=False)
class Column:
    """A number for each of the rows, in the user's units. NaN is missing."""

    rows: Rows
    name: str
    values: np.ndarray
    side: np.ndarray | None = None  # 1 for a cell such as >200, -1 for <0.1, and otherwise 0

    @classmethod
    def read(cls, rows: Rows, name: str, is_feature: bool = True) -> Self:
        values, side = read_numbers(rows.table, name, is_feature)
        for code in rows.table.missing_numbers(name):  # 99.9 may be in single precision
            values = np.where(np.abs(values - code) <= 1e-7 * abs(code), np.nan, values)
        chosen = slice(None) if rows.is_whole_table else rows.position
        return cls(rows, name, values, side).at(rows, chosen)

    def at(self, rows: Rows, chosen: np.ndarray | slice) -> Self:
        values = self.values[chosen]
        side = None if self.side is None else self.side[chosen] * ~np.isnan(values)
        return type(self)(
            rows, self.name, values, side if side is not None and side.any() else None
        )

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.values)

    @cached_property
    def exact(self) -> Self:
        """Less the censored cells: >999 is a limit, and no code or slip."""
        return self if self.side is None else self.without(self.side != 0)

    def without(self, cells: np.ndarray) -> Self:
        return replace(self, values=np.where(cells, np.nan, self.values)).at(self.rows, slice(None))

    @cached_property
    def trend(self) -> float | None:
        """The pooled within-subject slope in standard errors, or None with no repeated measures."""
        if len(self.values) > 2 * SAMPLE and abs(self.head.trend or 0) > 10:
            return self.head.trend
        seen = self.at(self.rows[~np.isnan(self.values)], ~np.isnan(self.values))
        rows, starts = seen.rows, np.flatnonzero(~seen.rows.is_return)
        if not (rows.is_return & ~rows.is_repeat).any():
            return None
        counts = np.diff(starts, append=len(rows.times))
        times = (rows.times - rows.times[0]) / np.ptp(rows.times)
        times -= np.repeat(np.add.reduceat(times, starts) / counts, counts)
        change = (seen.values - np.repeat(seen.values[starts], counts)) / (np.ptp(seen.values) or 1)
        return _evidence(rows, times * change)

    def standardised(self) -> np.ndarray:
        """With 0 for a missing value."""
        centred = self.values - np.nanmean(self.values)
        centred /= np.nanmax(np.abs(centred)) or 1  # lest tiny values vanish when squared
        return np.nan_to_num(centred / (np.nanstd(centred) or 1))

    @cached_property
    def head(self) -> Self:
        """The first rows, which settle most questions about a large table."""
        return self if len(self.values) <= SAMPLE else self.at(self.rows[:SAMPLE], slice(SAMPLE))

    def cite(self, chosen: np.ndarray) -> str:
        """'memory is 99 on line 3 (subject S1)'"""
        in_file_order = self.values[chosen][np.argsort(self.rows.position[chosen])]
        distinct = list(dict.fromkeys(in_file_order.tolist()))
        values = listed(map(number, distinct), len(distinct), 4)
        return f"{self.name} is {values} on {self.rows.cite(chosen, self.name)}"

    def refuse(self, chosen: np.ndarray, fault: str) -> None:
        """Refuses the chosen cells, if there are any and the user has not vouched for them."""
        name = self.rows.clock.column if self.name == self.rows.clock.name else self.name
        if chosen.any() and not self.rows.table.keeps(name):
            raise InputError(f"{self.cite(chosen)}, {fault}. {if_real(name)}")


def _evidence(rows: Rows, products: np.ndarray) -> float:
    """The sum in standard errors, with subjects taken as independent."""
    sums = np.bincount(rows.subject, products)
    return float(sums.sum() / (np.sqrt((sums**2).sum()) + 1e-9))


def severity(rows: Rows, signed: Iterable[tuple[Column, float]]) -> np.ndarray:
    """How far each visit is along some columns, each with the sign of its worsening."""
    return sum((x.standardised() * np.sign(sign) for x, sign in signed), np.zeros(len(rows.times)))


def choose_features(rows: Rows) -> list[Column]:
    """The features that were asked for, or else every column that behaves like one."""
    if not (asked := rows.table.reading.features):
        return _default_features(rows)
    check_size(features=len(asked))
    columns = []
    for name in require_all(asked, rows.table.names, "--features"):
        if name in (*rows.covariates, *rows.event):
            flag = "--covariates" if name in rows.covariates else "--event"
            raise InputError(f"{name} is in both --features and {flag}. Remove it from one.")
        if name not in rows.other_columns:
            raise InputError(f"{name} holds the ids or the times. Remove it from --features.")
        columns.append(Column.read(rows, name))
        if fault := _lack_of_values(columns[-1]):
            raise InputError(f"{name} is {fault}, so it has no curve. Remove it from --features.")
    return columns


def model_features(rows: Rows, schema: Schema, long: bool) -> list[Column]:
    """The model's features, under the table's names for them."""
    found = {name: match(name, rows.other_columns) for name in schema.names}
    absent = [name for name, column in found.items() if not column]
    unknown = [name for name in rows.other_columns if name not in found.values()]
    # With one row per measurement, a feature that was not measured has no rows at all.
    if absent and not (long and not unknown):
        strangers = f" The model does not know {listed(unknown)}." if unknown else ""
        raise InputError(
            f"The model needs {listed(absent)}, absent from the table.{strangers} Use the model's "
            "names, and add an empty column for a feature that was not measured."
        )
    blank = np.full(len(rows.times), np.nan)
    return [Column.read(rows, x) if x else Column(rows, name, blank) for name, x in found.items()]


def _default_features(rows: Rows) -> list[Column]:
    table, left_out = rows.table, defaultdict(list)
    numeric = [name for name in rows.other_columns if table.is_numeric(name)]
    check_size(features=len(numeric))
    columns: list[Column] = []
    for name in rows.other_columns:
        if name.startswith("Unnamed: "):
            if table.sample(name):
                left_out["having no name"].append(f"column {table.names.index(name) + 1}")
        elif name not in numeric:
            left_out["text"].append(name)
        elif is_called(name, *_BOOKKEEPING):
            left_out["another id, time or visit number"].append(name)
        elif reason := _lack_of_values(x := Column.read(rows, name)) or _bookkeeping(x, columns):
            left_out[reason].append(name)
        else:
            columns.append(x)
    for column in _unrelated(rows, columns):
        left_out["codes or traits that do not progress"].append(column.name)
        columns.remove(column)
    notes = [f"Left out {listed(names)} as {reason}." for reason, names in left_out.items()]
    if not columns:
        fault = " ".join(["No column holds numbers that change from visit to visit.", *notes])
        raise InputError(f"{fault} Name the measurements with --features.")
    table.notes.extend(notes)
    return columns


def _lack_of_values(column: Column) -> str | None:
    low, high = np.fmin.reduce(column.values), np.fmax.reduce(column.values)
    return "empty" if np.isnan(low) else "constant" if low == high else None


def _bookkeeping(column: Column, earlier: list[Column]) -> str | None:
    """What the column is, if it follows from the subject, the visit or an earlier column."""
    rows, values, n_rows = column.rows, column.values, len(column.rows.table.frame)
    spans_rows = np.fmax.reduce(values) - np.fmin.reduce(values) == n_rows - 1 >= FEWEST_CHANGES
    if spans_rows and len(column.tally.levels) == len(values):
        return "row numbers"
    for part in (values[:SAMPLE], values):
        seen = np.flatnonzero(~np.isnan(part))
        returns = rows[seen].is_return
        change, wait = (np.diff(x[seen])[returns[1:]] for x in (values, rows.times))
        if change.any():
            break
    else:
        return "the same at all of a subject's visits" if wait.any() else None

    def follows(other: np.ndarray) -> bool:  # only rounding keeps a copy out of proportion
        step = np.nan_to_num(np.diff(other[seen])[returns[1:]])
        return bool((change * step).sum() ** 2 > 0.9998 * (change**2).sum() * (step**2).sum() > 0)

    if len(change) < FEWEST_CHANGES:
        return None
    starts_alike = np.ptp(values[seen][~returns]) == 0
    if follows(rows.times) or (starts_alike and (change >= 1).all() and not (change % 1).any()):
        return "another measure of time"
    is_copy = starts_alike and len(column.tally.levels) > MOST_CODES
    is_copy = is_copy and any(follows(x.values) for x in earlier)
    return "a change from baseline" if is_copy else None


def _unrelated(rows: Rows, columns: list[Column]) -> list[Column]:
    """The codes, and the values on first rows only, that follow neither time nor the disease."""

    def is_code(x: Column) -> bool:
        parts = (part.tally.levels for part in (x.head, x))  # the first saves a sort of them all
        return all(len(levels) <= MOST_CODES and not (levels % 1).any() for levels in parts)

    def is_trait(x: Column) -> bool:
        return x.trend is None and np.isnan(x.values[rows.is_return]).all()

    def progresses(x: Column) -> bool:  # the evidence is at most the root of the number who change
        trend = abs(x.trend or 0)
        return trend >= CLEAR or trend**2 > np.less(*rows.extremes(x.values)).sum() / 2

    doubtful = [x for x in columns if (is_trait(x) or is_code(x)) and not progresses(x)]
    guides = [x for x in columns if doubtful and progresses(x)]
    # Where all columns are items of a test, one that shows little is still an item.
    if not guides or (len(guides) >= MOST_CODES and all(map(is_code, guides))):
        return []
    stage, unrelated = severity(rows, ((x, x.trend or 0) for x in guides)), []
    for x in doubtful:
        own, seen = x.standardised(), ~np.isnan(x.values)
        centred = (stage - stage[seen].mean()) * seen
        evidence = max(abs(x.trend or 0), abs(_evidence(rows, own * centred)))
        if is_trait(x):  # sex or schooling bears on the disease too, but less than a score does
            is_score = (own @ centred) ** 2 > (own @ own) * (centred @ centred) / 4
            evidence = CLEAR if is_score else 0
        if evidence < WEAK:
            unrelated.append(x)
        elif evidence < CLEAR:
            raise InputError(
                f"{x.name} has few values and hardly progresses, so it may be no measurement. Name "
                f"the measurements with --features, or pass {option('--ignore', x.name)}."
            )
    return unrelated


def measured(rows: Rows, columns: list[Column], keep_empty: bool) -> list[Column]:
    """The columns, less the rows with no value and the exact copies of a row."""
    filled = ~reduce(np.logical_and, (np.isnan(x.values) for x in columns))
    if keep_empty:
        is_empty = np.bincount(rows.subject, filled)[rows.subject] == 0
        if (last := is_empty & ~np.roll(rows.is_return, -1)).any():
            who = listed(rows.ids[rows.subject[last]])
            rows.note(f"No values for {who}: forecast from the population.")
            filled |= last
    if not filled.any():
        raise InputError(f"No row has a value of {listed(x.name for x in columns)}. One is needed.")
    if not filled.all():
        rows = rows.without(~filled, "values")
        columns = [x.at(rows, filled) for x in columns]
    if not rows.is_repeat.any():
        return columns

    keys = [x.values for x in columns] + [x.side for x in columns if x.side is not None]
    keys += [_spelling(rows, name) for name in rows.covariates if name in rows.table.names]
    tied, ordered = order_ties(rows, keys)
    cells = np.column_stack([key[ordered] for key in keys])
    same = (cells[1:] == cells[:-1]) | (np.isnan(cells[1:]) & np.isnan(cells[:-1]))
    note_copies(rows, copies := ordered[rows.is_repeat[tied] & np.r_[False, same.all(axis=1)]])
    order = np.arange(len(rows.times))
    order[tied] = ordered
    rows = rows[order := order[~np.isin(order, copies)]]

    def visit(row: np.integer) -> str:
        same = (rows.subject == rows.subject[row]) & (rows.times == rows.times[row])
        return f"{rows.clock.name} {number(rows.times[row])} on {rows.cite(same)}"

    if (starts := np.flatnonzero(~rows.is_repeat & np.roll(rows.is_repeat, -1))).size:
        where = listed(map(visit, starts), len(starts), most=3)
        rows.note(f"Kept rows with the same subject and time as repeat measurements: {where}.")
    return [x.at(rows, order) for x in columns]


def _spelling(rows: Rows, column: str) -> np.ndarray:
    """Numbers that tell a covariate's cells apart. A blank is like another cell of its visit."""
    codes, cells = rows.groups(column)
    texts = [plain_number(text) or text for text in map(tidy, as_text(cells))]
    own = pd.Series(np.r_[np.unique(texts, return_inverse=True)[1], np.nan][codes])
    return own.fillna(own.groupby(np.cumsum(~rows.is_repeat)).transform("max")).to_numpy()


def order_ties(rows: Rows, columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that share their visit with another, and the same rows sorted by their values."""
    repeat = rows.is_repeat
    tied = np.flatnonzero(repeat | np.roll(repeat, -1))
    keys = [rows.position, *columns[::-1], rows.times, rows.subject]
    return tied, tied[np.lexsort([key[tied] for key in keys])]
