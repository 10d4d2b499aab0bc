"""The search over a mixture's starts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dcm.core import Parameters
from dcm.search import starts
from dcm.search.convergence import Patience
from dcm.search.estimator import Estimate, Estimator
from dcm.search.gmm import cluster, cluster_alike
from dcm.search.starts import Start

TRIES = 6
TRIAL = Patience(least=15, most=60, slack=3.0, average=False)
MARGIN = 2.0  # log-likelihood by which a later trial must beat the first, the plainest
# An optimum is trusted without more tries if two sort all but a share of each subtype alike, and
# each subtype has some members of whom it is sure.
MOST_DISAGREEMENT, SURE, FEWEST_SURE = 0.2, 0.75, 5


@dataclass(eq=False)
class Mixture:
    """Tries starts until two reach the same best optimum."""

    single: Estimate
    guess: Callable[[], Parameters]
    n_subtypes: int
    labels: np.ndarray | None = None
    rival: Estimate | None = None  # the best so far, with fewer subtypes

    @property
    def estimator(self) -> Estimator:
        return self.single.estimator

    @property
    def n_sources(self) -> int:
        return self.single.n_sources

    @cached_property
    def effects(self) -> np.ndarray:
        design = self.estimator.panel.subjects.design
        return self.single.rough.mean[:, 0] - design @ self.single.parameters.mean[0]

    @cached_property
    def points(self) -> np.ndarray:
        return starts.standardised(self.effects[:, : 2 + self.n_sources])

    @property
    def _to_split(self) -> Estimate | None:
        """A mixture with one subtype fewer. Spare sources can hide two subtypes in one."""
        rival, wanted = self.rival, (self.n_subtypes - 1, self.n_sources)
        is_next = rival and (rival.parameters.n_subtypes, rival.n_sources) == wanted
        return rival if is_next and self.n_subtypes > 2 else None

    def _grouped(self, labels: np.ndarray) -> Start:
        return starts.from_labels(self.single.parameters, self.effects, labels, self.n_subtypes)

    def start(self, attempt: int) -> Start:
        estimator, c = self.estimator, self.n_subtypes
        kind, rng = estimator.options.start, estimator.rng
        if self.labels is not None:
            return self._grouped(self.labels)
        if kind == "random":
            return starts.at_random(rng, self.guess(), c)
        if kind == "auto" and (fewer := self._to_split):
            if attempt == 0:
                effects = fewer.rough.mean[..., : 2 + self.n_sources]
                return starts.by_splitting(rng, fewer.parameters, fewer.rough.membership, effects)
            attempt -= 1
        if kind == "auto" and attempt == 0:
            return self._grouped(cluster_alike(rng, self.points, c))
        if kind == "gmm" or (kind == "auto" and attempt % 2 == 0):
            return self._grouped(cluster(rng, self.points, c))
        # Identical subtypes would stay so, but for the noise of the paper's random walks.
        alike = self.single.parameters.pick(np.zeros(c, int))
        is_noisy = estimator.options.algorithm == "gibbs"
        return Start(alike, None if is_noisy else rng.integers(c, size=len(self.effects)))

    def best(self) -> tuple[Estimate, bool]:
        """The best trial, and whether it is worth running to its end."""
        estimator, q = self.estimator, self.n_sources
        one_start = estimator.options.algorithm == "gibbs" or self.labels is not None
        if (tries := estimator.options.tries or (1 if one_start else TRIES)) == 1:
            return estimator.estimate(self.start(0), q, Patience(least=TRIAL.least)), False

        trials: list[Estimate] = []
        while len(trials) < tries and not (_confirmed(trials) or self._is_hopeless(trials)):
            trials.append(estimator.estimate(self.start(len(trials)), q, TRIAL))
        best = max(trials, key=lambda trial: trial.log_likelihood + MARGIN * (trial is trials[0]))
        if self._is_hopeless(trials):
            return best, False
        for attempt in range(0 if _confirmed(trials) else self.n_subtypes - 2):
            labels = starts.merge_and_split(
                estimator.rng, best.rough.membership, self.points, attempt
            )
            moved = estimator.estimate(self._grouped(labels), q, TRIAL)
            best = max(best, moved, key=lambda trial: trial.log_likelihood)
        return best, True

    def _is_hopeless(self, trials: list[Estimate]) -> bool:
        """A spare subtype finds another small optimum from each start, so none is confirmed.

        Two trials show it, or one if a subtype fewer has lost already. A trial that ends below
        the rival has failed, and shows nothing.
        """
        if (rival := self.rival) is None or self.estimator.options.tries:
            return False
        return len(trials) > (rival.parameters.n_subtypes == self.n_subtypes - 1) and all(
            trial.log_likelihood > rival.log_likelihood - MARGIN
            and (trial.is_far_behind(rival) or not trial.is_eligible)
            for trial in trials
        )


def _confirmed(trials: list[Estimate]) -> bool:
    """Whether the two highest trials sort the subjects alike, into subtypes that all exist."""
    if len(trials) < 2:
        return False
    first, second = (
        t.rough.membership for t in sorted(trials, key=lambda t: -t.log_likelihood)[:2]
    )
    distances = np.abs(first[:, :, None] - second[:, None]).sum(0) / (first.sum(0)[:, None] + 1)
    is_alike = distances.min(1).max() < MOST_DISAGREEMENT
    return bool(is_alike and (first > SURE).sum(0).min() >= FEWEST_SURE)
