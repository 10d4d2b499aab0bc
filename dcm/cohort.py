"""Visits as arrays, and their packing into batches of one fixed shape.

Axes throughout the core: c subtypes, n subjects, v visits, d features, q sources, m = 2 + q
individual effects. Values are on the unit scale (0 best, 1 worst) and times are standardised.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

VISITS_PER_BATCH = 1024  # keeps the working set in the processor's cache
SUBJECTS_PER_BATCH = 1024


class Batch(NamedTuple):
    """Some subjects' visits, in flat arrays. Padding is neither present nor observed."""

    subject: Array  # (v,) sorted index into the batch's subjects
    offset: Array  # (v,) time since the subject's centre
    values: Array  # (v, d), 0 where missing
    observed: Array  # (v, d) bool
    centre: Array  # (n,) mean visit time
    present: Array  # (n,) bool

    def total(self, per_visit: Array) -> Array:
        """Sum (v, ...) over each subject's visits, giving (n, ...)."""
        return jax.ops.segment_sum(
            per_visit, self.subject, len(self.centre), indices_are_sorted=True
        )


class Packed(NamedTuple):
    """Batches stacked on a leading axis. Only the first `n_batches` hold anyone."""

    batches: Batch
    n_batches: int
    slots: np.ndarray  # (batches, n) position of each slot's subject among those packed, or -1

    def batch(self, index: int) -> Batch:
        return Batch._make(field[index] for field in self.batches)


@dataclass(frozen=True)
class Cohort:
    """All visits, sorted by subject. Every subject has at least one."""

    subject: np.ndarray  # (v,)
    times: np.ndarray  # (v,)
    values: np.ndarray  # (v, d), NaN where missing

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.subject)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def centres(self) -> np.ndarray:
        return self.total(self.times) / self.counts

    @property
    def n_subjects(self) -> int:
        return len(self.counts)

    def total(self, per_visit: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_visit, self.starts)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """A number per subject that depends on its visits alone, not on ids, rows or units."""
        mix = np.sqrt(np.arange(self.values.shape[1]) + np.pi)
        summary = self.total(np.nan_to_num(self.values) @ mix + np.e * self.times)
        return np.floor(summary * 1e5 + np.euler_gamma).astype(np.int64)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Subjects and visits in a batch. Few shapes occur, so compiled programs are reused."""
        visits = round_up(max(min(len(self.times), VISITS_PER_BATCH), self.counts.max(), 256))
        return min(round_up(visits / self.counts.mean()), SUBJECTS_PER_BATCH), visits

    def take(self, subjects: np.ndarray) -> "Cohort":
        """The given subjects, in that order; one that is repeated counts as several."""
        counts = self.counts[subjects]
        owner = np.repeat(np.arange(len(subjects)), counts)
        rows = (self.starts[subjects] - np.cumsum(counts) + counts)[owner] + np.arange(len(owner))
        return Cohort(owner, self.times[rows], self.values[rows])

    def pack(self, shape: tuple[int, int] | None = None, least_capacity: int = 8) -> Packed:
        """Spare batches cost no time, and let cohorts of about one size share a program."""
        n_slots, n_rows = shape or self.shape
        # Neither sort key depends on ids or units, so neither do the random draws.
        order = np.lexsort((self.fingerprints, self.times[self.starts].round(9)))
        ordered = self.take(order)
        ends, cuts = np.cumsum(ordered.counts), [0]
        while (first := cuts[-1]) < self.n_subjects:
            fitting = np.searchsorted(ends, ordered.starts[first] + n_rows, side="right")
            cuts.append(min(first + n_slots, int(fitting)))
        n_batches = len(cuts) - 1
        capacity = max(least_capacity, round_up(n_batches))

        home = np.repeat(np.arange(n_batches), np.diff(cuts))
        leader = np.array(cuts)[home]
        slot = np.arange(self.n_subjects) - leader
        slots = np.full((capacity, n_slots), -1)
        slots[home, slot] = order
        who = ordered.subject
        row = np.arange(len(who)) - ordered.starts[leader][who]

        def place(per_visit: np.ndarray, padding: float = 0) -> np.ndarray:
            placed = np.full((capacity, n_rows, *per_visit.shape[1:]), padding, per_visit.dtype)
            placed[home[who], row] = per_visit
            return placed

        fields = (
            place(slot[who].astype(np.int32), n_slots - 1),
            place(ordered.times - ordered.centres[who]),
            place(np.nan_to_num(ordered.values)),
            place(~np.isnan(ordered.values)),
            np.where(slots >= 0, self.centres[slots], 0),
            slots >= 0,
        )
        return Packed(Batch._make(fields), n_batches, slots)


def round_up(size: float, rungs: int = 2) -> int:
    """The next size on a ladder with that many rungs to each doubling: 4, 6, 8, 12, 16..."""
    unit = max(1, 2 ** int(np.log2(size)) // rungs)
    return int(np.ceil(size / unit)) * unit
