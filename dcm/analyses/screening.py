"""Simulated candidates for a trial: who is eligible, and what their screening visits foretell."""

from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtr, ndtri

from dcm.analyses.fitted import Fitted
from dcm.analyses.simulate import draw_covariates, draw_visits
from dcm.core.cohort import take
from dcm.core.simulation import People
from dcm.errors import InputError
from dcm.inference.panel import Panel
from dcm.options.protocol import Protocol
from dcm.runtime.progress import report
from dcm.tables import Visits
from dcm.tables.wording import number

POOL, FEWEST_ELIGIBLE = 8192, 500
MOST_ROUNDS = 60
SUBJECTS_PER_CHUNK = 2048
N_DRAWS = 32


class Pool(NamedTuple):
    """Eligible subjects, and how many were screened to find them."""

    people: People
    covariates: np.ndarray
    start: np.ndarray  # (n,) the core's time of randomisation
    membership: np.ndarray  # (n, c) given the screening visits
    foreseen: np.ndarray  # (n,) the endpoint's expected worsening, given the screening visits
    screened: int


def screen(
    rng: np.random.Generator, fitted: Fitted, protocol: Protocol, endpoint: list[int]
) -> Pool:
    parts, n_eligible, rounds = [], 0, 0
    while n_eligible < POOL and rounds < MOST_ROUNDS:
        report(f"Screening simulated subjects: {n_eligible / POOL:.0%}")
        visits, people = draw_visits(rng, fitted, _plan(rng, fitted, protocol))
        eligible, rounds = np.flatnonzero(_is_eligible(fitted, visits, protocol)), rounds + 1
        n_eligible += len(eligible)
        for first in range(0, len(eligible), SUBJECTS_PER_CHUNK):
            some = eligible[first : first + SUBJECTS_PER_CHUNK]
            own = visits.take(some)
            start = fitted.to_core(own.times[own.last])
            foretold = _foretell(fitted, own, start, protocol.schedule[-1], endpoint)
            parts.append((take(people, some), own.covariates, start, *foretold))
    if n_eligible < FEWEST_ELIGIBLE:
        raise InputError(
            f"Only {n_eligible:,} of {rounds * POOL:,} simulated subjects are eligible, too few to "
            "plan with. Widen --entry."
        )
    return Pool._make([*jax.tree.map(lambda *x: np.concatenate(x), *parts), rounds * POOL])


def _plan(rng: np.random.Generator, fitted: Fitted, protocol: Protocol) -> Panel:
    """Candidates come at the fitted cohort's first ages. No one of the wrong age is invited."""
    design, schema = fitted.record.design, fitted.schema
    offsets = np.arange(protocol.screening) * (protocol.screening_interval or design.interval)
    mean, sd = design.first_mean + offsets[-1], max(design.first_sd, 1e-6 * design.interval)
    ages = np.array((protocol.entry or {}).get(schema.time, (-np.inf, np.inf)))
    if ages[0] > mean + 5 * sd or ages[1] < mean - 5 * sd:
        raise InputError(
            f"The fitted cohort would be randomised at {schema.time} {number(mean)} ± "
            f"{number(sd)}, and has no one within --entry for {schema.time}. Widen it."
        )
    low, high = ndtr((ages - mean) / sd)
    deviates = ndtri(np.clip(rng.uniform(low, high, POOL), 1e-12, 1 - 1e-12))
    times = fitted.to_core((mean + sd * deviates)[:, None] + offsets - offsets[-1]).ravel()
    subject = np.arange(POOL).repeat(len(offsets))
    values = np.zeros((len(times), len(schema.names)))
    covariates = draw_covariates(rng, schema.terms, POOL)
    return Panel(subject, times, values, None, covariates, truncated=fitted.truncated)


def _is_eligible(fitted: Fitted, visits: Visits, protocol: Protocol) -> np.ndarray:
    last, terms = visits.last, fitted.schema.terms
    known = dict(zip(fitted.schema.names, fitted.from_unit(visits.values[last]).T, strict=True))
    for term, column in zip(terms, visits.covariates.T, strict=True):
        known[term.name] = term.centre + term.scale * column
    eligible = np.full(len(last), True) if visits.events is None else visits.events[:, 1] == 0
    for name, (low, high) in (protocol.entry or {}).items():
        if name in known:
            slack = 1e-9 * np.median(np.abs(known[name])) + 1e-15  # for rounding at the ends
            eligible &= (known[name] >= low - slack) & (known[name] <= high + slack)
    return eligible


def _foretell(
    fitted: Fitted, visits: Visits, start: np.ndarray, duration: float, endpoint: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    posterior = fitted.infer(visits, refine=False, keep_draws=True)
    subtype, effects = posterior.resample(N_DRAWS)
    times = np.add.outer([0, duration / fitted.record.unit], start)[..., None]
    before, after = within_bounds(fitted, fitted.curves(subtype, effects, times))[..., endpoint]
    return posterior.membership, (after - before).mean((1, 2))


def within_bounds(fitted: Fitted, values: np.ndarray) -> np.ndarray:
    """Values (..., d) on the unit scale, held within the features' bounds."""
    return fitted.schema.to_unit(fitted.from_unit(values))
