"""The posterior predictive distribution, over parameters, subtype, effects and noise."""

from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from dcm.analyses.departures import departures
from dcm.analyses.draws import N_DRAWS, QUANTILES, Draws, draw, in_chunks, in_pieces
from dcm.analyses.dropout import among_followed
from dcm.analyses.fitted import Fitted
from dcm.analyses.scores import crps
from dcm.core.cohort import take
from dcm.core.curves import Points, incidence, level_chances, observe
from dcm.errors import InputError
from dcm.inference.panel import Panel
from dcm.options.fitting import split
from dcm.options.reading import Reading
from dcm.runtime.progress import note
from dcm.runtime.threads import threads
from dcm.tables import Data, Feature, Times, Visits, read_times, times_for_all
from dcm.tables.wording import listed, number

# Evenly spaced, and in an order that is unrelated to that of the draws.
SHARES = (np.arange(N_DRAWS) * 633 % N_DRAWS + 0.5) / N_DRAWS

CENTRE_DRAWS = 64  # of a subject, for where another set of parameters would expect it


def forecast_table(fitted: Fitted, data: Data, at: Any, options: dict[str, Any]) -> pd.DataFrame:
    visits = fitted.read(data, options, keep_empty=True)
    read: Any = read_times if isinstance(at, str | PathLike | pd.DataFrame) else times_for_all
    times = read(at, fitted.schema, *split(options, Reading), visits)
    if ((subject := visits.locate(times.ids)) < 0).any():
        raise InputError(
            f"There is no visit of {listed(times.ids[subject < 0].unique())} to forecast from. "
            "Add their visits, or remove them from the times."
        )
    note(times.notes)
    return forecast(fitted, visits, times, subject)


def forecast(fitted: Fitted, visits: Visits, at: Times, subject: np.ndarray) -> pd.DataFrame:
    """The table of forecasts.csv."""
    table, names = forecast_columns(fitted, visits, at.times, subject), fitted.schema.names
    keys = {
        "id": at.ids.repeat(len(names)),
        "time": at.given.repeat(len(names)),
        "feature": pd.Index(names).take(np.tile(np.arange(len(names)), len(subject))),
    }
    return pd.DataFrame(keys | {name: values.ravel() for name, values in table.items()})


def as_of_last_visit(visits: Visits) -> Visits:
    """Without what became known of the event later, for forecasts that are set against it."""
    if visits.events is None:
        return visits
    last = visits.times[visits.last]
    happened = (visits.events[:, 1] > 0) & (visits.events[:, 0] <= last)
    return replace(visits, events=np.where(happened[:, None], visits.events, np.c_[last, 0 * last]))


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
    table: dict[str, np.ndarray] = {}
    panel = fitted.panel(visits)
    for chunk in in_chunks(np.unique(subject)):
        rows = np.flatnonzero(np.isin(subject, chunk))
        forecaster = Forecaster(fitted, visits, panel, chunk, subject[rows], times[rows])
        pieces = in_pieces(fitted, np.arange(len(rows)))
        work = partial(forecaster.columns, observed=take(observed, rows))
        for piece, columns in zip(pieces, threads().map(work, pieces), strict=True):
            for name, values in columns.items():
                size = len(times), len(fitted.schema.features)
                table.setdefault(name, np.empty(size))[rows[piece]] = values
    return table


class Forecaster:
    """Answers any of the requests, each a subject of the chunk and a time."""

    def __init__(
        self,
        fitted: Fitted,
        visits: Visits,
        panel: Panel,
        chunk: np.ndarray,
        subject: np.ndarray,
        times: np.ndarray,
    ) -> None:
        self.fitted, self.events, self.panel = fitted, visits.events, panel
        self.subject, self.times, self.clock = subject, times, fitted.to_core(times)
        self.draws = draw(fitted, visits, chunk)
        self.others = [(x, draw(x, visits, chunk, CENTRE_DRAWS)) for x in fitted.resamples]
        self.departures = departures(fitted, visits, self.draws, subject, times)

    def columns(self, rows: np.ndarray, observed: np.ndarray | None) -> dict[str, np.ndarray]:
        fitted, subject = self.fitted, self.subject[rows]
        draws, risks = self.draws.of(rows, subject), dict[str, np.ndarray]()
        if (event := fitted.schema.event) and self.events is not None:
            chances = _incidence(fitted, draws, self.events[subject], self.times[rows])
            labels = ["risk"] if len(event.causes) == 1 else [f"risk_{c}" for c in event.causes]
            risks |= zip(labels, chances.mean(1).T[..., None], strict=True)
            if fitted.record.design.terminal:  # a later measurement presupposes no event
                draws = draws.weighted(1 - chances.sum(-1))
        if fitted.record.dropout:
            points = among_followed(fitted, self.panel, subject, self.clock[rows], draws)
        else:
            points = self._points(fitted, draws)
        values = self._sample(points, rows)
        score = {} if observed is None else {"crps": crps(values, observed[rows])}
        return _summarise(fitted, points, values) | risks | score

    def _points(self, fitted: Fitted, draws: Draws) -> Points:
        histories = self.panel.histories(self.subject[draws.rows], self.clock[draws.rows])
        return fitted.foreseen(histories, draws.subtype, draws.effects)[0]

    def _sample(self, points: Points, rows: np.ndarray) -> np.ndarray:
        """Sorted new observations (r, d, draws), in the user's units."""
        values = self.fitted.evaluate(observe, points, np.tile(SHARES, len(rows))[:, None])
        values, (shift, chance) = values.reshape(len(rows), N_DRAWS, -1), self.departures[:, rows]
        if chance.any():
            values += shift[:, None] * (SHARES[:, None] * 13 % 1 < chance[:, None])
        if self.others:
            centres = np.stack([self._centres(*other, rows) for other in self.others], 1)
            turns = np.arange(N_DRAWS) % len(self.others)
            values += (centres - centres.mean(1, keepdims=True))[:, turns]
        return np.sort(np.ascontiguousarray(self.fitted.from_unit(values, Feature.possible).mT))

    def _centres(self, fitted: Fitted, draws: Draws, rows: np.ndarray) -> np.ndarray:
        """What a resample expects (r, d). Their spread widens a forecast, and does not move it."""
        points = self._points(fitted, draws.of(rows, self.subject[rows]))
        medians = fitted.evaluate(observe, points, np.full((len(points.z), 1), 0.5))
        return medians.reshape(len(rows), CENTRE_DRAWS, -1).mean(1)


def _incidence(fitted: Fitted, draws: Draws, events: np.ndarray, until: np.ndarray) -> np.ndarray:
    """The chance (r, draws, e) that each cause has come first by then, given each row's events."""
    since, cause = events.T
    span = np.repeat(np.maximum(until - since, 0) / fitted.record.unit, draws.subtype.shape[1])
    chances = fitted.evaluate(incidence, draws.at(fitted.to_core(since)), span)
    happened = (cause[:, None] == 1 + np.arange(chances.shape[1])) & (until >= since)[:, None]
    is_known = (cause > 0)[:, None, None]
    return np.where(is_known, happened[:, None], chances.reshape(*draws.subtype.shape, -1))


def _summarise(fitted: Fitted, points: Points, values: np.ndarray) -> dict[str, np.ndarray]:
    """Columns (r, d) of the forecasts, given the draws' sorted values."""
    columns, features = {"mean": values.mean(-1)}, fitted.schema.features
    for name, share in QUANTILES.items():
        below, part = divmod(share * N_DRAWS - 0.5, 1)
        low, high = values[..., int(below)], values[..., int(below) + 1]
        is_whole = [feature.whole for feature in features]
        columns[name] = low + np.where(is_whole, round(part), part) * (high - low)
    columns["mean"] = columns["mean"].clip(values[..., 0], values[..., -1])  # against rounding
    if not any(feature.levels for feature in features):
        return columns

    chances = fitted.evaluate(level_chances, take(points, slice(None, None, 4)))
    chances = chances.reshape(len(values), -1, *chances.shape[1:]).mean(1)
    for level in sorted({level for feature in features for level in feature.levels}):
        columns[f"p_{number(level)}"] = np.zeros_like(columns["mean"])
    for k, feature in enumerate(features):
        if feature.levels:
            levels = np.array(feature.levels)[:: feature.direction]
            own = chances[:, k, : len(levels)][:, :: feature.direction]
            columns["mean"][:, k] = (own @ levels).clip(levels[0], levels[-1])
            for name, share in QUANTILES.items():
                columns[name][:, k] = levels[(own.cumsum(1)[:, :-1] < share).sum(1)]
            for level, chance in zip(levels, own.T, strict=True):
                columns[f"p_{number(level)}"][:, k] = chance
    return columns
