"""The search over starts, and over the numbers of sources and subtypes by BIC."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dcm.core import Parameters
from dcm.inference.panel import round_up
from dcm.options.fitting import Counts
from dcm.search.convergence import Patience
from dcm.search.estimator import Estimate, Estimator
from dcm.search.mixture import Mixture
from dcm.search.moments import from_moments
from dcm.search.starts import Start

FIRST_SOURCES = 3  # where an automatic search begins
NEEDED = 20  # times its penalty: no refit makes up for the loss of a source that is worth more
PILOT = 8000  # subjects, who are enough to rank starts
SEED_SHIFT = 0.1  # of a new source, which at zero could not grow


@dataclass(eq=False)
class Search:
    estimator: Estimator
    sources: Counts
    subtypes: Counts
    given: Parameters | None = None  # a start from parameters
    labels: np.ndarray | None = None  # a start from labels
    found: dict[tuple[int, int], Estimate] = field(default_factory=dict)  # by subtypes, sources
    trimmed: dict[Estimate, Estimate] = field(default_factory=dict)  # without the weakest source
    guesses: dict[int, Parameters] = field(default_factory=dict)  # by sources

    def best(self, is_futile: Callable[[Estimate, Estimate], bool] | None = None) -> Estimate:
        """By BIC, among those whose subtypes are distinct. A span is searched in full.

        An automatic search stops where BIC first rises. It also stops two counts past the best,
        since too few components can blur subtypes that one more would part. Any search stops
        if `is_futile` says so of a mixture against the best before it, and returns that mixture.
        """
        self._compile_ahead(self.subtypes.least)
        best = leader = latest = self._best_sources(self.subtypes.least, self.first_sources)
        for c in range(self.subtypes.least + 1, self.subtypes.most + 1):
            if not self.subtypes.auto and c < self.subtypes.most:
                self._compile_ahead(c + 1)
            latest = self._best_sources(c, latest.n_sources, rival=leader)
            if is_futile and is_futile(latest, leader):
                return latest
            leader = latest if latest.beats(leader) else leader
            best = latest if latest.is_eligible and latest.beats(best) else best
            is_over = latest is not leader or c > best.parameters.n_subtypes + 1
            if self.subtypes.auto and is_over:
                break
        return best

    @property
    def first_sources(self) -> int:
        """Lifelong levels do most of what sources would."""
        first = 1 if self.estimator.panel.lane else FIRST_SOURCES
        return int(np.clip(first, self.sources.least, self.sources.most))

    def with_parts(self, parts: set[str]) -> "Search":
        structure = replace(self.estimator.structure, parts=frozenset(parts))
        return replace(self, estimator=replace(self.estimator, structure=structure), found={})

    @property
    def compared(self) -> list[Estimate]:
        """All but the single fits that only served as starts."""
        return [x for (c, _), x in self.found.items() if c >= self.subtypes.least]

    def _compile_ahead(self, c: int) -> None:
        """A mixture's program can compile while the fits before it run."""
        if c > 1 and not self.given:
            self.estimator.compile_ahead(self.guess(self.first_sources).pick(np.zeros(c, int)))

    def _best_sources(self, c: int, first: int, rival: Estimate | None = None) -> Estimate:
        best, (least, most, is_auto) = self.fit(c, first, rival), self.sources
        if not is_auto:
            for q in (*range(first - 1, least - 1, -1), *range(first + 1, most + 1)):
                best = self.fit(c, q) if self.fit(c, q).beats(best) else best
            return best
        while (q := self._fewer_sources(best)) < best.n_sources and self.fit(c, q).beats(best):
            best = self.fit(c, q)
        if best.n_sources < first or (
            rival and (best.is_far_behind(rival) or not best.is_eligible)
        ):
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
        without = self.trimmed.setdefault(estimate, without)
        loss = estimate.log_likelihood - without.log_likelihood
        return without, 2 * loss / (estimate.penalty - without.penalty)

    def _width(self, n_sources: int) -> int:
        least = 2 if self.estimator.panel.lane else FIRST_SOURCES + 1
        return min(self.sources.most, round_up(max(n_sources, least), 1))

    def fit(self, c: int, q: int, rival: Estimate | None = None) -> Estimate:
        """A `rival` with fewer subtypes lets the search for starts end once it is hopeless."""
        if (c, q) not in self.found:
            start = self.start(c, q)
            self.found[c, q] = (
                self._best_trial(start, rival)
                if isinstance(start, Mixture)
                else self.estimator.estimate(start, q, Patience())
            )
        return self.found[c, q]

    def start(self, c: int, q: int) -> Start | Mixture:
        """The one start that is at hand, or else the search for a mixture's."""
        if counts := [r for own, r in self.found if own == c]:
            nearest = self.found[c, min(counts, key=lambda r: (abs(r - q), -r))]
            return Start(self._resized(nearest, q))
        if (given := self.given) and given.n_subtypes == c:
            return Start(self._with_sources(given, given.n_sources, q, self._width(q)))
        if c == 1:
            return Start(self.guess(q))
        if self.estimator.panel.n_subjects > 2 * PILOT:
            return Start(self.pilot.fit(c, q).parameters)
        return Mixture(self.fit(1, q), lambda: self.guess(q), c, self.labels)

    def _best_trial(self, mixture: Mixture, rival: Estimate | None) -> Estimate:
        """It is run to its end, unless the search will go on to fewer sources."""
        trial, is_promising = replace(mixture, rival=rival).best()
        if not is_promising or (rival and self._without_weakest(trial)[1] < 1):
            return trial
        final = self.estimator.estimate(Start(trial.parameters), trial.n_sources, Patience())
        return replace(final, trace=np.r_[trial.trace, final.trace])

    @cached_property
    def pilot(self) -> "Search":
        """The same search on a part of a large cohort, which is enough to rank starts."""
        panel = self.estimator.panel
        some = np.linspace(0, panel.n_subjects - 1, PILOT).astype(int)
        labels = None if self.labels is None else self.labels[some]
        estimator = replace(self.estimator, panel=panel.take(some))
        return Search(estimator, self.sources, self.subtypes, None, labels)

    def guess(self, q: int) -> Parameters:
        if q not in self.guesses:
            self.guesses[q] = from_moments(
                self.estimator.structure.likelihood, self.estimator.panel, q
            )
        return self.guesses[q].with_sources(self._width(q))

    def _resized(self, estimate: Estimate, q: int) -> Parameters:
        """Idle sources cost less than another compilation."""
        width = max(self._width(q), estimate.parameters.n_sources)
        return self._with_sources(estimate.parameters, estimate.n_sources, q, width)

    def _with_sources(self, parameters: Parameters, had: int, q: int, width: int) -> Parameters:
        """Drop the weakest sources, or add some that are just strong enough to grow."""
        resized = parameters.with_sources(min(had, q)).with_sources(width)
        added = resized.shifts[..., had:q]
        added[:] = self.estimator.rng.normal(0, SEED_SHIFT, added.shape)
        return resized
