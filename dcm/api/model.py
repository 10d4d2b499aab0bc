"""A fitted model."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import dcm
from dcm.errors import InputError
from dcm.options.fitting import check_number, split
from dcm.options.reading import Reading
from dcm.runtime.checkpoint import resumable
from dcm.runtime.files import check_writable
from dcm.runtime.progress import note, watch
from dcm.store import Record, read_record, to_json
from dcm.store.outputs import save
from dcm.tables import (
    LIMITS,
    Data,
    Visits,
    digest,
    read_new_visits,
    read_times,
    times_for_all,
    to_frame,
)
from dcm.tables.wording import listed

if TYPE_CHECKING:
    from dcm.results.fitted import Fitted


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
    def fitted(self) -> "Fitted":
        from dcm.results.fitted import Fitted

        return Fitted(self.record)

    @property
    def features(self) -> list[str]:
        return self.record.schema.names

    @property
    def n_subtypes(self) -> int:
        return len(self.record.parameters["log_weight"])

    @property
    def n_sources(self) -> int:
        return self.record.parameters["shifts"].shape[-1]

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        save({Path(path): to_json(self.record)}, overwrite)

    def show(self) -> str:
        """The model in words and tables."""
        from dcm.results.description import describe

        return describe(self.fitted)

    __repr__ = show

    def _repr_html_(self) -> str:
        from dcm.reporting.templates import summary_html

        return summary_html(self.fitted)

    def to_dict(self) -> dict[str, Any]:
        """The papers' parameters, as `dcm show --json` prints them."""
        from dcm.results.papers import document

        return document(self.fitted)

    def read(self, visits: Data, **options: Any) -> Visits:
        found = read_new_visits(visits, self.record.schema, *split(options, Reading))
        note(found.notes)
        return found

    def score(self, visits: Data, **options: Any) -> dict[str, float]:
        """The marginal log-likelihood in the data's units, and its Monte Carlo error."""
        found = self.read(visits, **options)
        from dcm.results.subjects import score

        with watch():
            return score(self.fitted, found, self.fitted.infer(self.fitted.cohort(found)))

    def personalize(self, visits: Data, **options: Any) -> pd.DataFrame:
        """Each subject's subtype probabilities, and the posterior of tau, xi and the sources."""
        found = self.read(visits, **options)
        from dcm.results.subjects import subjects_table

        with watch():
            posterior = self.fitted.infer(self.fitted.cohort(found), precise=False)
            return subjects_table(self.fitted, found, posterior)

    def predict(self, visits: Data, at: Data | ArrayLike, **options: Any) -> pd.DataFrame:
        """Forecasts with 95% intervals. `at` is a table of ids and times, or times for everyone."""
        found, reading = self.read(visits, **options), split(options, Reading)[0]
        read: Any = read_times if isinstance(at, str | PathLike | pd.DataFrame) else times_for_all
        times = read(at, self.record.schema, reading, found)
        subject = found.locate(times.ids)
        if (subject < 0).any():
            raise InputError(
                f"There is no usable visit of {listed(times.ids[subject < 0].unique())} to "
                "forecast from. Add their visits, or remove them from the times."
            )
        from dcm.results.forecasts import forecast, range_notes

        with watch():
            table = forecast(self.fitted, found, times, subject)
        note([*times.notes, *range_notes(self.record.schema, table)])
        return table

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
        effects = fitted.parameters.mean[subtype - 1, 0] + given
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
        design = self.record.design
        design = replace(
            design,
            visits=design.visits if visits is None else visits,
            interval=design.interval if interval is None else interval,
        )
        check_number("seed", seed, 0, 2**63, Integral)
        check_number("visits", design.visits, 1, 10_000)
        check_number("interval", design.interval, 1e-9, 1e15)
        most = min(LIMITS["rows"], LIMITS["cells"] // len(self.features)) // design.visits
        check_number("subjects", subjects, 1, most, Integral)
        from dcm.results.simulated import plan_visits, simulate, true_effects

        rng, fitted = np.random.default_rng(seed), self.fitted
        drawn, people = simulate(rng, fitted, plan_visits(rng, fitted, subjects, design))
        table = to_frame(drawn)
        return table.join(true_effects(fitted, drawn, people)) if effects else table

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
    return resumable(path, verb, to_json(model.record), digest(visits), seed)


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
