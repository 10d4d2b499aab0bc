"""Load a DataFrame, or a file of any supported kind, as a `Table`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CellError, load_workbook

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.delimited import load_delimited
from dcm.tables.limits import check_size
from dcm.tables.names import Role, require, tidy_header
from dcm.tables.table import HEAD, Table, header_score, title_notes
from dcm.tables.wording import listed

Data = str | os.PathLike[str] | pd.DataFrame

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = {
    ".sav": "sav",
    ".zsav": "sav",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}


def load(data: Data, reading: Reading, roles: Sequence[Role]) -> Table:
    """`roles` are the id and the time, by which a header or a sheet is recognised."""
    if isinstance(data, pd.DataFrame):
        table = _from_frame(data)
    elif isinstance(data, str | os.PathLike):
        table = _from_file(Path(data), reading, roles)
    else:
        raise InputError(
            f"The data must be a path or a pandas DataFrame, not {type(data).__name__}."
        )
    if not len(table.frame):
        raise InputError("The table has no rows. It needs one row per visit below its header.")
    return table


def _from_frame(frame: pd.DataFrame) -> Table:
    check_size(rows=len(frame), cells=frame.size)
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    if levels:
        frame = frame.reset_index(levels, allow_duplicates=True)
    if frame.index.nlevels > 1 or not frame.index.is_unique:
        frame = frame.reset_index(drop=True)
    return Table(frame.set_axis(tidy_header(frame.columns), axis=1))


def _from_file(path: Path, reading: Reading, roles: Sequence[Role]) -> Table:
    suffix = path.suffix.lower()
    try:
        check_size(bytes=path.stat().st_size)
        if suffix not in (*WORKBOOKS, *PARQUET, *STATISTICAL):
            return load_delimited(path, reading, roles)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        if suffix in WORKBOOKS:
            return _from_workbook(path, reading.sheet, roles)
        table = _from_parquet(path) if suffix in PARQUET else _from_statistical(path, reading)
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(
            f"Reading {suffix} files needs a package that is not installed ({error}). "
            "Install dcm with its extra, pip install '.[stats]', or save the table as CSV."
        ) from error
    except Exception as error:  # each reader has errors of its own for a damaged file
        raise InputError(
            f"Cannot read {path} as a {suffix} file ({error}). Save it again, or as CSV."
        ) from error
    table.frame.index = pd.RangeIndex(1, len(table.frame) + 1)
    return table


def _from_parquet(path: Path) -> Table:
    """Reads the size first, since a small compressed file can hold a huge table."""
    from pyarrow import parquet

    shape = parquet.read_metadata(path)
    check_size(rows=shape.num_rows, cells=shape.num_rows * shape.num_columns)
    # With NumPy's types, one blank would turn long ids into floats, and merge them.
    return _from_frame(pd.read_parquet(path, dtype_backend="numpy_nullable"))


def _from_statistical(path: Path, reading: Reading) -> Table:
    import pyreadstat

    # An XPORT file does not say how many rows it has, so a cut one would pass for a shorter table.
    if path.suffix.lower() == ".xpt" and path.stat().st_size % 80:
        raise InputError(f"{path} is cut short. Copy or save it again.")
    read = getattr(pyreadstat, f"read_{STATISTICAL[path.suffix.lower()]}")
    shape = read(path, encoding=reading.encoding, metadataonly=True)[1]
    check_size(rows=shape.number_rows or 0, cells=(shape.number_rows or 0) * shape.number_columns)
    frame, about = read(path, encoding=reading.encoding)
    table, labels = _from_frame(frame), about.variable_value_labels
    table.value_labels = dict(zip(tidy_header(labels), labels.values(), strict=True))
    return table


def _grid(sheet: Any) -> pd.DataFrame:
    """Its cells as the sheet shows them. An error such as #REF! is no blank."""

    def shown(cell: Any) -> Any:
        if isinstance(cell, CellError):
            return cell.value
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return pd.DataFrame([list(map(shown, row)) for row in rows], dtype=object)


def _from_workbook(path: Path, sheet: str | None, roles: Sequence[Role]) -> Table:
    with load_workbook(path) as book:
        titles = book.sheet_names
        chosen = [require(sheet, titles, "--sheet", "sheet")] if sheet else titles
        grids = {x: _grid(book.get_sheet_by_name(x, load_merged_cells=False)) for x in chosen}
    scores = {
        title: [header_score(row, roles) for row in grid.head(HEAD).to_numpy().tolist()]
        for title, grid in grids.items()
        if len(grid)
    }
    if not scores:
        raise InputError(f"{path} is empty. It needs a header and one row per visit.")
    most = max(max(rows)[0] for rows in scores.values())
    title, *others = [title for title, rows in scores.items() if max(rows)[0] == most]
    if others:
        raise InputError(f"{path} has the sheets {listed([title, *others])}. Choose with --sheet.")
    header, grid = scores[title].index(max(scores[title])), grids[title]
    frame = grid.iloc[header + 1 :].set_axis(tidy_header(grid.iloc[header]), axis=1)
    frame.index += 1
    check_size(rows=len(frame), cells=frame.size)
    notes = [f"Read the sheet {title}."] if len(scores) > 1 else []
    return Table(frame, "line", notes=notes + title_notes(header + 1))
