"""Load a CSV or TSV file: find its header and separator, and keep its line numbers."""

import csv
import io
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.reading import Reading
from dcm.tables.limits import check_size
from dcm.tables.names import Role, tidy_header
from dcm.tables.numbers import MISSING_WORDS, decimal_mark
from dcm.tables.table import HEAD, Table, header_score, title_notes

SEPARATORS = ",;\t|"


def load_delimited(path: Path, reading: Reading, roles: Sequence[Role]) -> Table:
    """`roles` are the columns that mark the header. The first is the id, which stays text."""
    content = _utf8(path, reading.encoding)
    separator, title_lines, header_end, header = _find_header(content, roles)
    names = tidy_header(header)
    n_lines = content.count(b"\n") + 1
    check_size(rows=n_lines, cells=n_lines * len(names))
    if n_lines == header_end:
        return Table(pd.DataFrame(columns=names))

    lines = _line_numbers(content, separator, header_end, header)
    head = islice(_records(content, separator, header_end), HEAD)
    decimal = reading.decimal or decimal_mark(cell for _, _, row in head for cell in row)
    texts = roles[0].candidates(names)
    blanks = [spell(word) for word in MISSING_WORDS for spell in (str.lower, str.upper)]
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                _after(content, header_end, header=separator.join(["x"] * len(names))),
                sep=separator,
                header=0,
                names=names,
                usecols=range(len(names)),
                index_col=False,
                dtype=dict.fromkeys(texts, object),
                keep_default_na=False,
                na_values={name: [""] if name in texts else blanks for name in names},
                decimal="," if decimal == "," and separator != "," else ".",
                skipinitialspace=True,
                skip_blank_lines=False,
            )
        frame.index = pd.Index(lines)
    except (ValueError, OverflowError) as error:
        raise InputError(f"Cannot read {path} as a table ({error}). Check its quotes.") from error
    return Table(frame, "line", decimal, title_notes(title_lines))


def _utf8(path: Path, encoding: str | None) -> bytes:
    """The file's text with plain line ends, as the bytes that pandas parses fastest."""
    try:
        text = path.read_text(encoding or "utf-8").removeprefix("\ufeff").rstrip("\n\x1a")
        content = text.encode()
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Give its encoding, such as --encoding "
            "cp1252 (Excel's CSV) or --encoding utf-16 (its Unicode text), or save it as CSV UTF-8."
        ) from error
    if b"\0" in content:  # pandas would cut the cell short there
        raise InputError(f"{path} holds NUL bytes: it is damaged, or needs --encoding utf-16.")
    if not text or text.isspace():
        raise InputError(f"{path} is empty. It needs a header and one row per visit.")
    return content


def _after(content: bytes, n_lines: int, header: str | None = None) -> io.BytesIO:
    stream = io.BytesIO(content)
    for _ in range(n_lines):
        stream.readline()
    if header is None:
        return stream
    return io.BytesIO(b"\n".join([header.encode(), memoryview(content)[stream.tell() :]]))


def _records(content: bytes, separator: str, skip: int = 0) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's first and last line, and its cells."""
    text = io.TextIOWrapper(_after(content, skip), "utf-8")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    first = skip + 1
    try:
        for row in reader:
            yield first, skip + reader.line_num, row
            first = skip + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Cannot read line {first} ({error}). Check its quotes.") from error


def _find_header(content: bytes, roles: Sequence[Role]) -> tuple[str, int, int, list[str]]:
    """The separator, the number of lines above the header, its last line and its cells."""
    head = b"".join(islice(io.BytesIO(content), HEAD))
    choices = [
        (separator, first - 1, last, row)
        for separator in [mark for mark in SEPARATORS if mark.encode() in head]
        for first, last, row in _records(head, separator)
    ]
    if not choices:
        raise InputError("The file has one column. Separate cells by commas, semicolons or tabs.")
    return max(choices, key=lambda choice: header_score(choice[-1], roles))


def _line_numbers(content: bytes, separator: str, skip: int, header: list[str]) -> np.ndarray:
    """The line of each record. Refuses ragged rows, whose cells could be in the wrong columns."""
    mark = separator.encode()
    counts = np.array([line.count(mark) for line in _after(content, skip)])
    if (counts == len(header) - 1).all():
        return skip + 1 + np.arange(len(counts))
    named = max((k + 1 for k, name in enumerate(header) if name.strip()), default=0)
    lines = []
    for line, _, row in _records(content, separator, skip):
        lines.append(line)
        too_short = len(row) < named and "".join(row[1:]).strip()  # a lone cell is a footnote
        if too_short or "".join(row[len(header) :]).strip():
            raise InputError(
                f"There are {len(row)} cells on line {line}, but {len(header)} in the header. Give "
                f"it one cell per column, and put quotes around any cell that holds {separator!r}."
            )
    return np.array(lines)
