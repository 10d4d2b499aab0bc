"""The model and its estimation, as pure functions of pytrees. `dcm.prepare` makes the inputs."""

from dcm.core.cohort import Cohort
from dcm.core.effects import Effects
from dcm.core.model import Model, log_joint
from dcm.core.parameters import Parameters
from dcm.core.posterior import log_marginal
from dcm.core.saem.gibbs import ClosedForm, Gibbs
from dcm.core.saem.kernels import LaplaceKernel, Resampling
from dcm.core.saem.loop import Saem, run
from dcm.core.saem.metric import MetricScoring
from dcm.core.saem.schedules import Schedule, Sinc
from dcm.core.saem.scoring import Scoring
from dcm.core.saem.state import Kernel, MStep, SaemState, Trace
from dcm.core.saem.wide import WideScoring
from dcm.core.simulation import simulate

__all__ = [
    "ClosedForm",
    "Cohort",
    "Effects",
    "Gibbs",
    "Kernel",
    "LaplaceKernel",
    "MStep",
    "MetricScoring",
    "Model",
    "Parameters",
    "Resampling",
    "Saem",
    "SaemState",
    "Schedule",
    "Scoring",
    "Sinc",
    "Trace",
    "WideScoring",
    "log_joint",
    "log_marginal",
    "run",
    "simulate",
]
