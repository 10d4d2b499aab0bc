"""Run the loop, block by block, until it has converged."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from dcm.core import Cohort, Parameters, Saem, SaemState, Schedule, Trace, run
from dcm.core.parameters import flatten, unflatten
from dcm.runtime.checkpoint import Arrays, journal
from dcm.runtime.compiler import compiled

BLOCKS = {"scoring": 5, "gibbs": 50}  # iterations between two looks at a run
DRIFT_PER_PARAMETER, LEAST_DRIFT = 0.02, 0.5  # log-likelihood that the last half may still gain
LOSS_PER_PARAMETER = 0.005  # log-likelihood that sampling noise may cost after averaging
MOST_AVERAGED = 200
# In a window this long, with more than this share of steps taken back, steps no longer cancel.
LONG_WINDOW, MANY_RETREATS = 20, 0.05


class Patience(NamedTuple):
    least: int = 10  # iterations of burn-in: a fit that begins near its end must not stop at once
    most: int = 400
    slack: float = 1.0  # multiplies the drift that is tolerated
    average: bool = True


def run_block(saem: Saem, state: SaemState, batches: Cohort) -> tuple[SaemState, Trace]:
    return run(saem, state, batches, BLOCKS[saem.kernel.algorithm])


class Run:
    """A state, and the trace of the iterations that led to it."""

    def __init__(
        self, saem: Saem, state: SaemState, batches: Cohort, tell: Callable[[int], None]
    ) -> None:
        self.saem, self.state, self.batches, self.tell = saem, state, batches, tell
        self.block = BLOCKS[saem.kernel.algorithm]
        self.blocks: list[Trace] = []
        self.journal = journal()
        self.name = self.journal.name("run")

    @property
    def k(self) -> int:
        return int(self.state.k)

    @property
    def parameters(self) -> Parameters:
        return self.state.model.parameters

    @property
    def trace(self) -> Trace:
        return _joined(self.blocks)

    @property
    def width(self) -> int:
        return max(self.block, self.k // 2)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.blocks[-1].log_data[-1]))

    def advance(self, schedule: Schedule, until: int) -> None:
        while self.k < until:
            if not self._replay():
                saem = replace(self.saem, schedule=schedule)
                self.state, trace = compiled(run_block)(saem, self.state, self.batches)
                self.blocks.append(trace)
                progress = partial(_arrays, self.parameters, self.blocks[:])
                latest = partial(_leaves, self.name, self.state)
                self.journal.put({self.name: progress, "latest": latest})
            self.tell(self.k)

    def _replay(self) -> bool:
        """Take the next block from a checkpoint, if it is there. Only the last has a state."""
        saved, end = self.journal.saved.get(self.name), self.k + self.block
        if not saved or end > len(saved["log_data"]):
            return False
        self.blocks.append(
            Trace(**{f: saved[f][self.k : end] for f in Trace._fields if f in saved})
        )
        if (latest := self.journal.saved["latest"])["run"] == self.name:
            shape: Any = jax.tree.structure(self.state)
            self.state = shape.unflatten(latest[str(index)] for index in range(shape.num_leaves))
        self.state = self.state._replace(k=np.array(end))
        self._move_to(saved["parameters"])
        return True

    def _move_to(self, flat: np.ndarray) -> None:
        model = self.state.model._replace(parameters=unflatten(flat, self.parameters))
        self.state = self.state._replace(model=model)

    def window(self) -> tuple[float, float]:
        """What the last half of the run gained in log-likelihood, and the jitter of one step."""
        trace, width = self.trace, self.width
        gradient, step = trace.gradient[-width:], trace.step[-width:]
        drift = abs(width * gradient.mean(0) @ step.mean(0))
        return float(np.nan_to_num(drift, nan=np.inf)), float(np.median((gradient * step).sum(1)))

    def is_drifting(self, tolerance: float) -> bool:
        """Steps that are taken back do not cancel, so then the likelihood itself must tell."""
        steps, log_likelihoods = (
            self.trace.step[-self.width :],
            self.trace.log_laplace[-self.width :],
        )
        if self.width >= LONG_WINDOW and (~steps.any(1)).mean() > MANY_RETREATS:
            earlier, later = map(np.median, np.array_split(log_likelihoods, 2))
            return not later - earlier < tolerance / 2
        return self.window()[0] > tolerance

    def converge(self, schedule: Schedule, patience: Patience) -> bool:
        """Burn in until the steps cancel out, then average their noise away."""
        n_free = flatten(self.state.model.free).sum()
        tolerance = patience.slack * max(LEAST_DRIFT, DRIFT_PER_PARAMETER * n_free)
        self.advance(schedule, max(patience.least, self.k + 1))
        while (drifting := self.is_drifting(tolerance)) and self.k < patience.most:
            self.advance(schedule, self.k + 1)
        if patience.average and self.is_finite:
            needed = math.ceil(np.nan_to_num(self.window()[1]) / (LOSS_PER_PARAMETER * n_free))
            # The window's mean will do if it has iterates enough, and no ridge bends between them.
            window = self.trace.position[-self.width :]
            m_step = self.saem.m_step_for(self.state.model)
            is_near = np.ptp(window, axis=0).max() < m_step.straight_within
            if needed <= self.width and is_near and not drifting:
                mean = window.mean(0)
                self._move_to(mean)
            else:
                averaging = replace(schedule, burn_in=min(self.k, schedule.burn_in))
                self.advance(averaging, self.k + min(max(needed, 1), MOST_AVERAGED))
        return self.is_finite and not drifting


def _joined(blocks: list[Trace]) -> Trace:
    return jax.tree.map(lambda *x: np.concatenate(x), *blocks)


def _arrays(parameters: Parameters, blocks: list[Trace]) -> Arrays:
    trace = {name: x for name, x in _joined(blocks)._asdict().items() if x is not None}
    return trace | {"parameters": flatten(parameters)}


def _leaves(name: str, state: SaemState) -> Arrays:
    return {"run": np.array(name)} | {str(i): x for i, x in enumerate(jax.tree.leaves(state))}
