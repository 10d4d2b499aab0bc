"""Where the fit of a single trajectory starts."""

import numpy as np

from dcm.geometry import Learned
from dcm.model.parameters import Parameters
from dcm.search.estimator import Estimator
from dcm.search.moments import from_moments


def first_guess(estimator: Estimator, n_sources: int) -> Parameters:
    likelihood = estimator.structure.likelihood
    guess = from_moments(likelihood, estimator.cohort, n_sources)
    if isinstance(likelihood.geometry, Learned):
        # The table must cover the stages t - t0 - tau, and times have unit variance.
        spread = np.linalg.norm([1, guess.mean[0, 0, 0], np.exp(guess.log_sigma[0, 0])])
        guess.metric[0] = likelihood.geometry.placed(guess.metric[0], guess.level, float(spread))
    return guess
