"""The M-step of a learned metric."""

from dcm.model.likelihood import Likelihood
from dcm.saem.scoring import Scoring


def scoring_for(likelihood: Likelihood) -> Scoring:
    return Scoring(likelihood)
