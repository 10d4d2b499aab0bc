"""From checked visits to a fitted model and its summary."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd

from dcm import __version__
from dcm.cohort import Cohort
from dcm.errors import InputError
from dcm.geometry import Geometry
from dcm.inference.posterior import Posterior
from dcm.model.likelihood import Likelihood
from dcm.model.parameters import Parameters
from dcm.options.fitting import AUTO_SOURCES, AUTO_SUBTYPES, Fitting
from dcm.outcomes import Gaussian
from dcm.results.diagnosis import feature_notes, subtype_notes
from dcm.results.fitted import (
    Fitted,
    censored_features,
    free_ends,
    make_outcomes,
    to_cohort,
)
from dcm.results.folds import assign_folds, is_later
from dcm.results.metric import geometries_of
from dcm.results.simulated import design_of
from dcm.results.subjects import score, subjects_table
from dcm.runtime.checkpoint import resumable
from dcm.runtime.compiler import devices, using
from dcm.search.estimator import Estimate, Estimator
from dcm.search.selection import Search
from dcm.search.structure import Structure
from dcm.store import Record, to_json
from dcm.tables import Visits, digest

N_FOLDS = 4  # of which the choice of a geometry holds out one


@dataclass(frozen=True, eq=False)
class Task:
    """Everything that a fit is given."""

    visits: Visits
    options: Fitting
    outcomes: dict[str, Any]  # by feature, the fields of those from outside the package
    start: Record | None = None
    labels: np.ndarray | None = None

    @cached_property
    def data_hash(self) -> str:
        return digest(self.visits)

    @property
    def identity(self) -> tuple[Any, ...]:
        """All that bears on the result, for checkpoints and sweeps to know their work by."""
        labels = None if self.labels is None else self.labels[self.visits.order_by_data()].tolist()
        start = self.start and to_json(self.start)
        return self.data_hash, self.options.settings, self.outcomes, start, labels

    def take(self, subjects: np.ndarray) -> "Task":
        labels = None if self.labels is None else self.labels[subjects]
        return replace(self, visits=self.visits.take(subjects), labels=labels)


@dataclass(frozen=True, eq=False)
class Result:
    fitted: Fitted
    subjects: pd.DataFrame
    summary: dict[str, Any]
    trace: pd.DataFrame


def prepare(task: Task) -> tuple[Search, float, float]:
    """The search, and the origin and unit of its time."""
    visits, options, schema = task.visits, task.options, task.visits.schema
    times = np.sort(visits.times)
    origin, unit = float(times.mean()), float(times.std())
    cohort, geometry = (
        to_cohort(visits, origin, unit, options.left_truncated),
        choose_geometry(task),
    )
    censored = censored_features(schema, visits.side)
    likelihood = Likelihood(geometry, make_outcomes(schema, geometry, task.outcomes, censored))
    _check_combination(likelihood, cohort, options)
    structure = Structure(
        likelihood,
        np.array([free_ends(feature) for feature in schema.features]),
        tuple(options.share),
        options.single_noise,
        options.shared_speed,
    )
    search = Search(
        Estimator(structure, cohort.take(cohort.order), options),
        options.source_counts(len(schema.features)),
        options.subtype_counts(len(visits.ids)),
        _as_start(Fitted(task.start), likelihood, visits, origin, unit) if task.start else None,
        None if task.labels is None else pd.factorize(task.labels[cohort.order])[0],
    )
    return search, origin, unit


def choose_geometry(task: Task) -> Geometry:
    found = geometries_of(task.options, task.visits)
    if len(found) == 1:
        return found[0]
    folds = assign_folds(task.visits, is_later(task.visits, 1), N_FOLDS, task.options.seed)
    known, new = task.take(folds > 0), task.visits.take(folds == 0)

    def held_out(geometry: Geometry) -> float:
        options = replace(task.options, geometry=geometry, delta=None)
        fitted = best_fit(replace(known, options=options, start=None))
        return score(fitted, new, fitted.infer(fitted.cohort(new)))["log_likelihood"]

    return max(found, key=held_out)


def best_fit(task: Task) -> Fitted:
    """The model alone, within whatever checkpoint is open."""
    search, origin, unit = prepare(task)
    return to_fitted(task, search.best(), origin, unit)


def _check_combination(likelihood: Likelihood, cohort: Cohort, options: Fitting) -> None:
    is_plain = (
        set(likelihood.outcomes) <= {Gaussian(True), Gaussian(False)}
        and not likelihood.geometry.start_metric(len(likelihood.outcomes)).size
        and cohort.events is None
        and cohort.subjects.design.shape[1] == 1
    )
    if options.algorithm == "gibbs" and not is_plain:
        raise InputError(
            "--algorithm gibbs is the mixture paper's, for Gaussian noise on fixed curves with no "
            "censoring, covariates or events. Leave those out, or use the default algorithm."
        )


def _as_start(
    given: Fitted, likelihood: Likelihood, visits: Visits, origin: float, unit: float
) -> Parameters:
    """The given model's parameters, on this cohort's clock."""
    schema, start = visits.schema, given.parameters
    alike = (
        given.schema.names == schema.names
        and given.likelihood.geometry.name == likelihood.geometry.name
        and start.metric[0].shape == likelihood.geometry.start_metric(len(schema.names)).shape
        and [f.direction for f in given.schema.features] == [f.direction for f in schema.features]
        and [o.n_noise for o in given.likelihood.outcomes]
        == [o.n_noise for o in likelihood.outcomes]
        and start.form.shape[2] in (0, likelihood.n_form)
        and len(given.schema.terms) == len(schema.terms)
        and start.hazard.shape[1] == (len(schema.event.causes) if schema.event else 0)
    )
    if not alike:
        raise InputError(
            "The model given to --start must have the features, directions, outcomes, geometry, "
            "covariates and events of this fit."
        )
    start, ratio = start.pick(np.arange(start.n_subtypes)), given.record.unit / unit
    start.mean[..., 0] *= ratio
    start.mean[:, 0, 0] += (given.record.origin - origin) / unit
    start.log_sigma[:, 0] += np.log(ratio)
    start.hazard[..., 1:3] += np.log(ratio) * np.array([-1, 1])
    form = start.form if start.form.size else np.zeros((1, len(schema.names), likelihood.n_form))
    return start._replace(log_rate=start.log_rate - np.log(ratio), form=form)


def to_fitted(task: Task, estimate: Estimate, origin: float, unit: float) -> Fitted:
    log_odds = estimate.parameters.log_weight @ estimate.estimator.cohort.subjects.design.T
    shares = np.exp(log_odds - np.logaddexp.reduce(log_odds)).mean(1)
    order = np.argsort(-shares, kind="stable")
    parameters, free = (
        x.with_sources(estimate.n_sources).reorder(order)._asdict()
        for x in (estimate.parameters, estimate.free)
    )
    geometry = estimate.estimator.structure.likelihood.geometry
    return Fitted(
        Record(
            task.visits.schema,
            {"name": geometry.name} | asdict(geometry),
            origin,
            unit,
            parameters,
            free,
            design_of(task.visits),
            estimate.estimator.cohort.shape,
            task.options.settings | ({"start": "model"} if task.start else {}),
            task.outcomes,
            shares=tuple(shares[order].tolist()) if task.visits.schema.terms else (),
        )
    )


def fit_task(task: Task) -> Result:
    with using(platform=task.options.device):
        is_first = jax.process_index() == 0
        with resumable(task.options.checkpoint, *task.identity, len(devices()), writes=is_first):
            return _fit(task)


def _fit(task: Task) -> Result:
    search, origin, unit = prepare(task)
    best = search.best()
    fitted, visits = to_fitted(task, best, origin, unit), task.visits
    cohort = fitted.cohort(visits)
    posterior = fitted.infer(cohort)
    figures = score(fitted, visits, posterior)
    offset = float(np.sort(fitted.log_jacobian(visits)).sum())
    compared = [
        best,
        *(x for x in search.compared if x is not best and x.bic < np.inf),
    ]
    selection = sorted(
        (_criteria(x, posterior if x is best else x.known, offset) for x in compared),
        key=lambda row: (row["subtypes"], row["sources"]),
    )
    notes = [*_search_notes(search, best), *subtype_notes(posterior)]
    notes += feature_notes(fitted, cohort, posterior)
    summary = {
        "n_subjects": len(visits.ids),
        "n_visits": len(visits.times),
        "n_subtypes": best.parameters.n_subtypes,
        "n_sources": best.n_sources,
        "n_parameters": best.n_parameters,
        **figures,
        "bic": best.bic_at(figures["log_likelihood"]),
        "converged": bool(best.converged),
        "n_iterations": len(best.trace),
        "notes": [*notes, *visits.notes],
        "selection": selection,
        "settings": fitted.record.settings,
        "versions": {"dcm": __version__, "jax": jax.__version__, "numpy": np.__version__},
        "data_sha256": task.data_hash,
    }
    trace = pd.DataFrame(best.trace, columns=["fit", "regularisation"])
    trace["fit"] += offset
    trace["regularisation"] -= len(visits.ids) * np.log(unit)
    thinned = trace.round(1).reset_index()[:: 1 + len(trace) // 200].to_numpy().tolist()
    history = {name: summary[name] for name in ("converged", "n_iterations", "selection")}
    fitted = Fitted(replace(fitted.record, history=history | {"notes": notes, "trace": thinned}))
    return Result(fitted, subjects_table(fitted, visits, posterior), summary, trace)


def _criteria(estimate: Estimate, posterior: Posterior, offset: float) -> dict[str, Any]:
    membership, n = np.sort(posterior.membership, 0), len(posterior.membership)
    entropy = float(-(membership * np.log(membership + 1e-300)).sum())
    log_likelihood = float(np.sort(posterior.log_likelihood).sum()) + offset
    bic = estimate.bic_at(log_likelihood)
    c = membership.shape[1]
    return {
        "subtypes": c,
        "sources": estimate.n_sources,
        "log_likelihood": log_likelihood,
        "bic": bic,
        "icl": bic + 2 * entropy,
        "entropy": 1 - entropy / (n * float(np.log(c))) if c > 1 else 1.0,
        "smallest_subtype": int(np.bincount(posterior.membership.argmax(1), minlength=c).min()),
        "converged": bool(estimate.converged),
    }


def _search_notes(search: Search, best: Estimate) -> list[str]:
    c, notes = best.parameters.n_subtypes, []
    if not best.converged:
        notes.append(
            f"The fit has not converged after {len(best.trace):,} iterations: the likelihood was "
            "still rising. Allow more with --iterations, or fit fewer subtypes or sources."
        )
    singles = [x.bic for (subtypes, _), x in search.found.items() if subtypes == 1 and c > 1]
    if singles and min(singles) < best.bic:
        notes.append(
            f"One group has a better BIC than {c} subtypes, by {best.bic - min(singles):,.0f}: the "
            "data do not support them, and they may be duplicates of one course."
        )
    for name, counts, found, end in (
        ("sources", search.sources, best.n_sources, AUTO_SOURCES),
        ("subtypes", search.subtypes, c, AUTO_SUBTYPES),
    ):
        if counts.auto and found == end:
            notes.append(f"The search for {name} ends at {end}. Give a span to try more.")
    return notes
