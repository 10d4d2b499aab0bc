"""Read a cohort to fit, new visits for a fitted model, or the times to forecast at."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.reading import Pair, Reading
from dcm.tables import screening
from dcm.tables.cohort import check_cohort, note_coverage
from dcm.tables.extremes import Tally
from dcm.tables.features import Columns, choose_features, model_features
from dcm.tables.long import find_long, widen
from dcm.tables.names import fold, require_all
from dcm.tables.repeats import check_not_long, drop_copies, note_repeats, order_ties
from dcm.tables.rows import Rows, read_rows, timed
from dcm.tables.scales import declared_ranges, find_scales, rounded_ends
from dcm.tables.schema import Feature, Schema, Times, Visits
from dcm.tables.sources import Data
from dcm.tables.wording import counted, listed

FARTHEST = 1e6  # times a feature's range: no kept extreme can be fitted beyond it


def read_visits(data: Data, reading: Reading) -> Visits:
    """Read and check a cohort, and settle its features and their scales."""
    rows, long = _by_visit(read_rows(data, reading), reading)
    check_cohort(rows)
    columns = choose_features(rows, reading)
    if not (long or reading.features):
        check_not_long(rows, columns)
    rows, columns = _measured(rows, columns)
    check_cohort(rows)

    clock = rows.clock
    logged = require_all(reading.log, columns, "--log", "feature")
    ranges = declared_ranges(reading, columns, logged)
    known = {name: (min(ends), max(ends)) for name, ends in ranges.items()}
    real = _real_extremes(rows, reading)
    if clock.column not in real:
        screening.check_times(rows)
    tallies = _screen(rows, columns, known, logged, real)
    for name in [name for name in columns if name not in real]:
        if name in known:
            screening.check_range(
                rows, name, columns[name], tallies[name], known[name], 0.25, "its declared"
            )
        else:
            screening.check_wild(rows, name, columns[name], tallies[name], name in logged)

    features = find_scales(rows, columns, tallies, ranges, logged)
    note_coverage(rows, features, tallies)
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
    )
    return _assemble(rows, columns, schema)


def read_new_visits(data: Data, schema: Schema, reading: Reading) -> Visits:
    """Read any number of visits by the model's names, and check that they are on its scales."""
    reading = _for_model(reading, schema)
    rows, long = _by_visit(read_rows(data, reading, schema), reading, schema.long)
    rows, columns = _measured(rows, model_features(rows, schema, reading, bool(long)))

    features = dict(zip(columns, schema.features, strict=True))
    known = {name: _known_range(feature) for name, feature in features.items()}
    real = _real_extremes(rows, reading)
    if rows.clock.column not in real and (off := screening.times_off_clock(rows, schema)).any():
        raise screening.refuse_times(rows, schema, off)
    tallies = _screen(rows, columns, known, [n for n, f in features.items() if f.log], real)
    for name, feature in features.items():
        if name not in real and tallies[name].levels.size:
            screening.check_on_scale(rows, name, columns[name], tallies[name], known[name], feature)
    return _assemble(rows, columns, schema)


def read_times(at: Data, schema: Schema, reading: Reading, visits: Visits | None = None) -> Times:
    """Read the ids and times to forecast at. `visits` supplies birth dates and ages at entry."""
    rows = read_rows(at, _for_model(reading, schema), schema, visits)
    column = rows.clock.column
    if (untimed := np.isnan(rows.times)).any():
        raise InputError(
            f"{' or '.join(filter(None, [column, rows.clock.origin]))} is missing on "
            f"{rows.cite(untimed)} of the times to forecast at. Fill it in, or remove the row."
        )
    # A forecast may reach far ahead, but a whole request that is far off is in another unit.
    off = screening.times_off_clock(rows, schema)
    if off.all() and fold(column) not in map(fold, reading.keep_extremes):
        raise screening.refuse_times(rows, schema, off)
    given = pd.Index(rows.table.frame[column].iloc[rows.position]).rename(None)
    return Times(
        rows.ids[rows.subject], rows.times, given if rows.clock.origin else pd.Index(rows.times)
    )


def _for_model(reading: Reading, schema: Schema) -> Reading:
    if reading.features or reading.ranges or reading.log:
        raise InputError("The model sets the features. Leave out --features, --range and --log.")
    return replace(reading, missing=(*schema.missing, *reading.missing))


def _by_visit(
    rows: Rows, reading: Reading, remembered: tuple[str, ...] = ()
) -> tuple[Rows, tuple[str, ...]]:
    """One row per visit, in order; and the name and value columns, if the table had such."""
    rows = timed(rows)
    long = find_long(rows, reading, remembered)
    return widen(rows, *long) if long else rows.in_order(), long


def _measured(rows: Rows, columns: Columns) -> tuple[Rows, Columns]:
    """The rows and their values, less duplicates, empty rows and subjects with no other rows."""
    filled = ~np.all([np.isnan(values) for values in columns.values()], axis=0)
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
    rows, columns = drop_copies(rows, {n: values[rows.position] for n, values in columns.items()})
    note_repeats(rows)
    return rows, columns


def _real_extremes(rows: Rows, reading: Reading) -> list[str]:
    names = list(dict.fromkeys([*rows.table.names, rows.clock.column]))
    return require_all(reading.keep_extremes, names, "--keep-extremes")


def _screen(
    rows: Rows, columns: Columns, known: dict[str, Pair], logged: Collection[str], real: list[str]
) -> dict[str, Tally]:
    """The checks that all visits get. Codes go first, as they have the plainest remedy."""
    tallies = {name: Tally.of(values) for name, values in columns.items()}
    screening.check_codes(rows, columns, {n: t for n, t in tallies.items() if n not in real}, known)
    for name in logged:
        screening.check_positive(rows, name, columns[name])
    return tallies


def _known_range(feature: Feature) -> Pair:
    ends = [
        end for end in (feature.best, feature.worst, feature.low, feature.high) if end is not None
    ]
    return min(ends), max(ends)


def _assemble(rows: Rows, columns: Columns, schema: Schema) -> Visits:
    unit, log_slopes = np.empty((len(columns), len(rows.times))), np.zeros(len(rows.times))
    for feature, (name, values), scaled in zip(schema.features, columns.items(), unit, strict=True):
        with np.errstate(over="ignore"):
            scaled[:] = feature.to_unit(values)
        if np.fmax.reduce(scaled) > FARTHEST or np.fmin.reduce(scaled) < -FARTHEST:
            raise InputError(
                f"{name} is over a million times its range on "
                f"{rows.cite(np.abs(scaled) > FARTHEST, name)}, which no curve can follow. "
                "Correct the cells or the --range, or fit it with --log."
            )
        log_slopes += feature.log_slope(values)
    tied, ordered = order_ties(
        rows, list(unit)
    )  # on the unit scale, where a change of sign is moot
    unit[:, tied] = unit[:, ordered]
    log_jacobian = np.bincount(rows.subject, log_slopes)
    notes = tuple(rows.table.notes)
    return Visits(
        schema, rows.ids, rows.subject, rows.times, unit.T, log_jacobian, notes, rows.origins
    )
