"""Intervals for a model's parameters, and for each subject's stage."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from dcm.api.model import Model, load, resumable_refits
from dcm.options.fitting import check_number
from dcm.options.protocol import read_thresholds
from dcm.runtime.progress import watch
from dcm.tables import Data

Thresholds = Mapping[str, float | Sequence[float]] | None
FEWEST_REPLICATES = 20


def uncertainty(
    model: Model | str | Path,
    visits: Data,
    *,
    thresholds: Thresholds = None,
    bootstrap: int = 0,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Standard errors and 95% intervals of the parameters, and of when features change.

    Give the visits that the model was fitted to. `thresholds` is a dict such as {"MMSE": 24}.
    Takes the options of `Reading` that describe a file.

    Parameters
    ----------
    thresholds
        Values whose crossing is timed. Default: the middle of each range.
    bootstrap
        Number of refits to resampled subjects. Default: use the observed information.
    seed
        Seed of the bootstrap.
    checkpoint
        File from which an interrupted bootstrap resumes. The command's default is beside --out.
    """
    model = load(model)
    given = read_thresholds(thresholds, model.features)
    if bootstrap != 0:
        check_number("bootstrap", bootstrap, FEWEST_REPLICATES, 10_000, Integral)
    check_number("seed", seed, 0, 2**63, Integral)
    found, path = model.read(visits, **options), checkpoint if checkpoint and bootstrap else None
    resuming = resumable_refits(path, "bootstrap", model, found, seed)
    from dcm.results.milestones import to_thresholds
    from dcm.results.uncertainty import parameter_table

    with watch(), resuming:
        levels = to_thresholds(model.fitted, given)
        return parameter_table(model.fitted, found, levels, int(bootstrap), seed)


def stage(
    model: Model | str | Path, visits: Data, *, thresholds: Thresholds = None, **options: Any
) -> pd.DataFrame:
    """Each subject's disease stage at their last visit, and the time from then to thresholds.

    `thresholds` is a dict such as {"MMSE": 24}. Options of `Reading` may describe the file.

    Parameters
    ----------
    thresholds
        Values whose crossing is timed.
    """
    model = load(model)
    given, found = read_thresholds(thresholds, model.features), model.read(visits, **options)
    from dcm.results.milestones import stage_table, to_thresholds

    with watch():
        return stage_table(model.fitted, found, to_thresholds(model.fitted, given))
