"""Test a model's forecasts on subjects that it has not seen."""

__lazy_modules__ = [
    "dcm.analyses.baselines",
    "dcm.analyses.fitted",
    "dcm.analyses.folds",
    "dcm.analyses.draws",
    "dcm.analyses.predict",
    "scipy.special",
]

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from dcm.analyses.baselines import MixedModel, Normal, Series, last_value
from dcm.analyses.check import bullets
from dcm.analyses.draws import QUANTILES
from dcm.analyses.fit import Fit, fit_task
from dcm.analyses.fitted import Fitted
from dcm.analyses.folds import assign_folds, is_later, read_held_out, read_training
from dcm.analyses.predict import forecast_columns
from dcm.analyses.scores import (
    EVERY_HORIZON,
    LAST_VALUE,
    MIXED_MODEL,
    MODEL,
    SERIAL_MIXED,
    crps,
    score_forecasts,
    verdicts,
)
from dcm.analyses.task import Task, make_task
from dcm.errors import InputError
from dcm.options.fitting import check_number
from dcm.options.reading import Reading
from dcm.runtime.progress import watch
from dcm.runtime.threads import side_by_side
from dcm.store.outputs import save
from dcm.tables import Data, Feature, Visits, to_csv, to_frame
from dcm.tables.wording import counted, listed

FILES = ("scores.csv", "forecasts.csv", "folds.csv", "backtest.json")
Columns = dict[str, np.ndarray]
FACTS = ("n_subjects", "n_subtypes", "n_sources", "converged")
SHARES = (np.arange(200) + 0.5) / 200  # at which a baseline's law is scored


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    scores: pd.DataFrame  # by feature, horizon and method
    forecasts: pd.DataFrame  # by held-out value and method
    folds: pd.DataFrame  # each subject's
    summary: dict[str, Any]

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write scores.csv, forecasts.csv, folds.csv and backtest.json."""
        texts = [to_csv(table) for table in (self.scores, self.forecasts, self.folds)]
        texts.append(json.dumps(self.summary, indent=1, allow_nan=False) + "\n")
        save({Path(folder, name): x for name, x in zip(FILES, texts, strict=True)}, overwrite)

    def with_forecasts(self, forecasts: pd.DataFrame) -> "Backtest":
        """Score some of these forecasts, or with those of another `method` for the same values."""
        return _scored(forecasts, list(self.scores["feature"].unique()), self.folds, self.summary)

    def __repr__(self) -> str:
        summary, overall = self.summary, self.scores[self.scores["horizon"] == EVERY_HORIZON]
        head = (
            f"Forecast {counted(summary['n_values'], 'later value')} of "
            f"{counted(summary['n_subjects'], 'subject')} from their first "
            f"{counted(summary['first'], 'visit')}, in {len(summary['folds'])} folds."
        )
        table = overall[["feature", "method", "n", "mae", "rmse", "crps", "coverage"]].to_string(
            index=False, formatters={"coverage": "{:.1%}".format}, float_format="{:#.3g}".format
        )
        blocks = ["\n".join([head, *summary["verdicts"]]), table, bullets(summary["notes"])]
        return "\n\n".join(blocks).strip()


def backtest(visits: Data, folds: int = 5, first: int = 2, **options: Any) -> Backtest:
    """Cross-validate by subject: forecast the later visits from the `first` few.

    The last value carried forward, a linear mixed model and a serial one are scored on the same
    values. Takes the options of `fit`, and whatever they leave open is settled within each fold.

    Parameters
    ----------
    folds
        Number of folds of subjects, each held out in turn.
    first
        Number of visits to forecast from.
    """
    check_number("folds", folds, 2, 1000, Integral)
    check_number("first", first, 1, 10_000, Integral)
    if options.get("checkpoint"):
        raise InputError("backtest keeps no checkpoint. Leave it out.")
    task = make_task(visits, options)

    with watch(task.options.quiet):
        forecasts, homes, summary = cross_validate(task, int(folds), int(first))
    return _scored(forecasts, task.visits.schema.names, homes, summary)


def _scored(
    forecasts: pd.DataFrame, features: list[str], folds: pd.DataFrame, summary: dict[str, Any]
) -> Backtest:
    scores = score_forecasts(forecasts, features)
    return Backtest(scores, forecasts, folds, summary | {"verdicts": verdicts(scores)})


def cross_validate(
    task: Task, n_folds: int, first: int
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """The forecasts by cell and method, each subject's fold, and a summary."""
    ids = task.visits.ids
    whole = replace(task.visits, ids=pd.RangeIndex(len(ids)))
    later = is_later(whole, first)
    if (n_followed := len(np.unique(whole.subject[later]))) < n_folds:
        raise InputError(
            f"{counted(n_followed, 'subject')} of {len(ids):,} came to more than "
            f"{counted(first, 'visit')}, and each of the {n_folds} folds needs one to forecast. "
            "Lower --first or --folds."
        )
    home = assign_folds(whole, later, n_folds, task.options.seed)

    def run(fold: int) -> tuple[pd.DataFrame, dict[str, Any]]:
        held_out = (home == fold)[whole.subject]
        train, known, future = map(whole.keep, (~held_out, held_out & ~later, held_out & later))
        try:
            fit = _fit(task, train)
        except InputError as error:
            raise InputError(
                f"Without the subjects of fold {fold + 1}, the table cannot be fitted. {error} "
                "With more --folds, each fit has more subjects."
            ) from None
        table = pd.concat(_forecast(fit.model.fitted, train, known, future))
        table.insert(1, "fold", fold + 1)
        facts = {name: fit.summary[name] for name in FACTS}
        omitted = [name for name in whole.schema.names if name not in fit.model.fitted.schema.names]
        return table, {"fold": fold + 1, **facts, "omitted": omitted}

    done = list(side_by_side([partial(run, fold) for fold in range(n_folds)], "Folds"))
    forecasts, folds = pd.concat(table for table, _ in done), [facts for _, facts in done]
    forecasts = forecasts.sort_values(["id", "time"], kind="stable", ignore_index=True)
    summary = {
        "n_subjects": forecasts["id"].nunique(),
        "n_values": int((forecasts["method"] == MODEL).sum()),
        "first": first,
        "folds": folds,
        "notes": [*_notes(task, forecasts, folds), *task.visits.notes],
    }
    forecasts["id"] = ids[forecasts["id"]]
    return forecasts, pd.DataFrame({"id": ids, "fold": home + 1}), summary


def _fit(task: Task, visits: Visits) -> Fit:
    """The ids of `visits` are positions among the task's subjects."""
    train = read_training(visits, task.reading or Reading())
    task.options.check_size(len(train.ids), len(train.schema.features))
    labels = None if task.labels is None else task.labels[train.ids.astype(int)]
    return fit_task(replace(task, visits=train, labels=labels))


def _notes(task: Task, forecasts: pd.DataFrame, folds: list[dict[str, Any]]) -> Iterator[str]:
    if stuck := [fold["fold"] for fold in folds if not fold["converged"]]:
        yield f"The fit has not converged in fold {listed(stuck)}. Allow more --iterations."
    for fold in folds:
        if fold["omitted"]:
            yield f"Fold {fold['fold']} omits {listed(fold['omitted'])}: constant in the others."
    if task.start:
        yield "If the --start model was fitted on these subjects, they are not wholly held out."
    if n_fresh := int((~forecasts["seen_before"] & (forecasts["method"] == MODEL)).sum()):
        yield (
            f"For {counted(n_fresh, 'value')}, the feature was missing at the first visits, so "
            "the other folds' median stands in for the last value."
        )


def _forecast(
    fitted: Fitted, train: Visits, known: Visits, future: Visits
) -> Iterator[pd.DataFrame]:
    """A table for each feature and method. The visits are on the whole cohort's scales."""
    given, names = read_held_out(known, fitted.schema), fitted.schema.names
    future = future.keep(given.locate(future.ids)[future.subject] >= 0)
    # A cell such as <0.5 has no value to score against, and becomes NaN.
    observed = to_frame(future)[names].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    position = given.locate(future.ids)[future.subject]
    ours = forecast_columns(fitted, given, future.times, position, observed)

    subjects = future.ids.to_numpy()[future.subject]
    # Later covariates are not known yet, so those of the last visit stand.
    last = known.last[known.ids.get_indexer(subjects)]
    covariates = known.terms_by_visit[last]
    for k, feature in enumerate(fitted.schema.features):
        rows = ~np.isnan(observed[:, k])
        subject, times, truth = subjects[rows], future.times[rows], observed[rows, k]
        fitting, seen = _series(train, feature), _series(known, feature)
        carried = last_value(fitting, seen, subject, times)
        linear, serial = (
            MixedModel.fit(fitting, is_serial).predict(seen, subject, times, covariates[rows])
            for is_serial in (False, True)
        )
        cells = {
            "id": subject,
            "time": times,
            "horizon": times - known.times[last[rows]],
            "feature": feature.name,
            "observed": truth,
            "seen_before": np.isin(subject, seen.subject),
        }
        carried_columns = _summarise(carried, feature, truth)
        methods = {
            MODEL: {name: ours[name][rows, k] for name in ("mean", *QUANTILES, "crps")},
            MIXED_MODEL: _summarise(linear, feature, truth),
            SERIAL_MIXED: _summarise(serial, feature, truth),
            LAST_VALUE: carried_columns | {"mean": carried_columns["median"]},
        }
        for method, columns in methods.items():
            yield pd.DataFrame(cells | {"method": method} | columns)


def _series(visits: Visits, feature: Feature) -> Series:
    """On the scale that is modelled, so that a baseline gains from --log too."""
    k = visits.schema.names.index(feature.name)
    values = feature.transform(visits.schema.features[k].from_unit(visits.values[:, k]))
    series = Series(
        visits.ids.to_numpy()[visits.subject], visits.times, values, visits.terms_by_visit
    )
    return series.take(~np.isnan(values))


def _summarise(law: Normal, feature: Feature, observed: np.ndarray) -> Columns:
    """In the user's units, and held to what the feature can take, as dcm's are."""

    def at(deviates: np.ndarray) -> np.ndarray:
        values = law.mean[:, None] + law.sd[:, None] * deviates
        return feature.possible(np.exp(values) if feature.log else values)

    spread, quantiles = at(ndtri(SHARES)), at(ndtri(list(QUANTILES.values())))
    columns = dict(zip(QUANTILES, quantiles.T, strict=True))
    return {"mean": spread.mean(1), **columns, "crps": crps(spread, observed)}
