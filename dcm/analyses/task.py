"""What a fit is given, the search that it poses, and the model that comes of it."""

__lazy_modules__ = [
    "dcm.analyses.fitted",
    "dcm.analyses.folds",
    "dcm.analyses.simulate",
    "dcm.core",
    "dcm.core.effects",
    "dcm.core.likelihood",
    "dcm.core.parameters",
    "dcm.geometry",
    "dcm.inference.panel",
    "dcm.search.dropout",
    "dcm.search.estimator",
    "dcm.search.moments",
    "dcm.search.parts",
    "dcm.search.selection",
    "dcm.search.structure",
]

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcm.analyses.fitted import Fitted, check_constant, free_ends, make_likelihood, to_panel
from dcm.analyses.folds import assign_folds, is_later
from dcm.analyses.model import load
from dcm.analyses.simulate import design_of
from dcm.core import Gibbs, Parameters
from dcm.core.effects import ONSET
from dcm.core.likelihood import Likelihood
from dcm.core.parameters import flatten
from dcm.errors import InputError
from dcm.geometry import Geometry, Learned
from dcm.inference.panel import Panel
from dcm.options.fitting import METRIC_SETTINGS, PARTS, STARTS, Fitting, grid_fits, split
from dcm.options.reading import Reading
from dcm.search.dropout import fit_dropout
from dcm.search.estimator import Estimate, Estimator
from dcm.search.moments import with_parts
from dcm.search.parts import LEVEL, is_misfit, keep_supported, outweighs
from dcm.search.selection import Search
from dcm.search.structure import Structure
from dcm.store import Record, to_document
from dcm.store.parts import build
from dcm.tables import FEWEST_ALIKE, Data, Visits, digest, named_outcomes, read_visits

KEPT_SETTINGS = ("share", "single_noise", "shared_speed", "left_truncated", "tries")
ENTRY_TIMES = (1, 1 / 3, 1 / 9)  # as shares of the mean time since entry
N_FOLDS = 4  # of which the choice of a geometry holds out one
DELTAS = (1.0, 0.5, 0.25, 0.125)  # among which auto chooses


@dataclass(frozen=True, eq=False)
class Task:
    """Everything that a fit is given."""

    visits: Visits
    options: Fitting
    outcomes: dict[str, Any]  # by feature, those that were given as objects
    start: Record | None = None
    labels: np.ndarray | None = None
    reading: Reading | None = None
    has_levels: bool = False  # covariates shift the features' levels, whatever is allowed

    @cached_property
    def panel(self) -> Panel:
        times = np.sort(self.visits.times)
        origin, unit = float(times.mean()), float(times.std())
        panel = to_panel(self.visits, origin, unit, self.options.left_truncated)
        has_levels = self.visits.schema.terms and (self.has_levels or self.may_add_parts)
        return (
            panel.with_regressors(self.entry_times) if has_levels or self.options.parts else panel
        )

    @property
    def may_add_parts(self) -> bool:
        return not (self.options.is_papers or self.outcomes)

    @cached_property
    def entry_times(self) -> tuple[float, ...]:
        """Rounded, so that they hold no subject's own times."""
        if not self.options.parts:
            return ()
        times, subject = self.visits.times, self.visits.subject
        elapsed = times - times[np.searchsorted(subject, subject)]
        typical = np.sort(elapsed[elapsed > 0]).mean() / times.std()
        return tuple(float(f"{typical:.2g}") * float(np.sort(times).std()) * x for x in ENTRY_TIMES)

    @cached_property
    def data_hash(self) -> str:
        return digest(self.visits)

    @property
    def settings(self) -> dict[str, Any]:
        return self.options.settings | ({"start": "model"} if self.start else {})

    @property
    def identity(self) -> tuple[Any, ...]:
        """All that bears on the result, for checkpoints and sweeps to know their work by."""
        labels = None if self.labels is None else self.labels[self.visits.order_by_data()].tolist()
        start = self.start and to_document(self.start)
        return self.data_hash, self.options.settings, self.outcomes, start, labels

    def take(self, subjects: np.ndarray) -> "Task":
        labels = None if self.labels is None else self.labels[subjects]
        return replace(self, visits=self.visits.take(subjects), labels=labels)


def make_task(data: Data, options: dict[str, Any]) -> Task:
    """Everything that can be refused without JAX is refused here."""
    asked, fitting = split(options, Reading, Fitting)
    is_papers = fitting.algorithm == "gibbs" and not asked.outcome
    reading = replace(asked, outcome="gaussian") if is_papers else asked
    if fitting.left_truncated and not reading.event:
        raise InputError("--left-truncated needs an --event.")
    visits, labels, start = read_visits(data, reading), None, None
    if fitting.labels:
        labels = _read_labels(data, reading, fitting.labels, visits)
        fitting = _settled(fitting, options, "--labels", subtypes=int(labels.max()) + 1)
    if not (isinstance(fitting.start, str) and fitting.start in STARTS):
        if isinstance(fitting.start, str) and not Path(fitting.start).exists():
            raise InputError(f"--start is {', '.join(STARTS)} or a model, not {fitting.start!r}.")
        model = load(fitting.start)
        fitting = _settled(fitting, options, "--start", subtypes=model.n_subtypes)
        if "allow" not in options and model.fitted.parts:
            fitting = replace(fitting, allow=model.fitted.parts)
        start, sources = model.record, options.get("sources", model.n_sources)
        fitting = replace(fitting, start="auto", sources=sources)
    fitting.check_size(len(visits.ids), len(visits.schema.features))

    outcomes = named_outcomes(reading, visits.schema.names).items()
    objects = {name: x for name, x in outcomes if not isinstance(x, str)}
    return Task(visits, fitting, objects, start, labels, asked)


def task_like(fitted: Fitted, visits: Visits, seed: int) -> Task:
    """A fit of the same model from scratch, by the default algorithm, which reaches a maximum."""
    record, parameters = fitted.record, fitted.parameters
    options = Fitting(
        sources=parameters.n_sources,
        subtypes=parameters.n_subtypes,
        geometry=record.geometry,
        allow=fitted.parts or record.settings.get("allow", "none"),
        seed=seed,
        **{name: record.settings[name] for name in KEPT_SETTINGS if name in record.settings},
    )
    return Task(
        visits.take(visits.order_by_data()),
        options,
        record.outcomes,
        has_levels=bool(parameters.regression.size),
    )


def _settled(fitting: Fitting, options: dict[str, Any], flag: str, subtypes: int) -> Fitting:
    if str(options.get("subtypes", subtypes)) != str(subtypes):
        raise InputError(f"{flag} gives {subtypes} subtypes. Leave out --subtypes.")
    return replace(fitting, subtypes=subtypes)


def _read_labels(data: Data, reading: Reading, column: str, visits: Visits) -> np.ndarray:
    try:
        labelled = read_visits(data, replace(reading, covariates=(column,)))
    except InputError as error:
        raise InputError(f"--labels needs one group for each subject. {error}") from None
    if labelled.varying is not None:
        raise InputError(
            f"--labels needs one group for each subject, but {column} changes in some."
        )
    if labelled.imputed is None or labelled.imputed.any() or not labelled.schema.terms:
        raise InputError(
            f"--labels needs one group for each subject, but {column} is missing for some, or has "
            f"a group of fewer than {FEWEST_ALIKE}. Fill it in, or remove those subjects."
        )
    groups = labelled.covariates[labelled.locate(visits.ids)]
    return np.unique(groups, axis=0, return_inverse=True)[1]


def search_for(task: Task) -> Search:
    options, schema, panel = task.options, task.visits.schema, task.panel
    if options.parts and not task.may_add_parts:
        raise InputError(
            "--algorithm gibbs and outcomes given as objects take the papers' model alone. Leave "
            "out --allow."
        )
    n_regressors = 0 if panel.regressors is None else panel.regressors.shape[1]
    check_constant(task.visits, has_levels=n_regressors > 0)
    geometry = choose_geometry(task)
    likelihood = make_likelihood(schema, geometry, task.outcomes, panel.side, n_regressors)
    ends = np.array([free_ends(feature) for feature in schema.features])
    shared = (
        tuple(options.share),
        options.single_noise,
        options.shared_speed,
        frozenset(options.parts),
    )
    informative = np.r_[True, np.ptp(task.visits.covariates, axis=0) > 0]
    search = Search(
        Estimator(
            Structure(likelihood, ends, *shared, informative), panel.take(panel.order), options
        ),
        options.source_counts(len(schema.features)),
        options.subtype_counts(panel.n_subjects),
        _as_start(Fitted(task.start), likelihood, task) if task.start else None,
        None if task.labels is None else pd.factorize(task.labels[panel.order])[0],
    )
    if options.algorithm == "gibbs" and not Gibbs.suits(search.estimator.model(search.guess(0), 0)):
        raise InputError(
            "--algorithm gibbs is the mixture paper's, for Gaussian noise on fixed curves with no "
            "censoring, covariates or events. Leave those out, or use the default algorithm."
        )
    return search


def geometries_of(options: Fitting, visits: Visits) -> list[Geometry]:
    """Only `delta="auto"` leaves a choice."""
    geometry, d = options.geometry, len(visits.schema.features)
    if not isinstance(geometry, Geometry):
        geometry = build(Geometry, geometry, {})
        if isinstance(geometry, Learned):
            geometry = replace(geometry, delta=0.25 if d < 4 else 0.5, margin=_margin(visits))
        given = {name: getattr(options, name) for name in METRIC_SETTINGS if name in vars(geometry)}
        geometry = replace(geometry, **{k: x for k, x in given.items() if x not in (None, "auto")})
    geometry = geometry.sized(d)
    if isinstance(geometry, Learned) and options.delta == "auto":
        return [replace(geometry, delta=delta) for delta in DELTAS if grid_fits(delta, d)]
    return [geometry]


def _margin(visits: Visits) -> float:
    """Room for the values that lie outside the range, in few sizes, as each is compiled anew."""
    excess = np.nanquantile(np.abs(visits.values - 0.5), 0.999) - 0.5
    least = 0.125 if visits.side is None else 0.25  # a censored curve runs past its bound
    return float(2 ** np.ceil(np.log2(max(least, 1.5 * excess))))


def choose_geometry(task: Task) -> Geometry:
    found = geometries_of(task.options, task.visits)
    if len(found) == 1:
        return found[0]
    folds = assign_folds(task.visits, is_later(task.visits, 1), N_FOLDS, task.options.seed)
    known, new = task.take(folds > 0), task.visits.take(folds == 0)

    def held_out(geometry: Geometry) -> float:
        options = replace(task.options, geometry=geometry, delta=None)
        fitted = best_fit(replace(known, options=options, start=None))
        return float(fitted.infer(new).log_likelihood.sum())

    return max(found, key=held_out)


def best_fit(task: Task) -> Fitted:
    """With the parts that are named and no others, within whatever checkpoint is open."""
    return to_fitted(task, search_for(task).best())


def settle(task: Task) -> tuple[Task, Search, Estimate]:
    """The task with its parts named, its search, and the best estimate.

    The papers' model stands unless its residuals show otherwise.
    """
    is_open = task.options.allow == "auto" and task.may_add_parts
    best = (search := search_for(task)).best(outweighs if is_open else None)
    if not (is_open and is_misfit(best.model, search.estimator.panel)):
        return task, search, best
    options = replace(
        task.options, allow=PARTS, geometry=best.model.likelihood.geometry, delta=None
    )
    richer = keep_supported(search_for(rich := replace(task, options=options)))
    if not richer.estimator.structure.parts:
        return task, search, search.best()
    return rich, richer, richer.best()


def _as_start(given: Fitted, likelihood: Likelihood, task: Task) -> Parameters:
    """The given model's parameters, on this cohort's clock."""
    schema, start, n_form = task.visits.schema, given.parameters, likelihood.residuals.n_own
    origin, unit = task.panel.origin, task.panel.unit
    alike = (
        given.schema.names == schema.names
        and type(given.likelihood.geometry) is type(likelihood.geometry)
        and start.metric[0].shape == likelihood.geometry.start_metric(len(schema.names)).shape
        and [f.direction for f in given.schema.features] == [f.direction for f in schema.features]
        and [o.n_noise for o in given.likelihood.outcomes]
        == [o.n_noise for o in likelihood.outcomes]
        and start.form.shape[2] in (0, n_form)
        and len(given.schema.terms) == len(schema.terms)
        and start.hazard.shape[1] == (len(schema.event.causes) if schema.event else 0)
    )
    if not alike:
        raise InputError(
            "The model given to --start must have the features, directions, outcomes, geometry, "
            "covariates and events of this fit."
        )
    start, ratio = start.pick(np.arange(start.n_subtypes)), given.record.unit / unit
    start.mean[..., ONSET] *= ratio
    start.mean[:, 0, ONSET] += (given.record.origin - origin) / unit
    start.log_sigma[:, ONSET] += np.log(ratio)
    start.hazard[..., 1:3] += np.log(ratio) * np.array([-1, 1])
    form = start.form if start.form.size else np.zeros((1, len(schema.names), n_form))
    return with_parts(
        start._replace(log_rate=start.log_rate - np.log(ratio), form=form), likelihood
    )


def dropout_of(task: Task, panel: Panel) -> tuple[float, ...]:
    """Forecasts already allow for an event that ends the visits."""
    if "dropout" in task.options.allow:
        return fit_dropout(panel, 1.0)
    is_modelled = task.visits.events is not None and design_of(task.visits).terminal
    return fit_dropout(panel, LEVEL) if task.options.allow == "auto" and not is_modelled else ()


def to_fitted(task: Task, estimate: Estimate, resamples: Sequence[Parameters] = ()) -> Fitted:
    log_odds = estimate.parameters.log_weight @ estimate.estimator.panel.subjects.design.T
    shares = np.exp(log_odds - np.logaddexp.reduce(log_odds)).mean(1)
    order = np.argsort(-shares, kind="stable")
    parameters, free, *others = (
        x.with_sources(estimate.n_sources).reorder(order)
        for x in (estimate.parameters, estimate.model.free, *resamples)
    )
    return Fitted(
        Record(
            task.visits.schema,
            estimate.model.likelihood.geometry,
            task.panel.origin,
            task.panel.unit,
            parameters,
            free,
            design_of(task.visits),
            estimate.estimator.panel.shape,
            task.settings,
            task.outcomes,
            shares=tuple(shares[order].tolist()) if task.visits.schema.terms else (),
            entry_times=task.entry_times,
            resamples=tuple(tuple(flatten(x).tolist()) for x in others),
        )
    )
