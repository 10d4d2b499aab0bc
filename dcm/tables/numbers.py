"""Turn a column's cells into numbers, or say which cell is not one."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.names import fold
from dcm.tables.table import Table
from dcm.tables.wording import option

_DASHES = ["-", "--", "\N{EN DASH}", "\N{EM DASH}"]
MISSING_WORDS = frozenset(
    ["", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "missing", *_DASHES]
)
ANSWERS = {"no": 0, "yes": 1, "n": 0, "y": 1, "absent": 0, "present": 1}
EITHER_MARK = "either"  # as a table's decimal mark: not even 1.234 can be taken at face value
LARGEST = 1e100  # squares and sums of anything smaller stay finite

_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_CENSORED = re.compile(r"([<>≤≥])=?\s*([+-]?[\d.,].*)")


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


def missing_codes(reading: Reading, column: str) -> set[str]:
    scoped = (str(code).rpartition("=") for code in reading.missing)
    return {tidy(code) for name, _, code in scoped if not name or fold(name) == fold(column)}


def numeric_codes(reading: Reading, column: str) -> list[float]:
    codes = (plain_number(code) for code in missing_codes(reading, column))
    return [float(code) for code in codes if code]


def is_mostly_numeric(cells: pd.Series, reading: Reading) -> bool:
    """True for an empty column too."""
    if cells.dtype.kind in "biuf":
        return True
    blanks = MISSING_WORDS | missing_codes(reading, str(cells.name))
    cells = cells.dropna()
    texts = [tidy(cell) for cell in cells.iloc[:: 1 + len(cells) // 500].tolist()]
    numeric = [
        bool(plain_number(text.rstrip(" %")) or _CENSORED.fullmatch(text))
        for text in texts
        if text not in blanks
    ]
    return 2 * sum(numeric) >= len(numeric)


def read_numbers(
    table: Table, column: str, reading: Reading, is_feature: bool = False
) -> np.ndarray:
    """Finite numbers, and NaN for blanks. Numeric missing codes are left to the caller.

    In a feature, a cell such as <0.1 gives its limit, whose sign `read_sides` gives; and a column
    of yes and no gives 1 and 0.
    """
    cells = table.frame[column]
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(float, na_value=np.nan)
        values = _as_typed(values) if is_feature else values
    else:
        values = _parse(table, column, reading, is_feature)
    if np.fmax.reduce(values) > LARGEST or np.fmin.reduce(values) < -LARGEST:
        huge = np.flatnonzero(np.abs(values) > LARGEST)
        raise InputError(
            f"{column} is {values[huge[0]]} on {table.cite(huge[:1], column)}, which is not a "
            "usable number. Correct the cell, or leave it blank."
        )
    return values


def _as_typed(values: np.ndarray) -> np.ndarray:
    """In a column of single precision, as Stata's are, 2.099999905 is 2.1 and may be a bound."""
    with np.errstate(over="ignore"):
        for part in (values[:1000], values):
            if not np.array_equal(part, single := part.astype(np.float32), equal_nan=True):
                return values
    if np.array_equal(values, values.round(), equal_nan=True):
        return values
    return np.array(pa.array(single).cast(pa.large_string()).cast(pa.float64()))


def read_sides(table: Table, column: str) -> np.ndarray | None:
    """1 for a cell such as >200, -1 for <0.1 and otherwise 0; or None if all are 0."""
    if column not in table.names or table.frame[column].dtype.kind in "biuf":
        return None
    codes, distinct = table.factorize(column)
    sides = np.zeros(len(distinct) + 1, np.int8)
    for k, cell in enumerate(distinct.tolist()):
        if isinstance(cell, str) and (limit := _CENSORED.fullmatch(tidy(cell))):
            sides[k] = 1 if limit[1] in ">≥" else -1
    return sides[codes] if sides.any() else None


def plain_number(text: str) -> str | None:
    """The number with no grouping and a decimal point. Reads 1,234 as having decimals."""
    if _PLAIN.fullmatch(text):
        return text.replace(",", ".")
    if grouped := _GROUPED.fullmatch(text):
        return text.replace(grouped[1], "").replace(",", ".")
    return {"true": "1", "false": "0"}.get(text)


def _parse(table: Table, column: str, reading: Reading, is_feature: bool) -> np.ndarray:
    """Parses each distinct cell once."""
    codes, distinct = table.factorize(column)
    blanks = MISSING_WORDS | missing_codes(reading, column)
    values = np.full(len(distinct) + 1, np.nan)  # the last serves the code -1 of empty cells
    texts = {}
    for k, cell in enumerate(distinct.tolist()):
        if isinstance(cell, float | Decimal | Real):
            values[k] = float(min(max(cell, -1e308), 1e308)) if isinstance(cell, int) else cell
        elif (text := tidy(cell)) not in blanks:
            limit = _CENSORED.fullmatch(text) if is_feature else None
            texts[k] = limit[2] if limit else text
    if all(text.endswith("%") for text in texts.values()) and np.isnan(values).all():
        texts = {k: text[:-1].rstrip() for k, text in texts.items()}
    if is_feature and set(texts.values()) <= ANSWERS.keys() and np.isnan(values).all():
        texts = {k: str(ANSWERS[text]) for k, text in texts.items()}
    mark = reading.decimal or decimal_mark(texts.values()) or table.decimal

    def refuse(k: int, fault: str) -> InputError:
        where = table.cite(np.flatnonzero(codes == k), column)
        return InputError(f"{column} is {str(distinct[k])[:60]!r} on {where}, {fault}")

    for k, text in texts.items():
        if (doubt := _AMBIGUOUS.fullmatch(text)) and doubt[1] != (mark or "."):
            if not reading.decimal:
                raise refuse(
                    k,
                    f"where {doubt[1]!r} could mark decimals or thousands. Say which is the "
                    "decimal mark, with --decimal . or --decimal ,",
                )
            text = text.replace(doubt[1], "")
        if plain := plain_number(text):
            values[k] = float(plain)
        elif _CENSORED.fullmatch(text):
            raise refuse(k, "but only a feature can be censored. Put a number in its place.")
        elif len(texts) > 1 and not is_mostly_numeric(table.frame[column], reading):
            raise refuse(k, "which is not a number. Recode its levels as numbers, in their order.")
        else:
            raise refuse(
                k,
                "which is not a number. Correct it, or if it stands for a missing value, pass "
                f"{option('--missing', str(distinct[k]).strip()[:60])}.",
            )
    return values[codes]
