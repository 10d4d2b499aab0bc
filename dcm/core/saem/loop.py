"""The one MCMC-SAEM loop."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dcm.core.cohort import Cohort
from dcm.core.model import Model
from dcm.core.saem.kernels import Resampling
from dcm.core.saem.schedules import Schedule, Sinc
from dcm.core.saem.state import Kernel, MStep, SaemState, Trace

STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Saem:
    """An algorithm: a sampler kernel, a schedule and an M-step.

    With no M-step, the kernel picks one for the model. A `mesh` shares out a cohort's batches.
    """

    kernel: Kernel = field(default_factory=Resampling, metadata=STATIC)
    schedule: Schedule = field(default_factory=Sinc)
    m_step: MStep | None = field(default=None, metadata=STATIC)
    mesh: Mesh | None = field(default=None, metadata=STATIC)

    def m_step_for(self, model: Model) -> MStep:
        m_step = self.m_step or self.kernel.default_m_step(model)
        if m_step.algorithm != self.kernel.algorithm:
            raise ValueError(f"{m_step} cannot use the statistics of {self.kernel}.")
        return m_step

    def init(self, key: Any, model: Model, cohort: Cohort, labels: Any = None) -> SaemState:
        """`labels` (n,) are subtypes, in which subjects stay for the schedule's `hold`."""
        shape = cohort.batches.present.shape
        held = np.full(shape, -1) if labels is None else labels.reshape(shape)
        chain, memory = self.kernel.init(model, cohort.batches), self.m_step_for(model).init(model)
        return SaemState(model, chain, memory, held, np.array(True), key, np.array(0))

    def step(self, state: SaemState, cohort: Cohort) -> tuple[SaemState, Trace]:
        """Simulate, approximate and maximise. The draws depend on the key and on k alone."""
        key, m_step = jax.random.fold_in(state.key, state.k), self.m_step_for(state.model)
        chain, statistics, trace = self.kernel.simulate(
            key, state, cohort.batches, self.schedule, m_step, self.mesh
        )
        state, trace = m_step.update(state._replace(chain=chain), statistics, trace, self.schedule)
        return state._replace(k=state.k + 1), trace


@partial(jax.jit, static_argnames="n_iterations", inline=True)
def run(saem: Saem, state: SaemState, cohort: Cohort, n_iterations: int) -> tuple[SaemState, Trace]:
    """The state after so many more iterations, and their stacked traces."""
    found = jax.lax.scan(lambda state, _: saem.step(state, cohort), state, length=n_iterations)
    if saem.mesh is None:
        return found
    return jax.lax.with_sharding_constraint(found, NamedSharding(saem.mesh, PartitionSpec()))
