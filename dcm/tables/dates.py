"""Read columns of dates, and refuse to guess between day and month."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.ids import as_text
from dcm.tables.numbers import MISSING_WORDS, missing_codes
from dcm.tables.table import Table

_CLOCK = re.compile(r"[ T:]\d{1,2}:\d\d.*")
_PARTS = re.compile(r"\d+|(?<![a-z])[a-z]{3}", re.I)  # numbers, and the start of a month's name
_DAY_FIRST, _MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"


def read_dates(table: Table, columns: Sequence[str], reading: Reading) -> list[np.ndarray]:
    """Days since 1970, and NaN for blanks. One order of day and month holds for all columns."""
    written = [column for column in columns if table.frame[column].dtype.kind != "M"]
    days = dict(zip(written, _parse(table, written, reading), strict=True)) if written else {}
    return [days[column] if column in days else _days(table.frame[column]) for column in columns]


def _parse(table: Table, columns: Sequence[str], reading: Reading) -> list[np.ndarray]:
    codes, cells = table.factorize(*columns)
    texts = as_text(cells)
    blanks = MISSING_WORDS.union(*(missing_codes(reading, column) for column in columns))
    filled = ~texts.str.lower().isin(blanks)

    def refuse(faulty: np.ndarray, fault: str) -> InputError:
        k = int(faulty.argmax())
        column, row = divmod(int((codes == k).argmax()), len(table.frame))
        return InputError(f"{columns[column]} is {texts[k]!r} on {table.cite([row])}, {fault}")

    days = _days(texts.where(filled & texts.str.match(r"\d{4}[-/.]\d\d?[-/.]\d")), "ISO8601")
    if reading.date_format:
        stated = _days(texts.where(filled), reading.date_format)
        days = np.where(np.isnan(stated), days, stated)
    elif (rest := filled & np.isnan(days)).any():
        parts = texts.map(lambda text: "/".join(_PARTS.findall(_CLOCK.sub("", text)))).where(rest)
        for unambiguous in ("%d/%b/%Y", "%b/%d/%Y"):
            days = np.fmax(days, _days(parts, unambiguous))
        one, other = _days(parts, _DAY_FIRST), _days(parts, _MONTH_FIRST)
        lead = np.isfinite(one).sum() - np.isfinite(other).sum()
        # One date that only fits one order may be a slip, unless the dates are few.
        differ = np.abs(one - other) > 0
        if abs(lead) <= differ.sum() // 20 and differ.any():
            mark = texts[int(differ.argmax())].lstrip("0123456789")[0]
            raise refuse(
                differ,
                "and the dates do not show whether the day or the month comes first. Pass "
                + f"--date-format {_DAY_FIRST} or --date-format {_MONTH_FIRST}.".replace("/", mark),
            )
        days = np.fmax(days, one if lead >= 0 else other)
    if (unread := filled & np.isnan(days)).any():
        raise refuse(
            unread,
            f"which is not a date in {reading.date_format or 'a known form'}. Write "
            "dates like 2020-03-31, or give their form, as in --date-format %Y%m%d.",
        )
    return np.split(np.r_[days, np.nan][codes], len(columns))


def _days(cells: pd.Index | pd.Series, form: str | None = None) -> np.ndarray:
    try:
        dates = pd.DatetimeIndex(pd.to_datetime(cells, format=form, errors="coerce", utc=True))
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {form} is not a form like %d/%m/%Y: {error}") from error
    return (dates.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
