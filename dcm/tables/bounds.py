"""Hold values to what a feature can take: its levels, or the span between its bounds."""

import numpy as np

from dcm.errors import InputError
from dcm.tables.kinds import refuse_censored_levels
from dcm.tables.rows import Rows
from dcm.tables.schema import Feature
from dcm.tables.screening import cited_cells, if_real
from dcm.tables.wording import counted, listed, number

CLEARLY_BEYOND = 0.02  # of a feature's range
_ROUNDING = 1e-6  # as in a file of single precision


def to_levels(
    rows: Rows, name: str, values: np.ndarray, side: np.ndarray | None, feature: Feature, real: bool
) -> np.ndarray:
    """New values of a discrete feature, as the model's own levels. `real` accepts any value."""
    if side is not None:
        raise refuse_censored_levels(rows, name, side, feature.outcome)
    steps = len(feature.levels) - 1
    nearest = feature.from_unit(np.round(feature.to_unit(values) * steps + _ROUNDING) / steps)
    if not (unseen := np.abs(values - nearest) > _ROUNDING * np.ptp(feature.levels)).any():
        return nearest
    known = listed(map(number, sorted(feature.levels)), most=12)
    if not real and (foreign := unseen & ~_could_be_levels(values, feature)).any():
        raise InputError(
            f"{cited_cells(rows, name, values, foreign)}, but the model only knows the levels "
            f"{known}. Check the scale, correct the cells or declare them with --missing. "
            f"{if_real(name)} They then count as the nearest level."
        )
    rows.note(
        f"{cited_cells(rows, name, values, unseen)}: counted as the nearest of the levels that "
        f"the model was fitted on ({known})."
    )
    return nearest


def _could_be_levels(values: np.ndarray, feature: Feature) -> np.ndarray:
    """Within the declared range or the known levels, and in step with those."""
    levels = np.sort(feature.levels)
    step = np.diff(levels).min() if (levels % 1).any() else 1
    position = (values - levels[0]) / step
    low, high = (feature.low, feature.high) if feature.declared else levels[[0, -1]]
    return (np.abs(position - position.round()) < _ROUNDING) & (values >= low) & (values <= high)


def check_bounds(rows: Rows, name: str, values: np.ndarray, feature: Feature) -> None:
    """For new values. Bounds that the user declared were allowed to be passed in the fit, too."""
    if feature.asked and feature.declared:
        return
    for bound, outward, word in feature.bounds:
        excess = outward * feature.direction * (feature.to_unit(values) - feature.to_unit(bound))
        if (beyond := excess > CLEARLY_BEYOND).any():
            raise InputError(
                f"{cited_cells(rows, name, values, beyond)}, beyond the model's {word} of "
                f"{number(bound)}. Check the scale, or correct the cells. {if_real(name)} They "
                f"then count as censored at the {word}."
            )


def censor(
    rows: Rows, name: str, values: np.ndarray, side: np.ndarray | None, feature: Feature
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values and their sides, in the user's units, with those at or past a bound set on it."""
    if side is not None:
        count = counted(int(np.count_nonzero(side)), "cell")
        signs = np.where(side > 0, "above", "below")[side != 0]
        limits = dict.fromkeys(zip(signs.tolist(), values[side != 0].tolist(), strict=True))
        where = listed((f"{sign} {number(limit)}" for sign, limit in limits), len(limits), 3)
        rows.note(f"Read {count} of {name} as censored {where}: {rows.cite(side != 0, name)}.")
    for bound, outward, word in feature.bounds:
        side = np.zeros(len(values), np.int8) if side is None else side
        excess = outward * (values - bound) / abs(feature.worst - feature.best)
        tolerance = 0 if feature.log else _ROUNDING  # a log scale tells tiny values apart
        at = (excess >= -tolerance) & (side != -outward)  # <30 is not at a ceiling of 30
        if (past := at & (excess > tolerance)).any():
            rows.note(
                f"{cited_cells(rows, name, values, past)}: counted as censored at its {word} "
                f"({number(bound)})."
            )
        values, side = np.where(at, bound, values), np.where(at, np.int8(outward), side)
    return values, side
