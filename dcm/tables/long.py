"""Turn one row per measurement into one row per visit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.ids import as_text
from dcm.tables.limits import check_size
from dcm.tables.names import MEASURE, VALUE, match, require_all
from dcm.tables.numbers import is_mostly_numeric
from dcm.tables.rows import Rows
from dcm.tables.table import Table
from dcm.tables.wording import counted


def find_long(rows: Rows, reading: Reading, remembered: Sequence[str] = ()) -> tuple[str, ...]:
    """The name and value columns, or nothing for a table with one row per visit."""
    others = rows.other_columns
    if reading.long:
        return tuple(require_all(reading.long, others, "--long"))
    found = tuple(filter(None, (match(name, others) for name in remembered)))
    if len(found) == 2:
        return found
    names, values = MEASURE.candidates(others), VALUE.candidates(others)
    if len(names) != 1 or len(values) != 1 or any(match(f, others) for f in reading.features):
        return ()
    cells = rows.table.frame[names[0]]
    # A column called "name" may hold the subject's, which would not change from row to row.
    changing = cells.iloc[rows.position].groupby(rows.subject).nunique().gt(1).mean() > 0.5
    return (names[0], values[0]) if changing and not is_mostly_numeric(cells, reading) else ()


def widen(rows: Rows, name_column: str, value_column: str) -> Rows:
    """Features come in alphabetical order. Repeats of a measurement get rows of their own."""
    table = rows.table
    codes, distinct = table.factorize(name_column)
    texts = np.array([*as_text(distinct), ""], object)
    renumbered, names = pd.factorize(texts, sort=True)  # the blank name is number 0
    feature = renumbered[codes]
    cells = table.frame[value_column].to_numpy(
        None if table.frame[value_column].dtype == float else object
    )
    unnamed = feature[rows.position] == 0
    if (lost := unnamed & pd.notna(cells[rows.position])).any():
        raise InputError(
            f"{name_column} is blank on {rows.cite(lost)}. Name the measurement, or remove the row."
        )
    rows = rows[~unnamed].in_order()
    if not rows.position.size:
        raise InputError(f"{name_column} is blank on every row. Name the columns with --long.")
    rows.note(f"Read one row per measurement, named in {name_column} and given in {value_column}.")

    visit = np.cumsum(~rows.is_repeat)
    slot = pd.Series(visit * len(names) + feature[rows.position])
    repeat = np.zeros(len(slot), int)
    if (shared := slot.duplicated(keep=False).to_numpy()).any():
        spelt = pd.Series(cells[rows.position[shared]]).map(str).to_numpy()
        ranks = pd.Series(pd.factorize(spelt, sort=True)[0]).groupby(slot[shared].to_numpy())
        repeat[shared] = ranks.rank(method="dense") - 1
        if (copies := pd.DataFrame({"slot": slot, "repeat": repeat}).duplicated().to_numpy()).any():
            count = counted(int(copies.sum()), "exact duplicate row")
            rows.note(f"Dropped {count}: {rows.cite(copies)}.")
    _, first, target = np.unique(visit * len(slot) + repeat, return_index=True, return_inverse=True)
    check_size(cells=len(first) * len(names))

    source = np.full((len(names), len(first)), -1)
    source[feature[rows.position], target] = rows.position
    cells, labels = np.append(cells, np.nan), table.labels()
    columns = dict(zip(names[1:], source[1:], strict=True))
    frame = pd.DataFrame(
        {name: cells[at] for name, at in columns.items()}, labels[rows.position[first]]
    )
    cell_labels = {name: labels[at] for name, at in columns.items()}
    wide = Table(frame, table.unit, table.decimal, table.notes, cell_labels)
    return replace(rows[first], table=wide, position=np.arange(len(first)))
