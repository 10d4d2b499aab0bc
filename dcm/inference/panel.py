"""A whole cohort's visits on the host, and their packing into batches of one shape."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from dcm.core.cohort import Cohort, Events, Subjects, take
from dcm.runtime.compiler import is_cpu

VISITS_PER_BATCH = 1024  # keeps the working set in the processor's cache
VALUES_PER_ACCELERATOR_BATCH = 2**20
FEWEST_VISITS, FEWEST_BATCHES, SHORTEST_LANE = (
    256,
    16,
    32,
)  # so that all small cohorts have one shape


class Packed(NamedTuple):
    """Batches stacked on a leading axis. Spare ones hold no one."""

    batches: Cohort
    slots: np.ndarray  # (batches, n) position of each slot's subject in the panel, or -1
    rows: np.ndarray  # (batches, v) likewise, of each row's visit

    def filled(self) -> list["Packed"]:
        """Each batch that holds anyone."""
        return [take(self, index) for index in np.flatnonzero(self.slots[:, 0] >= 0)]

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
    varying: np.ndarray | None = None  # (v, x - 1) the covariates at each visit, if any changes
    regressors: np.ndarray | None = None  # (v, k)
    lane: int = 0  # the visits in a lane of the filter, if there is one

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.subject)

    @cached_property
    def n_values(self) -> np.ndarray:
        return self.total((~np.isnan(self.values)).sum(1))

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    @property
    def last_times(self) -> np.ndarray:
        return self.times[self.starts + self.counts - 1]

    @property
    def elapsed(self) -> np.ndarray:
        """Each visit's time since entry."""
        return self.times - self.times[self.starts][self.subject]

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

    def with_regressors(self, entry_times: tuple[float, ...]) -> "Panel":
        """The covariates, and 1 - exp(-u / τ) of the time u since entry for each τ.

        The last comes again less 1, for a first visit that is off the curve, as before practice.
        With such times it is for correlated residuals, and gets lanes well past its longest series.
        """
        entry = -np.expm1(-self.unit * self.elapsed[:, None] / entry_times)
        covariates = (
            self.subjects.design[self.subject, 1:] if self.varying is None else self.varying
        )
        lane = max(SHORTEST_LANE, round_up(1.5 * self.counts.max(), 1)) * bool(entry_times)
        return replace(self, regressors=np.c_[covariates, entry, entry[:, -1:] - 1], lane=lane)

    @cached_property
    def _keys(self) -> np.ndarray:
        """They rise, since NumPy orders complex numbers by their real part first."""
        return self.subject + 1j * self.times

    def _n_seen(self, subject: np.ndarray, times: np.ndarray, side: Any = "right") -> np.ndarray:
        """How many visits each subject has had by each time."""
        return np.searchsorted(self._keys, subject + 1j * times, side) - self.starts[subject]

    def since_visit(self, subject: np.ndarray, times: np.ndarray) -> np.ndarray:
        """How long after its subject's latest visit each time is; 0 before the first."""
        latest = self.starts[subject] + np.maximum(self._n_seen(subject, times) - 1, 0)
        return np.maximum(times - self.times[latest], 0)

    def histories(self, subject: np.ndarray, times: np.ndarray, side: Any = "right") -> "Panel":
        """For each row of times (r, k), its subject's visits so far, then an empty one at each."""
        times = times.reshape(len(subject), -1)
        seen = self._n_seen(subject, times[:, -1], side)
        counts = seen + times.shape[1]
        owner = np.repeat(np.arange(len(subject)), counts)
        rank = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        is_empty = rank >= seen[owner]
        # An empty visit has the covariates of the last.
        rows = self.starts[subject][owner] + np.minimum(rank, np.maximum(seen - 1, 0)[owner])
        own_times, values, own_side = take((self.times, self.values, self.side), rows)
        own_times[is_empty], values[is_empty] = times.ravel(), np.nan
        arrays = owner, own_times, values, own_side, take(self.covariates, subject)
        return Panel(*arrays, unit=self.unit, varying=take(self.varying, rows))

    def take(self, subjects: np.ndarray) -> "Panel":
        """The given subjects, in that order; one that is repeated counts as several."""
        counts = self.counts[subjects]
        owner = np.repeat(np.arange(len(subjects)), counts)
        rows = (self.starts[subjects] - np.cumsum(counts) + counts)[owner] + np.arange(len(owner))
        by_visit = {
            name: take(getattr(self, name), rows)
            for name in ("times", "values", "side", "varying", "regressors")
        }
        covariates, events = take((self.covariates, self.events), subjects)
        return replace(self, subject=owner, covariates=covariates, events=events, **by_visit)

    def spaced(self, most: int) -> "Panel":
        """Up to so many subjects, taken evenly from all."""
        n = self.n_subjects
        return self if n <= most else self.take(np.linspace(0, n - 1, most).astype(int))

    def whole(self, shape: tuple[int, int] | None = None) -> Cohort:
        """One batch of everyone, by default with the least padding."""
        n, v = shape or (self.n_subjects, len(self.times))
        if self.lane:  # any two lanes in a row are over half full
            v = 2 * v if shape else self.lane * len(self._lanes((n, 2 * v + self.lane)))
        return take(self.pack((n, v)).batches, 0)

    def _lanes(self, shape: tuple[int, int], subjects: Any = slice(None)) -> np.ndarray:
        """Each lane's first subject, batch and first row. With no filter, a batch is one lane."""
        ends, length = np.r_[0, np.cumsum(self.counts[subjects])], self.lane or shape[1]
        lanes, first, batch, leader, row = [], 0, 0, 0, 0
        while first < len(ends) - 1:
            if row >= shape[1] or first == leader + shape[0]:
                batch, leader, row = batch + 1, first, 0
            lanes.append((first, batch, row))
            fitting = int(np.searchsorted(ends, ends[first] + length, side="right")) - 1
            first, row = min(fitting, leader + shape[0]), row + length
        return np.array(lanes)

    def cuts(self, shape: tuple[int, int], subjects: np.ndarray) -> np.ndarray:
        """Where each batch of these subjects would begin, and where the last would end."""
        first, _, row = self._lanes(shape, subjects).T
        return np.r_[first[row == 0], len(subjects)]

    def pack(self, shape: tuple[int, int] | None = None, multiple: int = 0) -> Packed:
        """Given a `multiple`, spare batches round their number up to one.

        They cost no time, and let cohorts of about one size share a program.
        """
        n_slots, n_rows = shape or self.shape
        n_rows += -n_rows % (length := self.lane or n_rows)
        first, batch, lane_row = self._lanes((n_slots, n_rows)).T
        capacity = n_batches = int(batch[-1]) + 1
        if multiple:
            capacity = -(-max(FEWEST_BATCHES, round_up(n_batches)) // multiple) * multiple

        lane = np.searchsorted(first, np.arange(self.n_subjects), side="right") - 1
        home = batch[lane]
        slot = np.arange(self.n_subjects) - first[lane_row == 0][home]
        slots = np.full((capacity, n_slots), -1)
        slots[home, slot] = np.arange(self.n_subjects)
        who = self.subject
        row = (home * n_rows + (lane_row - self.starts[first])[lane])[who] + np.arange(len(who))

        def place(per_visit: np.ndarray) -> np.ndarray:
            placed = np.zeros((capacity * n_rows, *per_visit.shape[1:]), per_visit.dtype)
            placed[row] = per_visit
            return placed.reshape(capacity, n_rows, *per_visit.shape[1:])

        observed = ~np.isnan(self.values)
        batches = Cohort(
            np.maximum.accumulate(place(slot[who].astype(np.int32)), 1),
            place(self.times - self.subjects.centre[who]),
            place(np.where(observed, self.values, 0)),
            place(observed),
            jax.tree.map(place, self.side),
            take(self.subjects, slots),
            slots >= 0,
            jax.tree.map(
                lambda x: place(x).reshape(capacity, n_rows // length, length, x.shape[1]),
                self.regressors,
            ),
        )
        return Packed(batches, slots, place(1 + np.arange(len(who))) - 1)


def round_up(size: float, rungs: int = 2) -> int:
    """The next size on a ladder with that many rungs to each doubling: 4, 6, 8, 12, 16..."""
    unit = max(1, 2 ** int(np.log2(size)) // rungs)
    return int(np.ceil(size / unit)) * unit
