"""Where the fit of a single trajectory starts."""

from dcm.model.parameters import Parameters
from dcm.search.estimator import Estimator
from dcm.search.moments import from_moments


def first_guess(estimator: Estimator, n_sources: int) -> Parameters:
    return from_moments(estimator.structure.likelihood, estimator.cohort, n_sources)
