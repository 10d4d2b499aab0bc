"""Where a mixture starts (section 3.4 of the mixture paper), and moves out of a local optimum."""

from typing import NamedTuple

import numpy as np

from dcm.core import Parameters
from dcm.core.effects import ONSET, SOURCES, XI
from dcm.search.gmm import cluster, log_fit


class Start(NamedTuple):
    parameters: Parameters
    labels: np.ndarray | None = None  # subjects keep them for the first iterations


def from_labels(single: Parameters, effects: np.ndarray, labels: np.ndarray, c: int) -> Start:
    """The single fit, moved to each group's mean effects (n, m), which are relative to it."""
    groups = np.eye(c)[labels].T
    sizes = groups.sum(1, keepdims=True) + 1
    means = groups @ effects / sizes
    start = single.pick(np.zeros(c, int))
    start.level[:] += means[:, SOURCES] @ single.shifts[0].T
    start.log_rate[:] += means[:, XI, None]
    start.mean[:, 0, ONSET] += means[:, ONSET]
    start.log_weight[:, :1] = np.log(sizes / sizes.mean())
    return Start(start, labels)


def at_random(rng: np.random.Generator, guess: Parameters, c: int) -> Start:
    """Independent trajectories, scattered widely around the first guess."""
    start = guess.pick(np.zeros(c, int))
    start.level[:] += rng.normal(0, 1, start.level.shape)
    start.log_rate[:] += rng.normal(0, 0.5, start.log_rate.shape)
    start.shifts[:] = rng.normal(0, 0.4, start.shifts.shape)
    start.mean[:, 0, ONSET] += np.exp(start.log_sigma[:, ONSET]) * rng.normal(0, 1, c)
    return Start(start)


def by_splitting(
    rng: np.random.Generator, fewer: Parameters, membership: np.ndarray, effects: np.ndarray
) -> Start:
    """A mixture with one subtype halved: that whose members' effects (n, c, m) part the best."""
    labels, c = membership.argmax(1), fewer.n_subtypes

    def halve(own: int) -> tuple[float, int, np.ndarray]:
        members = np.flatnonzero(labels == own)
        points = standardised(effects[members, own])
        halves = cluster(rng, points, 2)
        return log_fit(points, halves) - log_fit(points, 0 * halves), own, members[halves == 1]

    _, own, moved = max(map(halve, np.flatnonzero(np.bincount(labels) > 1)), key=lambda x: x[0])
    labels[moved] = c
    start = fewer.pick(np.r_[:c, own])
    start.log_weight[[own, c], 0] -= np.log(2)
    return Start(start, labels)


def standardised(effects: np.ndarray) -> np.ndarray:
    """An effect that hardly varies is not blown up."""
    return effects / (effects.std(0) + 0.05 * effects.std(0).max() + 1e-9)


def merge_and_split(
    rng: np.random.Generator, membership: np.ndarray, points: np.ndarray, attempt: int
) -> np.ndarray:
    """Labels that join the two subtypes which overlap most, and halve one of the others."""
    labels, sizes = membership.argmax(1), membership.sum(0) + 1e-9
    overlap = (membership.T @ membership + 1) / np.minimum.outer(sizes, sizes)
    kept, freed = np.unravel_index(np.triu(overlap, 1).argmax(), overlap.shape)
    others = [c for c in np.argsort(-sizes) if c not in (kept, freed)]
    labels[labels == freed] = kept
    members = np.flatnonzero(labels == others[attempt % len(others)])
    if len(members) > 2:
        labels[members[cluster(rng, points[members], 2) == 1]] = freed
    return labels
