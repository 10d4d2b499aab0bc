"""Geometries and numbers of subtypes, judged by BIC and by the likelihood of held-out subjects."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from dcm.results.fitting import Task, fit_task, prepare, to_fitted
from dcm.results.folds import assign_folds, is_later
from dcm.results.replicates import side_by_side
from dcm.results.subjects import check_finite
from dcm.runtime.compiler import using


def check_task(task: Task) -> None:
    """Refuse what cannot be fitted before any time is spent, even on choosing a kernel width."""
    prepare(replace(task, options=replace(task.options, delta=None)))


def criteria(task: Task) -> pd.DataFrame:
    """For each number of subtypes, the row of its best number of sources."""
    result = fit_task(task)
    table = pd.DataFrame(result.summary["selection"])
    table = table.loc[table.groupby("subtypes")["bic"].idxmin()]
    table.insert(0, "geometry", result.fitted.likelihood.geometry.name)
    return table


def held_out(task: Task, models: pd.DataFrame, left_out: np.ndarray) -> np.ndarray:
    """Log-likelihoods (models, subjects left out), after fits from scratch to the others."""
    training, unseen = task.take(~left_out), task.visits.take(left_out)
    search, origin, unit = prepare(training)
    rows = []
    for c, q in models[["subtypes", "sources"]].to_numpy().tolist():
        with using(platform=task.options.device):
            fitted = to_fitted(training, search.fit(c, q), origin, unit)
            posterior = fitted.infer(fitted.cohort(unseen))
        check_finite(unseen, posterior)
        rows.append(posterior.log_likelihood + fitted.log_jacobian(unseen))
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
    tables = list(side_by_side([partial(criteria, task) for task in tasks], "Geometries"))
    table = pd.concat(tables, ignore_index=True)
    if not n_folds:
        return table
    visits = tasks[0].visits
    folds = assign_folds(visits, is_later(visits, 1), n_folds, tasks[0].options.seed)
    jobs = [
        partial(held_out, task, models, folds == fold)
        for task, models in zip(tasks, tables, strict=True)
        for fold in range(n_folds)
    ]
    parts = list(side_by_side(jobs, "Folds"))
    by_task = [np.hstack(parts[at : at + n_folds]) for at in range(0, len(parts), n_folds)]
    return table.assign(**paired(np.vstack(by_task)))
