"""The one posterior routine: marginal likelihoods, memberships and effects of any subjects."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from dcm.cohort import Cohort, Subjects
from dcm.inference.importance import N_ROUNDS, Sample, sample
from dcm.model.likelihood import Likelihood, Subtype, log_normaliser
from dcm.model.parameters import Parameters
from dcm.runtime.compiler import program, threads
from dcm.runtime.progress import report

BLUR_PER_REPLICATE = 0.14  # in the chart; past it, the bend of the curves is felt
SMALL_VARIANCE, LARGE_VARIANCE = 0.007**2, 0.12**2  # of a subject's log-likelihood
GROSS_REPLICATES, MOST_REPLICATES = 4, 16
LARGE_COHORT = 2500  # subjects, past which a total's error matters less for each
ENTRY_POINTS = 512


@dataclass(frozen=True)
class Posterior:
    """Replicated samples, each of one subject in one subtype. Properties pool them."""

    samples: Sample  # stacked by replicate
    subject: np.ndarray
    subtype: np.ndarray
    n_basic: int | None = None  # how many of them were drawn for the subjects' own sake

    @cached_property
    def basic(self) -> "Posterior":
        """Less the replicates that only a total needs, whose number depends on the cohort."""
        return _first(self, self.n_basic)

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

    def wanted_replicates(self, least: int) -> tuple[np.ndarray, np.ndarray]:
        """How many more each (subject, subtype) deserves: for its own sake, and for a total.

        Judging by the observed error alone would bias the result: a sample that missed a tail
        looks precise, and would be kept. So that rule only catches gross cases.
        """
        share, foreseen = (
            self.membership,
            (self._total(self.samples.blur) / BLUR_PER_REPLICATE) ** 2,
        )
        foreseen = np.minimum(np.nan_to_num(foreseen), MOST_REPLICATES)
        is_gross = self._relative_variance > LARGE_VARIANCE
        own = np.where(
            is_gross, np.sqrt(share) * GROSS_REPLICATES, 4 * share * (1 - share) * foreseen
        )
        # The whole cohort's error is well measured, and tells how much of what is foreseen is felt.
        felt = self.variance.sum() / (SMALL_VARIANCE * (share * foreseen).sum() + 1e-300)
        total = np.maximum(foreseen * min(1, felt, LARGE_COHORT / len(share)), least - 0.5)
        own, total = (np.nan_to_num(x).astype(int) for x in (own, np.sqrt(share) * total))
        return own, np.maximum(total - own, 0)

    def resample(self, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Equally likely subtypes (n, draws) and effects (n, draws, m), spread evenly by weight."""
        order = np.argsort(self._cell, kind="stable")
        mass = (self.membership[self.subject, self.subtype] * self.shares)[order, None]
        totals = np.cumsum(mass * self.samples.weights[order])  # each subject's add up to 1
        wanted = np.arange(len(self.membership))[:, None] + (np.arange(n_draws) + 0.5) / n_draws
        replicate, draw = np.divmod(np.searchsorted(totals, wanted), self.samples.weights.shape[1])
        return self.subtype[order[replicate]], self.samples.effects[order[replicate], draw]


@program("likelihood")
def resolve(likelihood: Likelihood, parameters: Parameters) -> list[Subtype]:
    subtypes = likelihood.subtypes(parameters)
    return [jax.tree.map(lambda x, c=c: x[c], subtypes) for c in range(parameters.n_subtypes)]


@program()
def _log_normaliser(subtypes: list[Subtype], subjects: Subjects) -> jax.Array:
    return log_normaliser(jax.tree.map(lambda *x: jnp.stack(x), *subtypes), subjects, ENTRY_POINTS)


def infer(
    likelihood: Likelihood,
    parameters: Parameters,
    cohort: Cohort,
    shape: tuple[int, int] | None = None,
    *,
    refine: bool = True,
    precise: bool = True,
    least: int = 1,
    keep_draws: bool = False,
    subtypes: list[Subtype] | None = None,
) -> Posterior:
    """Integrate over each subject's effects. A subject's result depends on no other subject.

    Every subject gets one replicate in each subtype. With `refine`, those that are hard to
    integrate or to classify get more; and with `precise`, more again for the log-likelihood, up
    to at least `least` in a subtype that they surely belong to.
    """
    shape, m = shape or cohort.shape, 2 + parameters.n_sources
    subtypes = subtypes or resolve(likelihood, parameters)
    rates = np.exp(parameters.pick(np.arange(len(subtypes))).log_rate).mean(1)
    normalisers = _normalisers(subtypes, cohort, shape)

    def replicate(counts: np.ndarray, first: int) -> list[Posterior]:
        def run(job: tuple[int, np.ndarray, np.ndarray]) -> list[Posterior]:
            c, subjects, copies = job
            shifts = _hashed_uniforms(cohort.fingerprints[subjects], copies, (N_ROUNDS, m))
            packed, parts = cohort.take(subjects).pack(shape, 1), []
            for index, slots in enumerate(packed.slots[: packed.n_batches]):
                drawn = sample(likelihood, subtypes[c], packed.batch(index), shifts[slots])
                drawn = drawn._replace(
                    log_rounds=drawn.log_rounds - normalisers[subjects[slots], None],
                    blur=drawn.blur * rates[c],
                    **({} if keep_draws else {"effects": None, "weights": None}),
                )
                part = Posterior(drawn, subjects[slots], np.full(len(slots), c))
                parts.append(_first(part, (slots >= 0).sum()))
            return parts

        jobs = []
        for c in np.flatnonzero(counts.any(0)):
            subjects = np.repeat(np.arange(cohort.n_subjects), counts[:, c])
            copies = first + np.arange(len(subjects)) - np.searchsorted(subjects, subjects)
            cuts = cohort.cuts(shape, subjects)
            step = 1 + len(cuts) // 32
            pieces = (np.split(x, cuts[step:-1:step]) for x in (subjects, copies))
            jobs += [(c, *piece) for piece in zip(*pieces, strict=True)]
        parts = []
        for done, some in enumerate(threads().map(run, jobs)):
            report(f"Integrating over each subject's effects: {done / len(jobs):.0%}")
            parts += some
        return parts

    parts = replicate(np.ones((cohort.n_subjects, len(subtypes)), int), 0)
    if not refine:
        return _join(parts)
    own, total = _join(parts).wanted_replicates(least)
    parts += replicate(own, 1)
    n_basic = sum(len(part.subject) for part in parts)
    parts += replicate(total * precise, 1 + MOST_REPLICATES)
    return replace(_join(parts), n_basic=n_basic)


def warm_up(likelihood: Likelihood, parameters: Parameters, cohort: Cohort) -> None:
    """Compile what `infer` will need, which a spare core can do while SAEM is compiled."""
    batch = cohort.take(np.arange(1)).pack(cohort.shape, 1).batch(0)
    shifts = np.zeros((len(batch.present), N_ROUNDS, 2 + parameters.n_sources))
    sample(likelihood, resolve(likelihood, parameters)[0], batch, shifts)


def _normalisers(subtypes: list[Subtype], cohort: Cohort, shape: tuple[int, int]) -> np.ndarray:
    if not cohort.truncated:
        weights = np.stack([subtype.log_weight for subtype in subtypes])
        return np.logaddexp.reduce(weights @ cohort.subjects.design.T, 0)
    packed = cohort.pack(shape, 1)
    parts = [_log_normaliser(subtypes, packed.batch(i).subjects) for i in range(packed.n_batches)]
    return np.array(parts)[packed.slots[: packed.n_batches] >= 0]


def _first(part: Posterior, n: int | None) -> Posterior:
    return Posterior(*jax.tree.map(lambda x: x[:n], (part.samples, part.subject, part.subtype)))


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
