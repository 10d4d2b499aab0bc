"""The search over starts, and over the numbers of sources and subtypes by BIC."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dcm.cohort import round_up
from dcm.model.parameters import Parameters
from dcm.options import Counts
from dcm.saem.convergence import Patience
from dcm.search import starts
from dcm.search.estimator import Estimate, Estimator
from dcm.search.gmm import cluster
from dcm.search.guess import first_guess
from dcm.search.starts import Start

FIRST_SOURCES = 3  # where an automatic search begins
TRIES = 6
TRIAL = Patience(least=15, most=60, slack=3.0, average=False)


@dataclass(eq=False)
class Search:
    estimator: Estimator
    sources: Counts
    subtypes: Counts
    given: Parameters | None = None  # a start from parameters
    labels: np.ndarray | None = None  # a start from labels
    found: dict[tuple[int, int], Estimate] = field(default_factory=dict)  # by subtypes, sources

    def best(self) -> Estimate:
        """An automatic search stops where BIC first rises; a span is searched in full."""
        first = int(np.clip(FIRST_SOURCES, self.sources.least, self.sources.most))
        best = self._best_sources(self.subtypes.least, first)
        latest = best
        for c in range(self.subtypes.least + 1, self.subtypes.most + 1):
            latest = self._best_sources(c, latest.n_sources)
            if latest.bic < best.bic:
                best = latest
            elif self.subtypes.auto:
                break
        return best

    def _best_sources(self, c: int, first: int) -> Estimate:
        best = self.fit(c, first)
        for direction in (-1, 1):
            q = first + direction
            if self.sources.auto and best.n_sources != first:
                break
            while self.sources.least <= q <= self.sources.most:
                if self.fit(c, q).bic < best.bic:
                    best = self.fit(c, q)
                elif self.sources.auto:
                    break
                q += direction
        return best

    def _width(self, n_sources: int) -> int:
        return min(self.sources.most, round_up(max(n_sources, FIRST_SOURCES + 1)))

    def fit(self, c: int, q: int) -> Estimate:
        if (c, q) not in self.found:
            if beside := [self.found[c, r] for r in (q + 1, q - 1) if (c, r) in self.found]:
                start = Start(self._resized(beside[0].parameters, beside[0].n_sources, q))
            elif self.given and self.given.n_subtypes == c:
                start = Start(self._resized(self.given, self.given.n_sources, q))
            elif c == 1:
                start = Start(self.guess(q))
            else:
                self.found[c, q] = Mixture(self, c, q).best()
                return self.found[c, q]
            self.found[c, q] = self.estimator.estimate(start, q, Patience())
        return self.found[c, q]

    def guess(self, q: int) -> Parameters:
        return first_guess(self.estimator, q).with_sources(self._width(q))

    def _resized(self, parameters: Parameters, had: int, q: int) -> Parameters:
        """Drop the weakest sources, or add some that are just strong enough to grow."""
        resized = parameters.with_sources(min(had, q)).with_sources(self._width(q))
        added = resized.shifts[..., had:q]
        added[:] = self.estimator.rng.normal(0, 0.1, added.shape)
        return resized


@dataclass(eq=False)
class Mixture:
    """Tries starts until two reach the same best optimum."""

    search: Search
    n_subtypes: int
    n_sources: int

    @cached_property
    def single(self) -> Estimate:
        return self.search.fit(1, self.n_sources)

    @cached_property
    def effects(self) -> np.ndarray:
        design = self.search.estimator.cohort.subjects.design
        return self.single.rough.mean[:, 0] - design @ self.single.parameters.mean[0]

    @cached_property
    def points(self) -> np.ndarray:
        active = self.effects[:, : 2 + self.n_sources]
        return active / (active.std(0) + 0.05 * active.std(0).max() + 1e-9)

    def _grouped(self, labels: np.ndarray) -> Start:
        return starts.from_labels(self.single.parameters, self.effects, labels, self.n_subtypes)

    def _start(self, attempt: int) -> Start:
        estimator, c = self.search.estimator, self.n_subtypes
        kind, rng = estimator.options.start, estimator.rng
        if self.search.labels is not None:
            return self._grouped(self.search.labels)
        if kind == "random":
            return starts.at_random(rng, self.search.guess(self.n_sources), c)
        if kind == "gmm" or (kind == "auto" and attempt % 2 == 0):
            return self._grouped(cluster(rng, self.points, c))
        # Identical subtypes would stay so, but for the noise of the paper's random walks.
        alike = self.single.parameters.pick(np.zeros(c, int))
        is_noisy = estimator.options.algorithm == "gibbs"
        return Start(alike, None if is_noisy else rng.integers(c, size=len(self.effects)))

    def best(self) -> Estimate:
        estimator, q = self.search.estimator, self.n_sources
        one_start = estimator.options.algorithm == "gibbs" or self.search.labels is not None
        if (tries := estimator.options.tries or (1 if one_start else TRIES)) == 1:
            return estimator.estimate(self._start(0), q, Patience(least=TRIAL.least))

        trials: list[Estimate] = []
        while len(trials) < tries and not _confirmed(trials):
            trials.append(estimator.estimate(self._start(len(trials)), q, TRIAL))
        best = max(trials, key=lambda trial: trial.height)
        for attempt in range(0 if _confirmed(trials) else self.n_subtypes - 2):
            labels = starts.merge_and_split(
                estimator.rng, best.rough.membership, self.points, attempt
            )
            moved = estimator.estimate(self._grouped(labels), q, TRIAL)
            best = max(best, moved, key=lambda trial: trial.height)
        final = estimator.estimate(Start(best.parameters), q, Patience())
        final.trace = np.r_[best.trace, final.trace]
        return final


def _confirmed(trials: list[Estimate]) -> bool:
    """Whether the two highest trials sort the subjects alike."""
    if len(trials) < 2:
        return False
    first, second = (t.rough.membership for t in sorted(trials, key=lambda t: -t.height)[:2])
    distances = np.abs(first[:, :, None] - second[:, None]).sum(0) / (first.sum(0)[:, None] + 1)
    return bool(distances.min(1).max() < 0.2 and first.sum(0).min() > 1)
