"""Read columns that have one value for each subject."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.ids import as_text
from dcm.tables.numbers import MISSING_WORDS, missing_codes, numeric_codes, plain_number, tidy
from dcm.tables.rows import Rows
from dcm.tables.schema import Schema
from dcm.tables.wording import listed, number


def rows_of(source: Rows, ids: pd.Index) -> Rows:
    """All rows of these subjects, even those that were of no use as visits."""
    if len(ids) == len(source.ids):
        return source
    subject = as_text(ids).get_indexer(as_text(source.ids))[source.subject]
    return replace(source, ids=ids, subject=subject, origins=None)[subject >= 0]


def apply_labels(rows: Rows, reading: Reading, schema: Schema | None = None) -> None:
    """Groups and statuses whose codes all have labels are read as those. Features keep codes.

    A status of 0 is censored whatever its label, and a model that knows no label gets codes.
    """
    frame, status = rows.table.frame, rows.event[1:]
    for column in rows.table.value_labels.keys() & {*rows.covariates, *status}:
        kept = [*numeric_codes(reading, column), *[0] * (column in status)]
        labels = rows.table.value_labels[column] | {code: number(code) for code in kept}
        known = set(map(level_key, schema.levels if schema else labels.values()))
        is_known = known & set(map(level_key, rows.table.value_labels[column].values()))
        if is_known and frame[column].dropna().isin(list(labels)).all():
            frame[column] = frame[column].map(labels)


def per_subject(rows: Rows, column: str, by_row: np.ndarray, flag: str) -> np.ndarray:
    """`by_row` has a number for each row of the table, and NaN where none is written."""
    values = by_row[rows.position]
    written = ~np.isnan(values)
    own = np.full(len(rows.ids), np.nan)
    own[rows.subject[written]] = values[written]
    if (changed := written & (own[rows.subject] != values)).any():
        first = written & (rows.subject == rows.subject[changed][0])
        cells = as_text(rows.table.frame[column].iloc[rows.position[first]]).unique()
        raise InputError(
            f"{column} changes within a subject, on {rows.cite(first)}: it is "
            f"{listed((repr(cell[:60]) for cell in cells), most=3)}. {flag} takes one value for "
            "each, so give every row of a subject the same, or write it on only one."
        )
    if (missing := np.isnan(own)[rows.subject]).any():
        raise InputError(
            f"{column} is missing on {rows.cite(missing)}, and {flag} needs it for every subject. "
            "Fill it in, or remove those subjects."
        )
    return own


def level_key(level: str) -> str:
    """Levels are the same whatever their case or final full stop, and so are 1, 1.0 and true."""
    plain = plain_number(tidy(level))
    return tidy(level).rstrip(".") if plain is None else repr(float(plain) + 0.0)


def read_levels(
    rows: Rows, column: str, reading: Reading, flag: str, blank: str | None = None
) -> tuple[list[str], np.ndarray]:
    """The levels in order, and each subject's index among them.

    A subject that has no level gets `blank`, or is refused if there is none.
    """
    codes, cells = rows.table.factorize(column)
    texts = [_spelt(text) for text in as_text(cells)]
    keys = [level_key(text) for text in texts]
    absent = set(map(level_key, MISSING_WORDS | missing_codes(reading, column)))
    # Of several spellings the first in order stands, so that the order of rows does not matter.
    spelling = dict(sorted(zip(keys, texts, strict=True), reverse=True))
    order = sorted(set(keys) - absent, key=_numbers_first)
    rank = {key: k for k, key in enumerate(order)}
    by_row = np.array([*(rank.get(key, np.nan) for key in keys), np.nan])[codes]
    if blank is not None:
        written = np.bincount(rows.subject, ~np.isnan(by_row[rows.position]))
        by_row[rows.position[written[rows.subject] == 0]] = len(order)
    used, index = np.unique(per_subject(rows, column, by_row, flag), return_inverse=True)
    levels = [*(spelling[key] for key in order), blank or ""]
    return [levels[int(k)] for k in used], index


def _spelt(text: str) -> str:
    whole = text.endswith((".0", ",0")) and (plain := plain_number(text))
    return number(float(plain)) if whole and plain else text


def _numbers_first(key: str) -> tuple[float, str]:
    return float(plain_number(key) or "inf"), key
