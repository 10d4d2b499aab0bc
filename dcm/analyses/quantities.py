"""Everything that a model estimates, as one labelled vector in the user's units."""

import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from dcm.analyses.estimates import asymptotes, estimates, thresholds
from dcm.analyses.fitted import Fitted
from dcm.analyses.personalize import effect_names
from dcm.analyses.stage import Threshold, crossing_times
from dcm.tables.wording import number

BY_FEATURE = (
    "p0|v0|mixing_matrix|best|worst|asymmetry|effect_on_level|(noise|level|drift|pace|entry)_.*"
)
BY_SOURCE = ("mixing_matrix", "effect_on_sources", "hazard_sources")


class _Block(NamedTuple):
    parameter: str
    subtype: int
    values: np.ndarray
    feature: str = ""  # where the block is about one feature
    terms: tuple[str, ...] = ()


def _blocks(fitted: Fitted, milestones: list[Threshold]) -> Iterator[_Block]:
    """What subtypes share is repeated for each."""
    ends = dict(zip(("best", "worst"), asymptotes(fitted), strict=True))
    edges, features = thresholds(fitted), fitted.schema.features
    crossings = crossing_times(fitted, milestones)
    for c, own in enumerate(estimates(fitted)):
        for name, x in (own | ends).items():
            yield _Block(name, c, x.T if name == "effect_on_level" else x)
        for feature in (feature for feature in features if feature.name in edges):
            levels = tuple(map(number, feature.levels[1:]))
            yield _Block("thresholds", c, edges[feature.name], feature.name, levels)
        for (k, value, _), time in zip(milestones, crossings[c], strict=True):
            yield _Block("crossing_time", c, time, features[k].name, (number(value),))


def quantities(fitted: Fitted, milestones: list[Threshold]) -> np.ndarray:
    return np.concatenate([np.ravel(block.values) for block in _blocks(fitted, milestones)])


def labels(fitted: Fitted, milestones: list[Threshold]) -> pd.DataFrame:
    """The parameter, subtype, feature and term of each of the `quantities`."""
    schema, rows = fitted.schema, []
    for name, c, _, feature, terms in _blocks(fitted, milestones):
        axes = [list(terms)] * bool(terms)
        if name.startswith("effect_on"):
            axes.append([term.name for term in schema.terms])
        if "hazard" in name and schema.event:
            axes.append([f"{schema.event.status}={cause}" for cause in schema.event.causes])
        if name in BY_SOURCE:
            axes.append(effect_names(fitted.parameters.n_sources)[2:])
        for own, *term in product(
            schema.names if re.fullmatch(BY_FEATURE, name) else [feature], *axes
        ):
            rows.append((name, c + 1, own, ", ".join(term)))
    return pd.DataFrame(rows, columns=["parameter", "subtype", "feature", "term"])
