"""Fits to subjects drawn with replacement, turned to face the estimate."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from dcm.analyses.fitted import Fitted
from dcm.analyses.task import search_for, task_like
from dcm.core import Parameters
from dcm.core.parameters import flatten, unflatten
from dcm.runtime.progress import note
from dcm.runtime.threads import replicate
from dcm.search.convergence import Patience
from dcm.search.starts import Start
from dcm.search.structure import effective_shifts, rotate
from dcm.tables import Visits


def align(parameters: Parameters, overlap: np.ndarray, reference: Parameters) -> Parameters:
    """Match subtypes by the subjects that they share (reference by own), then turn the sources."""
    parameters = parameters.reorder(linear_sum_assignment(overlap, maximize=True)[1])
    own, wanted = (effective_shifts(x, is_flat=True) for x in (parameters, reference))
    left, _, right = np.linalg.svd(own.mT @ wanted)
    return rotate(parameters, left @ right)


def refits(fitted: Fitted, visits: Visits, count: int, seed: int) -> list[Fitted]:
    """Each starts from the estimate, and keeps its numbers of subtypes and sources."""
    start, original = fitted.parameters, search_for(task_like(fitted, visits, seed)).estimator
    panel = fitted.panel(visits)
    order = panel.order
    membership = (
        fitted.infer(visits, refine=False).membership[order] if start.n_subtypes > 1 else None
    )

    def refit(rng: np.random.Generator) -> np.ndarray:
        chosen = np.sort(rng.integers(len(order), size=len(order)))
        options = replace(original.options, seed=int(rng.integers(2**63)))
        estimator = replace(original, panel=panel.take(order[chosen]), options=options)
        found = estimator.estimate(Start(start), start.n_sources, Patience())
        overlap = np.ones((1, 1))
        if membership is not None:
            overlap = membership[chosen].T @ np.nan_to_num(found.rough.membership)
        return np.r_[found.converged, flatten(align(found.parameters, overlap, start))]

    rows = np.array(list(replicate(refit, seed, count)))
    if unsettled := int(count - rows[:, 0].sum()):
        note([f"{unsettled} of {count} bootstrap fits had not converged. They are kept."])
    return [fitted.moved(unflatten(flat, start)) for flat in rows[:, 1:]]
