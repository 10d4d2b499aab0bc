"""The one MCMC-SAEM loop. An algorithm supplies its sampler kernels and its M-step."""

from typing import Any, ClassVar, NamedTuple, Protocol

import jax
from jax import Array

from dcm.cohort import Batch, Packed
from dcm.model.parameters import Parameters
from dcm.runtime.compiler import program
from dcm.saem.schedules import Schedule
from dcm.saem.shard import on_every_host


class Problem(NamedTuple):
    """What stays fixed during a fit."""

    batches: Batch
    n_batches: Any
    free: Parameters  # 1 where a parameter is estimated, 0 where it keeps its starting value
    log_allowed: Any  # (batches, c, n) very negative to hold a subject out of a subtype at first


class SaemState(NamedTuple):
    parameters: Parameters
    latents: Any  # the algorithm's Markov chains, and whatever it averages
    key: Any
    k: Any


class Trace(NamedTuple):
    """What one iteration saw. The first two are at the sampled effects, weighted by membership."""

    log_data: Any  # the papers' fit
    log_prior: Any  # the papers' regularisation
    score: Any = None  # of the flattened parameters
    step: Any = None  # before the gain
    height: Any = None  # Laplace's approximation of the log-likelihood, less a constant
    position: Any = None  # the flattened parameters after the step


class Algorithm(Protocol):
    """Hashable, as it selects the compiled program."""

    straight_within: ClassVar[float]  # how far apart parameters may be, for their mean to fit

    @property
    def mesh(self) -> Any:
        """The devices that share out the batches, if there are several."""

    @property
    def block(self) -> int:
        """Iterations in one call of `run`."""

    def latents(self, parameters: Parameters, packed: Packed) -> Any:
        """Their starting values."""

    def step(
        self, key: Array, state: SaemState, problem: Problem, schedule: Schedule
    ) -> tuple[SaemState, Trace]:
        """Simulate, approximate and maximise."""


@program("algorithm")
def run(
    algorithm: Algorithm, state: SaemState, problem: Problem, schedule: Schedule
) -> tuple[SaemState, Trace]:
    """One block of iterations. The draws do not depend on where blocks end."""

    def iterate(state: SaemState, _: None) -> tuple[SaemState, Trace]:
        key = jax.random.fold_in(state.key, state.k)
        state, trace = algorithm.step(key, state, problem, schedule)
        return state._replace(k=state.k + 1), trace

    return on_every_host(jax.lax.scan(iterate, state, length=algorithm.block), algorithm.mesh)
