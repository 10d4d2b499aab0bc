"""The search over starts, and over the numbers of sources and subtypes by BIC."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dcm.cohort import round_up
from dcm.model.parameters import Parameters
from dcm.options.fitting import Counts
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
        self._foresee(self.subtypes.least)
        best = latest = self._best_sources(self.subtypes.least, first)
        for c in range(self.subtypes.least + 1, self.subtypes.most + 1):
            if not self.subtypes.auto and c < self.subtypes.most:
                self._foresee(c + 1)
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

    def _foresee(self, c: int) -> None:
        """A mixture's program can compile while the fits before it run."""
        if c > 1 and not self.given:
            self.estimator.compile_ahead(self.guess(self.sources.least).pick(np.zeros(c, int)))

    def _best_sources(self, c: int, first: int, rival: Estimate | None = None) -> Estimate:
        best, (least, most, is_auto) = self.fit(c, first, rival), self.sources
        if not is_auto:
            for q in (*range(first - 1, least - 1, -1), *range(first + 1, most + 1)):
                best = self.fit(c, q) if self.fit(c, q).beats(best) else best
            return best
        while (q := self._fewer_sources(best)) < best.n_sources and self.fit(c, q).beats(best):
            best = self.fit(c, q)
        if best.n_sources < first or (rival and best.is_far_behind(rival)):
            return best
        while best.n_sources < most and self.fit(c, best.n_sources + 1).beats(best):
            best = self.fit(c, best.n_sources + 1)
        return best

    def _fewer_sources(self, estimate: Estimate) -> int:
        """The count worth a fit, judged by dropping the weakest sources with all else held."""
        kept, worth = self._without_weakest(estimate)
        if not worth < 1:
            return kept.n_sources if worth < NEEDED else estimate.n_sources
        while (dropped := self._without_weakest(kept))[1] < 1:
            kept = dropped[0]
        return kept.n_sources

    def _without_weakest(self, estimate: Estimate) -> tuple[Estimate, float]:
        """And what that source is worth, over its penalty."""
        if not self.sources.auto or (q := estimate.n_sources - 1) < self.sources.least:
            return estimate, np.inf
        without = replace(estimate, parameters=self._resized(estimate, q), n_sources=q)
        return without, 2 * (estimate.height - without.height) / (
            estimate.penalty - without.penalty
        )

    def _width(self, n_sources: int) -> int:
        return min(self.sources.most, round_up(max(n_sources, FIRST_SOURCES + 1), 1))

    def fit(self, c: int, q: int, rival: Estimate | None = None) -> Estimate:
        """A `rival` with fewer subtypes lets the search for starts end once it is hopeless."""
        if (c, q) not in self.found:
            if counts := [r for own, r in self.found if own == c]:
                nearest = self.found[c, min(counts, key=lambda r: (abs(r - q), -r))]
                start = Start(self._resized(nearest, q))
            elif (given := self.given) and given.n_subtypes == c:
                start = Start(self._with_sources(given, given.n_sources, q, self._width(q)))
            elif c == 1:
                start = Start(self.guess(q))
            elif self.estimator.cohort.n_subjects > 2 * PILOT:
                start = Start(self.pilot.fit(c, q).parameters)
            else:
                mixture = Mixture(self.fit(1, q), lambda: self.guess(q), c, self.labels, rival)
                self.found[c, q] = mixture.best(lambda trial: self._without_weakest(trial)[1] < 1)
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
