"""A fitted model."""

__lazy_modules__ = [
    "dcm.analyses.estimates",
    "dcm.analyses.fitted",
    "dcm.analyses.personalize",
    "dcm.analyses.predict",
    "dcm.analyses.show",
    "dcm.analyses.simulate",
    "dcm.reporting.templates",
]

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, wraps
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import dcm
from dcm.analyses.estimates import document
from dcm.analyses.fitted import Fitted
from dcm.analyses.personalize import log_likelihood, subjects_table
from dcm.analyses.predict import forecast_table
from dcm.analyses.show import in_words
from dcm.analyses.simulate import simulated_table
from dcm.errors import InputError
from dcm.options.fitting import check_number
from dcm.reporting.templates import summary_html
from dcm.runtime.checkpoint import resumable
from dcm.runtime.files import check_writable
from dcm.runtime.progress import watch
from dcm.store import Record, read_record, to_document, to_json
from dcm.store.outputs import save
from dcm.tables import Data, Visits, digest


def _verb(name: str) -> Callable[..., Any]:
    def method(self: "Model", *arguments: Any, **options: Any) -> Any:
        return getattr(dcm, name)(self, *arguments, **options)

    method.__name__, method.__doc__ = name, f"`dcm.{name}`, for this model."
    return method


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Population parameters, and how to read tables for them. It holds no subject's data.

    Methods that take visits also take the options of `Reading` that describe a file.
    """

    record: Record

    @cached_property
    def fitted(self) -> Fitted:

        return Fitted(self.record)

    @property
    def features(self) -> list[str]:
        return self.record.schema.names

    @property
    def n_subtypes(self) -> int:
        return self.record.parameters.n_subtypes

    @property
    def n_sources(self) -> int:
        return self.record.parameters.n_sources

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        save({Path(path): to_json(self.record)}, overwrite)

    def show(self) -> str:
        """The model in words and tables."""

        return in_words(self.fitted)

    __repr__ = show

    def _repr_html_(self) -> str:

        return summary_html(self.fitted)

    def to_dict(self) -> dict[str, Any]:
        """The papers' parameters, as `dcm show --json` prints them."""

        return document(self.fitted)

    def read(self, visits: Data, **options: Any) -> Visits:
        return self.fitted.read(visits, options)

    def score(self, visits: Data, **options: Any) -> dict[str, float]:
        """The marginal log-likelihood in the data's units, and its Monte Carlo error."""
        with watch():
            return log_likelihood(found := self.read(visits, **options), self.fitted.infer(found))

    def personalize(self, visits: Data, **options: Any) -> pd.DataFrame:
        """Each subject's subtype probabilities, and the posterior of tau, xi and the sources."""
        fitted, found = self.fitted, self.read(visits, **options)
        with watch():
            return subjects_table(fitted, found, fitted.infer(found, effort=0))

    def predict(self, visits: Data, at: Data | ArrayLike, **options: Any) -> pd.DataFrame:
        """Forecasts with 95% intervals. `at` is a table of ids and times, or times for everyone."""
        with watch():
            return forecast_table(self.fitted, visits, at, options)

    def trajectory(
        self,
        times: Any,
        subtype: int = 1,
        tau: float = 0.0,
        xi: float = 0.0,
        sources: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """The noise-free curves of a subject with these effects; by default the typical one."""
        check_number("subtype", subtype, 1, self.n_subtypes, Integral)
        given = np.r_[
            tau / self.record.unit, xi, np.zeros(self.n_sources) if sources is None else sources
        ]
        times = np.atleast_1d(np.asarray(times, float))
        if len(given) != 2 + self.n_sources or not np.isfinite(np.r_[given, times]).all():
            raise InputError(f"Give finite times and effects, with {self.n_sources} sources.")
        fitted = self.fitted
        effects = fitted.typical[subtype - 1] + given
        values = fitted.from_unit(fitted.curves(subtype - 1, effects, fitted.to_core(times)))
        return pd.DataFrame(values, pd.Index(times, name=fitted.schema.time), self.features)

    def simulate(
        self,
        subjects: int,
        seed: int = 0,
        visits: float | None = None,
        interval: float | None = None,
        effects: bool = False,
    ) -> pd.DataFrame:
        """A new cohort, followed up like the fitted one.

        Parameters
        ----------
        subjects
            Number of subjects.
        seed
            Seed of the random draws.
        visits
            Mean number of visits. Default: that of the fitted cohort.
        interval
            Mean time between visits. Default: that of the fitted cohort.
        effects
            Add each subject's true subtype, tau, xi and sources.
        """
        return simulated_table(self.fitted, subjects, seed, visits, interval, effects)

    uncertainty = _verb("uncertainty")
    stage = _verb("stage")
    report = _verb("report")
    trial = _verb("trial")
    lrt = _verb("lrt")
    stability = _verb("stability")


def load(source: Any) -> Model:
    """The model of a `Fit`, of a file of dcm's or Leaspy's, or of a dict like `to_dict`'s."""
    if isinstance(model := getattr(source, "model", source), Model):
        return model
    if not isinstance(source, str | Path | dict):
        raise InputError(
            f"A model is a Model, a Fit, a path or a dict, not {type(source).__name__}."
        )
    return Model(read_record(source))


def resumable_refits(
    path: str | Path | None, verb: str, model: Model, visits: Visits, seed: int
) -> AbstractContextManager[None]:
    """The checkpoint of a verb that refits a model many times."""
    if path is None:
        return nullcontext()
    check_writable([Path(path)])
    return resumable(path, verb, to_document(model.record), digest(visits), seed)


def _function(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method of `Model`, for anything that `load` takes."""

    @wraps(method)
    def function(model: Any, *arguments: Any, **options: Any) -> Any:
        return method(load(model), *arguments, **options)

    return function


show = _function(Model.show)
score = _function(Model.score)
personalize = _function(Model.personalize)
predict = _function(Model.predict)
simulate = _function(Model.simulate)
