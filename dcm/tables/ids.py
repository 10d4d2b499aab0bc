"""Tell subjects apart, and put them in an order that does not depend on the rows'."""

from typing import Any

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.tables.table import Table
from dcm.tables.wording import ESCAPED, listed

_SUMMARIES = ["total", "totals", "total:", "grand total", "sum", "mean", "average", "median"]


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


def read_ids(
    table: Table, column: str, times: np.ndarray, own: bool
) -> tuple[pd.Index, np.ndarray]:
    """The ids in order, as text or as the table's `own`, and each row's index among them.

    A row that is nobody's gets -1. Rows that have a time must be somebody's.
    """
    subject, cells = table.factorize(column)
    texts, timed = as_text(cells), ~np.isnan(times)
    order = _natural_order(texts, np.bincount(subject + 1, timed, len(cells) + 1)[1:] > 0)
    texts = texts[order]
    is_new = np.r_[texts[:1] != "", texts[1:] != texts[:-1]]  # a blank sorts first, and gets -1
    rank = np.full(len(cells) + 1, -1)
    rank[order] = np.cumsum(is_new) - 1
    subject, texts = rank[subject], texts[is_new]

    if (timed & (subject < 0)).any():
        subject = _carry_down(table, column, subject, times)
    lower = texts.str.lower()
    for summary in np.flatnonzero(lower.isin(_SUMMARIES)).tolist():
        if len(rows := np.flatnonzero(subject == summary)) == 1:
            table.notes.append(f"Left out {table.cite(rows)} ({texts[summary]}) as a summary.")
            subject[rows] = -1
    if not (texts.equals(lower) or texts.equals(texts.str.upper())) and lower.has_duplicates:
        alike = sorted(texts[lower.duplicated(keep=False)], key=str.lower)
        table.notes.append(
            f"The ids {listed(alike)} differ only in letter case, and were kept apart."
        )
    return (cells[order[is_new]] if own else texts).rename(None), subject


def _natural_order(texts: pd.Index, in_use: np.ndarray) -> np.ndarray:
    """S2 comes before S10. Ids that are padded with zeros are made to be sorted as text."""
    order = texts.argsort()
    if (texts.str.contains(r"(?:^|\D)0\d") & in_use).any():
        return order
    stems = pd.factorize(texts.str.rstrip("0123456789"), sort=True)[0]
    return order[np.lexsort([texts.str.len().to_numpy()[order], stems[order]])]


def _carry_down(table: Table, column: str, subject: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For a table that writes each id once, on the subject's first row."""
    written, blank = np.flatnonzero(subject >= 0), np.flatnonzero(~np.isnan(times) & (subject < 0))
    each_once = len(written) == subject.max() + 1 > 0
    # Where visits are in order, a step back in time is the next subject, whose id is lacking.
    back = blank[times[blank] < times[blank - 1]]
    if not (each_once and written[0] < blank[0] and 4 * len(blank) >= len(written)):
        stray = blank
    else:
        stray = back if len(back) < 0.1 * len(blank) else back[:0]
    if stray.size:
        raise InputError(
            f"{column} is blank on {table.cite(stray)}. Fill in the id, or remove the row."
        )
    table.notes.append(f"{column} is only written on each subject's first row: carried it down.")
    subject[blank] = subject[written[np.searchsorted(written, blank) - 1]]
    return subject
