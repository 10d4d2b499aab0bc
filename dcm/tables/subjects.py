"""Read the columns that describe subjects: covariates and events."""

import re
from collections.abc import Sequence
from itertools import compress, product

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.tables.cells import plain_number, tidy
from dcm.tables.features import Column
from dcm.tables.formulas import find_covariates
from dcm.tables.names import is_called, match
from dcm.tables.rows import Rows
from dcm.tables.schema import Event, Schema, Term, multiply, with_interactions
from dcm.tables.screening import check_codes, check_wild, find_codes
from dcm.tables.wording import counted, if_real, listed, number, option

FEWEST_SUBJECTS = 5  # in a cohort to fit
FEWEST_ALIKE = 3  # subjects with a level or a cause, so that a model holds nothing of one's own
MOST_LEVELS, MOST_CAUSES = 20, 5
FARTHEST = 10  # standard deviations from the fitted mean, past which another unit is likelier
COLLINEAR = 1e-6  # of a term's variance: room for a copy in another unit that was rounded
_NO_EVENT = (
    r"0+[a-z]*|\d*(false|no?|none|noevent|eventfree|alive|living|cens(or(ed)?)?"
    "|lost(tofollowup)?|ltfu|withdr(awn|ew))"
)
_MAY_FLAG_CENSORING = ".*(cens|cnsr|alive|living|survived|survivor|free).*"


def apply_labels(rows: Rows, schema: Schema | None) -> None:
    """Groups and statuses whose codes all have labels are read as those. Features keep codes.

    So does the status that means censored, and a model that knows no label gets codes.
    """
    table, status = rows.table, rows.event[1:]
    censored = table.reading.censored or (schema.event.censored if schema and schema.event else "0")
    for column in table.value_labels.keys() & {*rows.covariates, *status}:
        own, kept = table.value_labels[column], table.missing_numbers(column)
        kept += [float(x) for x in map(plain_number, censored) if x and column in status]
        labels = own | {code: number(code) for code in kept}
        is_known = not schema or set(map(_key, schema.levels)) & set(map(_key, own.values()))
        if is_known and table.frame[column].dropna().isin(list(labels)).all():
            table.frame[column] = table.frame[column].map(labels)


def _key(level: str) -> str:
    """Levels are the same whatever their case or final full stop, and so are 1, 1.0 and true."""
    plain = plain_number(tidy(level))
    return tidy(level).rstrip(".") if plain is None else repr(float(plain) + 0.0)


def _read_levels(rows: Rows, column: str) -> tuple[list[str], np.ndarray]:
    """The levels, numbers first; and each row's index among them, or NaN if it has none."""
    codes, _, cells = rows.table.labels(column)
    texts = [re.sub(r"^(-?\d+)[.,]0$", r"\1", text) for text in cells]
    keys = [_key(text) for text in texts]
    # Of several spellings the first in order stands, so that the order of rows does not matter.
    spelling = dict(sorted(zip(keys, texts, strict=True), reverse=True))
    present = set(keys) - set(map(_key, rows.table.blanks(column)))
    order = sorted(present, key=lambda key: (float(plain_number(key) or "inf"), key))
    rank = {key: k for k, key in enumerate(order)}
    by_row = np.array([*(rank.get(key, np.nan) for key in keys), np.nan])[codes[rows.position]]
    used = np.unique(by_row[~np.isnan(by_row)])
    index = np.where(np.isnan(by_row), np.nan, np.searchsorted(used, by_row))
    return [spelling[order[int(k)]] for k in used], index


def _recognise(
    rows: Rows, column: str, levels: list[str], index: np.ndarray, known: Sequence[str], rare: bool
) -> np.ndarray:
    """Each row's index among the `known` levels, or -1. Only `rare` ones may be unknown."""
    rank = {_key(level): k for k, level in enumerate(known)}
    found = np.array([*(rank.get(_key(level), -1) for level in levels), -1])[index]
    if (unknown := (found < 0) & (index >= 0)).any():
        unseen = listed(repr(levels[k]) for k in np.unique(index[unknown]))
        if not rare:
            raise InputError(
                f"{column} is {unseen} on {rows.cite(unknown)}, but the model only "
                f"knows {listed(known, most=MOST_LEVELS)}. Correct it, or fit again with it."
            )
        # The notes of a fit may be passed on with its model, so they do not spell the level.
        who = rows.who(np.unique(rows.subject[unknown]))
        rows.note(f"Too few share the {column} of {who} for a model to hold it.")
    return found


def read_covariates(
    rows: Rows, visits: Rows, schema: Schema | None
) -> tuple[tuple[Term, ...], np.ndarray]:
    """The terms and their scaled values, or NaN: (n, x), or (v, x) if any changes in a subject.

    `rows` are all rows of the subjects of `visits`, even those of no use as visits.
    """
    terms, blocks, n = [], [np.empty((len(rows.ids), 0))], len(rows.ids)
    for name in schema.covariates if schema else rows.covariates:
        if not (column := match(name, rows.table.names)):
            raise InputError(f"The model needs the covariate {name}. Add that column.")
        own = [term for term in schema.terms if term.column == name] if schema else []
        is_categorical = own[0].level is not None if own else _is_categorical(rows, column)
        own, values = (_categorical if is_categorical else _numeric)(rows, visits, column, own)
        if not own:
            rows.note(f"Left out {column}: fewer than {FEWEST_ALIKE} subjects differ in it.")
            continue
        if (unknown := np.unique(_owners(visits, values)[np.isnan(values[:, 0])])).size:
            rows.note(f"Took the cohort's mean for the {column} of {rows.who(unknown)}.")
        if len(values) > n:
            changes = visits.is_return & (np.abs(values - np.roll(values, 1, 0)) > 0).any(axis=1)
            count = counted(_count_subjects(visits, changes), "subject")
            rows.note(f"{column} changes from visit to visit in {count}.")
        terms += own
        blocks.append((values - [term.centre for term in own]) / own[0].scale)
    if any(len(block) > n for block in blocks):
        blocks = [block if len(block) > n else block[visits.subject] for block in blocks]
    scaled = np.hstack(blocks)
    if schema:
        terms = list(schema.terms)
    elif terms:
        _check_distinct(terms, scaled)
        terms += _interactions(rows, visits, terms, scaled)
    return tuple(terms), with_interactions(terms, scaled)


def _check_distinct(terms: list[Term], scaled: np.ndarray) -> None:
    sizes, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(np.nan_to_num(scaled).T)))
    if sizes[0] < COLLINEAR:
        tied = (term.column for term in compress(terms, np.abs(axes[:, 0]) > 1e-2))
        raise InputError(
            f"The covariates {listed(dict.fromkeys(tied))} are collinear: one follows from the "
            "rest, so their effects cannot be told apart. Remove one from --covariates."
        )


def _interactions(rows: Rows, visits: Rows, terms: list[Term], scaled: np.ndarray) -> list[Term]:
    """One for each combination of the columns' terms that adds something to those before it."""
    found: list[Term] = []
    for columns in find_covariates(rows.table.reading.covariates, rows.table.names)[1]:
        each = ([j for j, term in enumerate(terms) if term.column == x] for x in columns)
        for factors in product(*each):
            name = ":".join(terms[j].name for j in factors)
            if name in rows.covariates:
                raise InputError(f"{name} is both a column and an interaction. Rename the column.")
            known = ~np.isnan(values := multiply(terms, scaled, factors))
            before = np.nan_to_num(with_interactions(terms + found, scaled)[known])
            before, seen = np.c_[np.ones(len(before)), before], values[known]
            rest = seen - before @ np.linalg.lstsq(before, seen)[0]
            if rest @ rest > COLLINEAR * (seen @ seen):
                found.append(Term(name, None, None, *_moments(visits, values), factors=factors))
            else:
                rows.note(f"Left out {name}: in these subjects it follows from the other terms.")
    return found


def _at_visits(rows: Rows, visits: Rows, column: str, cells: np.ndarray) -> np.ndarray:
    """A value for each subject; or for each visit, if that says more.

    A blank takes the subject's previous value, or else its first.
    """
    low, high = rows.extremes(cells)
    if not (low < high).any():
        return low
    subject, times = np.r_[rows.subject, visits.subject], np.r_[rows.times, visits.times]
    values = np.r_[cells, np.full(len(visits.times), np.nan)]
    order = np.lexsort([values, times, subject])  # a visit follows the cells of its own time
    steps = [np.diff(x[order]) for x in (subject, times, values)]
    filled = pd.Series(values[order]).groupby(subject[order]).ffill()
    values[order] = filled.groupby(subject[order]).bfill()
    values = values[len(cells) :]
    if visits.table is rows.table:  # repeats of a visit may differ, as on and off a drug
        own = pd.Series(cells, rows.position)[visits.position].to_numpy()
        values = np.where(np.isnan(own), values, own)
    elif (clash := np.flatnonzero((steps[0] == 0) & (steps[1] == 0) & (steps[2] > 0))).size:
        raise InputError(
            f"{column} differs between the measurements of one visit, on "
            f"{rows.cite(np.sort(order[clash[0] : clash[0] + 2]))}. Give each visit one value."
        )
    low, high = visits.extremes(values)
    return values if (low < high).any() else low


def _owners(visits: Rows, values: np.ndarray) -> np.ndarray:
    """The subject of each value that `_at_visits` gives."""
    return visits.subject if len(values) > len(visits.ids) else np.arange(len(values))


def _count_subjects(visits: Rows, chosen: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(_owners(visits, chosen)[chosen])))


def _moments(visits: Rows, values: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation. Each subject counts once, however many visits it has."""
    owners, seen = _owners(visits, values)[~np.isnan(values)], values[~np.isnan(values)]
    weights = 1 / np.bincount(owners)[owners]
    mean = np.average(seen, weights=weights)
    return float(mean), float(np.sqrt(np.average((seen - mean) ** 2, weights=weights)))


def _is_categorical(rows: Rows, column: str) -> bool:
    """Distinct cells decide, so that groups such as <60 and >=60 are not read as numbers."""
    dtype = rows.table.frame[column].dtype
    if dtype.kind in "iuf" or dtype == "category":
        return dtype.kind not in "iuf"
    texts = set(map(tidy, rows.table.factorize(column)[1][:500])) - rows.table.blanks(column)
    words = [text for text in texts if text.isalpha() or not plain_number(text.rstrip(" %"))]
    return 2 * len(words) >= len(texts) > 0


def _check_varies(column: str, n_values: int) -> None:
    if n_values < 2:
        fault = "constant" if n_values else "empty"
        raise InputError(f"{column} is {fault}, so it has no effect. Remove it from --covariates.")


def _numeric(
    rows: Rows, visits: Rows, name: str, terms: list[Term]
) -> tuple[list[Term], np.ndarray]:
    cells = Column.read(rows, name, is_feature=False).values
    values = _at_visits(rows, visits, name, cells)
    is_repeat = pd.DataFrame({"subject": rows.subject, "cell": cells}).duplicated().to_numpy()
    first = ~is_repeat & ~np.isnan(cells)
    column = Column(rows[first], name, seen := cells[first])  # each subject's values, once each
    if not terms:
        used = values[~np.isnan(values)]
        is_constant = used.size and np.ptp(used) <= 1e-12 * max(np.abs(used).max(), 1e-88)
        _check_varies(name, 1 if is_constant else used.size)
        check_codes([column], {})
        check_wild(column, log=False)
        usual = column.tally.levels[column.tally.counts.argmax()]
        if _count_subjects(visits, np.abs(values - usual) > 0) < FEWEST_ALIKE:
            return [], values
        return [Term(name, None, None, *_moments(visits, values))], values[:, None]
    centre, scale, lower = terms[0].centre, terms[0].scale, terms[0].lower_code
    far = np.abs(seen - centre) > FARTHEST * scale
    if lower is not None:
        far = ~np.isin(seen, [lower, lower + 1])
    elif far.sum() <= len(seen) / FARTHEST**2:
        # A skewed tail lies far out in the fitted data too, but holds no more subjects than this.
        far &= np.isin(seen, find_codes(column, (centre - 4 * scale, centre + 4 * scale)))
    fault = f"but had mean {centre:.3g} and SD {scale:.3g} in the fit. Check its unit and coding"
    column.refuse(far, fault)
    return terms, values[:, None]


def _categorical(
    rows: Rows, visits: Rows, column: str, terms: list[Term]
) -> tuple[list[Term], np.ndarray]:
    levels, cells = _read_levels(rows, column)
    if terms:
        known = [str(terms[0].reference), *(str(term.level) for term in terms)]
        has_rare = terms[0].has_rare
    else:
        if len(levels) > MOST_LEVELS:
            raise InputError(
                f"{column} has {len(levels):,} levels ({listed(levels, most=3)}), and a covariate "
                f"may have {MOST_LEVELS}. Group them, or write it as numbers."
            )
        index = _at_visits(rows, visits, column, cells)
        counts = np.array([_count_subjects(visits, index == k) for k in range(len(levels))])
        _check_varies(column, int(np.count_nonzero(counts)))
        common = list(compress(levels, counts >= FEWEST_ALIKE))
        if len(common) < 2:
            return [], index
        reference, has_rare = levels[counts.argmax()], len(common) < len(levels)
        known = [reference, *(x for x in common if x != reference)]
        rows.note(f"{column} is categorical: {listed(known[1:])} against {reference}.")
    found = _recognise(rows, column, levels, _whole(cells), known, has_rare)
    index = _at_visits(rows, visits, column, np.where(found < 0, np.nan, found))[:, None]
    values = np.where(np.isnan(index), np.nan, index == np.arange(1, len(known)))
    return terms or [
        Term(column, level, known[0], _moments(visits, own)[0], 1.0, has_rare)
        for level, own in zip(known[1:], values.T, strict=True)
    ], values


def _whole(index: np.ndarray) -> np.ndarray:
    return np.nan_to_num(index, nan=-1).astype(int)


def read_events(
    rows: Rows, visits: Rows, schema: Schema | None
) -> tuple[Event | None, np.ndarray | None]:
    """`rows` are all rows of the subjects of `visits`, even those of no use as visits."""
    event = schema.event if schema else None
    if not (rows.event or event):
        return None, None
    first, last = visits.extremes(visits.times)
    if event and not rows.event:
        rows.note(f"With no {event.status}, each subject is free of the event at its last visit.")
        return event, np.c_[last, np.zeros(len(last))]
    if event and len(rows.event) == 1:
        raise InputError(
            f"The model's event needs both {event.time} and {event.status}, but the table has "
            f"only {rows.event[0]}. Add the other column, or remove this one."
        )
    column = rows.event[0]
    event, cause = _read_causes(rows, event)
    times = rows.per_subject(column, rows.clock.read(rows.table, column)[rows.position])
    times = times if visits.origins is None else rows.clock.age(times, visits.origins)
    if not rows.table.keeps(column):
        _check_event_times(rows, times, first, last, schema)
    if not schema and np.isnan(times[cause > 0]).mean() > 0.5:
        raise InputError(f"{column} is missing for most subjects with an event. Fill it in.")
    if (unknown := np.isnan(times) | (cause < 0)).any():
        rows.note(f"No event time or status for {rows.who(unknown)}: censored at the last visit.")
        times, cause = np.where(unknown, last, times), np.where(unknown, 0, cause)
    early = (cause == 0) & (times < last)
    if (moved := early & (last - times > 1e-9 * np.abs(last))).any():
        rows.note(f"{column} is before the last visit of {rows.who(moved)}: censored at the visit.")
    if (prevalent := (cause > 0) & (times <= first)).any():
        count = counted(prevalent.sum(), "event")
        rows.note(f"{count} came at or before the first visit ({rows.who(prevalent)}).")
    return event, np.c_[np.where(early, last, times), cause]


def _read_causes(rows: Rows, event: Event | None) -> tuple[Event, np.ndarray]:
    """Each subject's cause, from 1; 0 if censored, and -1 if not known."""
    column, asked = rows.event[1], rows.table.reading.censored
    levels, cells = _read_levels(rows, column)
    index = _whole(rows.per_subject(column, cells))
    is_cdisc = is_called(column, "cnsr")  # where 0 is the event
    marks = tuple(asked or (event.censored if event else ["1" if is_cdisc else "0"]))

    def is_censored(level: str) -> bool:
        if {_key(level), _key(re.split("[:= ]", level)[0])} & set(map(_key, marks)):
            return True
        if asked or (event and _key(level) in map(_key, event.causes)):
            return False
        return _key(level) != _key("0") if is_cdisc else is_called(level, _NO_EVENT)

    censored = np.array([*map(is_censored, levels), False])[index]
    # A blank is a mark only where there is no other, and it is too common to be an omission.
    if not (event or censored.any()) and (index < 0).sum() >= max(FEWEST_ALIKE, len(index) / 10):
        censored = index < 0
        rows.note(f"Took a blank {column} as censored, for {counted(censored.sum(), 'subject')}.")
    index = np.where(censored, -1, index)
    if not event:
        counts = np.bincount(index + 1, minlength=len(levels) + 1)[1:].tolist()
        causes = {level: n for level, n in zip(levels, counts, strict=True) if n}
        _check_causes(rows, levels, index, causes, int(censored.sum()))
        common = tuple(level for level, n in causes.items() if n >= FEWEST_ALIKE)
        event = Event(rows.event[0], column, common, marks, len(common) < len(causes))
        shares = listed(f"{causes[level]:,} with {level}" for level in common)
        rows.note(f"Subjects by {column}: {shares}; {censored.sum():,} censored.")
    known = [marks[0], *event.causes]
    found = np.empty_like(index)
    found[rows.subject] = _recognise(
        rows, column, levels, index[rows.subject], known, event.has_rare
    )
    return event, np.where(censored | (index >= 0), np.maximum(found, 0), -1)


def _check_causes(
    rows: Rows, levels: list[str], index: np.ndarray, causes: dict[str, int], n_censored: int
) -> None:
    column, asked = rows.event[1], rows.table.reading.censored
    if len(causes) > MOST_CAUSES:
        raise InputError(
            f"{column} has {len(causes):,} causes ({listed(causes, most=3)}), and the limit is "
            f"{MOST_CAUSES}. Group them, and check that --event names the time and then the status."
        )
    if codes := [name for name in causes if name.startswith("-") or name in ("99", "999")]:
        where = rows.cite(index[rows.subject] == levels.index(codes[0]))
        raise InputError(
            f"{column} is {codes[0]} on {where}, which looks like a code for a missing "
            f"value. Pass {option('--missing', codes[0])}, or number the causes from 1."
        )
    remedy = f"Say which of {listed(levels)} means censored, with --censored STATUS"
    if max(causes.values(), default=0) < FEWEST_ALIKE:
        raise InputError(
            f"A fit needs at least {FEWEST_ALIKE} events of one cause, and {column} has fewer. "
            f"{remedy}, or leave out --event."
        )
    if not (n_censored or "0" in asked or rows.table.keeps(column)):
        raise InputError(
            f"{column} marks no subject as censored. {remedy}. If every subject had an event, pass "
            "--censored 0."
        )
    is_flag = any(is_called(cause, "1|true|y|yes") for cause in causes)
    if is_flag and is_called(column, _MAY_FLAG_CENSORING) and not asked:
        raise InputError(f"By its name, {column} may flag those who had no event. {remedy}.")


def _check_event_times(
    rows: Rows, times: np.ndarray, first: np.ndarray, last: np.ndarray, schema: Schema | None
) -> None:
    """Follow-up may go on long after the last visit, but it hardly ends before the first."""
    low, high, column = first.min(), last.max(), rows.event[0]
    if schema and schema.first_time is not None and schema.last_time is not None:
        low, high = min(low, schema.first_time), max(high, schema.last_time)
    off = (times < low - (high - low)) | (times > high + 5 * (high - low))
    if not off.any() and (n_known := np.isfinite(times).sum()) >= 5:
        # In a larger unit, or from another origin, follow-up would seem to end as it begins.
        followed = (last > first) & np.isfinite(times)
        brief = followed & (times - first < 0.15 * (last - first))
        if (times < first).sum() > n_known / 2 or brief.sum() > max(4, 0.9 * followed.sum()):
            off = brief | (times < first)
    if off.any():
        raise InputError(
            f"{column} puts the event or censoring at {rows.clock.name} {times[off][0]:g} on "
            f"{rows.cite(off[rows.subject])}, but the visits run from {low:g} to {high:g}. Give it "
            f"in the unit and from the origin of {rows.clock.column}. {if_real(column)}"
        )
