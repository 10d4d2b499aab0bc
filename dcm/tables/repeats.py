"""Rows that share a subject and a time: exact copies are dropped, and the others are kept."""

import numpy as np

from dcm.errors import InputError
from dcm.tables.features import Columns
from dcm.tables.rows import Rows
from dcm.tables.wording import counted, listed, number


def order_ties(rows: Rows, columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that share their visit with another, and the same rows sorted by their values."""
    repeat = rows.is_repeat
    tied = np.flatnonzero(repeat | np.roll(repeat, -1))
    keys = [rows.position, *columns[::-1], rows.times, rows.subject]
    return tied, tied[np.lexsort([key[tied] for key in keys])]


def drop_copies(rows: Rows, columns: Columns, sides: Columns) -> tuple[Rows, Columns]:
    """Rows are in order of subject and time. By their `sides`, <1 is no copy of 1."""
    keys = [*columns.values(), *sides.values()]
    tied, ordered = order_ties(rows, keys)
    if not tied.size:
        return rows, columns
    values = np.column_stack([column[ordered] for column in keys])
    same = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    copies = rows.is_repeat[tied] & np.r_[False, same.all(axis=1)]
    if copies.any():
        count = counted(int(copies.sum()), "exact duplicate row")
        rows.note(f"Dropped {count}: {rows.cite(ordered[copies])}.")
    order = np.arange(len(rows.times))
    order[tied] = ordered
    order = np.delete(order, tied[copies])
    return rows[order], {name: values[order] for name, values in columns.items()}


def note_repeats(rows: Rows) -> None:
    repeat = rows.is_repeat
    starts = np.flatnonzero(~repeat & np.roll(repeat, -1))

    def visit(row: np.integer) -> str:
        same = (rows.subject == rows.subject[row]) & (rows.times == rows.times[row])
        return f"{rows.clock.name} {number(rows.times[row])} on {rows.cite(same)}"

    if starts.size:
        rows.note(
            "Kept rows with the same subject and time but other values, as repeat measurements: "
            f"{listed(map(visit, starts), len(starts), most=3)}."
        )


def check_not_long(rows: Rows, columns: Columns) -> None:
    """One numeric column with several rows a visit would blend different measurements."""
    if len(columns) == 1 < len(rows.other_columns) and rows.is_repeat.mean() > 0.25:
        (name,) = columns
        raise InputError(
            f"Many rows share a subject and a time, so {name} may hold several measurements. If "
            f"so, name the column that tells them apart: --long NAME,{name}. If they are repeats "
            f"of one measurement, pass --features {name}."
        )
