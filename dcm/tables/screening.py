"""Refuse values and times that would spoil a fit unseen, and note the doubtful ones."""

from itertools import islice

import numpy as np

from dcm.errors import InputError
from dcm.options.reading import Pair
from dcm.tables.extremes import Tally, fences, fences_around, find_codes
from dcm.tables.features import Columns
from dcm.tables.rows import Rows
from dcm.tables.schema import Feature, Schema
from dcm.tables.wording import listed, number, option


def check_codes(
    rows: Rows, columns: Columns, tallies: dict[str, Tally], known: dict[str, Pair]
) -> None:
    """One message for all of the columns in `tallies`, since they tend to share their codes."""
    found = {name: find_codes(tally, known.get(name)) for name, tally in tallies.items()}
    found = {name: codes for name, codes in found.items() if codes}
    if found:
        codes = [f"{code:.7g}" for code in sorted(set().union(*found.values()))]
        flags = " ".join(option("--missing", code) for code in codes)
        places = (
            f"{name} on {rows.table.cite(rows.position[np.isin(columns[name], own)], name)}"
            for name, own in found.items()
        )
        raise InputError(
            f"{listed(codes)} {'look' if codes[1:] else 'looks'} like a code for a missing value, "
            f"in {'; '.join(islice(places, 8))}. If so, pass {flags}. " + if_real(",".join(found))
        )


def check_positive(rows: Rows, name: str, values: np.ndarray) -> None:
    if (faulty := values <= 0).any():
        raise InputError(
            f"{cited_cells(rows, name, values, faulty)}, but its log scale needs values above 0. "
            "Correct them, declare them with --missing, or fit without --log for this feature."
        )


def check_wild(rows: Rows, name: str, values: np.ndarray, tally: Tally, log: bool) -> None:
    """For a feature with no declared range."""
    fractions, between, large = np.diff(np.searchsorted(tally.levels, [0, 1.1, 4, np.inf])).tolist()
    if min(fractions, large) >= max(10, 5 * between):
        rows.note(f"{name} has values up to 1 and others over 4, but few between. Check its unit.")
    scale = np.log if log else np.asarray
    tally, scaled = Tally(scale(tally.levels), tally.counts), scale(values)
    doubtful = fences(tally, 1, 3)
    if doubtful == (tally.levels[0], tally.levels[-1]):
        return
    if (wild := _outside(scaled, fences(tally, 3, 10))).any():
        raise InputError(
            f"{cited_cells(rows, name, values, wild)}, far from its other values "
            f"({_span(values[~wild])}). Correct it, or declare it with --missing. {if_real(name)}"
        )
    far = _outside(scaled, doubtful)
    rows.note(
        f"{cited_cells(rows, name, values, far)}, apart from the rest ({_span(values[~far])})."
    )


def check_range(
    rows: Rows,
    name: str,
    values: np.ndarray,
    tally: Tally,
    known: Pair,
    slack: float,
    whose: str,
    robust: bool,
) -> None:
    """Noise may carry values past the `known` range: by a gap of up to `slack` times its width.

    A `robust` outcome expects outliers, so only a column on another scale is refused.
    """
    margin = 2 * slack * (known[1] - known[0])
    ends = (known[0] - margin, known[1] + margin)
    if tally.counts[_outside(tally.levels, ends)].sum() <= 0.25 * tally.counts.sum():
        ends = (-np.inf, np.inf) if robust else fences_around(tally, known, slack)
    if _outside(tally.levels, ends).any():
        raise InputError(
            f"{cited_cells(rows, name, values, _outside(values, ends))}, outside {whose} range "
            f"({_span(np.array(known))}). Check the scale, correct the cells or declare them with "
            f"--missing. {if_real(name)}"
        )


def check_on_scale(
    rows: Rows, name: str, values: np.ndarray, tally: Tally, known: Pair, feature: Feature
) -> None:
    """For new visits. With no declared range, `known` is only what one cohort happened to show."""
    slack = 10.0 if feature.log else 0.5 if feature.declared else 1.0
    check_range(
        rows, name, values, tally, known, slack, "the model's", feature.outcome == "student"
    )
    # Scores divided by their maximum fall inside the model's range, at one end of it.
    fractions = np.count_nonzero(tally.levels % 1)
    if abs(feature.median or 0) >= 5 and fractions >= 3 and np.abs(tally.levels).max() <= 1.2:
        raise InputError(
            f"{name} runs from {_span(tally.levels)}, but was typically {feature.median:g} in the "
            f"model's data. Give it on the model's scale. {if_real(name)}"
        )


def check_times(rows: Rows) -> None:
    """Rows are in order of subject and time."""
    tally, name = Tally.of(rows.times), rows.clock.name
    wild = _outside(rows.times, fences(tally, 1.5))
    n_wild, visits = (
        np.bincount(rows.subject[wild], minlength=len(rows.ids)),
        np.bincount(rows.subject),
    )
    if 0 < np.count_nonzero(n_wild) < 0.75 * len(visits):  # what most subjects have is the schedule
        # A subject who is unusually young at every visit is likelier to be real than one visit is.
        throughout = ((n_wild == visits) & (visits > 1))[rows.subject]
        slips = wild & ~throughout & ((wild.sum() <= max(2, 0.02 * len(wild))) | (rows.times <= 0))
        if (faulty := slips | _outside(rows.times, fences(tally, 5))).any():
            raise InputError(
                f"{cited_cells(rows, name, rows.times, faulty)}, far from the other visits "
                f"({_span(rows.times[~wild])}). Correct it, leave it blank or declare it with "
                f"--missing. {if_real(rows.clock.column)}"
            )
        rows.note(f"{cited_cells(rows, name, rows.times, wild)}, far from the other visits.")
    waits = np.diff(rows.times) * rows.is_return[1:]
    if np.count_nonzero(waits) >= 50:
        long = np.flatnonzero(waits > 6 * np.quantile(waits[waits > 0], 0.98))
        if long.size:
            rows.note(
                f"Check {name} on {rows.cite(np.union1d(long, long + 1))}: these visits are much "
                "further apart than is usual in this cohort."
            )


def times_off_clock(rows: Rows, schema: Schema) -> np.ndarray:
    """The rows whose times are far from all of those that the model was fitted on."""
    if schema.first_time is None or schema.last_time is None:
        return np.zeros(len(rows.times), bool)
    first, last = schema.first_time, schema.last_time
    reach = 1.5 * (last - first)
    # The second terms leave room around a cohort whose ages were narrow.
    return _outside(rows.times, (min(first - reach, first / 2), max(last + reach, 2 * last)))


def check_forecast_times(rows: Rows, schema: Schema, real: bool) -> list[str]:
    """A forecast may reach far ahead, and gets a note. Months for years go ten times as far."""
    if not (off := times_off_clock(rows, schema)).any():
        return []
    assert schema.first_time is not None and schema.last_time is not None
    first, last = schema.first_time, schema.last_time
    is_ahead = (rows.times > last) & (rows.times <= 10 * max(first, last - first))
    if not real and (off & ~is_ahead).all():
        raise refuse_times(rows, schema, off)
    return [
        f"{cited_cells(rows, rows.clock.name, rows.times, off)} of the times to forecast at, far "
        f"from the fitted visits ({first:g} to {last:g}). Check the unit; those forecasts rest on "
        "the curves' shape alone."
    ]


def refuse_times(rows: Rows, schema: Schema, faulty: np.ndarray) -> InputError:
    return InputError(
        f"{cited_cells(rows, rows.clock.name, rows.times, faulty)}, but the model's {schema.time} "
        f"runs from about {schema.first_time:g} to {schema.last_time:g}. Use the same unit and "
        f"origin. {if_real(rows.clock.column)}"
    )


def _outside(values: np.ndarray, ends: Pair) -> np.ndarray:
    return (values < ends[0]) | (values > ends[1])


def _span(values: np.ndarray) -> str:
    return f"{np.nanmin(values):g} to {np.nanmax(values):g}"


def cited_cells(rows: Rows, name: str, values: np.ndarray, chosen: np.ndarray) -> str:
    in_file_order = values[chosen][np.argsort(rows.position[chosen])]
    distinct = list(dict.fromkeys(in_file_order.tolist()))
    return (
        f"{name} is {listed(map(number, distinct), len(distinct), 4)} on {rows.cite(chosen, name)}"
    )


def if_real(names: str) -> str:
    return f"If the values are real, pass {option('--keep-extremes', names)}."
