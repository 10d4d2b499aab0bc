"""Turn covariates into centred columns of numbers, one row per subject."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.extremes import Tally, find_codes
from dcm.tables.features import read_values
from dcm.tables.names import fold, match
from dcm.tables.numbers import MISSING_WORDS, missing_codes, plain_number, tidy
from dcm.tables.rows import Rows
from dcm.tables.schema import Term
from dcm.tables.screening import check_codes, check_wild, cited_cells, if_real
from dcm.tables.subjects import level_key, per_subject, read_levels
from dcm.tables.wording import listed

FLAG = "--covariates"
MOST_LEVELS = 20
FARTHEST = 10  # standard deviations from the fitted mean, past which another unit is likelier


def read_covariates(rows: Rows, reading: Reading) -> tuple[tuple[Term, ...], np.ndarray]:
    """`rows` are all of the fitted subjects' rows."""
    terms: list[Term] = []
    given = []
    for column in rows.covariates:
        read = _categorical if _is_categorical(rows, column, reading) else _numeric
        own, values = read(rows, column, reading)
        terms += own
        given.append(values)
    scaled = _scaled(terms, given, len(rows.ids))
    _check_independent(terms, scaled)
    return tuple(terms), scaled


def read_new_covariates(rows: Rows, terms: Sequence[Term], reading: Reading) -> np.ndarray:
    given = []
    for name in dict.fromkeys(term.column for term in terms):
        own = [term for term in terms if term.column == name]
        if not (column := match(name, rows.table.names)):
            raise InputError(
                f"The model needs the covariate {name}, absent from the table. Add that column."
            )
        if own[0].level is None:
            given.append(_new_numeric(rows, column, own[0], reading))
        else:
            given.append(_new_categorical(rows, column, own, reading))
    return _scaled(terms, given, len(rows.ids))


def _scaled(terms: Sequence[Term], given: list[np.ndarray], n_subjects: int) -> np.ndarray:
    values = np.column_stack([np.empty((n_subjects, 0)), *given])
    return (values - [term.centre for term in terms]) / [term.scale for term in terms]


def _is_categorical(rows: Rows, column: str, reading: Reading) -> bool:
    """Distinct cells decide, so that groups such as <60 and >=60 are not read as numbers."""
    dtype = rows.table.frame[column].dtype
    if dtype.kind in "iuf" or isinstance(dtype, pd.CategoricalDtype):
        return dtype.kind not in "iuf"
    blanks = MISSING_WORDS | missing_codes(reading, column)
    texts = set(map(tidy, rows.table.factorize(column)[1][:500])) - blanks
    words = [text for text in texts if text.isalpha() or not plain_number(text.rstrip(" %"))]
    return 2 * len(words) >= len(texts) > 0


def _numeric(rows: Rows, column: str, reading: Reading) -> tuple[list[Term], np.ndarray]:
    by_row = read_values(rows, column, reading, is_feature=False)
    values = per_subject(rows, column, by_row, FLAG)
    if np.ptp(values) <= 1e-12 * max(np.abs(values).max(), 1e-88):
        raise _constant(column)
    if not _is_kept(column, reading):
        tally, cells = Tally.of(values), by_row[rows.position]
        check_codes(rows, {column: cells}, {column: tally}, {})
        check_wild(rows, column, cells, tally, log=False)
    return [Term(column, None, None, float(values.mean()), float(values.std()))], values


def _categorical(rows: Rows, column: str, reading: Reading) -> tuple[list[Term], np.ndarray]:
    levels, index = read_levels(rows, column, reading, FLAG)
    if len(levels) == 1:
        raise _constant(column)
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"{column} has {len(levels):,} levels ({listed(levels, most=3)}), and a covariate may "
            f"have {MOST_LEVELS}. Group them, or write it as numbers."
        )
    counts = np.bincount(index)
    reference = int(counts.argmax())
    others = [k for k in range(len(levels)) if k != reference]
    rows.note(
        f"{column} is categorical: {listed(levels[k] for k in others)} against {levels[reference]}."
    )
    if rare := [level for level, count in zip(levels, counts, strict=True) if count < 3]:
        rows.note(f"Fewer than 3 subjects have {column} at {listed(rare)}. Check the spelling.")
    shares = (counts / len(index)).tolist()
    terms = [Term(column, levels[k], levels[reference], shares[k], 1.0) for k in others]
    return terms, index[:, None] == others


def _new_numeric(rows: Rows, column: str, term: Term, reading: Reading) -> np.ndarray:
    by_row = read_values(rows, column, reading, is_feature=False)
    values, cells = per_subject(rows, column, by_row, FLAG), by_row[rows.position]
    far = np.abs(cells - term.centre) > FARTHEST * term.scale
    if (lower := term.lower_code) is not None:
        far = ~np.isin(cells, [lower, lower + 1]) & ~np.isnan(cells)
    elif len(np.unique(rows.subject[far])) <= len(values) / FARTHEST**2:
        # A skewed tail lies far out in the fitted data too, but holds no more subjects than this.
        usual = (term.centre - 4 * term.scale, term.centre + 4 * term.scale)
        far &= np.isin(cells, find_codes(Tally.of(values), usual))
    if far.any() and not _is_kept(column, reading):
        raise InputError(
            f"{cited_cells(rows, column, cells, far)}, but was {term.centre:.3g} on average in the "
            f"model's data (SD {term.scale:.3g}). Check its unit and coding. {if_real(column)}"
        )
    return values


def _new_categorical(rows: Rows, column: str, terms: list[Term], reading: Reading) -> np.ndarray:
    known = [str(terms[0].reference), *(str(term.level) for term in terms)]
    levels, index = read_levels(rows, column, reading, FLAG)
    found = pd.Index(map(level_key, known)).get_indexer(pd.Index(map(level_key, levels)))
    if (found < 0).any():
        unseen = listed(repr(levels[k]) for k in np.flatnonzero(found < 0))
        raise InputError(
            f"{column} is {unseen} on {rows.cite(found[index][rows.subject] < 0)}, but the model "
            f"only knows {listed(known, most=MOST_LEVELS)}. Correct it, or fit again with it."
        )
    return found[index][:, None] == np.arange(1, len(known))


def _check_independent(terms: Sequence[Term], scaled: np.ndarray) -> None:
    if not terms:
        return
    correlation = np.atleast_2d(np.corrcoef(scaled, rowvar=False))
    sizes, directions = np.linalg.eigh(correlation)
    if sizes[0] < 1e-6:  # which leaves room for a copy in another unit that was rounded
        tied = (term.column for term in compress(terms, np.abs(directions[:, 0]) > 1e-2))
        raise InputError(
            f"The covariates {listed(dict.fromkeys(tied))} are collinear: one follows from the "
            f"rest, so their effects cannot be told apart. Remove one from {FLAG}."
        )


def _is_kept(column: str, reading: Reading) -> bool:
    return fold(column) in map(fold, reading.keep_extremes)


def _constant(column: str) -> InputError:
    return InputError(
        f"{column} is constant, so it has no effect to estimate. Remove it from {FLAG}."
    )
