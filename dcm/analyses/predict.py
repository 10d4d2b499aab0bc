"""The posterior predictive distribution, over subtype, individual effects and noise."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dcm.analyses.fitted import Fitted
from dcm.analyses.scores import crps
from dcm.core.cohort import take
from dcm.core.curves import Points, incidence, level_chances, observe
from dcm.errors import InputError
from dcm.inference.posterior import systematic
from dcm.options.fitting import split
from dcm.options.reading import Reading
from dcm.runtime.progress import note, report
from dcm.runtime.threads import threads
from dcm.tables import Data, Feature, Times, Visits, read_times, times_for_all
from dcm.tables.wording import listed, number

N_DRAWS, REPLICATES = 1024, 3
SUBJECTS_PER_CHUNK, VALUES_PER_PIECE = 2048, 2**19  # which bound the memory
QUANTILES = {"median": 0.5, "lower": 0.025, "upper": 0.975}
# Evenly spaced, and in an order that is unrelated to that of the draws.
SHARES = (np.arange(N_DRAWS) * 633 % N_DRAWS + 0.5) / N_DRAWS
FEW = slice(32, None, 64)  # of the draws, which place a subject's curve well enough
# A value departs from its curve past this quantile of the noise, and wholly so a quarter further.
FAR_SHARE, RAMP = 0.9999, 0.25
# A subject's own spread can explain any value. It is not trusted to, beyond all that was fitted.
BEYOND_SHARE = 0.9
LONE = 1 / 3  # the chance that a departure lasts, if the value before it showed none


class Draws(NamedTuple):
    """Equally likely states of some subjects, or of the subjects of some requested rows."""

    rows: np.ndarray  # (r,)
    subtype: np.ndarray  # (r, draws)
    effects: np.ndarray  # (r, draws, m)

    def at(self, times: np.ndarray) -> Points:
        return Points.at(self.subtype, self.effects, times[:, None])

    def of(self, rows: np.ndarray, subject: np.ndarray) -> "Draws":
        """For rows about these subjects."""
        own = np.searchsorted(self.rows, subject)
        return Draws(rows, self.subtype[own], self.effects[own])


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


def draw(fitted: Fitted, visits: Visits, subjects: np.ndarray) -> Iterator[Draws]:
    """From the posteriors of these subjects, in rising order, a chunk at a time."""
    for first in range(0, len(subjects), SUBJECTS_PER_CHUNK):
        report(f"Forecasting: {first / len(subjects):.0%}")
        chunk = subjects[first : first + SUBJECTS_PER_CHUNK]
        found = fitted.infer(visits.take(chunk), effort=1, least=REPLICATES, keep_draws=True)
        yield Draws(chunk, *found.resample(N_DRAWS))


def in_pieces(fitted: Fitted, rows: np.ndarray) -> list[np.ndarray]:
    size = max(1, VALUES_PER_PIECE // (N_DRAWS * len(fitted.schema.features)))
    return np.split(rows, range(size, len(rows), size))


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
    names, event, clock = fitted.schema.names, fitted.schema.event, fitted.to_core(times)
    panel = fitted.panel(visits)

    def columns_of(draws: Draws, shift: np.ndarray, chance: np.ndarray) -> dict[str, np.ndarray]:
        risks: dict[str, np.ndarray] = {}
        if event and visits.events is not None:
            events = visits.events[subject[draws.rows]]
            chances = _incidence(fitted, draws, events, times[draws.rows])
            labels = ["risk"] if len(event.causes) == 1 else [f"risk_{c}" for c in event.causes]
            risks |= zip(labels, chances.mean(1).T[..., None], strict=True)
            if fitted.record.design.terminal:
                draws = _surviving(draws, 1 - chances.sum(-1))
        histories = panel.histories(subject[draws.rows], clock[draws.rows])
        points = fitted.foreseen(histories, draws.subtype, draws.effects)
        values = _sample(fitted, points, shift, chance)
        score = {} if observed is None else {"crps": crps(values, observed[draws.rows])}
        return _summarise(fitted, points, values) | risks | score

    table: dict[str, np.ndarray] = {}
    for chunk in draw(fitted, visits, np.unique(subject)):
        rows = np.flatnonzero(np.isin(subject, chunk.rows))
        departures = np.zeros((2, len(times), len(names)))
        departures[:, rows] = _departures(fitted, visits, chunk, subject[rows], times[rows])

        def work(rows: np.ndarray, chunk: Draws = chunk, found: Any = departures) -> Any:
            return rows, columns_of(chunk.of(rows, subject[rows]), *found[:, rows])

        for some, columns in threads().map(work, in_pieces(fitted, rows)):
            for name, values in columns.items():
                table.setdefault(name, np.empty(departures.shape[1:]))[some] = values
    return table


def _departures(
    fitted: Fitted, visits: Visits, draws: Draws, subject: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """For each row and feature, a shift on the unit scale and the chance that it holds.

    A curve has asymptotes, and a patient can be beyond them. Where the latest value is further from
    the subject's curve than noise can explain, the forecast keeps that distance.
    """
    own, d = visits.take(draws.rows), visits.values.shape[1]
    few = Draws(draws.rows, draws.subtype[:, FEW], draws.effects[:, FEW])
    histories = fitted.panel(own).histories(own.subject, fitted.to_core(own.times))
    points = fitted.foreseen(histories, *few.of(own.subject, draws.rows[own.subject])[1:])

    def quantile(share: float) -> np.ndarray:
        found: Any = fitted.evaluate(observe, points, np.full((len(points.z), 1), share))
        return np.median(found.reshape(len(own.times), -1, d), 1)

    low, high = quantile(1 - FAR_SHARE), quantile(FAR_SHARE)
    if "spread" in fitted.parts and (beyond := _is_beyond(fitted, own.values)).any():
        low = np.where(beyond, quantile(1 - BEYOND_SHARE), low)
        high = np.where(beyond, quantile(BEYOND_SHARE), high)
    shift = own.values - (low + high) / 2
    counts = np.array([not feature.levels for feature in fitted.schema.features])
    counts = counts if own.side is None else counts & (own.side * shift >= 0)
    distance = pd.DataFrame(2 * shift * counts / (high - low + 1e-12))
    before = distance.groupby(own.subject).ffill().groupby(own.subject).shift()
    chance = ((distance.abs() - 1) / RAMP).clip(0, 1) * np.where(before / distance < RAMP, LONE, 1)
    known = pd.DataFrame(np.c_[shift, chance]).groupby(own.subject).ffill().fillna(0).to_numpy()

    # NumPy orders complex numbers by their real part first.
    whose = draws.rows[own.subject]
    latest = np.searchsorted(whose + 1j * own.times, subject + 1j * times, "right") - 1
    return np.stack(np.hsplit(known[np.maximum(latest, np.searchsorted(whose, subject))], 2))


def _is_beyond(fitted: Fitted, values: np.ndarray) -> np.ndarray:
    """Whether each value is outside those of the fitted cohort, and no expected outlier."""
    features = fitted.schema.features
    ends = np.sort([f.to_unit(np.array([f.low, f.high], float)) for f in features])
    is_robust = np.array([f.outcome == "student" for f in features])
    return ((values < ends[:, 0]) | (values > ends[:, 1])) & ~is_robust


def _incidence(fitted: Fitted, draws: Draws, events: np.ndarray, until: np.ndarray) -> np.ndarray:
    """The chance (r, draws, e) that each cause has come first by then, given each row's events."""
    since, cause = events.T
    span = np.repeat(np.maximum(until - since, 0) / fitted.record.unit, N_DRAWS)
    chances = fitted.evaluate(incidence, draws.at(fitted.to_core(since)), span)
    happened = (cause[:, None] == 1 + np.arange(chances.shape[1])) & (until >= since)[:, None]
    is_known = (cause > 0)[:, None, None]
    return np.where(is_known, happened[:, None], chances.reshape(len(since), N_DRAWS, -1))


def _surviving(draws: Draws, alive: np.ndarray) -> Draws:
    """Where an event ends the visits, a later measurement presupposes that none has happened."""
    weights = np.maximum(alive, 0) + 1e-9
    chosen = systematic(weights / weights.sum(1, keepdims=True), np.arange(len(alive)), N_DRAWS)
    return Draws(draws.rows, draws.subtype[chosen], draws.effects[chosen])


def _sample(fitted: Fitted, points: Points, shift: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Sorted new observations (r, d, draws), in the user's units."""
    values = fitted.evaluate(observe, points, np.tile(SHARES, len(shift))[:, None])
    values = values.reshape(len(shift), N_DRAWS, -1)
    if chance.any():
        values += shift[:, None] * (SHARES[:, None] * 13 % 1 < chance[:, None])
    return np.sort(np.ascontiguousarray(fitted.from_unit(values, Feature.possible).mT))


def _summarise(fitted: Fitted, points: Points, values: np.ndarray) -> dict[str, np.ndarray]:
    """Columns (r, d) of the forecasts, given the draws' `_sample`."""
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
