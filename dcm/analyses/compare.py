"""Compare geometries and numbers of subtypes on one cohort."""

__lazy_modules__ = ["dcm.analyses.folds", "dcm.runtime.compiler"]

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from dcm.analyses.fit import fit_task
from dcm.analyses.folds import assign_folds, is_later
from dcm.analyses.subtypes import check_followed
from dcm.analyses.task import Task, make_task, search_for, to_fitted
from dcm.errors import InputError
from dcm.options.fitting import METRIC_SETTINGS, STARTS, Fitting, check_number, name_of
from dcm.runtime.compiler import using
from dcm.runtime.progress import note, watch
from dcm.runtime.threads import side_by_side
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

    note(task.visits.notes)
    tasks = [replace(task, options=task.options.with_geometry(each)) for each in geometries]
    with watch(task.options.quiet):
        return compare_tasks(tasks, int(folds))


def check_task(task: Task) -> None:
    """Refuse what cannot be fitted before any time is spent, even on choosing a kernel width."""
    search_for(replace(task, options=replace(task.options, delta=None)))


def criteria(task: Task) -> tuple[Task, pd.DataFrame]:
    """The task with its parts settled, and each number of subtypes with its best sources."""
    result = fit_task(task)
    table = pd.DataFrame(result.summary["selection"])
    table = table.loc[table.groupby("subtypes")["bic"].idxmin()]
    table.insert(0, "geometry", name_of(result.model.record.geometry))
    options = replace(task.options, allow=result.summary["allowed"] or task.options.allow)
    return replace(task, options=options), table


def held_out(task: Task, models: pd.DataFrame, left_out: np.ndarray) -> np.ndarray:
    """Log-likelihoods (models, subjects left out), after fits from scratch to the others."""
    training, unseen = task.take(~left_out), task.visits.take(left_out)
    search, rows = search_for(training), []
    for c, q in models[["subtypes", "sources"]].to_numpy().tolist():
        with using(platform=task.options.device):
            posterior = to_fitted(training, search.fit(c, q)).infer(unseen)
        rows.append(posterior.log_likelihood + unseen.log_jacobian)
    return np.array(rows)


def paired(by_subject: np.ndarray) -> dict[str, np.ndarray]:
    """Totals of (models, subjects), and how far each lies below the best, subject by subject."""
    totals = np.sort(by_subject).sum(1)
    losses = np.sort(by_subject[totals.argmax()] - by_subject)
    return {
        "held_out": totals,
        "held_out_loss": losses.sum(1),
        "held_out_loss_se": losses.std(1, ddof=1) * np.sqrt(losses.shape[1]),
    }


def compare_tasks(tasks: list[Task], n_folds: int) -> pd.DataFrame:
    """The tasks have the same visits, and a geometry each."""
    for task in tasks:
        check_task(task)
    settled = list(side_by_side([partial(criteria, task) for task in tasks], "Geometries"))
    table = pd.concat((rows for _, rows in settled), ignore_index=True)
    if not n_folds:
        return table
    visits = tasks[0].visits
    folds = assign_folds(visits, is_later(visits, 1), n_folds, tasks[0].options.seed)
    jobs = [
        partial(held_out, task, models, folds == fold)
        for task, models in settled
        for fold in range(n_folds)
    ]
    parts = list(side_by_side(jobs, "Folds"))
    by_task = [np.hstack(parts[at : at + n_folds]) for at in range(0, len(parts), n_folds)]
    return table.assign(**paired(np.vstack(by_task)))
