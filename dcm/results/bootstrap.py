"""Fits to subjects drawn with replacement, turned to face the estimate."""

from dataclasses import fields, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from dcm.geometry.product import orthogonal
from dcm.model.parameters import Parameters
from dcm.options import Fitting
from dcm.progress import note
from dcm.results.fitted import Fitted
from dcm.results.fitting import Task, prepare
from dcm.results.replicates import replicate
from dcm.saem.convergence import Patience
from dcm.search.starts import Start
from dcm.search.structure import rotate
from dcm.tables import Visits

PATIENCE = Patience(least=10)  # a fit that begins near its end must not stop there at once
OF_THE_SEARCH = ("start", "labels", "algorithm", "iterations", "amplitude", "period", "geometry")


def align(parameters: Parameters, overlap: np.ndarray, reference: Parameters) -> Parameters:
    """Match subtypes by the subjects that they share (reference by own), then turn the sources."""
    parameters = parameters.reorder(linear_sum_assignment(overlap, maximize=True)[1])

    def shifts(one: Parameters) -> np.ndarray:
        rates = np.broadcast_to(np.exp(one.log_rate), one.shifts.shape[:2])
        return np.stack(list(map(orthogonal, one.shifts, rates)))

    left, _, right = np.linalg.svd(shifts(parameters).mT @ shifts(reference))
    return rotate(parameters, left @ right)


def refits(fitted: Fitted, visits: Visits, count: int, seed: int) -> list[Fitted]:
    """Each starts from the estimate, and keeps its numbers of subtypes and sources."""
    record, start = fitted.record, fitted.parameters
    names = {field.name for field in fields(Fitting)} - set(OF_THE_SEARCH)
    settings = {name: x for name, x in record.settings.items() if name in names}
    settings |= {"sources": start.n_sources, "subtypes": start.n_subtypes}
    options = Fitting(**settings, geometry=fitted.likelihood.geometry)
    original = prepare(Task(visits, options, record.outcomes))[0].estimator
    cohort = fitted.cohort(visits)
    cohort = cohort.take(cohort.order)
    membership = fitted.infer(cohort, refine=False).membership if start.n_subtypes > 1 else None

    def refit(rng: np.random.Generator) -> tuple[Fitted, bool]:
        chosen = np.sort(rng.integers(cohort.n_subjects, size=cohort.n_subjects))
        own = replace(options, seed=int(rng.integers(2**63)))
        estimator = replace(original, cohort=cohort.take(chosen), options=own)
        found, overlap = (
            estimator.estimate(Start(start), start.n_sources, PATIENCE),
            np.ones((1, 1)),
        )
        if membership is not None:
            overlap = membership[chosen].T @ np.nan_to_num(found.rough.membership)
        return fitted.moved(align(found.parameters, overlap, start)), found.converged

    models, converged = zip(*replicate(refit, seed, count), strict=True)
    if unsettled := count - sum(converged):
        note([f"{unsettled} of {count} bootstrap fits had not converged. They are kept."])
    return list(models)
