"""The one posterior routine: marginal likelihoods, memberships and effects of any subjects."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from dcm.cohort import Cohort
from dcm.inference.importance import N_ROUNDS, Sample, sample
from dcm.model.likelihood import Likelihood
from dcm.model.parameters import Parameters

BLUR_PER_REPLICATE = 0.14
LARGE_VARIANCE = 0.1**2  # of a subject's log-likelihood
MOST_REPLICATES = 16


@dataclass(frozen=True)
class Posterior:
    """Replicated samples, each of one subject in one subtype. Properties pool them."""

    samples: Sample  # stacked by replicate
    subject: np.ndarray
    subtype: np.ndarray

    @cached_property
    def _cell(self) -> np.ndarray:
        return self.subject * (self.subtype.max() + 1) + self.subtype

    def _total(self, per_replicate: np.ndarray) -> np.ndarray:
        """Add up into (n, c, ...)."""
        total = np.zeros((self._cell.max() + 1, *per_replicate.shape[1:]))
        np.add.at(total, self._cell, per_replicate)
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
        """The Monte Carlo variance of each subject's log-likelihood."""
        return (self.membership**2 * self._relative_variance).sum(1)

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

    @property
    def wanted_replicates(self) -> np.ndarray:
        """How many more replicates each (subject, subtype) deserves.

        Judging by the observed error alone would bias the result: a sample that missed a tail
        looks precise, and would be kept. So that rule only catches gross cases.
        """
        foreseen = (self._total(self.samples.blur) / BLUR_PER_REPLICATE) ** 2
        wanted = np.where(self._relative_variance > LARGE_VARIANCE, np.inf, foreseen)
        return (np.sqrt(self.membership) * np.minimum(wanted, MOST_REPLICATES)).astype(int)


def infer(
    likelihood: Likelihood,
    parameters: Parameters,
    cohort: Cohort,
    shape: tuple[int, int] | None = None,
    *,
    refine: bool = True,
    keep_draws: bool = False,
) -> Posterior:
    """Integrate over each subject's effects. A subject's result depends on no other subject."""
    shape, m = shape or cohort.shape, 2 + parameters.n_sources
    log_weights = parameters.log_weight - np.logaddexp.reduce(parameters.log_weight)
    if parameters.ends is None:  # one program serves declared and estimated ranges
        parameters = parameters._replace(ends=np.zeros((1, cohort.values.shape[1], 2)))

    def replicate(counts: np.ndarray, first: int) -> list[Posterior]:
        parts = []
        for c in np.flatnonzero(counts.any(0)):
            subjects = np.repeat(np.arange(cohort.n_subjects), counts[:, c])
            copy = first + np.arange(len(subjects)) - np.searchsorted(subjects, subjects)
            shifts = _hashed_uniforms(cohort.fingerprints[subjects], copy, (N_ROUNDS, m))
            packed, alone = cohort.take(subjects).pack(shape), parameters.pick(np.array([c]))
            for index, slots in enumerate(packed.slots[: packed.n_batches]):
                drawn = sample(likelihood, alone, packed.batch(index), shifts[slots])
                drawn = drawn._replace(log_rounds=drawn.log_rounds + log_weights[c])
                if not keep_draws:
                    drawn = drawn._replace(effects=None, weights=None)
                part = Posterior(drawn, subjects[slots], np.full(len(slots), c))
                parts.append(_first(part, (slots >= 0).sum()))
        return parts

    parts = replicate(np.ones((cohort.n_subjects, parameters.n_subtypes), int), 0)
    if refine:
        parts += replicate(_join(parts).wanted_replicates, 1)
    return _join(parts)


def _first(part: Posterior, n: int) -> Posterior:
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
