"""Fits to subjects drawn with replacement, turned to face the estimate."""

from collections.abc import Iterator
from contextvars import Context
from dataclasses import fields, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from dcm.geometry.product import orthogonal
from dcm.model.parameters import Parameters
from dcm.options import Fitting
from dcm.progress import note, report
from dcm.results.fitted import Fitted
from dcm.results.fitting import Task, prepare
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


def replicates(fitted: Fitted, visits: Visits, n_replicates: int, seed: int) -> Iterator[Fitted]:
    """Each starts from the estimate, keeps its size, and depends only on the seed and its index."""
    record, start = fitted.record, fitted.parameters
    names = {field.name for field in fields(Fitting)} - set(OF_THE_SEARCH)
    settings = {name: x for name, x in record.settings.items() if name in names}
    settings |= {"sources": start.n_sources, "subtypes": start.n_subtypes}
    options = Fitting(**settings, geometry=fitted.likelihood.geometry)
    original = prepare(Task(visits, options, record.outcomes))[0].estimator
    cohort = fitted.cohort(visits)
    cohort, unsettled = cohort.take(cohort.order), 0
    is_mixture = start.n_subtypes > 1
    membership = fitted.infer(cohort, refine=False).membership if is_mixture else None
    for index in range(n_replicates):
        report(f"Bootstrap: {index} of {n_replicates}")
        rng = np.random.default_rng([seed, index])
        chosen = np.sort(rng.integers(cohort.n_subjects, size=cohort.n_subjects))
        own = replace(options, seed=int(rng.integers(2**63)))
        estimator = replace(original, cohort=cohort.take(chosen), options=own)
        # An empty context keeps the fit's own progress from hiding the bootstrap's.
        found = Context().run(estimator.estimate, Start(start), start.n_sources, PATIENCE)
        overlap = np.ones((1, 1))
        if membership is not None:
            overlap = membership[chosen].T @ np.nan_to_num(found.rough.membership)
        unsettled += not found.converged
        yield fitted.moved(align(found.parameters, overlap, start))
    if unsettled:
        note([f"{unsettled} of {n_replicates} bootstrap fits had not converged. They are kept."])
