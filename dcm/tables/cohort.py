"""Whether a cohort is enough to fit, and notes on how well it covers its features."""

from collections.abc import Sequence

import numpy as np

from dcm.errors import InputError
from dcm.tables.extremes import Tally
from dcm.tables.names import TIME, is_called
from dcm.tables.rows import Rows
from dcm.tables.schema import Feature
from dcm.tables.wording import counted, listed, number, option

FEWEST_SUBJECTS = 5


def check_cohort(rows: Rows) -> None:
    """Rows are in order of subject and time."""
    n_subjects = np.count_nonzero(~rows.is_return)
    if n_subjects < FEWEST_SUBJECTS:
        raise InputError(
            f"Too few subjects: {n_subjects}, where a fit needs at least {FEWEST_SUBJECTS}. Check "
            f"that {rows.id_column} holds the ids (--id), or use personalize with a fitted model."
        )
    if (rows.is_return & ~rows.is_repeat).any():
        return
    column = rows.clock.column
    remedy = (
        f"{column} never changes within a subject. If it is the age at entry, pass "
        f"{option('--entry-age', column)} and name the time since entry with --time."
        if rows.is_return.any()
        else f"Give one row per visit, and check that {rows.id_column} holds the ids (--id)."
    )
    raise InputError(
        f"No subject has two visits at different times, so no pace can be fitted. {remedy}"
    )


def note_coverage(rows: Rows, features: Sequence[Feature], tallies: dict[str, Tally]) -> None:
    missing = {name: len(rows.times) - int(tally.counts.sum()) for name, tally in tallies.items()}
    if total := sum(missing.values()):
        counts = (f"{count:,} in {name}" for name, count in missing.items() if count)
        rows.note(f"{counted(total, 'missing value')}: {listed(counts)}.")
    visits = np.bincount(rows.subject)
    if single := int((visits == 1).sum()):
        rows.note(
            f"{counted(single, 'single-visit subject')}; all {len(visits):,} subjects are used."
        )
    for feature in features:
        _note_bounds(rows, feature, tallies[feature.name])
    _note_time_since_entry(rows, np.cumsum(visits) - visits)


def _note_bounds(rows: Rows, feature: Feature, tally: Tally) -> None:
    levels, shares = tally.levels, tally.counts / tally.counts.sum()
    for end, bound in ((-1, "ceiling"), (0, "floor")):
        piled = len(levels) > 7 and tally.counts[end] >= 5 and shares[end] >= 0.05
        if levels[end] == getattr(feature, bound) or (piled and not feature.levels):
            share, level = f"{shares[end]:.{int(shares[end] < 0.01)}%}", number(levels[end])
            rows.note(f"{share} of {feature.name} values are at the {bound} ({level}).")
    if feature.declared and not feature.levels:
        unit = feature.to_unit(levels)
        beyond = shares[np.abs(unit - 0.5) > 0.65].sum()
        if beyond > 0.05 or np.ptp(unit) < 0.05:
            rows.note(
                f"{feature.name} runs from {levels[0]:g} to {levels[-1]:g}, which is unlike its "
                f"declared range of {feature.best:g}:{feature.worst:g}. Check the --range."
            )


def _note_time_since_entry(rows: Rows, first_visits: np.ndarray) -> None:
    ages = [
        name
        for name in rows.other_columns
        if is_called(name, TIME.usual[0] + "|age(at)?(entry|baseline|bl|init)|(entry|baseline)age")
    ]
    if ages and not rows.clock.origin and (rows.times[first_visits] == 0).mean() > 0.5:
        rows.note(
            f"{rows.clock.column} counts from each subject's entry. To fit on age instead, pass "
            f"{option('--entry-age', ages[0])} and --time-unit."
        )
