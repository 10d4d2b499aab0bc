"""Load a DataFrame, or a file of any supported kind, as a `Table`."""

__lazy_modules__ = ["pyarrow.parquet", "python_calamine"]

import codecs
import csv
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow.parquet import read_metadata
from python_calamine import CellError, load_workbook

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.cells import (
    ANY_MARK,
    MISSING_WORDS,
    Table,
    check_decoded,
    check_size,
    decimal_mark,
)
from dcm.tables.names import Role, require, require_all, tidy_header
from dcm.tables.wording import listed

Data = str | os.PathLike[str] | pd.DataFrame

SEPARATORS = ",;\t|"
HEAD = 60  # rows searched for the header
MOST_EMPTY_CELLS = 5_000_000  # in a sheet, beyond ten for each filled one: each takes 32 bytes
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = (".sav", ".zsav", ".dta", ".sas7bdat", ".xpt")
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*><(?!/)')
# A formula that gives empty text has the type str, and has been calculated.
_BARE_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(</f>)?(<v ?/>|<v></v>)?</c>'
)


def load(data: Data, reading: Reading, roles: Sequence[Role]) -> Table:
    """`roles` are the id, which stays text, and the time. They mark a header or a sheet."""
    if isinstance(data, pd.DataFrame):
        table = _from_frame(data, reading)
    elif isinstance(data, str | os.PathLike):
        table = _from_file(Path(data), reading, roles)
    else:
        raise InputError(f"The data must be a path or a DataFrame, not {type(data).__name__}.")
    if not len(table.frame):
        raise InputError("The table has no rows. It needs one row per visit below its header.")
    table.frame = table.frame.drop(columns=require_all(reading.ignore, table.names, "--ignore"))
    return table


def _from_frame(frame: pd.DataFrame, reading: Reading) -> Table:
    check_size(rows=len(frame), cells=frame.size)
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels, allow_duplicates=True)
    if frame.index.nlevels > 1 or not frame.index.is_unique:
        frame = frame.reset_index(drop=True)
    return Table(frame.set_axis(tidy_header(frame.columns), axis=1), reading)


def _from_file(path: Path, reading: Reading, roles: Sequence[Role]) -> Table:
    suffix = path.suffix.lower()
    try:
        check_size(bytes=path.stat().st_size)
        if suffix not in (*WORKBOOKS, *PARQUET, *STATISTICAL):
            return _from_text(path, reading, roles)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        if suffix in WORKBOOKS:
            return _from_workbook(path, reading, roles)
        table = (_from_parquet if suffix in PARQUET else _from_statistical)(path, reading)
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(
            f"Reading {suffix} files needs a package that is not installed ({error}). "
            "Install dcm with its extra, pip install '.[stats]', or save the table as CSV."
        ) from error
    except Exception as error:  # each reader has errors of its own for a damaged file
        remedy = "Give its --encoding" if "encod" in str(error) else "Save it again, or as CSV"
        raise InputError(f"Cannot read {path} as a {suffix} file ({error}). {remedy}.") from error
    table.frame.index = pd.RangeIndex(1, len(table.frame) + 1)
    return table


def _from_parquet(path: Path, reading: Reading) -> Table:
    shape = read_metadata(path)  # a small compressed file can hold a huge table
    check_size(rows=shape.num_rows, cells=shape.num_rows * shape.num_columns)
    # With NumPy's types, one blank would turn long ids into floats, and merge them.
    return _from_frame(pd.read_parquet(path, dtype_backend="numpy_nullable"), reading)


def _from_statistical(path: Path, reading: Reading) -> Table:
    import pyreadstat  # an extra, which older Pythons would load with this module

    kind = path.suffix.lower()[1:].replace("zsav", "sav").replace("xpt", "xport")
    # An XPORT file does not say how many rows it has, so a cut one would pass for a shorter table.
    if kind == "xport" and path.stat().st_size % 80:
        raise InputError(f"{path} is cut short. Copy or save it again.")
    read = getattr(pyreadstat, f"read_{kind}")
    encoding = reading.encoding and codecs.lookup(reading.encoding).name  # which iconv knows too
    shape = read(path, encoding=encoding, metadataonly=True)[1]
    check_size(rows=shape.number_rows or 0, cells=(shape.number_rows or 0) * shape.number_columns)
    frame, about = read(path, encoding=encoding)
    table, labels = _from_frame(frame, reading), about.variable_value_labels
    table.value_labels = dict(zip(tidy_header(labels), labels.values(), strict=True))
    return table


def _header_score(row: Sequence[object], roles: Sequence[Role]) -> tuple[int, int]:
    """How much a row looks like the header: the roles it names, then its number of words."""
    words = {cell.strip() for cell in row if isinstance(cell, str) and any(map(str.isalpha, cell))}
    return sum(bool(role.candidates(words)) for role in roles), len(words)


def _title_notes(header_line: int) -> list[str]:
    return [f"Took line {header_line} as the header, and skipped those above."] * (header_line > 1)


def _from_workbook(path: Path, reading: Reading, roles: Sequence[Role]) -> Table:
    with load_workbook(path) as book:
        titles = book.sheet_names
        titles = [require(reading.sheet, titles, "--sheet", "sheet")] if reading.sheet else titles
        formulas = _scan_xlsx(path, titles) if path.suffix.lower() in (".xlsx", ".xlsm") else {}
        grids = {x: _grid(book.get_sheet_by_name(x, load_merged_cells=False)) for x in titles}
    scores = {
        title: [_header_score(row, roles) for row in grid.head(HEAD).to_numpy().tolist()]
        for title, grid in grids.items()
        if len(grid)
    }
    if not scores:
        raise InputError(f"{path} is empty. It needs a header and one row per visit.")
    most = max(max(rows)[0] for rows in scores.values())
    title, *others = [title for title, rows in scores.items() if max(rows)[0] == most]
    if others:
        raise InputError(f"{path} has the sheets {listed([title, *others])}. Choose with --sheet.")
    if title in formulas:
        raise InputError(
            f"The formula in cell {formulas[title]} of {path} has no stored result. Open the "
            "workbook in a spreadsheet program, recalculate it and save it."
        )
    header, grid = scores[title].index(max(scores[title])), grids[title]
    line = grid.index[header]
    frame = grid.iloc[header + 1 :].set_axis(tidy_header(grid.iloc[header]), axis=1)
    notes = [f"Read the sheet {title}."] * (len(scores) > 1) + _title_notes(int(line))
    return Table(frame, reading, "line", notes=notes)


def _scan_xlsx(path: Path, titles: Sequence[str]) -> dict[str, str]:
    """Each sheet's first formula with no result, which calamine would give as a blank.

    calamine also allocates the whole rectangle around the filled cells, so its size is checked.
    """
    formulas = {}
    with ZipFile(path) as book:
        check_size(bytes=sum(part.file_size for part in book.filelist))
        links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
        parts = {x.get("Id"): x.attrib["Target"].removeprefix("/xl/") for x in links}
        sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/*")
        for sheet in (sheet for sheet in sheets if sheet.get("name") in titles):
            link = next(value for key, value in sheet.items() if key.endswith("}id"))
            title, xml = sheet.attrib["name"], book.read(f"xl/{parts[link]}")
            cells = _FILLED_CELL.findall(xml) or [(b"A", b"1")]
            right = max({column for column, _ in cells}, key=lambda x: (len(x), x))
            width = sum((letter - ord("@")) * 26**k for k, letter in enumerate(right[::-1]))
            if width * int(cells[-1][1]) > MOST_EMPTY_CELLS + 10 * len(cells):
                raise InputError(
                    f"The sheet {title} is nearly empty, but reaches to column {right.decode()} "
                    f"and row {int(cells[-1][1])}. Delete the stray cells, or save it as CSV."
                )
            if formula := _BARE_FORMULA.search(xml):
                formulas[title] = formula[1].decode()
    return formulas


def _grid(sheet: Any) -> pd.DataFrame:
    """The filled rows by line, as the sheet shows them. An error such as #REF! is no blank."""

    def shown(cell: Any) -> Any:
        if isinstance(cell, CellError):
            return cell.value
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    check_size(rows=sheet.height, cells=sheet.height * sheet.width)
    rows = enumerate(sheet.iter_rows(preserve_errors=True) if sheet.height else (), 1)
    filled = {line: list(map(shown, row)) for line, row in rows if row.count("") < len(row)}
    return pd.DataFrame(list(filled.values()), list(filled), dtype=object)


class Record(NamedTuple):
    separator: str
    first_line: int
    last_line: int
    cells: list[str]


def _from_text(path: Path, reading: Reading, roles: Sequence[Role]) -> Table:
    content = path.read_bytes()
    if reading.encoding or not content.isascii():
        text = content.decode(reading.encoding or json.detect_encoding(content), "replace")
        content = text.removeprefix("\ufeff").encode()
    if b"\0" in content:
        raise InputError(f"{path} holds NUL bytes: it is damaged, or needs --encoding utf-16.")
    if not content or content.isspace():
        raise InputError(f"{path} is empty. It needs a header and one row per visit.")
    header = _find_header(content, roles)
    names, n_lines = tidy_header(header.cells), _count_lines(content)
    check_decoded(pd.Index(names), "the header")
    check_size(rows=n_lines, cells=n_lines * len(names))
    head = [cell for record in islice(_below(content, header), HEAD) for cell in record.cells]
    decimal = reading.decimal or decimal_mark(head)
    # Where semicolons part cells, 1.234 may be thousands, until some cell shows the mark.
    is_open = not decimal and header.separator == ";" and (b"." in content or b"," in content)
    texts = names if is_open else roles[0].parts(names) or roles[0].candidates(names)
    blanks = [spell(word) for word in MISSING_WORDS for spell in (str.lower, str.upper)]
    options = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(texts, pa.large_string()),
        null_values=[*blanks, *(code for code in map(str, reading.missing) if code.isalpha())],
        decimal_point="," if decimal == "," else ".",
    )

    def parse(body: bytes, skip: int) -> pd.DataFrame:
        return arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=names, skip_rows=skip),
            arrow_csv.ParseOptions(delimiter=header.separator, newlines_in_values=b'"' in body),
            options,
        ).to_pandas(date_as_object=False, split_blocks=True)

    try:
        # Nearly every file has one full row on each line, and no quote after a space.
        frame = parse(content, header.last_line)
        frame.index = pd.RangeIndex(header.last_line + 1, n_lines + 1)
        regular = b'"' not in content or f'{header.separator} "'.encode() not in content
    except ValueError:
        regular = False
    if not regular:
        body, lines = _straighten(content, header)
        try:
            frame = parse(body, 0).set_axis(lines) if lines else pd.DataFrame(columns=names)
        except ValueError as error:
            raise InputError(f"Cannot read {path} ({error}). Save it again as CSV.") from error
    if is_open:
        decimal = decimal_mark(x for name in names for x in frame[name].unique()) or ANY_MARK
    return Table(frame, reading, "line", decimal, _title_notes(header.first_line))


def _count_lines(content: bytes) -> int:
    """Without the blank ones at the end."""
    end = len(content) - (len(content[-4096:]) - len(content[-4096:].rstrip(b"\r\n")))
    codes = np.frombuffer(content, np.uint8, end)
    pieces = np.array_split(codes, 1 + end // 2**18)  # that stay in the processor's cache
    return 1 + max(sum(int(np.count_nonzero(p == mark)) for p in pieces) for mark in b"\n\r")


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8")


def _records(lines: Iterator[str], separator: str, first: int = 1) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    above = first - 1
    try:
        for cells in reader:
            yield Record(separator, first, above + reader.line_num, cells)
            first = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Cannot read line {first} ({error}). Check its quotes.") from error


def _below(content: bytes, header: Record) -> Iterator[Record]:
    lines = islice(_lines(content), header.last_line, None)
    return _records(lines, header.separator, header.last_line + 1)


def _find_header(content: bytes, roles: Sequence[Role]) -> Record:
    head = list(islice(_lines(content), HEAD))
    separators = [mark for mark in SEPARATORS if any(mark in line for line in head)]
    if not separators:
        raise InputError("The file has one column. Separate cells by commas, semicolons or tabs.")
    records = (record for mark in separators for record in _records(iter(head), mark))
    return max(records, key=lambda record: _header_score(record.cells, roles))


def _straighten(content: bytes, header: Record) -> tuple[bytes, list[int]]:
    """The rows at the header's width, and their lines. Refuses cells that may have shifted."""
    width = len(header.cells)
    named = max((k + 1 for k, name in enumerate(header.cells) if name.strip()), default=0)
    body, lines = io.StringIO(), []
    writer = csv.writer(body, delimiter=header.separator)
    for _, line, last_line, cells in _below(content, header):
        if last_line > line and any(_holds_rows(cell, header) for cell in cells):
            raise InputError(f"A quote on line {line} is not closed. Close it, or remove it.")
        too_short = len(cells) < named and "".join(cells[1:]).strip()  # a lone cell is a footnote
        if too_short or "".join(cells[width:]).strip():
            raise InputError(
                f"There are {len(cells)} cells on line {line}, but {width} in the header. Give it "
                f"one cell per column, with quotes around any cell that holds {header.separator!r}."
            )
        if "".join(cells).strip():
            writer.writerow((cells + [""] * width)[:width])
            lines.append(line)
    return body.getvalue().encode(), lines


def _holds_rows(cell: str, header: Record) -> bool:
    """A comment may run over several lines, but they do not look like rows of the table."""
    return any(
        line.count(header.separator) == len(header.cells) - 1 and re.search(r"\d", line)
        for line in cell.split("\n")[1:]
    )
