"""Test a model's forecasts on subjects that it has not seen."""

import json
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from dcm.api.fit import bullets, make_task
from dcm.errors import InputError
from dcm.options.fitting import Fitting, check_number, split
from dcm.options.reading import Reading
from dcm.results.scores import EVERY_HORIZON, score_forecasts, verdicts
from dcm.runtime.progress import watch
from dcm.store.outputs import save
from dcm.tables import Data, to_csv
from dcm.tables.wording import counted

FILES = ("scores.csv", "forecasts.csv", "folds.csv", "backtest.json")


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

    The last value carried forward and a linear mixed model are scored on the same values. Takes
    the options of `fit`, and whatever they leave open is settled within each fold.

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
    task, reading = make_task(visits, options), split(options, Reading, Fitting)[0]
    from dcm.results.backtest import cross_validate

    with watch(task.options.quiet):
        forecasts, homes, summary = cross_validate(task, reading, int(folds), int(first))
    return _scored(forecasts, task.visits.schema.names, homes, summary)


def _scored(
    forecasts: pd.DataFrame, features: list[str], folds: pd.DataFrame, summary: dict[str, Any]
) -> Backtest:
    scores = score_forecasts(forecasts, features)
    return Backtest(scores, forecasts, folds, summary | {"verdicts": verdicts(scores)})
