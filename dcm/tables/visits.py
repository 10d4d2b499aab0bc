"""Read a cohort to fit, new visits for a fitted model, or the times to forecast at."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.options.reading import Pair, Reading
from dcm.tables import scales, screening
from dcm.tables.features import Column, choose_features, measured, model_features, order_ties
from dcm.tables.layout import by_visit, from_wide
from dcm.tables.names import by_feature, first_called, require_all
from dcm.tables.rows import Rows, find_roles, read_rows
from dcm.tables.schema import Schema, Times, Visits
from dcm.tables.sources import Data, load
from dcm.tables.subjects import FEWEST_SUBJECTS, apply_labels, read_covariates, read_events
from dcm.tables.wording import counted, listed, option


def read_visits(data: Data, reading: Reading) -> Visits:
    """Read and check a cohort, and settle its features and their scales."""
    source = _read(data, reading)
    rows, long = by_visit(source, None)
    _check_cohort(rows)
    source, rows, columns = _measure(source, rows, choose_features(rows))
    _check_cohort(rows)

    names = [x.name for x in columns]
    logged = require_all(reading.log, names, "--log", "feature")
    ranges = by_feature(reading.ranges, names, "--range")
    known = {name: (min(ends), max(ends)) for name, ends in ranges.items()}
    if faulty := [name for name in logged if name in known and known[name][0] <= 0]:
        raise InputError(f"{faulty[0]} is on a log scale, so its --range must be above 0.")
    screening.check_times(rows)
    _check_cells(columns, known, logged)
    robust = [x for x, kind in scales.named_outcomes(reading, names).items() if kind == "student"]
    for x in columns:
        screening.check_values(x, known.get(x.name), x.name in logged, x.name in robust)

    clock = rows.clock
    first_time, last_time = scales.rounded_ends(rows.times.min(), rows.times.max())
    schema = Schema(
        id=rows.id_column,
        time=clock.name,
        features=scales.settle_features(rows, columns, ranges, logged),
        missing=tuple(map(str, reading.missing)),
        long=long,
        wide=rows.table.reading.wide,
        visit_time=clock.column if clock.origin else None,
        birth_date=clock.birth_date,
        entry_age=clock.entry_age,
        time_unit=clock.unit,
        running_age=clock.running_age,
        first_time=first_time,
        last_time=last_time,
    )
    _note_coverage(rows, columns)
    return scales.settle_growth(_assemble(source, columns, schema, is_fitted=False))


def read_new_visits(
    data: Data, schema: Schema, reading: Reading, *, keep_empty: bool = False
) -> Visits:
    """Read any number of visits by the model's names, and check that they are on its scales.

    With `keep_empty`, a subject with no value or no time keeps one row, which is wholly missing.
    """
    source = _read(data, reading, schema)
    untimed = np.isnan(source.extremes(source.times)[0]) & keep_empty
    if not untimed.all():  # otherwise the column is at fault
        start = schema.first_time or np.nanmin(source.times)
        source = replace(source, times=np.where(untimed[source.subject], start, source.times))
    rows, long = by_visit(source, schema)
    columns = model_features(rows, schema, bool(long))
    columns = [x.without(untimed[rows.subject]) for x in columns]
    source, rows, columns = _measure(source, rows, columns, keep_empty)
    screening.check_new_times(rows, schema, forecast=False)
    pairs = list(zip(columns, schema.features, strict=True))
    known = {x.name: feature.known_range for x, feature in pairs}
    _check_cells(columns, known, [x.name for x, feature in pairs if feature.log])
    for column, feature in pairs:
        if not feature.levels:
            screening.check_on_scale(column, feature)
    return _assemble(source, columns, schema, is_fitted=True)


def read_times(at: Data, schema: Schema, reading: Reading, visits: Visits | None = None) -> Times:
    """Read the ids and times to forecast at. `visits` supplies origins and the order of dates."""
    if visits is not None and visits.origins is not None:  # the times need not repeat them
        reading = replace(reading, entry_age=None, birth_date=None, time_unit=None)
    rows = _read(at, replace(reading, ignore=(), wide=False), schema, visits)
    column = rows.clock.column
    if (untimed := np.isnan(rows.times)).any():
        raise InputError(
            f"{' or '.join(filter(None, [column, rows.clock.origin]))} is missing on "
            f"{rows.cite(untimed)} of the times to forecast at. Fill it in, or remove the row."
        )
    notes = tuple(screening.check_new_times(rows, schema, forecast=True))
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


def _read(
    data: Data, reading: Reading, schema: Schema | None = None, known: Visits | None = None
) -> Rows:
    if schema:
        settled = reading.features, reading.ranges, reading.log, reading.outcome, reading.covariates
        if any(settled):
            raise InputError(
                "The model sets the features and covariates. Leave out --features, --range, --log, "
                "--outcome and --covariates."
            )
        if reading.event and not schema.event:
            raise InputError("The model was fitted with no event. Leave out --event.")
        reading = replace(reading, missing=(*schema.missing, *reading.missing))
    table = from_wide(load(data, reading, find_roles(reading, schema)), schema)
    table.date_order = known.date_order if known else None
    rows = read_rows(table, schema, isinstance(data, pd.DataFrame), known)
    # A column plays one part, though the age at entry may be a covariate as well.
    for flag, names in (("--covariates", rows.covariates), ("--event", rows.event)):
        for name in [n for n in names if n in (rows.id_column, rows.clock.column, rows.clock.name)]:
            raise InputError(f"{name} names the visits' ids or times. Remove it from {flag}.")
    for name in sorted(set(rows.covariates) & set(rows.event)):
        raise InputError(f"{name} is in both --covariates and --event. Remove it from one.")
    apply_labels(rows, schema)
    return rows


def _measure(
    source: Rows, rows: Rows, columns: list[Column], keep_empty: bool = False
) -> tuple[Rows, Rows, list[Column]]:
    """The source's rows, the visits and their values, for the subjects that have a value."""
    names = dict.fromkeys(rows.table.names + source.table.names)
    require_all(rows.table.reading.keep_extremes, names, "--keep-extremes")
    columns = measured(rows, columns, keep_empty)
    present = np.bincount(columns[0].rows.subject, minlength=len(rows.ids)) > 0
    if len(absent := rows.ids[~present]):
        rows.note(
            f"Left out {counted(len(absent), 'subject')} with no usable visit: {listed(absent)}."
        )
        rows = columns[0].rows.of(present)
        columns = [replace(x, rows=rows) for x in columns]
    return source.of(present), columns[0].rows, columns


def _check_cohort(rows: Rows) -> None:
    if (n_subjects := np.count_nonzero(~rows.is_return)) < FEWEST_SUBJECTS:
        raise InputError(
            f"Too few subjects: {n_subjects}, where a fit needs at least {FEWEST_SUBJECTS}. Check "
            f"that {rows.id_column} holds the ids (--id), or use personalize with a fitted model."
        )
    if not (rows.is_return & ~rows.is_repeat).any():
        remedy = (
            f"If {rows.clock.column} is the age at entry, pass "
            f"{option('--entry-age', rows.clock.column)} and name the time since entry with --time"
            if rows.is_return.any()
            else f"Check that {rows.id_column} holds the ids (--id). If each row holds all of a "
            "subject's visits, pass --wide"
        )
        raise InputError(f"No subject has two visits at different times, to give a pace. {remedy}.")


def _check_cells(columns: list[Column], known: dict[str, Pair], logged: Collection[str]) -> None:
    """Codes go first, as they have the plainest remedy."""
    screening.check_codes(columns, known)
    for x in (x for x in columns if x.name in logged and (x.values <= 0).any()):
        raise InputError(
            f"{x.cite(x.values <= 0)}, but its log scale needs values above 0. Correct them, "
            "declare them with --missing, or fit without --log for this feature."
        )


def _note_coverage(rows: Rows, columns: list[Column]) -> None:
    missing = {x.name: len(x.values) - int(x.tally.counts.sum()) for x in columns}
    if total := sum(missing.values()):
        counts = (f"{count:,} in {name}" for name, count in missing.items() if count)
        rows.note(f"{counted(total, 'missing value')}: {listed(counts)}.")
    if single := np.count_nonzero(np.bincount(rows.subject) == 1):
        rows.note(f"{counted(single, 'single-visit subject')}; all {len(rows.ids):,} are used.")
    age = first_called(
        rows.other_columns, "age((at)?(entry|baseline|bl|init))?|(entry|baseline)age"
    )
    if age and not rows.clock.origin and (rows.times[~rows.is_return] == 0).mean() > 0.5:
        flags = f"{option('--entry-age', age)} and --time-unit"
        rows.note(f"{rows.clock.column} counts from entry. To fit on age instead, pass {flags}.")


def _assemble(source: Rows, columns: list[Column], schema: Schema, is_fitted: bool) -> Visits:
    rows, model = columns[0].rows, schema if is_fitted else None
    unit = np.empty((len(columns), len(rows.times)))
    side = np.zeros(unit.shape, np.int8)
    with np.errstate(over="ignore"):
        for k, (column, feature) in enumerate(zip(columns, schema.features, strict=True)):
            unit[k], side[k] = scales.on_unit_scale(column, feature)
    terms, scaled = read_covariates(source, rows, model)
    varies = len(scaled) > len(rows.ids)
    # On the unit scale, where signs are moot.
    tied, ordered = order_ties(rows, [*unit, *side, *(scaled.T if varies else ())])
    unit[:, tied], side[:, tied] = unit[:, ordered], side[:, ordered]
    if varies:
        scaled[tied] = scaled[ordered]
    covariates = scaled[~rows.is_return] if varies else scaled
    is_censored = side.any() or any(feature.bounds for feature in schema.features)
    event, events = read_events(source, rows, model)
    return Visits(
        model or replace(schema, terms=terms, event=event),
        rows.ids,
        rows.subject,
        rows.times,
        unit.T,
        tuple(dict.fromkeys(rows.table.notes)),
        rows.origins,
        side.T if is_censored else None,
        np.nan_to_num(covariates),
        events,
        np.isnan(covariates),
        source.table.date_order,
        np.nan_to_num(scaled) if varies else None,
    )
