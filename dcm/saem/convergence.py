"""Run the loop, block by block, until it has converged."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from dcm.model.parameters import Parameters, flatten, unflatten
from dcm.runtime.checkpoint import Arrays, journal
from dcm.saem.loop import Algorithm, Problem, SaemState, Trace, run
from dcm.saem.schedules import Schedule

DRIFT_PER_PARAMETER = 0.02  # log-likelihood that the last half of the burn-in may still gain
LOSS_PER_PARAMETER = 0.005  # log-likelihood that sampling noise may cost after averaging
MOST_AVERAGED = 200


class Patience(NamedTuple):
    least: int = 10  # iterations of burn-in: a fit that begins near its end must not stop at once
    most: int = 400
    slack: float = 1.0  # multiplies the drift that is tolerated
    average: bool = True


class Run:
    """A state, and the trace of the iterations that led to it."""

    def __init__(
        self, algorithm: Algorithm, state: SaemState, problem: Problem, tell: Callable[[int], None]
    ) -> None:
        self.algorithm, self.state, self.problem, self.tell = algorithm, state, problem, tell
        self.blocks: list[Trace] = []
        self.journal = journal()
        self.name = self.journal.name("run")

    @property
    def k(self) -> int:
        return int(self.state.k)

    @property
    def trace(self) -> Trace:
        return _joined(self.blocks)

    @property
    def width(self) -> int:
        return max(self.algorithm.block, self.k // 2)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.blocks[-1].log_data[-1]))

    def advance(self, schedule: Schedule, until: int) -> None:
        while self.k < until:
            if not self._replay():
                self.state, trace = run(self.algorithm, self.state, self.problem, schedule)
                self.blocks.append(trace)
                progress = partial(_arrays, self.state.parameters, self.blocks[:])
                latents = partial(_leaves, self.name, self.state.latents)
                self.journal.put({self.name: progress, "latest": latents})
            self.tell(self.k)

    def _replay(self) -> bool:
        """Take the next block from a checkpoint, if it is there. Only the last has a state."""
        saved, end = self.journal.saved.get(self.name), self.k + self.algorithm.block
        if not saved or end > len(saved["log_data"]):
            return False
        self.blocks.append(
            Trace(**{f: saved[f][self.k : end] for f in Trace._fields if f in saved})
        )
        parameters = unflatten(saved["parameters"], self.state.parameters)
        self.state = self.state._replace(parameters=parameters, k=np.array(end))
        if (latest := self.journal.saved["latest"])["run"] == self.name:
            shape: Any = jax.tree.structure(self.state.latents)
            leaves = [latest[str(index)] for index in range(shape.num_leaves)]
            self.state = self.state._replace(latents=shape.unflatten(leaves))
        return True

    def window(self) -> tuple[float, float]:
        """What the last half of the run gained in log-likelihood, and the jitter of one step."""
        trace, width = self.trace, self.width
        score, step = trace.score[-width:], trace.step[-width:]
        drift = abs(width * score.mean(0) @ step.mean(0))
        return float(np.nan_to_num(drift, nan=np.inf)), float(np.median((score * step).sum(1)))

    def is_drifting(self, tolerance: float) -> bool:
        """Steps that are taken back do not cancel, so then the likelihood itself must tell."""
        steps, heights = self.trace.step[-self.width :], self.trace.height[-self.width :]
        if self.width >= 20 and (~steps.any(1)).mean() > 0.05:
            earlier, later = map(np.median, np.array_split(heights, 2))
            return not later - earlier < tolerance / 2
        return self.window()[0] > tolerance

    def converge(self, schedule: Schedule, patience: Patience) -> bool:
        """Burn in until the steps cancel out, then average their noise away."""
        n_free = flatten(self.problem.free).sum()
        tolerance = patience.slack * max(0.5, DRIFT_PER_PARAMETER * n_free)
        self.advance(schedule, max(patience.least, self.k + 1))
        while (drifting := self.is_drifting(tolerance)) and self.k < patience.most:
            self.advance(schedule, self.k + 1)
        if patience.average and self.is_finite:
            needed = math.ceil(np.nan_to_num(self.window()[1]) / (LOSS_PER_PARAMETER * n_free))
            # The window's mean will do if it has iterates enough, and no ridge bends between them.
            window = self.trace.position[-self.width :]
            is_near = np.ptp(window, axis=0).max() < self.algorithm.straight_within
            if needed <= self.width and is_near and not drifting:
                mean = window.mean(0)
                self.state = self.state._replace(parameters=unflatten(mean, self.state.parameters))
            else:
                averaging = schedule._replace(burn_in=self.k)
                self.advance(averaging, self.k + min(max(needed, 1), MOST_AVERAGED))
        return self.is_finite and not drifting


def _joined(blocks: list[Trace]) -> Trace:
    return jax.tree.map(lambda *x: np.concatenate(x), *blocks)


def _arrays(parameters: Parameters, blocks: list[Trace]) -> Arrays:
    trace = {name: x for name, x in _joined(blocks)._asdict().items() if x is not None}
    return trace | {"parameters": flatten(parameters)}


def _leaves(name: str, latents: Any) -> Arrays:
    return {"run": np.array(name)} | {str(i): x for i, x in enumerate(jax.tree.leaves(latents))}
