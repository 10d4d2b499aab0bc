"""Tables that go back to the user."""

import numpy as np
import pandas as pd

from dcm.tables.schema import Visits
from dcm.tables.wording import escape


def describe(visits: Visits) -> pd.DataFrame:
    """One row per feature. Shares at a bound are of the values at or past it."""
    records = []
    for feature, unit in zip(visits.schema.features, visits.values.T, strict=True):
        seen = unit[~np.isnan(unit)]
        ends = np.array([seen.min(), seen.max()] if seen.size else [np.nan, np.nan])
        best, worst = (0, 1) if feature.declared else ends
        lowest, highest = np.sort(feature.from_unit(ends))
        records.append(
            {
                "feature": feature.name,
                "direction": "rises" if feature.worst > feature.best else "falls",
                "best": feature.best,
                "worst": feature.worst,
                "range": "declared" if feature.declared else "estimated",
                "scale": "log" if feature.log else "linear",
                "lowest": lowest,
                "highest": highest,
                "missing": 1 - len(seen) / len(unit),
                "at_best": np.count_nonzero(seen <= best) / max(len(seen), 1),
                "at_worst": np.count_nonzero(seen >= worst) / max(len(seen), 1),
            }
        )
    # Rounding in the trip to the unit scale and back must not turn a 0 into 1e-17.
    table = pd.DataFrame(records)
    noise = 1e-12 * (table.worst - table.best).abs()
    for end in ("lowest", "highest"):
        table[end] = table[end].mask((table[end].abs() < noise) & (table.scale == "linear"), 0.0)
    return table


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
