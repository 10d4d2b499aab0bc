"""Compare geometries and numbers of subtypes on one cohort."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import pandas as pd

from dcm.api.fit import make_task
from dcm.api.subtypes import check_followed
from dcm.errors import InputError
from dcm.options.fitting import METRIC_SETTINGS, STARTS, Fitting, check_number
from dcm.runtime.progress import note, watch
from dcm.tables import FEWEST_SUBJECTS, Data


def compare(
    visits: Data, geometry: Any = "logistic", subtypes: Any = "1-3", folds: int = 5, **options: Any
) -> pd.DataFrame:
    """One row for each geometry and number of subtypes, with BIC and held-out log-likelihood.

    Takes the other options of `fit`.

    Parameters
    ----------
    geometry
        One or several, as in logistic,linear,shaped.
    subtypes
        Numbers of subtypes: K, a span K-L, or auto.
    folds
        Folds of subjects that are held out in turn, or 0 for none.
    """
    if folds != 0:
        check_number("folds", folds, 2, 100, Integral)
    if isinstance(geometry, str):
        geometry = [name.strip() for name in geometry.split(",")]
    listed = geometry if isinstance(geometry, list | tuple) and geometry else [geometry]
    geometries = list(dict.fromkeys(Fitting(geometry=each).geometry for each in listed))
    if options.get("labels") or options.get("start", "auto") not in STARTS:
        raise InputError(
            "Labels or a model would fix the number of subtypes, and tell the folds about their "
            f"held-out subjects. Leave out --labels, and give --start one of {', '.join(STARTS)}."
        )
    if options.get("checkpoint"):
        raise InputError("compare keeps no checkpoint. Leave it out, or use sweep, which resumes.")
    # The geometry with the most settings and the tightest limits checks for all of them.
    richest = max(geometries, key=lambda x: sum(x in own for own in METRIC_SETTINGS.values()))
    task = make_task(visits, options | {"subtypes": subtypes, "geometry": richest})
    if folds:
        check_followed(task.visits, max(folds, 2 * FEWEST_SUBJECTS), "Use fewer --folds, or 0.")
    from dcm.results.comparison import compare_tasks

    note(task.visits.notes)
    tasks = [replace(task, options=task.options.with_geometry(each)) for each in geometries]
    with watch(task.options.quiet):
        return compare_tasks(tasks, int(folds))
