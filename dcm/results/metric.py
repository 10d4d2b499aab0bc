"""The geometry that the options ask for, with its settings."""

from dataclasses import replace

import numpy as np

from dcm.geometry import Geometry, Learned, Smoothed
from dcm.options import METRIC_SETTINGS, Fitting, grid_fits
from dcm.results.fitted import make_geometry
from dcm.results.folds import assign_folds, is_later
from dcm.results.subjects import score
from dcm.tables import Visits

DELTAS = (1.0, 0.5, 0.25, 0.125)  # among which auto chooses
N_FOLDS = 4  # of which it holds out one


def geometry_of(options: Fitting, visits: Visits) -> Geometry:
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
        candidates = (replace(geometry, delta=delta) for delta in DELTAS if grid_fits(delta, d))
        return max(candidates, key=lambda each: _held_out(each, options, visits))
    return geometry


def _margin(visits: Visits) -> float:
    """Room for the values that lie outside the range, in few sizes, as each is compiled anew."""
    excess = np.nanquantile(np.abs(visits.values - 0.5), 0.999) - 0.5
    least = 0.125 if visits.side is None else 0.25  # a censored curve runs past its bound
    return float(2 ** np.ceil(np.log2(max(least, 1.5 * excess))))


def _held_out(geometry: Learned, options: Fitting, visits: Visits) -> float:
    """The log-likelihood of one fold, under a fit to the others."""
    from dcm.results.fitting import Task, fit_task  # which imports this module

    folds = assign_folds(visits, is_later(visits, 1), N_FOLDS, options.seed)
    known, new = visits.take(folds > 0), visits.take(folds == 0)
    fitted = fit_task(Task(known, replace(options, geometry=geometry, delta=None), {})).fitted
    return score(fitted, new, fitted.infer(fitted.cohort(new)))["log_likelihood"]
