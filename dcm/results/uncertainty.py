"""How precisely the visits determine a model."""

import numpy as np

from dcm.inference.sampling import Sampling, sampling_distribution
from dcm.results.fitted import Fitted
from dcm.tables import Visits


def sampling_of(fitted: Fitted, visits: Visits) -> Sampling:
    cohort = fitted.cohort(visits)
    cohort, likelihood = cohort.take(cohort.order), fitted.likelihood_of(cohort.side)
    shape = fitted.shape(cohort)
    return sampling_distribution(likelihood, fitted.parameters, fitted.free, cohort, shape)


def parameter_draws(fitted: Fitted, visits: Visits, n_draws: int) -> list[Fitted]:
    """Models from the sampling distribution of the one that was fitted to these visits."""
    draws = sampling_of(fitted, visits).draw(np.random.default_rng(0), n_draws)
    return list(map(fitted.moved, draws))
