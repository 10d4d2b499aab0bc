"""Read columns of dates, and refuse to guess between day and month."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.reading import Reading
from dcm.tables.ids import id_texts
from dcm.tables.numbers import MISSING_WORDS, missing_codes, tidy
from dcm.tables.table import Table

_CLOCK = re.compile(r"[ T:]\d{1,2}:\d\d.*")
_YEAR_FIRST = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d")
_PARTS = re.compile(r"\d+|(?<![a-z])[a-z]{3}", re.I)  # numbers, and the start of a month name
_DAY_FIRST, _MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"


def read_dates(table: Table, columns: Sequence[str], reading: Reading) -> list[np.ndarray]:
    """Days since 1970, and NaN for blanks. The columns settle the order of day and month together."""
    cells = pd.concat([table.frame[column].astype(object) for column in columns])
    codes, distinct = pd.factorize(cells.to_numpy())
    blanks = MISSING_WORDS.union(*(missing_codes(reading, column) for column in columns))
    texts = np.array(id_texts(distinct), object)
    filled = np.array([tidy(text) not in blanks for text in texts], bool)

    def refuse(faulty: np.ndarray, fault: str) -> InputError:
        k = faulty.argmax()
        column, row = divmod(int((codes == k).argmax()), len(table.frame))
        return InputError(f"{columns[column]} is {texts[k]!r} on {table.cite([row])}, {fault}")

    typed = [isinstance(cell, date) or bool(_YEAR_FIRST.match(str(cell))) for cell in distinct]
    days = _days(texts, "ISO8601", filled & np.array(typed, bool))
    if reading.date_format:
        stated = _days(texts, reading.date_format, filled)
        days = np.where(np.isnan(stated), days, stated)
    elif (rest := filled & np.isnan(days)).any():
        parts = np.array(["/".join(_PARTS.findall(_CLOCK.sub("", text))) for text in texts], object)
        for unambiguous in ("%d/%b/%Y", "%b/%d/%Y"):
            days = np.fmax(days, _days(parts, unambiguous, rest))
        one, other = (_days(parts, form, rest) for form in (_DAY_FIRST, _MONTH_FIRST))
        lead = np.isfinite(one).sum() - np.isfinite(other).sum()
        if lead == 0 and (differ := np.abs(one - other) > 0).any():
            mark = next(sign for sign in texts[differ.argmax()] if not sign.isdigit())
            raise refuse(
                differ,
                "and the dates do not show whether the day or the month comes first. Pass "
                + f"--date-format {_DAY_FIRST} or --date-format {_MONTH_FIRST}.".replace("/", mark),
            )
        days = np.fmax(days, one if lead >= 0 else other)
    if (unread := filled & np.isnan(days)).any():
        raise refuse(
            unread,
            f"which is not a date in {reading.date_format or 'a known form'}. Write dates like "
            "2020-03-31, or give their form, as in --date-format %Y%m%d.",
        )
    return np.split(np.r_[days, np.nan][codes], len(columns))


def _days(texts: np.ndarray, form: str, chosen: np.ndarray) -> np.ndarray:
    try:
        dates = pd.to_datetime(texts[chosen], format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {form} is not a form like %d/%m/%Y: {error}") from error
    days = np.full(len(texts), np.nan)
    days[chosen] = (dates.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(
        1, "D"
    )
    return days
