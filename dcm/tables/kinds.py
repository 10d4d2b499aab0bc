"""Settle how each feature is observed: on a continuum, up to a bound, or in levels."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from dcm.errors import InputError
from dcm.options.reading import Named, Reading
from dcm.tables.extremes import Tally
from dcm.tables.features import Columns
from dcm.tables.names import require_all
from dcm.tables.rows import Rows
from dcm.tables.schema import Feature
from dcm.tables.wording import listed, number, option

MOST_LEVELS = 40
MOST_DEFAULT_LEVELS = 7


def named_outcomes(reading: Reading, names: Collection[str]) -> dict[str, str | Named]:
    """The outcomes that the user gave, under the table's names for the features."""
    given = reading.outcome if isinstance(reading.outcome, Mapping) else {}
    named = {name: outcome for name, outcome in given.items() if name}
    outcomes = dict.fromkeys(names, given[""]) if "" in given else {}
    found = require_all(list(named), names, "--outcome", "feature")
    return outcomes | dict(zip(found, named.values(), strict=True))


def settle_outcomes(
    rows: Rows,
    features: tuple[Feature, ...],
    tallies: dict[str, Tally],
    sides: Columns,
    reading: Reading,
) -> tuple[Feature, ...]:
    asked = named_outcomes(reading, tallies)
    features = tuple(
        _settle(rows, feature, tallies[feature.name], sides, asked.get(feature.name))
        for feature in features
    )
    chosen = {
        kind: [f.name for f in features if f.outcome == kind and not f.asked]
        for kind in ("binary", "ordinal", "censored")
    }
    if found := [f"{listed(names)} as {kind}" for kind, names in chosen.items() if names]:
        rows.note(f"Took {'; '.join(found)}. --outcome overrides this.")
    return features


def refuse_censored_levels(rows: Rows, name: str, side: np.ndarray, outcome: str) -> InputError:
    return InputError(
        f"{name} is {outcome}, so it cannot have a censored cell, as on "
        f"{rows.cite(side != 0, name)}. Write the level, or fit it {_as_continuous(name)}."
    )


def _settle(
    rows: Rows, feature: Feature, tally: Tally, sides: Columns, asked: str | Named | None
) -> Feature:
    name = feature.name
    if not isinstance(asked, str | None):
        return replace(feature, outcome=asked.name, asked=True)
    feature = replace(feature, outcome=asked or _by_levels(tally), asked=bool(asked))
    if feature.outcome in ("binary", "ordinal"):
        if name in sides:
            raise refuse_censored_levels(rows, name, sides[name], feature.outcome)
        return _discrete(feature, tally)
    if asked not in (None, "censored", "censored-growing"):
        return feature
    floor, ceiling = (_bound(feature, tally, outward) for outward in (-1, 1))
    if floor is not None or ceiling is not None:
        return replace(feature, outcome=asked or "censored", floor=floor, ceiling=ceiling)
    if asked and name not in sides:
        raise InputError(
            f"{name} has no ties at its lowest or highest value, so it has no bound to be censored "
            f"at. Give the bounds with {option('--range', f'{name}=BEST:WORST')}, or fit it "
            f"{_as_continuous(name)}."
        )
    return feature


def _by_levels(tally: Tally) -> str:
    n_levels = len(tally.levels)
    if n_levels == 2:
        return "binary"
    repeated = tally.counts.sum() >= 5 * n_levels and np.median(tally.counts) >= 3
    return "ordinal" if n_levels <= MOST_DEFAULT_LEVELS and repeated else "gaussian"


def _discrete(feature: Feature, tally: Tally) -> Feature:
    name, outcome, n_levels = feature.name, feature.outcome, len(tally.levels)
    most = 2 if outcome == "binary" else MOST_LEVELS
    if n_levels > most:
        ordinal = option("--outcome", f"{name}=ordinal")
        values = listed(map(number, tally.levels), n_levels, 4)
        raise InputError(
            f"{name} has {n_levels:,} distinct values ({values}), and the {outcome} outcome takes "
            f"at most {most}. Fit it "
            + (f"with {ordinal}." if n_levels <= MOST_LEVELS else f"{_as_continuous(name)}.")
        )
    if feature.log:
        raise InputError(
            f"{name} is {outcome}, so --log has no meaning for it. Remove it from --log, or fit "
            f"it {_as_continuous(name)}."
        )
    levels = tuple(tally.levels[:: feature.direction].tolist())
    if feature.declared:
        ends = (feature.best, feature.worst, *levels)
        feature = replace(feature, low=min(ends), high=max(ends))
    return replace(feature, best=levels[0], worst=levels[-1], levels=levels)


def _bound(feature: Feature, tally: Tally, outward: int) -> float | None:
    """The floor (-1) or the ceiling (1). Only counts decide, so units and signs do not."""
    extreme, counts = float(tally.levels[::-outward][0]), tally.counts[::-outward]
    count, inner, share = counts[0], counts[1], counts[0] / counts.sum()
    end = sorted([feature.best, feature.worst])[outward > 0] if feature.declared else extreme
    if feature.asked:
        return end if feature.declared or count > 1 else None
    if extreme != end or count < 5 or share < 0.005:
        return None
    # A coarse score ties in its tails too, but there each step holds fewer values than the last.
    abrupt = count >= 10 and (count > inner or (share >= 0.05 and 2 * count >= inner))
    return end if feature.declared or abrupt or count >= 3 * inner else None


def _as_continuous(name: str) -> str:
    return f"with {option('--outcome', f'{name}=gaussian')}"
