"""Sample each subject's effects as often as it needs, and pool the samples."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from dcm.core.cohort import take
from dcm.core.likelihood import Likelihood, Subtype, log_normaliser
from dcm.core.model import Model
from dcm.core.posterior import Sample, sample
from dcm.inference.panel import Panel
from dcm.runtime.compiler import compile_ahead, compiled
from dcm.runtime.progress import report
from dcm.runtime.threads import threads

N_ROUNDS = 2  # in a replicate: the fewest that measure an error
SD_PER_REPLICATE = 0.14  # of a subject's place in the chart; past it, the curves' bend is felt
SMALL_VARIANCE, LARGE_VARIANCE = 0.007**2, 0.12**2  # of a subject's log-likelihood
GROSS_REPLICATES, MOST_REPLICATES = 4, 16
LARGE_COHORT = 2500  # subjects, past which a total's error matters less for each
MOST_JOBS = 32  # for the threads, in a subtype


@dataclass(frozen=True)
class Posterior:
    """Replicated samples, each of one subject in one subtype. Properties pool them."""

    samples: Sample  # stacked by replicate
    subject: np.ndarray
    subtype: np.ndarray
    n_own: int | None = None  # how many of them were drawn for the subjects' own sake

    @cached_property
    def own(self) -> "Posterior":
        """Less the replicates that only a total needs, whose number depends on the cohort."""
        return _first(self, self.n_own)

    @cached_property
    def _cell(self) -> np.ndarray:
        return self.subject * (self.subtype.max() + 1) + self.subtype

    def _total(self, per_replicate: np.ndarray) -> np.ndarray:
        """Add up into (n, c, ...)."""
        columns = per_replicate.reshape(len(self._cell), -1).T
        total = np.stack([np.bincount(self._cell, column) for column in columns], 1)
        return total.reshape(-1, self.subtype.max() + 1, *per_replicate.shape[1:])

    @cached_property
    def _n_rounds(self) -> np.ndarray:
        return self._total(np.full(len(self.subject), N_ROUNDS))

    @cached_property
    def log_joint(self) -> np.ndarray:
        """log p(y, subtype), (n, c)."""
        total = np.full(self._n_rounds.size, -np.inf)
        np.logaddexp.at(total, self._cell, np.logaddexp.reduce(self.samples.log_rounds, 1))
        return total.reshape(self._n_rounds.shape) - np.log(self._n_rounds)

    @cached_property
    def _ratios(self) -> np.ndarray:
        """Each round's estimate over the pooled one."""
        return np.exp(self.samples.log_rounds - self.log_joint.ravel()[self._cell, None])

    @cached_property
    def shares(self) -> np.ndarray:
        """Each replicate's weight among those of its subject and subtype."""
        return self._ratios.sum(1) / self._n_rounds.ravel()[self._cell]

    @cached_property
    def membership(self) -> np.ndarray:
        """(n, c), with the effects integrated out."""
        return np.exp(self.log_joint - np.logaddexp.reduce(self.log_joint, 1)[:, None])

    @cached_property
    def _relative_variance(self) -> np.ndarray:
        squares = self._total(((self._ratios - 1) ** 2).sum(1))
        return squares / (self._n_rounds * (self._n_rounds - 1))

    @cached_property
    def variance(self) -> np.ndarray:
        """The Monte Carlo variance of each subject's log-likelihood. Subtypes share draws."""
        return (self.membership * np.sqrt(self._relative_variance)).sum(1) ** 2

    @cached_property
    def log_likelihood(self) -> np.ndarray:
        """Per subject. The log of an unbiased estimate is too low by half its variance."""
        return np.logaddexp.reduce(self.log_joint, 1) + self.variance / 2

    @cached_property
    def mean(self) -> np.ndarray:
        """Of the effects (t0 + tau, xi, sources) within each subtype, (n, c, m)."""
        return self._total(self.shares[:, None] * self.samples.mean)

    @cached_property
    def sd(self) -> np.ndarray:
        between = (self.samples.mean - self.mean[self.subject, self.subtype]) ** 2
        return np.sqrt(self._total(self.shares[:, None] * (self.samples.variance + between)))

    def wanted_replicates(
        self, rates: np.ndarray, least: int, effort: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """How many more each (subject, subtype) deserves: to be classified, and for precision.

        Judging by the observed error alone would bias the result: a sample that missed a tail
        looks precise, and would be kept. So that rule only catches gross cases.
        """
        share, foreseen = self.membership, self._total(self.samples.stage_sd) * rates
        foreseen = np.minimum(np.nan_to_num(foreseen / SD_PER_REPLICATE) ** 2, MOST_REPLICATES)
        is_gross = self._relative_variance > LARGE_VARIANCE
        own = np.where(
            is_gross, np.sqrt(share) * GROSS_REPLICATES, 4 * share * (1 - share) * foreseen
        )
        if effort is None:
            # The cohort's error is well measured, and tells how much of what is foreseen is felt.
            felt = self.variance.sum() / (SMALL_VARIANCE * (share * foreseen).sum() + 1e-300)
            effort = min(1, felt, LARGE_COHORT / len(share))
        total = np.sqrt(share) * np.maximum(effort * foreseen, least - 0.5)
        own, total = (np.nan_to_num(x).astype(int) for x in (own, total))
        return own, np.maximum(total - own, 0)

    def resample(self, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Equally likely subtypes (n, draws) and effects (n, draws, m), spread evenly by weight."""
        order = np.argsort(self._cell, kind="stable")
        mass = (self.membership[self.subject, self.subtype] * self.shares)[order, None]
        subjects = np.arange(len(self.membership))
        replicate, draw = systematic(mass * self.samples.weights[order], subjects, n_draws)
        return self.subtype[order[replicate]], self.samples.effects[order[replicate], draw]


def systematic(
    weights: np.ndarray, groups: np.ndarray, n_draws: int, start: np.ndarray | float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """Systematic resampling: the rows and columns (groups, draws) of evenly spaced weights.

    Each group's rows are together and in order, and its weights sum to 1.
    """
    wanted = groups[:, None] + (np.arange(n_draws) + np.c_[start]) / n_draws
    return np.divmod(np.searchsorted(np.cumsum(weights), wanted), weights.shape[1])


def resolve(model: Model) -> Subtype:
    return compiled(Likelihood.subtypes)(model.likelihood, model.parameters)


def infer(
    model: Model,
    panel: Panel,
    shape: tuple[int, int] | None = None,
    *,
    refine: bool = True,
    effort: float | None = None,
    least: int = 1,
    keep_draws: bool = False,
    subtypes: Subtype | None = None,
    begun: Posterior | None = None,
) -> Posterior:
    """Integrate over each subject's effects, going on from any `begun` without `refine`.

    Every subject gets one replicate in each subtype. With `refine`, it gets at least `least` in a
    subtype that it surely belongs to, and more if it is hard to classify or to integrate. `effort`
    scales the last, and by default is what the cohort's total needs. Once it is given, a subject's
    result depends on no other.
    """
    (c, _, m), shape = model.parameters.mean.shape, shape or panel.shape
    subtypes = subtypes or resolve(model)
    normalisers = log_normalisers(subtypes, panel, shape)

    def run(job: tuple[int, np.ndarray, np.ndarray]) -> list[Posterior]:
        own, subjects, copies = job
        shifts, parts = _hashed_uniforms(panel.fingerprints[subjects], copies, (N_ROUNDS, m)), []
        for batch, slots, _ in panel.take(subjects).pack(shape).filled():
            drawn = compiled(sample)(model.likelihood, take(subtypes, own), batch, shifts[slots])
            drawn = drawn._replace(
                log_rounds=drawn.log_rounds - normalisers[subjects[slots], None],
                **({} if keep_draws else {"effects": None, "weights": None}),
            )
            part = Posterior(drawn, subjects[slots], np.full(len(slots), own))
            parts.append(_first(part, batch.present.sum()))
        return parts

    def replicate(counts: np.ndarray, first: int) -> list[Posterior]:
        jobs, parts = [], []
        for own in np.flatnonzero(counts.any(0)):
            subjects = np.repeat(np.arange(panel.n_subjects), counts[:, own])
            copies = first + np.arange(len(subjects)) - np.searchsorted(subjects, subjects)
            cuts = panel.cuts(shape, subjects)
            step = 1 + len(cuts) // MOST_JOBS
            pieces = (np.split(x, cuts[step:-1:step]) for x in (subjects, copies))
            jobs += [(own, *piece) for piece in zip(*pieces, strict=True)]
        for done, some in enumerate(threads().map(run, jobs)):
            report(f"Integrating over each subject's effects: {done / len(jobs):.0%}")
            parts += some
        return parts

    begun = begun or _join(replicate(np.ones((panel.n_subjects, c), int), 0))
    if not refine:
        return begun
    own, total = begun.wanted_replicates(np.exp(model.parameters.log_rate).mean(1), least, effort)
    parts = [begun, *replicate(own, 1), *replicate(total, 1 + MOST_REPLICATES)]
    return replace(_join(parts), n_own=len(begun.subject) + own.sum())


def compile_inference(model: Model, panel: Panel) -> None:
    """What `infer` will need, which a spare core can compile while SAEM is compiled."""
    batch = panel.take(np.arange(1)).pack(panel.shape).filled()[0].batches
    shifts = np.zeros((len(batch.present), N_ROUNDS, 2 + model.parameters.n_sources))
    compile_ahead(sample, model.likelihood, take(resolve(model), 0), batch, shifts)


def log_normalisers(subtypes: Subtype, panel: Panel, shape: tuple[int, int]) -> np.ndarray:
    if not panel.truncated:  # which is not worth a compilation
        return np.logaddexp.reduce(subtypes.log_weight @ panel.subjects.design.T, 0)
    batches = (batch for batch, *_ in panel.pack(shape).filled())
    return np.hstack([compiled(log_normaliser)(subtypes, x.subjects)[x.present] for x in batches])


def _first(part: Posterior, n: int | None) -> Posterior:
    return Posterior(*take((part.samples, part.subject, part.subtype), slice(n)))


def _join(parts: list[Posterior]) -> Posterior:
    fields = [(part.samples, part.subject, part.subtype) for part in parts]
    return Posterior(*jax.tree.map(lambda *x: np.concatenate(x), *fields))


def _hashed_uniforms(keys: np.ndarray, copies: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A stream of uniforms for each key and copy, from the SplitMix64 finaliser."""
    size = np.prod(shape)
    counter = (copies[:, None] * size + np.arange(1, size + 1)).astype(np.uint64)
    bits = keys.astype(np.uint64)[:, None] + counter * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return ((bits >> np.uint64(11)) / 2**53).reshape(-1, *shape)
