"""The search over starts, and over the numbers of sources and subtypes by BIC."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dcm.cohort import round_up
from dcm.model.parameters import Parameters
from dcm.options import Counts
from dcm.saem.convergence import Patience
from dcm.search.estimator import Estimate, Estimator
from dcm.search.guess import first_guess
from dcm.search.mixture import Mixture
from dcm.search.starts import Start

FIRST_SOURCES = 3  # where an automatic search begins
NEEDED = 20  # times its penalty: no refit makes up for the loss of a source that is worth more
PILOT = 8000  # subjects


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
        best = latest = self._best_sources(self.subtypes.least, first)
        for c in range(self.subtypes.least + 1, self.subtypes.most + 1):
            latest = self._best_sources(c, latest.n_sources, rival=best)
            if latest.beats(best):
                best = latest
            elif self.subtypes.auto:
                break
        return best

    @property
    def compared(self) -> list[Estimate]:
        """All but the single fits that only served as starts."""
        return [x for (c, _), x in self.found.items() if c >= self.subtypes.least]

    def _best_sources(self, c: int, first: int, rival: Estimate | None = None) -> Estimate:
        best = self.fit(c, first, rival)
        if not self.sources.auto:
            for q in (
                *range(first, self.sources.least - 1, -1),
                *range(first, self.sources.most + 1),
            ):
                if self.fit(c, q) is not best and self.fit(c, q).beats(best):
                    best = self.fit(c, q)
            return best
        while self._may_spare_a_source(best) and self.fit(c, best.n_sources - 1).beats(best):
            best = self.fit(c, best.n_sources - 1)
        if best.n_sources < first or (rival and best.is_far_behind(rival)):
            return best
        while best.n_sources < self.sources.most and self.fit(c, best.n_sources + 1).beats(best):
            best = self.fit(c, best.n_sources + 1)
        return best

    def _may_spare_a_source(self, estimate: Estimate) -> bool:
        """Whether the weakest costs so little to drop that a fit without it is worth its time."""
        if (q := estimate.n_sources - 1) < self.sources.least:
            return False
        without = replace(estimate, parameters=self._resized(estimate, q), n_sources=q)
        return not without.bic - estimate.bic > NEEDED * (estimate.penalty - without.penalty)

    def _width(self, n_sources: int) -> int:
        return min(self.sources.most, round_up(max(n_sources, FIRST_SOURCES + 1), 1))

    def fit(self, c: int, q: int, rival: Estimate | None = None) -> Estimate:
        """A `rival` with fewer subtypes lets the search for starts end once it is hopeless."""
        if (c, q) not in self.found:
            if beside := [self.found[c, r] for r in (q + 1, q - 1) if (c, r) in self.found]:
                start = Start(self._resized(beside[0], q))
            elif self.given and self.given.n_subtypes == c:
                start = Start(
                    self._with_sources(self.given, self.given.n_sources, q, self._width(q))
                )
            elif c == 1:
                start = Start(self.guess(q))
            elif self.estimator.cohort.n_subjects > 2 * PILOT:
                start = Start(self.pilot.fit(c, q).parameters)
            else:
                mixture = Mixture(self.fit(1, q), lambda: self.guess(q), c, self.labels, rival)
                self.found[c, q] = mixture.best()
                return self.found[c, q]
            self.found[c, q] = self.estimator.estimate(start, q, Patience())
        return self.found[c, q]

    @cached_property
    def pilot(self) -> "Search":
        """The same search on a part of a large cohort, which is enough to rank starts."""
        cohort = self.estimator.cohort
        some = np.linspace(0, cohort.n_subjects - 1, PILOT).astype(int)
        labels = None if self.labels is None else self.labels[some]
        estimator = replace(self.estimator, cohort=cohort.take(some))
        return Search(estimator, self.sources, self.subtypes, None, labels)

    def guess(self, q: int) -> Parameters:
        return first_guess(self.estimator, q).with_sources(self._width(q))

    def _resized(self, estimate: Estimate, q: int) -> Parameters:
        """Idle sources cost less than another compilation."""
        width = max(self._width(q), estimate.parameters.n_sources)
        return self._with_sources(estimate.parameters, estimate.n_sources, q, width)

    def _with_sources(self, parameters: Parameters, had: int, q: int, width: int) -> Parameters:
        """Drop the weakest sources, or add some that are just strong enough to grow."""
        resized = parameters.with_sources(min(had, q)).with_sources(width)
        added = resized.shifts[..., had:q]
        added[:] = self.estimator.rng.normal(0, 0.1, added.shape)
        return resized
