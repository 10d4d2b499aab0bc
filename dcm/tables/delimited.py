"""Load a CSV or TSV file: find its header and separator, and keep its line numbers."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.limits import check_size
from dcm.tables.names import Role, tidy_header
from dcm.tables.numbers import EITHER_MARK, MISSING_WORDS, decimal_mark
from dcm.tables.table import HEAD, Table, header_score, title_notes

SEPARATORS = ",;\t|"


class Record(NamedTuple):
    separator: str
    first_line: int
    last_line: int
    cells: list[str]


def load_delimited(path: Path, reading: Reading, roles: Sequence[Role]) -> Table:
    """`roles` are the columns that mark the header. The first is the id, which stays text."""
    content = _utf8(path, reading.encoding)
    header = _find_header(content, roles)
    names = tidy_header(header.cells)
    n_lines = _count_lines(content)
    check_size(rows=n_lines, cells=n_lines * len(names))
    head = [cell for record in islice(_below(content, header), HEAD) for cell in record.cells]
    if not head:
        return Table(pd.DataFrame(columns=names))

    texts = roles[0].candidates(names)
    decimal = reading.decimal or decimal_mark(head)
    if not decimal and header.separator == ";" and "." in "".join(head):
        decimal, texts = EITHER_MARK, names  # where semicolons part cells, 1.234 may be thousands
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
    return Table(frame, "line", decimal, title_notes(header.first_line))


def _utf8(path: Path, encoding: str | None) -> bytes:
    content = path.read_bytes()
    try:
        if encoding or not content.isascii():
            content = content.decode(encoding or "utf-8").encode().removeprefix(codecs.BOM_UTF8)
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Give its encoding, such as --encoding "
            "cp1252 (Excel's CSV) or --encoding utf-16 (its Unicode text), or save it as CSV UTF-8."
        ) from error
    if b"\0" in content:
        raise InputError(f"{path} holds NUL bytes: it is damaged, or needs --encoding utf-16.")
    if not content or content.isspace():
        raise InputError(f"{path} is empty. It needs a header and one row per visit.")
    return content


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
    return max(records, key=lambda record: header_score(record.cells, roles))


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
