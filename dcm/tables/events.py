"""Read each subject's time of an event or of censoring, and its cause."""

import numpy as np

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables.names import fold
from dcm.tables.rows import Rows
from dcm.tables.schema import Event, Schema
from dcm.tables.screening import if_real
from dcm.tables.subjects import level_key, per_subject, read_levels
from dcm.tables.wording import counted, listed

FLAG = "--event"
MOST_CAUSES = 5
_CENSORED = frozenset(
    map(level_key, ["0", "censored", "censor", "cens", "no", "n", "none", "no event", "alive"])
)


def read_events(
    source: Rows, visits: Rows, reading: Reading, schema: Schema | None = None
) -> tuple[Event | None, np.ndarray | None]:
    """`source` has all rows of the subjects of `visits`. `schema` is a fitted model's."""
    known = schema.event if schema else None
    first, last = visits.times[~visits.is_return], visits.times[~np.roll(visits.is_return, -1)]
    if not source.event:
        if not known:
            return None, None
        source.note(
            f"With no {known.time} and {known.status}, each subject counts as free of the event "
            "up to its last visit."
        )
        return known, np.c_[last, np.zeros(len(last))]

    time_column, status_column = source.event
    causes, cause = _read_causes(source, status_column, reading, known)
    by_row = source.clock.read_event(source.table, time_column, reading)
    times = per_subject(source, time_column, by_row, FLAG)
    if visits.origins is not None:
        times = source.clock.age(times, visits.origins)
    if fold(time_column) not in map(fold, reading.keep_extremes):
        _check_clock(source, times, first, last, schema)

    early = (cause == 0) & (times < last)
    if (moved := early & (last - times > 1e-9 * np.abs(last))).any():
        source.note(
            f"{time_column} is before the last visit of {counted(int(moved.sum()), 'subject')} "
            f"with no event ({_who(source, moved)}): censored at that visit instead."
        )
    if (prevalent := (cause > 0) & (times <= first)).any():
        source.note(
            f"The event is at or before the first visit of "
            f"{counted(int(prevalent.sum()), 'subject')} ({_who(source, prevalent)})."
        )
    event = known or Event(time_column, status_column, causes)
    return event, np.c_[np.where(early, last, times), cause]


def _read_causes(
    rows: Rows, column: str, reading: Reading, known: Event | None
) -> tuple[tuple[str, ...], np.ndarray]:
    levels, index = read_levels(rows, column, reading, FLAG, blank="")
    found = [level for level in levels if level and level_key(level) not in _CENSORED]
    if "" in levels:
        blank = index == levels.index("")
        # Where others are marked as censored, a blank is an unknown status and not another mark.
        if len(found) + 1 < len(levels):
            raise InputError(
                f"{column} is missing on {rows.cite(blank[rows.subject])}. Write 0 for a subject "
                "with no event, or remove the subject."
            )
        rows.note(f"Took a blank {column} as censored, for {counted(int(blank.sum()), 'subject')}.")
    causes = known.causes if known else tuple(found)
    numbers = {level_key(cause): k + 1 for k, cause in enumerate(causes)}
    if unseen := [level for level in found if level_key(level) not in numbers]:
        where = rows.cite(np.isin(levels, unseen)[index][rows.subject])
        raise InputError(
            f"{column} is {listed(map(repr, unseen))} on {where}, but the model only knows 0 "
            f"(censored) and {listed(causes)}. Correct it, or fit again with that cause."
        )
    cause = np.array([numbers.get(level_key(level), 0) for level in levels])[index]
    if not known:
        _check_causes(rows, column, causes, cause)
    return causes, cause


def _check_causes(rows: Rows, column: str, causes: tuple[str, ...], cause: np.ndarray) -> None:
    if not causes:
        raise InputError(
            f"{column} marks every subject as censored, and a fit needs at least one event. Check "
            f"the column, or leave out {FLAG}."
        )
    if len(causes) > MOST_CAUSES:
        raise InputError(
            f"{column} has {len(causes):,} causes ({listed(causes, most=3)}), and the limit is "
            f"{MOST_CAUSES}. Group them, and check that {FLAG} names the time and then the status."
        )
    if codes := [name for name in causes if name.startswith("-") or name in ("99", "999")]:
        raise InputError(
            f"{column} is {listed(codes)} on "
            f"{rows.cite(np.isin(['', *causes], codes)[cause][rows.subject])}, which looks like a "
            "code for a missing value. Write 0 if censored, and number the causes from 1."
        )
    censored, *counts = np.bincount(cause)
    events = listed(f"{count:,} with {name}" for name, count in zip(causes, counts, strict=True))
    doubt = "" if censored else " If a status stands for censoring, write it as 0."
    rows.note(f"Subjects by {column}: {events}; {censored:,} censored.{doubt}")


def _check_clock(
    rows: Rows, times: np.ndarray, first: np.ndarray, last: np.ndarray, schema: Schema | None
) -> None:
    """Follow-up may go on long after the last visit, but it hardly ends before the first."""
    low, high = first.min(), last.max()
    if schema and schema.first_time is not None and schema.last_time is not None:
        low, high = min(low, schema.first_time), max(high, schema.last_time)
    off = (times < low - (high - low)) | (times > high + 5 * (high - low))
    if not off.any() and len(times) >= 5:
        # In a larger unit, or from another origin, follow-up would seem to end as it begins.
        followed = last > first
        brief = followed & (times - first < 0.15 * (last - first))
        if (times < first).mean() > 0.5 or brief.sum() > max(4, 0.9 * followed.sum()):
            off = brief | (times < first)
    column = rows.event[0]
    if off.any():
        raise InputError(
            f"{column} puts the event or censoring at {rows.clock.name} {times[off][0]:g} on "
            f"{rows.cite(off[rows.subject])}, but the visits run from {low:g} to {high:g}. Give it "
            f"in the unit and from the origin of {rows.clock.column}. {if_real(column)}"
        )


def _who(rows: Rows, subjects: np.ndarray) -> str:
    return listed(rows.ids[subjects], int(subjects.sum()), most=4)
