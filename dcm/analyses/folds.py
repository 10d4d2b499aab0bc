"""Split a cohort by subject, so that a training fold is read as if the rest did not exist."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dcm.analyses.predict import as_of_last_visit
from dcm.options.reading import Reading
from dcm.tables import (
    FEWEST_ALIKE,
    Schema,
    Visits,
    named_outcomes,
    read_new_visits,
    read_visits,
    to_frame,
)


def is_later(visits: Visits, first: int) -> np.ndarray:
    """The visits after each subject's first few. Rows at one time are one visit."""
    is_new = np.r_[True, (np.diff(visits.subject) != 0) | (np.diff(visits.times) != 0)]
    count = np.cumsum(is_new)
    return count - count[np.searchsorted(visits.subject, visits.subject)] >= first


def assign_folds(visits: Visits, later: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Each subject's fold. Those with visits to forecast are spread evenly."""
    order = np.random.default_rng(seed).permutation(visits.order_by_data())
    order = order[np.argsort(~np.isin(order, visits.subject[later]), kind="stable")]
    return np.argsort(order) % n_folds


def read_training(visits: Visits, reading: Reading) -> Visits:
    """Settle the scales, outcomes and covariates afresh. Columns that do not vary are left out."""
    schema, table = visits.schema, to_frame(visits)
    varies = np.fmax.reduce(visits.values) > np.fmin.reduce(visits.values)
    features = [feature for feature, kept in zip(schema.features, varies, strict=True) if kept]
    names, asked = [f.name for f in features], named_outcomes(reading, schema.names)
    covariates = [name for name in schema.covariates if table[name].nunique() > 1]
    interactions = [x for x in schema.interactions if set(x) <= set(covariates)]
    causes = np.empty(0, int) if visits.events is None else visits.events[:, 1].astype(int)
    event = schema.event if (np.bincount(causes)[1:] >= FEWEST_ALIKE).any() else None
    afresh = Reading(
        id=schema.id,
        time=schema.time,
        features=names,
        ranges={f.name: (f.best, f.worst) for f in features if f.declared},
        log=[f.name for f in features if f.log],
        outcome={f.name: asked.get(f.name, f.outcome) for f in features if f.asked},
        covariates=covariates + [":".join(f"`{name}`" for name in x) for x in interactions],
        event=(event.time, event.status) if event else (),
        censored=event.censored if event else (),
        keep_extremes=list(table.columns),  # the whole table has been screened
    )
    return read_visits(table, afresh)


def read_held_out(known: Visits, schema: Schema) -> Visits:
    """The first visits of held-out subjects, on the scales of a training fold.

    What the fold never saw becomes the nearest level, a covariate's reference, or no event.
    """
    table = to_frame(replace(known, events=None))
    values = pd.DataFrame(known.schema.from_unit(known.values), columns=known.schema.names)
    discrete = [feature.name for feature in schema.features if feature.levels]
    table[discrete] = values[discrete]  # which have no censored cells
    for column, reference in {t.column: t.reference for t in schema.terms if t.level}.items():
        seen = table[column].isin([term.level for term in schema.terms if term.column == column])
        table[column] = table[column].astype(str).where(seen, reference)
    if schema.event:
        columns = [schema.event.time, schema.event.status]
        table[columns] = to_frame(as_of_last_visit(known))[columns]
        table.loc[~table[columns[1]].isin(schema.event.causes), columns[1]] = schema.event.censored[
            0
        ]
    return read_new_visits(table, schema, Reading(keep_extremes=list(table.columns)))
