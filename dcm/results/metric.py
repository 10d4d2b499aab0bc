"""The geometries that the options allow, with their settings."""

from dataclasses import replace

import numpy as np

from dcm.geometry import Geometry, Learned, Smoothed
from dcm.options.fitting import METRIC_SETTINGS, Fitting, grid_fits
from dcm.results.fitted import make_geometry
from dcm.tables import Visits

DELTAS = (1.0, 0.5, 0.25, 0.125)  # among which auto chooses


def geometries_of(options: Fitting, visits: Visits) -> list[Geometry]:
    """Only `delta="auto"` leaves a choice."""
    geometry, d = options.geometry, len(visits.schema.features)
    if not isinstance(geometry, Geometry):
        geometry = make_geometry({"name": geometry})
        if isinstance(geometry, Learned):
            geometry = replace(geometry, delta=0.25 if d < 4 else 0.5, margin=_margin(visits))
        given = {name: getattr(options, name) for name in METRIC_SETTINGS if name in vars(geometry)}
        geometry = replace(geometry, **{k: x for k, x in given.items() if x not in (None, "auto")})
    if isinstance(geometry, Smoothed):
        geometry = replace(geometry, n_features=d)
    if isinstance(geometry, Learned) and options.delta == "auto":
        return [replace(geometry, delta=delta) for delta in DELTAS if grid_fits(delta, d)]
    return [geometry]


def _margin(visits: Visits) -> float:
    """Room for the values that lie outside the range, in few sizes, as each is compiled anew."""
    excess = np.nanquantile(np.abs(visits.values - 0.5), 0.999) - 0.5
    least = 0.125 if visits.side is None else 0.25  # a censored curve runs past its bound
    return float(2 ** np.ceil(np.log2(max(least, 1.5 * excess))))
