"""Choose the columns to model, and read their values."""

from collections import defaultdict

import numpy as np

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.limits import check_size
from dcm.tables.names import ID, TIME, is_called, match, require_all
from dcm.tables.numbers import is_mostly_numeric, numeric_codes, read_numbers
from dcm.tables.rows import Rows
from dcm.tables.schema import Schema
from dcm.tables.wording import listed

# Each feature's values in the user's units. This module gives one for each row of the table.
Columns = dict[str, np.ndarray]
SAMPLE = 20_000  # rows, which settle most questions about a column of a large table

_COUNTER = (
    "(visit|vis|wave|session|row|record|timepoint)(id|number|num|no|code|day|week|month|year)?"
)
_BOOKKEEPING = "|".join([*ID.usual, *TIME.usual, _COUNTER, "index"])


def read_values(rows: Rows, column: str, reading: Reading, is_feature: bool = True) -> np.ndarray:
    values = read_numbers(rows.table, column, reading, is_feature)
    if len(rows.position) < len(values):  # a row of totals must not make a column vary
        values = np.where(np.bincount(rows.position, minlength=len(values)), values, np.nan)
    for code in numeric_codes(reading, column):
        is_code = np.abs(values - code) <= 1e-7 * abs(code)  # 99.9 may be in single precision
        values = np.where(is_code, np.nan, values)
    return values


def choose_features(rows: Rows, reading: Reading) -> Columns:
    """The features that were asked for, or else every column that looks like one."""
    if not reading.features:
        return _default_features(rows, reading)
    check_size(features=len(reading.features))
    columns = {}
    for name in require_all(reading.features, rows.table.names, "--features"):
        if name in (*rows.covariates, *rows.event):
            flag = "--covariates" if name in rows.covariates else "--event"
            raise InputError(f"{name} is in both --features and {flag}. Remove it from one.")
        if name not in rows.other_columns:
            raise InputError(f"{name} holds the ids or the times. Remove it from --features.")
        columns[name] = read_values(rows, name, reading)
        if fault := _lack_of_values(columns[name]):
            raise InputError(
                f"{name} is {fault}, so it cannot be fitted. Remove it from --features."
            )
    return columns


def model_features(rows: Rows, schema: Schema, reading: Reading, long: bool) -> Columns:
    """The model's features, under the table's names for them."""
    others = rows.other_columns
    found = {name: match(name, others) for name in schema.names}
    absent = [name for name, column in found.items() if not column]
    unknown = [name for name in others if name not in found.values()]
    # With one row per measurement, a feature that was not measured has no rows at all.
    if absent and not (long and not unknown):
        strangers = f" The model does not know {listed(unknown)}." if unknown else ""
        raise InputError(
            f"The model needs {listed(absent)}, absent from the table.{strangers} Use the model's "
            "names, and add an empty column for a feature that was not measured."
        )
    blank = np.full(len(rows.table.frame), np.nan)
    return {
        column or name: read_values(rows, column, reading) if column else blank
        for name, column in found.items()
    }


def _default_features(rows: Rows, reading: Reading) -> Columns:
    columns, left_out = {}, defaultdict(list)
    numeric = [
        name for name in rows.other_columns if is_mostly_numeric(rows.table.frame[name], reading)
    ]
    check_size(features=len(numeric))
    for name in rows.other_columns:
        if name.startswith("Unnamed: "):
            cells = rows.table.frame[name]
            if (cells.notna() & cells.ne("")).any():
                left_out["having no name"].append(f"column {rows.table.names.index(name) + 1}")
        elif name not in numeric:
            left_out["text"].append(name)
        elif is_called(name, _BOOKKEEPING):
            left_out["another id, time or visit number"].append(name)
        else:
            values = read_values(rows, name, reading)
            if reason := _lack_of_values(values) or _not_a_measurement(rows, values):
                left_out[reason].append(name)
            else:
                columns[name] = values
    notes = [f"Left out {listed(names)} as {reason}." for reason, names in left_out.items()]
    if not columns:
        raise InputError(
            " ".join(["No column holds numbers that change from visit to visit.", *notes])
            + " Name the measurements with --features."
        )
    rows.table.notes.extend(notes)
    return columns


def _lack_of_values(values: np.ndarray) -> str | None:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return "empty" if np.isnan(low) else "constant" if low == high else None


def _not_a_measurement(rows: Rows, values: np.ndarray) -> str | None:
    """Rows are in order of subject and time."""
    spans_rows = np.fmax.reduce(values) - np.fmin.reduce(values) == len(values) - 1 >= 20
    if spans_rows and len(np.unique(values[rows.position])) == len(rows.position):
        return "row numbers"
    for part in (rows[:SAMPLE], rows):
        seen = part[~np.isnan(values[part.position])]
        change, wait = (np.diff(x)[seen.is_return[1:]] for x in (values[seen.position], seen.times))
        if change.any():
            # Only rounding keeps a copy of the clock from changing in proportion to it.
            in_step = abs(change @ wait) > 0.9999 * np.linalg.norm(change) * np.linalg.norm(wait)
            return "another measure of time" if in_step and len(wait) >= 20 else None
    return "the same at all of a subject's visits" if wait.any() else None
