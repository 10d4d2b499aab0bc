"""Equally likely states of subjects, drawn from their posteriors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dcm.analyses.fitted import Fitted
from dcm.core.curves import Points
from dcm.inference.posterior import systematic
from dcm.runtime.progress import report
from dcm.tables import Visits

N_DRAWS, REPLICATES = 1024, 3
SUBJECTS_PER_CHUNK, VALUES_PER_PIECE = 2048, 2**19  # which bound the memory
QUANTILES = {"median": 0.5, "lower": 0.025, "upper": 0.975}


class Draws(NamedTuple):
    """Of some subjects, or of the subjects of some requested rows."""

    rows: np.ndarray  # (r,)
    subtype: np.ndarray  # (r, draws)
    effects: np.ndarray  # (r, draws, m)

    def at(self, times: np.ndarray) -> Points:
        return Points.at(self.subtype, self.effects, times[:, None])

    def of(self, rows: np.ndarray, subject: np.ndarray) -> "Draws":
        """For rows about these subjects."""
        own = np.searchsorted(self.rows, subject)
        return Draws(rows, self.subtype[own], self.effects[own])

    def thinned(self, count: int) -> "Draws":
        step = self.subtype.shape[1] // count
        some = slice(step // 2, None, step)
        return Draws(self.rows, self.subtype[:, some], self.effects[:, some])

    def weighted(self, weights: np.ndarray) -> "Draws":
        """Drawn again by these weights (r, draws)."""
        weights = np.maximum(weights, 0) + 1e-9
        shares = weights / weights.sum(1, keepdims=True)
        chosen = systematic(shares, np.arange(len(shares)), shares.shape[1])
        return Draws(self.rows, self.subtype[chosen], self.effects[chosen])


def in_chunks(subjects: np.ndarray) -> Iterator[np.ndarray]:
    for first in range(0, len(subjects), SUBJECTS_PER_CHUNK):
        report(f"Forecasting: {first / len(subjects):.0%}")
        yield subjects[first : first + SUBJECTS_PER_CHUNK]


def draw(fitted: Fitted, visits: Visits, subjects: np.ndarray, count: int = N_DRAWS) -> Draws:
    """The subjects are in rising order."""
    least = max(1, REPLICATES * count // N_DRAWS)
    effort = count / N_DRAWS
    found = fitted.infer(visits.take(subjects), effort=effort, least=least, keep_draws=True)
    return Draws(subjects, *found.resample(count))


def in_pieces(fitted: Fitted, rows: np.ndarray) -> list[np.ndarray]:
    size = max(1, VALUES_PER_PIECE // (N_DRAWS * len(fitted.schema.features)))
    return np.split(rows, range(size, len(rows), size))
