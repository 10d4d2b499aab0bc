"""A whole cohort's visits on the host, and their packing into batches of one shape."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from dcm.core.cohort import Cohort, Events, Subjects, take
from dcm.runtime.compiler import is_cpu

VISITS_PER_BATCH = 1024  # keeps the working set in the processor's cache
VALUES_PER_ACCELERATOR_BATCH = 2**20
FEWEST_VISITS, FEWEST_BATCHES = 256, 16  # so that all small cohorts have one shape


class Packed(NamedTuple):
    """Batches stacked on a leading axis. Spare ones hold no one."""

    batches: Cohort
    slots: np.ndarray  # (batches, n) position of each slot's subject in the panel, or -1

    def filled(self) -> list[tuple[Cohort, np.ndarray]]:
        """Each batch that holds anyone, with its slots."""
        return [(take(self.batches, i), own) for i, own in enumerate(self.slots) if own[0] >= 0]

    def dealt(self, n_devices: int) -> "Packed":
        """Reordered so that equal parts give batch b to device b mod `n_devices`."""
        order = np.arange(len(self.slots)).reshape(-1, n_devices).T.ravel()
        return take(self, order)


@dataclass(frozen=True, eq=False)
class Panel:
    """All visits, sorted by subject and time. Every subject has at least one."""

    subject: np.ndarray  # (v,)
    times: np.ndarray  # (v,) less the `origin`, over the `unit`
    values: np.ndarray  # (v, d), NaN where missing
    side: np.ndarray | None = None
    covariates: np.ndarray | None = None  # (n, x - 1)
    events: np.ndarray | None = None  # (n, 2) time and cause
    truncated: bool = False
    origin: float = 0.0
    unit: float = 1.0

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.subject)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    @property
    def last_times(self) -> np.ndarray:
        return self.times[self.starts + self.counts - 1]

    @property
    def n_subjects(self) -> int:
        return len(self.counts)

    def total(self, per_visit: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_visit, self.starts)

    @cached_property
    def subjects(self) -> Subjects:
        centre, design = self.total(self.times) / self.counts, np.ones((self.n_subjects, 1))
        if self.covariates is not None:
            design = np.c_[design, self.covariates]
        if self.events is None:
            return Subjects(centre, design)
        (end, cause), first = self.events.T, self.times[self.starts]
        at_risk = end > first  # an event before the first visit says nothing of the hazard
        cause, selected = (cause * at_risk).astype(int), at_risk | (cause == 0)
        events = first - centre, np.maximum(end, first) - centre, cause
        log_unit = np.full(self.n_subjects, np.log(self.unit))
        return Subjects(
            centre, design, Events(*events, log_unit, selected if self.truncated else None)
        )

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """A number per subject that depends on its data alone, not on ids, rows or units."""
        mix = np.sqrt(np.arange(self.values.shape[1]) + np.pi)
        summary = self.total(np.nan_to_num(self.values) @ mix + np.e * self.times)
        for more in (self.covariates, self.events):
            summary += 0 if more is None else np.sqrt(2) * np.abs(more).sum(1)
        return np.floor(summary * 1e5 + np.euler_gamma).astype(np.int64)

    @cached_property
    def order(self) -> np.ndarray:
        """Neither sort key depends on ids or units, so neither do the random draws."""
        return np.lexsort((self.fingerprints, self.times[self.starts].round(9)))

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Subjects and visits in a batch. Few shapes occur, so compiled programs are reused."""
        most = VISITS_PER_BATCH if is_cpu() else VALUES_PER_ACCELERATOR_BATCH / self.values.shape[1]
        visits = round_up(max(min(len(self.times), most), self.counts.max(), FEWEST_VISITS))
        return round_up(visits / self.counts.mean()), visits

    def take(self, subjects: np.ndarray) -> "Panel":
        """The given subjects, in that order; one that is repeated counts as several."""
        counts = self.counts[subjects]
        owner = np.repeat(np.arange(len(subjects)), counts)
        rows = (self.starts[subjects] - np.cumsum(counts) + counts)[owner] + np.arange(len(owner))
        by_visit = {name: take(getattr(self, name), rows) for name in ("times", "values", "side")}
        covariates, events = take((self.covariates, self.events), subjects)
        return replace(self, subject=owner, covariates=covariates, events=events, **by_visit)

    def whole(self, shape: tuple[int, int] | None = None) -> Cohort:
        """One batch of everyone, which by default has no padding."""
        return take(self.pack(shape or (self.n_subjects, len(self.times))).batches, 0)

    def cuts(self, shape: tuple[int, int], subjects: np.ndarray | slice = slice(None)) -> list[int]:
        """Where each batch of these subjects would begin, and where the last would end."""
        ends, cuts = np.r_[0, np.cumsum(self.counts[subjects])], [0]
        while (first := cuts[-1]) < len(ends) - 1:
            fitting = np.searchsorted(ends, ends[first] + shape[1], side="right") - 1
            cuts.append(min(first + shape[0], int(fitting)))
        return cuts

    def pack(self, shape: tuple[int, int] | None = None, multiple: int = 0) -> Packed:
        """Given a `multiple`, spare batches round their number up to one.

        They cost no time, and let cohorts of about one size share a program.
        """
        n_slots, n_rows = shape or self.shape
        cuts = self.cuts((n_slots, n_rows))
        capacity = n_batches = len(cuts) - 1
        if multiple:
            capacity = -(-max(FEWEST_BATCHES, round_up(n_batches)) // multiple) * multiple

        home = np.repeat(np.arange(n_batches), np.diff(cuts))
        leader = np.array(cuts)[home]
        slot = np.arange(self.n_subjects) - leader
        slots = np.full((capacity, n_slots), -1)
        slots[home, slot] = np.arange(self.n_subjects)
        who = self.subject
        row = (home * n_rows - self.starts[leader])[who] + np.arange(len(who))

        def place(per_visit: np.ndarray, padding: float = 0) -> np.ndarray:
            placed = np.full((capacity * n_rows, *per_visit.shape[1:]), padding, per_visit.dtype)
            placed[row] = per_visit
            return placed.reshape(capacity, n_rows, *per_visit.shape[1:])

        observed = ~np.isnan(self.values)
        batches = Cohort(
            place(slot[who].astype(np.int32), n_slots - 1),
            place(self.times - self.subjects.centre[who]),
            place(np.where(observed, self.values, 0)),
            place(observed),
            jax.tree.map(place, self.side),
            take(self.subjects, slots),
            slots >= 0,
        )
        return Packed(batches, slots)


def round_up(size: float, rungs: int = 2) -> int:
    """The next size on a ladder with that many rungs to each doubling: 4, 6, 8, 12, 16..."""
    unit = max(1, 2 ** int(np.log2(size)) // rungs)
    return int(np.ceil(size / unit)) * unit
