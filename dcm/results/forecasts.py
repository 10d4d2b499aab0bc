"""The posterior predictive distribution, over subtype, individual effects and noise."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dcm.cohort import Cohort
from dcm.inference.curves import evaluate, level_chances, observe, place
from dcm.inference.risk import incidence
from dcm.results.fitted import Fitted
from dcm.results.scores import crps
from dcm.results.subjects import check_finite
from dcm.runtime.compiler import threads
from dcm.runtime.progress import report
from dcm.tables import Schema, Times, Visits
from dcm.tables.wording import listed, number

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
    last = cohort.last_times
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


def _surviving(draws: Draws, alive: np.ndarray) -> Draws:
    """Where an event ends the visits, a later measurement presupposes that none has happened."""
    totals = np.cumsum(np.maximum(alive, 0) + 1e-9, 1)
    totals = totals / totals[:, -1:] + np.arange(len(totals))[:, None]
    chosen = np.searchsorted(totals.ravel(), (np.arange(totals.size) + 0.5) / N_DRAWS)
    return Draws(
        draws.rows, *(x.reshape(-1, *x.shape[2:])[chosen].reshape(x.shape) for x in draws[1:])
    )


def _incidence(fitted: Fitted, draws: Draws, since: np.ndarray, until: np.ndarray) -> np.ndarray:
    """The chance (r, draws, e) that each cause comes first between two times."""
    points = place(draws.subtype, draws.effects, since[:, None])
    span = np.repeat(np.maximum(until - since, 0), N_DRAWS)
    chances = evaluate(incidence, fitted.likelihood, fitted.subtypes, points, span)
    return chances.reshape(len(since), N_DRAWS, -1)


def _sample(fitted: Fitted, draws: Draws, times: np.ndarray) -> np.ndarray:
    """Sorted new observations (r, d, draws), in the user's units."""
    points = place(draws.subtype, draws.effects, times[draws.rows, None])
    shares = np.tile(SHARES, len(draws.rows))[:, None]
    values = evaluate(observe, fitted.likelihood, fitted.subtypes, points, shares)
    values = fitted.from_unit(values).reshape(len(draws.rows), N_DRAWS, -1)
    values = np.ascontiguousarray(values.mT)
    values.sort()
    return values


def _summarise(
    fitted: Fitted, draws: Draws, times: np.ndarray, values: np.ndarray
) -> dict[str, np.ndarray]:
    """Columns (r, d) of the forecasts, given the draws' `_sample`."""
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


def _risks(chances: np.ndarray, until: np.ndarray, events: np.ndarray) -> np.ndarray:
    """The chance (r, e) that each cause has come first by then. `events` are each row's so far."""
    since, cause = events.T
    happened = (cause[:, None] == np.arange(1, chances.shape[1] + 1)) & (until >= since)[:, None]
    return np.where(cause[:, None] > 0, happened, chances)


def forecast_columns(
    fitted: Fitted,
    visits: Visits,
    times: np.ndarray,
    subject: np.ndarray,
    observed: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Each is (r, d). `subject` is the position in `visits` of each requested row's subject.

    Given the `observed` values, the whole distribution is scored against them.
    """
    times, names, event = fitted.to_core(times), fitted.schema.names, fitted.schema.event
    so_far = known_so_far(fitted.cohort(visits)).events

    def columns_of(draws: Draws) -> dict[str, np.ndarray]:
        risks: dict[str, np.ndarray] = {}
        if event and so_far is not None:
            until, events = times[draws.rows], so_far[subject[draws.rows]]
            chances = _incidence(fitted, draws, events[:, 0], until)
            labels = ["risk"] if len(event.causes) == 1 else [f"risk_{c}" for c in event.causes]
            risks |= zip(labels, _risks(chances.mean(1), until, events).T[..., None], strict=True)
            if fitted.record.design.terminal:
                draws = _surviving(draws, 1 - chances.sum(-1))
        values = _sample(fitted, draws, times)
        score = {} if observed is None else {"crps": crps(values, observed[draws.rows])}
        return _summarise(fitted, draws, times, values) | risks | score

    table: dict[str, np.ndarray] = {}
    for pieces in draw(fitted, visits, subject):
        for draws, columns in zip(pieces, threads().map(columns_of, pieces), strict=True):
            for name, values in columns.items():
                if name not in table:
                    table[name] = np.empty((len(times), len(names)))
                table[name][draws.rows] = values
    return table


def forecast(fitted: Fitted, visits: Visits, at: Times, subject: np.ndarray) -> pd.DataFrame:
    """The table of forecasts.csv."""
    table, names = forecast_columns(fitted, visits, at.times, subject), fitted.schema.names
    keys = {
        "id": at.ids.repeat(len(names)),
        "time": at.given.repeat(len(names)),
        "feature": pd.Index(names).take(np.tile(np.arange(len(names)), len(subject))),
    }
    return pd.DataFrame(keys | {name: values.ravel() for name, values in table.items()})


def range_notes(schema: Schema, forecasts: pd.DataFrame) -> Iterator[str]:
    """Data that never reach a score's bound cannot show where it is. Only a range can."""
    medians = forecasts["median"].to_numpy().reshape(-1, len(schema.features))
    beyond = [
        f"{f.name} ({number(f.low)} to {number(f.high)})"
        for f, own in zip(schema.features, medians.T, strict=True)
        if not (f.declared or f.low is None or f.high is None)
        and (own.min() < f.low or own.max() > f.high)
    ]
    if beyond:
        yield (
            f"Some forecasts lie beyond all the fitted values of {listed(beyond)}. If a score has "
            "bounds, give them to the fit with --range."
        )
