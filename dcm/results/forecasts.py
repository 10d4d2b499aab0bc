"""The posterior predictive distribution, over subtype, individual effects and noise."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dcm.cohort import Cohort
from dcm.compiler import threads
from dcm.inference.curves import evaluate, level_chances, observe, place
from dcm.inference.risk import incidence
from dcm.progress import report
from dcm.results.fitted import Fitted
from dcm.results.subjects import check_finite
from dcm.tables import Times, Visits
from dcm.tables.wording import number

N_DRAWS = 1024
SUBJECTS_PER_CHUNK = 2048
VALUES_PER_PIECE = 2**19
REPLICATES = 3
QUANTILES = {"median": 0.5, "lower": 0.025, "upper": 0.975}
# Evenly spaced, and in an order that is unrelated to that of the draws.
SHARES = (np.arange(N_DRAWS) * 633 % N_DRAWS + 0.5) / N_DRAWS


class Draws(NamedTuple):
    """Equally likely states of the subjects of some requested rows."""

    rows: np.ndarray  # (r,)
    subtype: np.ndarray  # (r, draws)
    effects: np.ndarray  # (r, draws, m)


def known_so_far(cohort: Cohort) -> Cohort:
    """An event after the last visit is what a forecast is for, so it must not inform one."""
    if cohort.events is None:
        return cohort
    last = cohort.times[cohort.starts + cohort.counts - 1]
    happened = (cohort.events[:, 1] > 0) & (cohort.events[:, 0] <= last)
    return replace(cohort, events=np.where(happened[:, None], cohort.events, np.c_[last, 0 * last]))


def draw(fitted: Fitted, visits: Visits, subject: np.ndarray) -> Iterator[list[Draws]]:
    """Posterior draws for rows about these subjects, in pieces that bound the memory."""
    cohort, wanted = known_so_far(fitted.cohort(visits)), np.unique(subject)
    size = max(1, VALUES_PER_PIECE // (N_DRAWS * len(fitted.schema.features)))
    for first in range(0, len(wanted), SUBJECTS_PER_CHUNK):
        report(f"Forecasting: {first / len(wanted):.0%}")
        chunk = wanted[first : first + SUBJECTS_PER_CHUNK]
        posterior = fitted.infer(cohort.take(chunk), least=REPLICATES, keep_draws=True)
        check_finite(visits.take(chunk), posterior)
        subtype, effects = posterior.resample(N_DRAWS)
        rows = np.flatnonzero((subject >= chunk[0]) & (subject <= chunk[-1]))
        for begin in range(0, len(rows), 16 * size):
            some = rows[begin : begin + 16 * size]
            pieces = [
                (p, np.searchsorted(chunk, subject[p]))
                for p in np.array_split(some, range(size, len(some), size))
            ]
            yield [Draws(piece, subtype[own], effects[own]) for piece, own in pieces]


def surviving(fitted: Fitted, draws: Draws, times: np.ndarray, events: np.ndarray) -> Draws:
    """Where an event ends the visits, a later measurement presupposes that none has happened."""
    if not fitted.record.design.terminal:
        return draws
    alive = 1 - _incidence(fitted, draws, times, events).sum(-1)
    totals = np.cumsum(np.maximum(alive, 0) + 1e-9, 1)
    totals = totals / totals[:, -1:] + np.arange(len(totals))[:, None]
    chosen = np.searchsorted(totals.ravel(), (np.arange(totals.size) + 0.5) / N_DRAWS)
    return Draws(
        draws.rows, *(x.reshape(-1, *x.shape[2:])[chosen].reshape(x.shape) for x in draws[1:])
    )


def _incidence(fitted: Fitted, draws: Draws, times: np.ndarray, events: np.ndarray) -> np.ndarray:
    """(r, draws, e), from each row's last visit to its time."""
    since = events[draws.rows, 0]
    points = place(draws.subtype, draws.effects, since[:, None])
    span = np.repeat(np.maximum(times[draws.rows] - since, 0), N_DRAWS)
    chances = evaluate(incidence, fitted.likelihood, fitted.subtypes, points, span)
    return chances.reshape(len(since), N_DRAWS, -1)


def events_so_far(fitted: Fitted, visits: Visits, subject: np.ndarray) -> np.ndarray | None:
    events = known_so_far(fitted.cohort(visits)).events
    return None if events is None else events[subject]


def sample(fitted: Fitted, draws: Draws, times: np.ndarray) -> np.ndarray:
    """Sorted new observations (r, d, draws), in the user's units."""
    points = place(draws.subtype, draws.effects, times[draws.rows, None])
    shares = np.tile(SHARES, len(draws.rows))[:, None]
    values = evaluate(observe, fitted.likelihood, fitted.subtypes, points, shares)
    values = fitted.from_unit(values).reshape(len(draws.rows), N_DRAWS, -1)
    values = np.ascontiguousarray(values.mT)
    values.sort()
    return values


def summarise(
    fitted: Fitted, draws: Draws, times: np.ndarray, values: np.ndarray
) -> dict[str, np.ndarray]:
    """Columns (r, d) of the forecasts, given the draws' `sample`."""
    columns = {"mean": values.mean(-1)}
    for name, share in QUANTILES.items():
        below, part = divmod(share * N_DRAWS - 0.5, 1)
        low, high = values[..., int(below)], values[..., int(below) + 1]
        columns[name] = low + part * (high - low)
    if not any(feature.levels for feature in fitted.schema.features):
        return columns
    points = place(draws.subtype[:, ::4], draws.effects[:, ::4], times[draws.rows, None])
    chances = evaluate(level_chances, fitted.likelihood, fitted.subtypes, points)
    chances = chances.reshape(len(draws.rows), -1, *chances.shape[1:]).mean(1)
    for level in sorted({level for f in fitted.schema.features for level in f.levels}):
        columns[f"p_{number(level)}"] = np.zeros_like(columns["mean"])
    for k, feature in enumerate(fitted.schema.features):
        if feature.levels:
            levels = np.array(feature.levels)[:: feature.direction]
            own = chances[:, k, : len(levels)][:, :: feature.direction]
            columns["mean"][:, k] = own @ levels
            for name, share in QUANTILES.items():
                columns[name][:, k] = levels[(own.cumsum(1)[:, :-1] < share).sum(1)]
            for level, chance in zip(levels, own.T, strict=True):
                columns[f"p_{number(level)}"][:, k] = chance
    return columns


def risks(fitted: Fitted, draws: Draws, times: np.ndarray, events: np.ndarray) -> np.ndarray:
    """The chance (r, e) that each cause has come first by then. `events` are each row's so far."""
    (since, cause), until = events[draws.rows].T, times[draws.rows]
    chances = _incidence(fitted, draws, times, events).mean(1)
    happened = (cause[:, None] == np.arange(1, chances.shape[1] + 1)) & (until >= since)[:, None]
    return np.where(cause[:, None] > 0, happened, chances)


def forecast(fitted: Fitted, visits: Visits, at: Times, subject: np.ndarray) -> pd.DataFrame:
    """`subject` is the position in `visits` of each requested row's subject."""
    times, names, event = fitted.to_core(at.times), fitted.schema.names, fitted.schema.event
    events = events_so_far(fitted, visits, subject)

    def columns_of(draws: Draws) -> dict[str, np.ndarray]:
        seen = draws if events is None else surviving(fitted, draws, times, events)
        columns = summarise(fitted, seen, times, sample(fitted, seen, times))
        if event and events is not None:
            labels = ["risk"] if len(event.causes) == 1 else [f"risk_{c}" for c in event.causes]
            columns |= zip(labels, risks(fitted, draws, times, events).T[..., None], strict=True)
        return columns

    table: dict[str, np.ndarray] = {}
    for pieces in draw(fitted, visits, subject):
        for draws, columns in zip(pieces, threads().map(columns_of, pieces), strict=True):
            for name, values in columns.items():
                if name not in table:
                    table[name] = np.empty((len(times), len(names)))
                table[name][draws.rows] = values
    keys = {
        "id": at.ids.repeat(len(names)),
        "time": at.given.repeat(len(names)),
        "feature": pd.Index(names).take(np.tile(np.arange(len(names)), len(times))),
    }
    return pd.DataFrame(keys | {name: values.ravel() for name, values in table.items()})
