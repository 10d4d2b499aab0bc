"""Bring a table to one row per visit, from one row per subject or per measurement."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.options.reading import UNITS_PER_YEAR
from dcm.tables.cells import Table, as_text, check_size, rough_numbers
from dcm.tables.names import first_called, fold, is_called, match, present, require_all
from dcm.tables.rows import SAMPLE, Rows, find_roles
from dcm.tables.schema import Schema
from dcm.tables.wording import counted, listed, option

MOST_CODES = 20  # distinct numbers in a column that may name groups
# Changes across groups, over those within: what a diagnosis can give, and what it cannot.
SOME_JUMP, LARGE_JUMP = 1.5, 3
_UNITS = ("d|days?", "wks?|weeks?", "m|mo|months?", "y|yrs?|years?")  # as in UNITS_PER_YEAR
_WORD = "|".join([*_UNITS, "v|vis|visit|t|tp|time|w|wave|s|session|fu|followup"])
_VISIT = (
    rf"(?i:(?:(?P<word>{_WORD})[ _.]?)?(?P<number>\d+)[ _]?(?P<unit>{_WORD})?"
    "|(?P<first>bl|base|baseline|pre)|post|fu|follow[ _]?up)"
)
_VISIT_COLUMNS = (
    re.compile(rf"(?P<stem>.*?[^ _.-])(?:[ _.-]+|(?<=[a-z])(?=[A-Z])|(?<!\d)(?=\d)){_VISIT}"),
    re.compile(rf"{_VISIT}[ _.-]+(?P<stem>.+)"),
)
_MEASURE_NAME = "(feature|variable|measure(ment)?|test|param(eter)?|.*marker|item)(name|cd)?"
_VALUE_NAME = "value|result|aval|..stresn"
_SITE_NAME = "(site|cent(er|re)|clinic|hospital|study|cohort)(id|no|number|code|name)?"


def from_wide(table: Table, schema: Schema | None) -> Table:
    """Stacks columns such as age_v1, memory_v1, age_v2 and memory_v2, if the table has such."""
    frame, reading, known = table.frame, table.reading, schema.names if schema else []
    series, unit = _visit_columns(table.names)
    id_role, time_role = find_roles(reading, schema)
    expected = present([*known, *time_role.remembered], series)
    series = {x: own for x, own in series.items() if len(own) > 1 or x in expected}
    clocks, is_asked = time_role.candidates(series), reading.wide or (schema and schema.wide)
    ids = id_role.parts(table.names) or id_role.candidates(table.names)
    has_plain_feature = any(not match(name, series) for name in present(known, table.names))
    if has_plain_feature or not (ids and series and (clocks or unit or is_asked)):
        return table
    if not is_asked and frame[ids].astype(str).duplicated().mean() > 0.1:  # beyond a few copies
        return table
    if clocks:  # abeta40 and abeta42 are no visits
        series = {x: own for x, own in series.items() if own.keys() & series[clocks[0]].keys()}
    fixed = frame.drop(columns=[name for own in series.values() for name in own.values()])
    time = (schema and (schema.visit_time or schema.time)) or (unit or "visits")[:-1]
    parts: list[pd.DataFrame] = []
    for visit in sorted({visit for own in series.values() for visit in own}):
        own = frame[[own[visit] for own in series.values() if visit in own]]
        own.columns = pd.Index([stem for stem in series if visit in series[stem]])
        measured = {str(stem): x for stem, x in own.dropna(axis=1, how="all").items()}
        part = fixed.assign(**measured, **{} if clocks else {time: visit})
        parts.append(part[(own.notna() & own.ne("")).any(axis=1) | (not parts)])
    stacked = pd.concat(parts).sort_index(kind="stable")
    stacked = stacked.reindex(columns=list(dict.fromkeys([*fixed, *series, *stacked])))
    table.notes.append(f"Read one row per subject, with {listed(series)} at each visit.")
    if not clocks:
        reading = replace(reading, time=time, wide=True)
    return replace(table, frame=stacked, reading=reading)


def _visit_columns(names: Sequence[str]) -> tuple[dict[str, dict[float, str]], str | None]:
    """Each quantity's columns by visit; and their unit, if every visit is named by a time."""
    found = max(([*filter(None, map(form.fullmatch, names))] for form in _VISIT_COLUMNS), key=len)
    series: dict[str, dict[float, str]] = defaultdict(dict)
    units = {x: _unit_of(x["word"] or x["unit"] or "") for x in found}
    unit = next((unit for unit in UNITS_PER_YEAR if unit in units.values()), None)  # the finest
    for x, own in units.items():
        visit = float(x["number"] or (0 if x["first"] else 1))
        if own and unit:
            visit *= UNITS_PER_YEAR[unit] / UNITS_PER_YEAR[own]
        stem = match(x["stem"], series) or x["stem"]
        if series[stem].setdefault(visit, x.string) != x.string:
            return {}, None
    for stem, columns in series.items():
        if first := match(stem, names):  # a first visit may have no label
            columns[min(min(columns) - 1, 0)] = first
    untimed = (x["stem"] for x, own in units.items() if not (own or x["first"]))
    return series, None if any(len(series.get(stem, ())) > 1 for stem in untimed) else unit


def _unit_of(word: str) -> str | None:
    return next((x for k, x in enumerate(UNITS_PER_YEAR) if is_called(word, _UNITS[k])), None)


def by_visit(rows: Rows, schema: Schema | None) -> tuple[Rows, tuple[str, ...]]:
    """One row per visit, in order; and the name and value columns, if the table had such."""
    lacking = " or ".join(filter(None, [rows.clock.column, rows.clock.origin]))
    if (untimed := np.isnan(rows.times)).all():
        raise InputError(f"{lacking} is blank on every row. Name the visits' times with --time.")
    rows = rows.without(untimed, lacking).in_order()
    long = require_all(rows.table.reading.long, rows.other_columns, "--long")
    long = long or _find_long(rows[:SAMPLE], schema)
    return _from_long(rows, *long) if long else rows, tuple(long)


def _find_long(rows: Rows, schema: Schema | None) -> list[str]:
    """The name and value columns. Refuses any other column that splits subjects' rows."""
    table, others = rows.table, rows.other_columns
    remembered = present(schema.long if schema else (), others)
    wanted = schema.names if schema else table.reading.features
    chosen = present(wanted, others)
    if len(remembered) == 2 or (schema and chosen):
        return remembered if len(remembered) == 2 else []
    numeric = [name for name in others if table.is_numeric(name)]
    # The rows of a few subjects show which numbers are no codes.
    few = table.frame.iloc[rows.position[:200]]
    names = [x for x in others if x not in numeric or few[x].astype(str).nunique() <= MOST_CODES]
    if not names:
        return []
    values = {name: rough_numbers(table, name, rows.position) for name in chosen or numeric}
    values = {name: x for name, x in values.items() if np.less(*rows.extremes(x)).any() or schema}
    value = first_called(numeric, _VALUE_NAME) or first_called(numeric, "score")
    value = value or (next(iter(values)) if len(values) == 1 else None)
    splits = []
    for name in (name for name in names if name not in (*chosen, value)):
        codes, levels = rows.groups(name)
        if name in numeric and len(levels) > MOST_CODES:
            continue
        texts = as_text(levels)
        if value and not chosen and set(map(fold, wanted)) & set(map(fold, texts)):
            return [name, value]
        rest = [x for other, x in values.items() if other != name]
        if not schema and _splits(rows, name, codes, [values[value]] if value in values else rest):
            splits.append((name in numeric, -len(levels), sum(map(len, texts)), name))
    if not splits:
        return []
    name = min(splits)[-1]  # PARAMCD rather than PARAMN, a unit or PARAM
    is_long = is_called(value or "", _VALUE_NAME) and _alternates(rows, rows.groups(name)[0])
    is_long |= is_called(name, _MEASURE_NAME, "name|outcome(name)?")
    if value and is_long and not (chosen or is_called(name, _SITE_NAME)):
        return [name, value]
    raise InputError(
        f"{name} splits a subject's rows into separate series. If it tells apart subjects who "
        f"share an id, pass {option('--id', f'{name},{rows.id_column}')}. If it names what was "
        f"measured, pass {option('--long', name + ',' + (value or 'VALUE'))}. If the rows are "
        f"one series, pass {option('--ignore', ','.join(split[-1] for split in splits))}."
    )


def _alternates(rows: Rows, codes: np.ndarray) -> bool:
    """Two measurements change places between half of all rows, and more do so more often."""
    return bool((codes != np.roll(codes, 1))[rows.is_return].mean() > 0.4)


def _splits(rows: Rows, name: str, codes: np.ndarray, columns: list[np.ndarray]) -> bool:
    """Whether a subject's rows make better series within the groups of `codes` than across them.

    A rater or a diagnosis also changes, but visits keep their schedule and values their course.
    """
    rows, columns, codes = rows[codes >= 0], [x[codes >= 0] for x in columns], codes[codes >= 0]
    after = np.flatnonzero(rows.is_return & (codes != np.roll(codes, 1)))
    order = np.lexsort([codes, rows.subject])
    same = (np.diff(rows.subject[order]) == 0) & (np.diff(codes[order]) == 0)
    if not after.size or same.sum() < max(10, len(codes) / 4):  # as for the names of visits
        return False

    def steps(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = np.abs(values[after] - values[after - 1]), np.abs(np.diff(values[order])[same])
        return both[0][~np.isnan(both[0])], both[1][~np.isnan(both[1])]

    jumps = [a.mean() / b.mean() for a, b in map(steps, columns) if a.size and b.any()]
    jump, (across, within) = np.median(jumps or [1]), steps(rows.times)
    is_simultaneous = np.quantile(across, 0.25) < np.quantile(within, 0.25) / 20
    if _alternates(rows, codes) and (is_simultaneous or jump > LARGE_JUMP):
        return True
    # A sign such as ascites brings extra visits and large changes, but only in some subjects.
    is_common = 2 * len(np.unique(rows.subject[after])) > np.count_nonzero(~rows.is_return)
    is_site = is_called(name, _SITE_NAME)
    if (is_common and is_called(name, _MEASURE_NAME)) or (is_site and jump > LARGE_JUMP):
        return True
    if not (within.any() and (is_site or is_common or not rows.table.is_numeric(name))):
        return False
    usual = np.median(within[within > 0])
    off_schedule = [np.abs(np.log(0.05 + wait / usual)).mean() for wait in (across, within)]
    return bool(jump > SOME_JUMP and off_schedule[0] > 1.5 * off_schedule[1] + 0.3)


def _from_long(rows: Rows, name_column: str, value_column: str) -> Rows:
    """Features come in alphabetical order. Repeats of a measurement get rows of their own."""
    table, given = rows.table, rows.table.frame[value_column]
    codes, _, texts = table.labels(name_column)
    renumbered, names = pd.factorize(np.r_[texts, [""]], sort=True)  # the blank name is number 0
    feature = renumbered[codes]
    cells = given.to_numpy(None if given.dtype == float else object)
    unnamed = feature[rows.position] == 0
    if (lost := unnamed & (pd.notna(cells[rows.position]) | unnamed.all())).any():
        raise InputError(f"{name_column} is blank on {rows.cite(lost)}. Name the measurement.")
    rows = rows[~unnamed]
    rows.note(f"Read one row per measurement, named in {name_column} and given in {value_column}.")

    visit = np.cumsum(~rows.is_repeat)
    slot = pd.Series(visit * len(names) + feature[rows.position])
    repeat = np.zeros(len(slot), int)
    if (shared := slot.duplicated(keep=False).to_numpy()).any():
        spelt = pd.Series(cells[rows.position[shared]]).map(str).to_numpy()
        ranks = pd.Series(pd.factorize(spelt, sort=True)[0]).groupby(slot[shared].to_numpy())
        repeat[shared] = ranks.rank(method="dense") - 1
        note_copies(rows, np.flatnonzero(pd.DataFrame(np.c_[slot, repeat]).duplicated()))
    _, first, target = np.unique(visit * len(slot) + repeat, return_index=True, return_inverse=True)
    check_size(cells=len(first) * len(names))

    source = np.full((len(names), len(first)), -1)
    source[feature[rows.position], target] = rows.position
    cells, labels = np.append(cells, np.nan), table.frame.index.to_numpy()
    columns = dict(zip(names[1:], source[1:], strict=True))
    frame = pd.DataFrame({x: cells[at] for x, at in columns.items()}, labels[rows.position[first]])
    wide = replace(table, frame=frame, cell_labels={x: labels[at] for x, at in columns.items()})
    return replace(rows[first], table=wide, position=np.arange(len(first)))


def note_copies(rows: Rows, copies: np.ndarray) -> None:
    if copies.size:
        rows.note(f"Dropped {counted(copies.size, 'exact duplicate row')}: {rows.cite(copies)}.")
