"""How a small cohort's estimate would vary, from fits to halves of it."""

from dataclasses import replace

import jax
import numpy as np

from dcm.core import Model, Parameters
from dcm.core.parameters import flatten
from dcm.inference.panel import Panel
from dcm.inference.posterior import resolve
from dcm.search.estimator import Estimate

MOST_SUBJECTS = 400  # past which the parameters' uncertainty hardly widens a forecast
FEWEST_SUBJECTS = 10  # who inform a parameter, so that no half's estimate is one subject's own
N_SPLITS, MOST_HALVED = 4, 1000


def is_small(panel: Panel) -> bool:
    return panel.n_subjects <= MOST_SUBJECTS


def resample(estimate: Estimate) -> list[Parameters]:
    """In pairs. A half, counted twice, varies about the whole as the whole does about the truth."""
    original, found = estimate.estimator, []
    panel, rng = original.panel.spaced(MOST_HALVED), np.random.default_rng(original.options.seed)
    if panel.n_subjects < FEWEST_SUBJECTS or original.options.algorithm == "gibbs":
        return []
    model = _with_rare_held(estimate.model, panel)
    for _ in range(N_SPLITS):
        pair = [
            replace(original, panel=panel.take(np.sort(half).repeat(2)), shape=original.panel.shape)
            for half in np.array_split(rng.permutation(panel.n_subjects), 2)
        ]
        moved = [own.step_from(model) for own in pair]
        if all(np.isfinite(flatten(resolve(own))).all() for own in moved):
            found += [own.parameters for own in moved]
    return found


def _with_rare_held(model: Model, panel: Panel) -> Model:
    """A covariate may set few subjects apart, and a cause may have few events."""
    free, covariates = jax.tree.map(np.copy, model.free), panel.subjects.design[:, 1:]
    is_common = (covariates != np.median(covariates, 0)).sum(0) >= FEWEST_SUBJECTS
    free.mean[:, 1:] &= is_common[:, None]
    free.log_weight[:, 1:] &= is_common
    if free.regression.size:
        free.regression[..., : len(is_common)] &= is_common
    free.hazard[:] = False
    return model._replace(free=free)
