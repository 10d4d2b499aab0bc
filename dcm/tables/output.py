"""Tables that go back to the user."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd

from dcm.tables.schema import Feature, Visits
from dcm.tables.wording import escape


def describe(visits: Visits) -> pd.DataFrame:
    """One row per feature. Shares at a bound are of the values at or past it."""
    records = []
    for feature, unit in zip(visits.schema.features, visits.values.T, strict=True):
        seen = unit[~np.isnan(unit)]
        ends = np.array([seen.min(), seen.max()] if seen.size else [np.nan, np.nan])
        best, worst = (0, 1) if feature.declared else ends
        lowest, highest = np.sort(_values(feature, ends))
        records.append(
            {
                "feature": feature.name,
                "direction": "rises" if feature.worst > feature.best else "falls",
                "best": feature.best,
                "worst": feature.worst,
                "range": "declared" if feature.declared else "estimated",
                "scale": "log" if feature.log else "linear",
                "outcome": feature.outcome,
                "lowest": lowest,
                "highest": highest,
                "missing": 1 - len(seen) / len(unit),
                "at_best": np.count_nonzero(seen <= best) / max(len(seen), 1),
                "at_worst": np.count_nonzero(seen >= worst) / max(len(seen), 1),
            }
        )
    return pd.DataFrame(records)


def to_frame(visits: Visits) -> pd.DataFrame:
    """A table that reads back as these visits, with every time on the model's clock."""
    schema, subject = visits.schema, visits.subject
    columns: dict[str, Any] = {schema.id: visits.ids[subject], schema.time: visits.times}
    side = np.zeros(visits.values.shape, np.int8) if visits.side is None else visits.side
    for feature, unit, sides in zip(schema.features, visits.values.T, side.T, strict=True):
        columns[feature.name] = _cells(feature, unit, sides * feature.direction)
    scaled = visits.terms_by_visit
    for name in schema.covariates:
        terms = [term for term in schema.terms if term.column == name]
        own = [term.column == name for term in schema.terms]
        given = scaled[:, own] * terms[0].scale + [term.centre for term in terms]
        if terms[0].level is None:
            columns[name] = _rounded(given[:, 0], abs(terms[0].centre) + terms[0].scale)
        else:
            levels = np.array([terms[0].reference, *(term.level for term in terms)])
            chosen = (given > 0.5) @ np.arange(1, len(levels))
            columns[name] = pd.Categorical(levels[chosen])
        if visits.imputed is not None:
            columns[name][visits.imputed[subject, own.index(True)]] = np.nan
    if schema.event and visits.events is not None:
        time, cause = visits.events[subject].T
        statuses = np.array([schema.event.censored[0], *schema.event.causes])
        columns[schema.event.time] = time
        columns[schema.event.status] = statuses[cause.astype(int)]
    return pd.DataFrame(columns)


def _values(feature: Feature, unit: np.ndarray) -> np.ndarray:
    values, size = feature.from_unit(unit), max(abs(feature.best), abs(feature.worst))
    sizes = np.nan_to_num(values, nan=1.0) if feature.log else size
    return values if feature.levels else _rounded(values, sizes)


def _cells(feature: Feature, unit: np.ndarray, side: np.ndarray) -> np.ndarray:
    """`side` is in the user's units. At a bound it goes without saying."""
    values = _values(feature, unit)
    for end in (feature.best, feature.worst) if feature.declared else ():
        values[unit == feature.to_unit(end)] = end
    for bound, outward, _ in feature.bounds:
        at = (side == outward) & (np.abs(unit - feature.to_unit(bound)) < 1e-12)
        values[at], side = bound, side * ~at
    cells = values.astype(object) if side.any() else values
    for row in np.flatnonzero(side):
        cells[row] = f"{'>' if side[row] > 0 else '<'}{float(values[row])!r}"
    return cells


def _rounded(values: np.ndarray, size: float | np.ndarray) -> np.ndarray:
    """Without the error of a trip to the unit scale and back, for numbers of about this size."""
    scale = 10.0 ** (13 - np.ceil(np.log10(size)))
    return np.round(values * scale) / scale + 0.0  # which turns -0 into 0


def to_csv(frame: pd.DataFrame) -> str:
    """CSV with no formulas: text that begins with = + - or @ gets a quote that reading removes."""
    safe = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            codes, cells = pd.factorize(frame.iloc[:, position])
            escaped = [escape(cell) if isinstance(cell, str) else cell for cell in cells.tolist()]
            safe.isetitem(position, np.array([*escaped, None], object)[codes])
    header = [escape(str(name)) for name in frame.columns]
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def digest(visits: Visits) -> str:
    """A hash of the data as they were read, whatever the file's form and the order of its rows."""
    ordered, found = visits.take(visits.order_by_data()), hashlib.sha256()
    for name in ("subject", "times", "values", "side", "covariates", "events", "varying"):
        found.update(b"" if (x := getattr(ordered, name)) is None else x.tobytes())
    scales = [
        (f.name, f.best, f.worst, f.declared, f.log, f.outcome) for f in visits.schema.features
    ]
    found.update(repr(scales).encode())
    return found.hexdigest()
