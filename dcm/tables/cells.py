"""A loaded table, whose cells are read as text, numbers or dates, and cited by their lines."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.names import fold
from dcm.tables.wording import ESCAPED, listed, option

LIMITS = {"bytes": 4 * 10**9, "rows": 20_000_000, "cells": 400_000_000, "features": 1000}
_DASHES = ["-", "--", "\N{EN DASH}", "\N{EM DASH}"]
MISSING_WORDS = frozenset(
    ["", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "missing", *_DASHES]
)
ANSWERS = {"no": 0, "yes": 1, "n": 0, "y": 1, "absent": 0, "present": 1}
ANY_MARK = "either"  # as a table's decimal mark: not even 1.234 can be taken at face value
LARGEST = 1e100  # squares and sums of anything smaller stay finite

_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_CENSORED = re.compile(r"([<>≤≥])=?\s*([+-]?[\d.,].*)")
_DATE = re.compile(r"\d+([-/.])\d\d?\1\d+|\d\d?\W?[a-z]{3,9}\W?\d{4}")
_TIME_OF_DAY = re.compile(r"[ T:]\d{1,2}:\d\d.*")
_DATE_PARTS = re.compile(r"\d+|(?<![a-z])[a-z]{3}", re.I)  # numbers, and a month's short name
_DAY_FIRST, _MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"


@dataclass(eq=False)
class Table:
    frame: pd.DataFrame  # indexed by the numbers or labels that messages cite
    reading: Reading
    unit: str = "row"
    decimal: str | None = None  # the mark that the file was seen to use
    notes: list[str] = field(default_factory=list)
    # In a table that had one row per measurement, each cell has a line of its own.
    cell_labels: dict[str, np.ndarray] = field(default_factory=dict)
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)  # of SPSS and Stata
    date_order: str | None = None  # of day and month, once some dates have shown it

    @property
    def names(self) -> list[str]:
        return self.frame.columns.tolist()

    def cite(self, rows: Iterable[int], column: str = "") -> str:
        """'lines 3 and 7', for rows counted from 0."""
        labels = self.cell_labels.get(column, self.frame.index.to_numpy())
        labels = pd.unique(labels[np.sort(np.fromiter(rows, int))])
        return f"{self.unit}{'s' * (len(labels) > 1)} {listed(labels, len(labels))}"

    def keeps(self, column: str) -> bool:
        """Whether the user vouches for the column's values."""
        return fold(column) in map(fold, self.reading.keep_extremes)

    def is_stored_as_numbers(self, column: str) -> bool:
        return self.frame[column].dtype.kind in "biuf"

    def factorize(self, *columns: str, at: Any = slice(None)) -> tuple[np.ndarray, pd.Index]:
        """Each cell's index among the columns' distinct cells, or -1 if it is empty."""
        try:
            return pd.factorize(pd.concat([self.frame[column].iloc[at] for column in columns]))
        except (TypeError, NotImplementedError) as error:
            raise InputError(
                f"{listed(columns)} holds lists or other objects. Give one value in each cell."
            ) from error

    def labels(self, column: str) -> tuple[np.ndarray, pd.Index, pd.Index]:
        """As `factorize`, and then the distinct cells as text, for a column of ids or names."""
        codes, cells = self.factorize(column)
        check_decoded(texts := as_text(cells), column)
        return codes, cells, texts

    def blanks(self, column: str) -> frozenset[str]:
        """The words and codes that stand for a missing value."""
        scoped = (str(code).rpartition("=") for code in self.reading.missing)
        codes = {tidy(code) for name, _, code in scoped if not name or fold(name) == fold(column)}
        return MISSING_WORDS | codes

    def missing_numbers(self, column: str) -> list[float]:
        return [float(code) for code in map(plain_number, self.blanks(column)) if code]

    def sample(self, column: str) -> list[str]:
        """Up to 500 filled cells, from all parts of the column."""
        cells, blanks = self.frame[column].dropna(), self.blanks(column)
        texts = map(tidy, cells.iloc[:: 1 + len(cells) // 500].tolist())
        return [text for text in texts if text not in blanks]

    def is_numeric(self, column: str) -> bool:
        """Whether most cells are numbers. True for an empty column too."""
        texts = [] if self.is_stored_as_numbers(column) else self.sample(column)
        found = [plain_number(text.rstrip(" %")) or _CENSORED.fullmatch(text) for text in texts]
        return 2 * sum(map(bool, found)) >= len(texts)

    def is_dated(self, column: str) -> bool:
        texts = [] if self.is_stored_as_numbers(column) else self.sample(column)
        return 2 * sum(bool(_DATE.match(text)) for text in texts) > len(texts)


def check_size(**sizes: int) -> None:
    for what, size in sizes.items():
        if size > LIMITS[what]:
            remedy = "Choose some with --features" if what == "features" else "Use a part of it"
            raise InputError(
                f"The table has {size:,} {what}, and the limit is {LIMITS[what]:,}. {remedy}."
            )


def check_decoded(texts: pd.Index, where: str) -> None:
    """Bytes that could not be decoded do no harm in a column that is not read."""
    if len(faulty := texts[texts.str.contains("\N{REPLACEMENT CHARACTER}", regex=False)]):
        raise InputError(
            f"Cannot decode {faulty[0]!r} in {where}. Give the file's encoding, such as "
            "--encoding cp1252 for Excel's CSV, or save it as CSV UTF-8."
        )


def as_text(cells: Any) -> pd.Index:
    """The text by which cells are compared: 7, 7.0 and ' 7' are one id, and '007' is another."""
    cells = pd.Index(cells, tupleize_cols=False)
    if cells.dtype != "str":
        spelt = (int(c) if isinstance(c, float) and c.is_integer() else c for c in cells.tolist())
        cells = pd.Index(list(map(str, spelt)), dtype="str")
    if not cells.str.contains("[^!-~]|^'").any():
        return cells
    texts = cells.str.normalize("NFC").str.replace("[\u200b\ufeff]", "", regex=True)
    texts = texts.str.replace("[\\s\xa0\u202f]+", " ", regex=True).str.strip()
    return texts.str.replace(ESCAPED, r"\1", regex=True)


def tidy(cell: object) -> str:
    text = unicodedata.normalize("NFKC", str(cell)).replace("\N{MINUS SIGN}", "-")
    return text.strip().casefold()


def decimal_mark(cells: Iterable[object]) -> str | None:
    """The decimal mark, if some cells show it and none shows the other."""
    marks: set[str] = set()
    for text in {cell.strip(" %") for cell in cells if isinstance(cell, str)}:
        if grouped := _GROUPED.fullmatch(text):
            marks.update((grouped[3] or "")[:1])
        elif _PLAIN.fullmatch(text):
            marks.update(set(text) & set(".,"))
    return marks.pop() if len(marks) == 1 else None


def plain_number(text: str) -> str | None:
    """The number with no grouping and a decimal point. Reads 1,234 as having decimals."""
    if _PLAIN.fullmatch(text):
        return text.replace(",", ".")
    if grouped := _GROUPED.fullmatch(text):
        return text.replace(grouped[1], "").replace(",", ".")
    return {"true": "1", "false": "0"}.get(text)


def rough_numbers(table: Table, column: str, at: np.ndarray) -> np.ndarray:
    """For tests of a table's structure, which must not refuse a cell of an unused column."""
    cells = table.frame[column].iloc[at]
    if not table.is_stored_as_numbers(column):
        cells = pd.to_numeric(cells.map(tidy).astype("str").str.replace(",", "."), errors="coerce")
    values = cells.to_numpy(float, na_value=np.nan)
    is_real = (np.abs(values) < LARGEST) & ~np.isin(values, table.missing_numbers(column))
    return np.where(is_real, values, np.nan)


def read_numbers(
    table: Table, column: str, is_feature: bool = False
) -> tuple[np.ndarray, np.ndarray | None]:
    """Finite numbers, with NaN for blanks. Numeric missing codes are left to the caller.

    In a feature, >200 and <0.1 give their limits, and 1 and -1 in the second array.
    """
    if table.is_stored_as_numbers(column):
        values, side = table.frame[column].to_numpy(float, na_value=np.nan), None
        values = _as_typed(values) if is_feature else values
    else:
        values, side = _parse_numbers(table, column, is_feature)
    if np.fmax.reduce(values) > LARGEST or np.fmin.reduce(values) < -LARGEST:
        huge = np.flatnonzero(np.abs(values) > LARGEST)
        raise InputError(
            f"{column} is {values[huge[0]]} on {table.cite(huge[:1], column)}, which is not a "
            "usable number. Correct the cell, or leave it blank."
        )
    return values, side


def _as_typed(values: np.ndarray) -> np.ndarray:
    """In a column of single precision, as Stata's are, 2.099999905 is 2.1 and may be a bound."""
    with np.errstate(over="ignore"):
        for part in (values[:1000], values):
            if not np.array_equal(part, single := part.astype(np.float32), equal_nan=True):
                return values
    if np.array_equal(values, values.round(), equal_nan=True):
        return values
    return np.array(pa.array(single).cast(pa.large_string()).cast(pa.float64()))


def _parse_numbers(table: Table, column: str, is_feature: bool) -> tuple[np.ndarray, np.ndarray]:
    """Parses each distinct cell once."""
    codes, distinct = table.factorize(column)
    values = np.full(len(distinct) + 1, np.nan)  # the last serves the code -1 of empty cells
    side, blanks, texts = np.zeros(len(values), np.int8), table.blanks(column), {}
    for k, cell in enumerate(distinct.tolist()):
        if isinstance(cell, float | Decimal | Real):
            values[k] = float(min(max(cell, -1e308), 1e308)) if isinstance(cell, int) else cell
        elif (text := tidy(cell)) not in blanks:
            texts[k] = text
            if is_feature and (limit := _CENSORED.fullmatch(text)):
                texts[k], side[k] = limit[2], 1 if limit[1] in ">≥" else -1
    if all(text.endswith("%") for text in texts.values()) and np.isnan(values).all():
        texts = {k: text[:-1].rstrip() for k, text in texts.items()}
    if is_feature and set(texts.values()) <= ANSWERS.keys() and np.isnan(values).all():
        texts = {k: str(ANSWERS[text]) for k, text in texts.items()}
    mark = table.reading.decimal or decimal_mark(texts.values()) or table.decimal or "."

    for k, text in texts.items():
        is_grouped = (doubt := _AMBIGUOUS.fullmatch(text)) and doubt[1] != mark
        if is_grouped and not table.reading.decimal:
            fault = "which could have decimals or thousands. Give the decimal mark with --decimal"
        elif plain := plain_number(re.sub("[.,]", "", text) if is_grouped else text):
            values[k] = float(plain)
            continue
        elif _CENSORED.fullmatch(text):
            fault = "but only a feature can be censored. Put a number in its place"
        elif len(texts) > 1 and not table.is_numeric(column):
            fault = "which is not a number. Recode its levels as numbers, in their order"
        else:
            flag = option("--missing", str(distinct[k]).strip()[:60])
            fault = f"which is not a number. Correct it, or if it means missing, pass {flag}"
        where = table.cite(np.flatnonzero(codes == k), column)
        raise InputError(f"{column} is {str(distinct[k])[:60]!r} on {where}, {fault}.")
    return values[codes], side[codes]


def read_dates(table: Table, *columns: str) -> list[np.ndarray]:
    """Days since 1970, and NaN for blanks. One order of day and month holds for a whole table."""
    codes, cells = table.factorize(*columns)
    texts, form = as_text(cells), table.reading.date_format
    filled = ~texts.str.lower().isin(MISSING_WORDS.union(*map(table.blanks, columns)))

    def refuse(faulty: np.ndarray, fault: str) -> InputError:
        k = int(faulty.argmax())
        column, row = divmod(int((codes == k).argmax()), len(table.frame))
        return InputError(f"{columns[column]} is {texts[k]!r} on {table.cite([row])}, {fault}")

    days = _days(texts.where(filled & texts.str.match(r"\d{4}[-/.]\d\d?[-/.]\d")), "ISO8601")
    if form:
        stated = _days(texts.where(filled), form)
        days = np.where(np.isnan(stated), days, stated)
    elif (rest := filled & np.isnan(days)).any():
        parts = texts.map(lambda x: "/".join(_DATE_PARTS.findall(_TIME_OF_DAY.sub("", x))))
        forms = "%d/%b/%Y", "%b/%d/%Y", _DAY_FIRST, _MONTH_FIRST
        *spelt, one, other = (_days(parts.where(rest), form) for form in forms)
        lead, differ = np.isfinite(one).sum() - np.isfinite(other).sum(), np.abs(one - other) > 0
        # One date that only fits one order may be a slip, unless the dates are few.
        if not table.date_order and abs(lead) > differ.sum() // 20:
            table.date_order = _DAY_FIRST if lead > 0 else _MONTH_FIRST
        if not (form := table.date_order) and differ.any():
            mark = texts[int(differ.argmax())].lstrip("0123456789")[0]
            flags = f"--date-format {_DAY_FIRST} or --date-format {_MONTH_FIRST}".replace("/", mark)
            raise refuse(differ, f"and no date shows if day or month comes first. Pass {flags}.")
        days = np.fmax.reduce([days, *spelt, other if form == _MONTH_FIRST else one])
    if (unread := filled & np.isnan(days)).any():
        raise refuse(
            unread,
            f"which is not a date in {form or 'a known form'}. Write dates like 2020-03-31, or "
            "give their form, as in --date-format %Y%m%d.",
        )
    return np.split(np.r_[days, np.nan][codes], len(columns))


def _days(cells: pd.Index | pd.Series, form: str | None = None) -> np.ndarray:
    try:
        dates = pd.DatetimeIndex(pd.to_datetime(cells, format=form, errors="coerce", utc=True))
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {form} is not a form like %d/%m/%Y: {error}") from error
    return (dates.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
