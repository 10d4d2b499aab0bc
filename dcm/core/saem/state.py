"""What SAEM carries from one iteration to the next, and the two steps that change it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Bool, Float, Int, Key, UInt32

from dcm.core.cohort import Cohort
from dcm.core.model import Model
from dcm.core.saem.schedules import Schedule

EXCLUDED = -1e6  # the log-weight of a subtype that a subject's label rules out


class SaemState(NamedTuple):
    model: Model
    chain: Any  # the kernel's
    memory: Any  # the M-step's
    labels: Int[Any, "batches n"]  # the subtypes in which subjects are held at first, or -1
    has_jumped: Bool[Any, ""]  # the parameters are not near those that the chain last saw
    key: Key[Any, ""] | UInt32[Any, "2"]
    k: Int[Any, ""]  # iterations so far


class Trace(NamedTuple):
    """What an iteration saw. The first two are at the sampled effects, weighted by membership."""

    log_data: Float[Any, "*k"]  # the papers' fit
    log_prior: Float[Any, "*k"]  # the papers' regularisation
    log_laplace: Float[Any, "*k"] | Any = None  # the log-likelihood, roughly and less a constant
    gradient: Float[Any, "*k theta"] | Any = None  # by the flattened parameters
    step: Float[Any, "*k theta"] | Any = None  # before the gain
    position: Float[Any, "*k theta"] | Any = None  # the flattened parameters after the step


@dataclass(frozen=True)
class MStep(ABC):
    """Stochastic approximation and maximisation. Fields are static: they select the program."""

    algorithm: ClassVar[str]  # it takes the statistics of kernels with the same
    straight_within: ClassVar[float] = 0.0  # how far apart iterates may be, for their mean to fit

    @abstractmethod
    def init(self, model: Model) -> Any:
        """Its first memory."""

    @abstractmethod
    def update(
        self, state: SaemState, statistics: Any, trace: Trace, schedule: Schedule
    ) -> tuple[SaemState, Trace]:
        """Move the parameters."""


@dataclass(frozen=True)
class Kernel(ABC):
    """Simulation: a Markov transition of whatever is latent. Fields are static."""

    algorithm: ClassVar[str]

    @abstractmethod
    def default_m_step(self, model: Model) -> MStep: ...

    @abstractmethod
    def init(self, model: Model, batches: Cohort) -> Any:
        """Its first chain."""

    @abstractmethod
    def simulate(
        self,
        key: Array,
        state: SaemState,
        batches: Cohort,
        schedule: Schedule,
        m_step: Any,
        mesh: Mesh | None,
    ) -> tuple[Any, Any, Trace]:
        """The next chain, the statistics for the M-step, and what was seen."""


def log_allowed(labels: Int[Array, " n"], state: SaemState, schedule: Schedule) -> Array:
    """(c, n) 0, or `EXCLUDED` while a subject is held in another subtype."""
    subtypes = np.arange(state.model.parameters.n_subtypes)[:, None]
    return EXCLUDED * ((labels >= 0) & (labels != subtypes) & (state.k < schedule.hold))
