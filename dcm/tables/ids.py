"""Tell subjects apart, and put them in an order that does not depend on the rows'."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.tables.table import Table
from dcm.tables.wording import listed, unescape

_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average", "median"}


def id_texts(ids: Iterable[Any]) -> list[str]:
    """The text by which ids are compared: 7, 7.0 and ' 7' are one subject, and '007' another."""
    return [
        unescape(cell.strip())
        if isinstance(cell, str)
        else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        for cell in (ids.tolist() if hasattr(ids, "tolist") else ids)
    ]


def read_ids(
    table: Table, column: str, used: np.ndarray, as_text: bool
) -> tuple[pd.Index, np.ndarray]:
    """The ids in order, and each row's index among them, or -1 for a row that is nobody's.

    Rows that are `used` must have an id, unless ids are only written on subjects' first rows.
    """
    subject, own = pd.factorize(table.frame[column])
    texts = id_texts(own)
    keys = _sort_keys(texts)
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__), int)
    ordered = np.array(texts, object)[order]
    is_new = ordered != np.r_[[""], ordered[:-1]]  # a blank sorts first, and so gets -1
    rank = np.full(len(own) + 1, -1)
    rank[order] = np.cumsum(is_new) - 1
    ids = pd.Index(ordered[is_new], "str") if as_text else own[order[is_new]]
    subject = rank[subject]

    if (used & (subject < 0)).any():
        subject = _carry_down(table, column, subject, used)
    for row in range(max(len(subject) - 8, 0), len(subject)):
        label = str(ids[subject[row]]) if subject[row] >= 0 else ""
        if label.casefold().rstrip(":") in _SUMMARIES and (subject == subject[row]).sum() == 1:
            table.notes.append(
                f"Left out {table.cite([row])} ({label}) as a summary of the others."
            )
            subject[row] = -1
    _note_respellings(table, ordered[is_new].tolist())
    return ids.rename(None), subject


def _sort_keys(texts: list[str]) -> list[str]:
    """S2 comes before S10. Ids that are padded with zeros are made to be sorted as text."""
    if re.search(r"0(?<!\d0)\d", " ".join(texts)):
        return texts
    stems = (text.rstrip("0123456789") for text in texts)
    return [t and f"{s}\0{t[len(s) :]:>20}" for s, t in zip(stems, texts, strict=True)]


def _carry_down(table: Table, column: str, subject: np.ndarray, used: np.ndarray) -> np.ndarray:
    written, blank = np.flatnonzero(subject >= 0), np.flatnonzero(used & (subject < 0))
    each_once = len(written) == subject.max() + 1 > 0
    if not (each_once and written[0] < blank[0] and 4 * len(blank) >= len(written)):
        raise InputError(
            f"{column} is blank on {table.cite(blank)}. Fill in the subject's id, or remove the row."
        )
    table.notes.append(f"{column} is only written on each subject's first row: carried it down.")
    source = np.maximum.accumulate(np.where(subject >= 0, np.arange(len(subject)), 0))
    return subject[source]


def _note_respellings(table: Table, texts: list[str]) -> None:
    joined = "".join(texts)
    if joined in (joined.upper(), joined.lower()):
        return
    spellings = pd.Series(texts)
    alike = spellings[spellings.str.casefold().duplicated(keep=False)]
    if len(alike):
        table.notes.append(
            f"The ids {listed(sorted(alike, key=str.casefold))} differ only in letter case, "
            "and were taken as different subjects."
        )
