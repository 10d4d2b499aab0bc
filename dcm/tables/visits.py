"""Read a cohort to fit, new visits for a fitted model, or the times to forecast at."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.options.reading import Pair, Reading
from dcm.tables import screening
from dcm.tables.bounds import censor, check_bounds, to_levels
from dcm.tables.cohort import check_cohort, note_coverage
from dcm.tables.covariates import read_covariates, read_new_covariates
from dcm.tables.events import read_events
from dcm.tables.extremes import Tally
from dcm.tables.features import Columns, choose_features, model_features
from dcm.tables.kinds import named_outcomes, settle_outcomes
from dcm.tables.long import find_long, widen
from dcm.tables.names import fold, require_all
from dcm.tables.noise import settle_growth
from dcm.tables.numbers import read_sides
from dcm.tables.repeats import check_not_long, drop_copies, note_repeats, order_ties
from dcm.tables.rows import Rows, check_roles, read_rows, timed
from dcm.tables.scales import declared_ranges, find_scales, rounded_ends
from dcm.tables.schema import Feature, Schema, Times, Visits
from dcm.tables.sources import Data
from dcm.tables.subjects import apply_labels, rows_of
from dcm.tables.wording import counted, listed

FARTHEST = 1e6  # times a feature's range: no kept extreme can be fitted beyond it


def read_visits(data: Data, reading: Reading) -> Visits:
    """Read and check a cohort, and settle its features and their scales."""
    source = read_rows(data, reading)
    check_roles(source)
    apply_labels(source, reading)
    rows, long = _by_visit(source, reading)
    check_cohort(rows)
    columns = choose_features(rows, reading)
    if not (long or reading.features):
        check_not_long(rows, columns)
    rows, columns, sides = _measured(rows, columns)
    check_cohort(rows)

    clock = rows.clock
    logged = require_all(reading.log, columns, "--log", "feature")
    ranges = declared_ranges(reading, columns, logged)
    known = {name: (min(ends), max(ends)) for name, ends in ranges.items()}
    real = _real_extremes(source, rows, reading)
    if clock.column not in real:
        screening.check_times(rows)
    tallies = _screen(rows, columns, sides, known, logged, real)
    robust = [name for name, kind in named_outcomes(reading, columns).items() if kind == "student"]
    for name in [name for name in columns if name not in real]:
        if name in known:
            own = columns[name], tallies[name], known[name]
            screening.check_range(rows, name, *own, 0.25, "its declared", name in robust)
        elif name not in robust:
            screening.check_wild(rows, name, columns[name], tallies[name], name in logged)

    features = find_scales(rows, columns, tallies, ranges, logged)
    features = settle_outcomes(rows, features, tallies, sides, reading)
    note_coverage(rows, features, tallies)
    source = rows_of(source, rows.ids) if source.covariates or source.event else source
    terms, covariates = read_covariates(source, reading)
    event, events = read_events(source, rows, reading)
    first_time, last_time = rounded_ends(rows.times.min(), rows.times.max())
    schema = Schema(
        id=rows.id_column,
        time=clock.name,
        features=features,
        missing=tuple(map(str, reading.missing)),
        long=long,
        visit_time=clock.column if clock.origin else None,
        birth_date=clock.birth_date,
        entry_age=clock.entry_age,
        time_unit=clock.unit,
        first_time=first_time,
        last_time=last_time,
        terms=terms,
        event=event,
    )
    visits = _assemble(rows, columns, sides, schema)
    return settle_growth(replace(visits, covariates=covariates, events=events))


def read_new_visits(
    data: Data, schema: Schema, reading: Reading, *, keep_empty: bool = False
) -> Visits:
    """Read any number of visits by the model's names, and check that they are on its scales.

    With `keep_empty`, a subject with no value keeps its last row, which is wholly missing.
    """
    reading = _for_model(reading, schema)
    source = read_rows(data, reading, schema)
    check_roles(source, schema)
    apply_labels(source, reading, schema)
    rows, long = _by_visit(source, reading, schema.long)
    columns = model_features(rows, schema, reading, bool(long))
    rows, columns, sides = _measured(rows, columns, keep_empty)

    features = dict(zip(columns, schema.features, strict=True))
    known = {name: _known_range(feature) for name, feature in features.items()}
    real = _real_extremes(source, rows, reading)
    if rows.clock.column not in real and (off := screening.times_off_clock(rows, schema)).any():
        raise screening.refuse_times(rows, schema, off)
    logged = [name for name, feature in features.items() if feature.log]
    tallies = _screen(rows, columns, sides, known, logged, real)
    for name, feature in features.items():
        if feature.levels:
            cells = columns[name], sides.get(name)
            columns[name] = to_levels(rows, name, *cells, feature, name in real)
        elif name not in real and tallies[name].levels.size:
            screening.check_on_scale(rows, name, columns[name], tallies[name], known[name], feature)
            check_bounds(rows, name, columns[name], feature)
    source = rows_of(source, rows.ids) if schema.terms or schema.event else source
    covariates = read_new_covariates(source, schema.terms, reading)
    events = read_events(source, rows, reading, schema)[1]
    return replace(_assemble(rows, columns, sides, schema), covariates=covariates, events=events)


def read_times(at: Data, schema: Schema, reading: Reading, visits: Visits | None = None) -> Times:
    """Read the ids and times to forecast at. `visits` supplies birth dates and ages at entry."""
    if visits is not None and visits.origins is not None:  # the times need not repeat them
        reading = replace(reading, entry_age=None, birth_date=None, time_unit=None)
    rows = read_rows(at, _for_model(reading, schema), schema, visits)
    column = rows.clock.column
    if (untimed := np.isnan(rows.times)).any():
        raise InputError(
            f"{' or '.join(filter(None, [column, rows.clock.origin]))} is missing on "
            f"{rows.cite(untimed)} of the times to forecast at. Fill it in, or remove the row."
        )
    real = fold(column) in map(fold, reading.keep_extremes)
    notes = tuple(screening.check_forecast_times(rows, schema, real))
    given = rows.table.frame[column].iloc[rows.position] if rows.clock.origin else rows.times
    return Times(rows.ids[rows.subject], rows.times, pd.Index(given).rename(None), notes)


def times_for_all(times: Any, schema: Schema, reading: Reading, visits: Visits) -> Times:
    """The same times, on the model's clock, for every subject."""
    try:
        times = np.array(times, float).ravel()
    except (TypeError, ValueError):
        times = np.empty(0)
    if not (n := len(times)) or not np.isfinite(times).all():
        raise InputError("--at is a table of ids and times, or times for everyone such as 75,80.")
    table = {schema.id: visits.ids.repeat(n), schema.time: np.resize(times, n * len(visits.ids))}
    reading = Reading(id=schema.id, time=schema.time, keep_extremes=reading.keep_extremes)
    return read_times(pd.DataFrame(table), schema, reading)


def _for_model(reading: Reading, schema: Schema) -> Reading:
    if reading.features or reading.ranges or reading.log or reading.outcome or reading.covariates:
        raise InputError(
            "The model sets the features and covariates. Leave out --features, --range, --log, "
            "--outcome and --covariates."
        )
    if reading.event and not schema.event:
        raise InputError("The model was fitted with no event. Leave out --event.")
    return replace(reading, missing=(*schema.missing, *reading.missing))


def _by_visit(
    rows: Rows, reading: Reading, remembered: tuple[str, ...] = ()
) -> tuple[Rows, tuple[str, ...]]:
    """One row per visit, in order; and the name and value columns, if the table had such."""
    rows = timed(rows)
    long = find_long(rows, reading, remembered)
    return widen(rows, *long) if long else rows.in_order(), long


def _measured(
    rows: Rows, columns: Columns, keep_empty: bool = False
) -> tuple[Rows, Columns, Columns]:
    """The rows, their values and the sides of censored cells, less duplicates and empty rows."""
    filled = ~np.all([np.isnan(values) for values in columns.values()], axis=0)
    if keep_empty:
        unmeasured = np.bincount(rows.subject, filled[rows.position])[rows.subject] == 0
        if (last := unmeasured & ~np.roll(rows.is_return, -1)).any():
            who = listed(rows.ids[rows.subject[last]])
            rows.note(f"No values for {who}: forecast from the population.")
            filled[rows.position[last]] = True
    if not filled.any():
        raise InputError(f"No row has a value of {listed(columns)}. At least one is needed.")
    if (empty := ~filled[rows.position]).any():
        count = counted(int(empty.sum()), "row")
        rows.note(f"Left out {count} with no values: {rows.cite(empty)}.")
        rows = rows[~empty]
    present = np.bincount(rows.subject, minlength=len(rows.ids)) > 0
    if not present.all():
        absent = rows.ids[~present]
        count = counted(len(absent), "subject")
        rows.note(f"Left out {count} with no usable visit: {listed(absent, len(absent))}.")
        rows = replace(
            rows,
            ids=rows.ids[present],
            origins=None if rows.origins is None else rows.origins[present],
            subject=(np.cumsum(present) - 1)[rows.subject],
        )
    sides = {
        name: side * ~np.isnan(values)
        for name, values in columns.items()
        if (side := read_sides(rows.table, name)) is not None
    }
    rows, columns = drop_copies(rows, _chosen(rows, columns), _chosen(rows, sides))
    note_repeats(rows)
    return rows, columns, {name: side for name, side in _chosen(rows, sides).items() if side.any()}


def _chosen(rows: Rows, columns: Columns) -> Columns:
    if np.array_equal(rows.position, np.arange(len(rows.table.frame))):
        return columns
    return {name: values[rows.position] for name, values in columns.items()}


def _real_extremes(source: Rows, rows: Rows, reading: Reading) -> list[str]:
    names = list(dict.fromkeys([*rows.table.names, *source.table.names]))
    return require_all(reading.keep_extremes, names, "--keep-extremes")


def _screen(
    rows: Rows,
    columns: Columns,
    sides: Columns,
    known: dict[str, Pair],
    logged: Collection[str],
    real: list[str],
) -> dict[str, Tally]:
    """The checks that all visits get. Codes go first, as they have the plainest remedy."""
    tallies = {name: Tally.of(values) for name, values in columns.items()}
    # >999 is a limit and not a code.
    exact = tallies | {name: Tally.of(columns[name][side == 0]) for name, side in sides.items()}
    screening.check_codes(rows, columns, {n: t for n, t in exact.items() if n not in real}, known)
    for name in logged:
        screening.check_positive(rows, name, columns[name])
    return tallies


def _known_range(feature: Feature) -> Pair:
    ends = [
        end for end in (feature.best, feature.worst, feature.low, feature.high) if end is not None
    ]
    return min(ends), max(ends)


def _assemble(rows: Rows, columns: Columns, sides: Columns, schema: Schema) -> Visits:
    unit = np.empty((len(columns), len(rows.times)))
    side = np.zeros(unit.shape, np.int8)
    for k, (feature, name) in enumerate(zip(schema.features, columns, strict=True)):
        with np.errstate(over="ignore"):
            values, own = censor(rows, name, columns[name], sides.get(name), feature)
            scaled = unit[k] = feature.to_unit(values)
        if own is not None:
            side[k] = own * feature.direction
        if np.fmax.reduce(scaled) > FARTHEST or np.fmin.reduce(scaled) < -FARTHEST:
            raise InputError(
                f"{name} is over a million times its range on "
                f"{rows.cite(np.abs(scaled) > FARTHEST, name)}, which no curve can follow. "
                "Correct the cells or the --range, or fit it with --log."
            )
    tied, ordered = order_ties(rows, [*unit, *side])  # on the unit scale, where signs are moot
    unit[:, tied], side[:, tied] = unit[:, ordered], side[:, ordered]
    censored = side.T if sides or any(feature.bounds for feature in schema.features) else None
    notes = tuple(rows.table.notes)
    return Visits(schema, rows.ids, rows.subject, rows.times, unit.T, notes, rows.origins, censored)
