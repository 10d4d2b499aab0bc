"""A saved model, ready for the core."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dcm.cohort import Cohort
from dcm.errors import InputError
from dcm.geometry import Geometry
from dcm.inference.curves import evaluate, place, typical
from dcm.inference.posterior import Posterior, infer, resolve
from dcm.model.likelihood import Likelihood, Subtype
from dcm.model.parameters import Parameters
from dcm.outcomes import Gaussian, Ordinal, Outcome, Student
from dcm.store import Record
from dcm.tables import Feature, Schema, Visits

OWN_SHAPE_FROM = 30_000  # visits, from which a well-filled batch repays its compilation


def subclass(base: type, name: str) -> Any:
    """The geometry or outcome of that name. One from outside the package must be imported."""
    kinds: list[type] = base.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    if named := [kind for kind in kinds if vars(kind).get("name") == name]:
        return named[-1]
    raise InputError(f"The model uses {name!r}, which is unknown. Import the code that defines it.")


def make_geometry(settings: Mapping[str, Any]) -> Geometry:
    fields = {name: value for name, value in settings.items() if name != "name"}
    return subclass(Geometry, settings["name"])(**fields)


def free_ends(feature: Feature) -> tuple[bool, bool]:
    """A curve may run past a censored bound, or half of its values at most could lie there."""
    bounds = (feature.floor, feature.ceiling)[:: feature.direction]
    return (not feature.declared or bounds[0] is not None), (
        not feature.declared or bounds[1] is not None
    )


def make_outcomes(
    schema: Schema, geometry: Geometry, custom: Mapping[str, Any], censored: np.ndarray
) -> tuple[Outcome, ...]:
    """`censored` (d,) says which features have censored cells."""
    has_ends = geometry.has_asymptotes and any(
        any(free_ends(feature)) and not feature.levels for feature in schema.features
    )

    def make(feature: Feature, is_censored: bool) -> Outcome:
        if feature.name in custom:
            return subclass(Outcome, feature.outcome)(**custom[feature.name])
        if feature.levels:
            return Ordinal(len(feature.levels))
        kind = Student if feature.outcome == "student" else Gaussian
        return kind(has_ends, feature.is_growing, is_censored)

    return tuple(map(make, schema.features, censored.tolist()))


def to_cohort(visits: Visits, origin: float, unit: float, truncated: bool) -> Cohort:
    events = visits.events
    return Cohort(
        visits.subject,
        (visits.times - origin) / unit,
        np.ascontiguousarray(visits.values),
        visits.side,
        visits.covariates,
        None if events is None else np.c_[(events[:, 0] - origin) / unit, events[:, 1]],
        truncated,
    )


def censored_features(schema: Schema, side: np.ndarray | None) -> np.ndarray:
    bounded = np.array([bool(feature.bounds) for feature in schema.features])
    return bounded if side is None else bounded | side.any(0)


@dataclass(frozen=True, eq=False)
class Fitted:
    record: Record

    @property
    def schema(self) -> Schema:
        return self.record.schema

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(**self.record.parameters)

    @cached_property
    def free(self) -> Parameters:
        return Parameters(**self.record.free)

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.likelihood_of(None)

    def likelihood_of(self, side: np.ndarray | None) -> Likelihood:
        geometry, custom = make_geometry(self.record.geometry), self.record.outcomes
        censored = censored_features(self.schema, side)
        return Likelihood(geometry, make_outcomes(self.schema, geometry, custom, censored))

    @cached_property
    def subtypes(self) -> list[Subtype]:
        found = resolve(self.likelihood, self.parameters)
        if not all(np.isfinite(subtype.rows).all() for subtype in found):
            raise InputError(
                "The learned metric's geodesics could not be integrated accurately. Fit with a "
                "larger --smoothness or --delta, or with --geometry shaped."
            )
        return found

    @property
    def truncated(self) -> bool:
        return bool(self.record.settings.get("left_truncated"))

    @property
    def weights(self) -> np.ndarray:
        """At the cohort's mean covariates."""
        log_weights = self.parameters.log_weight[:, 0]
        return np.exp(log_weights - np.logaddexp.reduce(log_weights))

    @property
    def shares(self) -> np.ndarray:
        """Of the whole cohort."""
        return np.array(self.record.shares) if self.record.shares else self.weights

    def moved(self, parameters: Parameters) -> "Fitted":
        return Fitted(replace(self.record, parameters=parameters._asdict()))

    def to_core(self, times: Any) -> np.ndarray:
        return (np.asarray(times, float) - self.record.origin) / self.record.unit

    def to_user(self, times: Any) -> np.ndarray:
        return self.record.origin + self.record.unit * np.asarray(times)

    def cohort(self, visits: Visits) -> Cohort:
        return to_cohort(visits, self.record.origin, self.record.unit, self.truncated)

    def shape(self, cohort: Cohort) -> tuple[int, int]:
        """That of the fit where it serves, as its program may be compiled already."""
        fits = cohort.counts.max() <= self.record.batch[1] <= 8 * cohort.shape[1]
        return self.record.batch if fits and len(cohort.times) < OWN_SHAPE_FROM else cohort.shape

    def infer(self, cohort: Cohort, **options: Any) -> Posterior:
        likelihood, shape = self.likelihood_of(cohort.side), self.shape(cohort)
        return infer(likelihood, self.parameters, cohort, shape, subtypes=self.subtypes, **options)

    def log_jacobian(self, visits: Visits) -> np.ndarray:
        """Takes each subject's log-likelihood to the data's units."""
        events = None if visits.events is None else self.cohort(visits).subjects.events
        n_events = 0 if events is None else events.cause > 0
        return visits.log_jacobian - n_events * np.log(self.record.unit)

    def from_unit(self, values: np.ndarray) -> np.ndarray:
        """(..., d) in the user's units, and within any censored bounds."""
        features = self.schema.features
        low = [-np.inf if feature.floor is None else feature.floor for feature in features]
        high = [np.inf if feature.ceiling is None else feature.ceiling for feature in features]
        with np.errstate(over="ignore"):
            return np.clip(self.schema.from_unit(values), np.nan_to_num(low), np.nan_to_num(high))

    def curves(self, subtype: Any, effects: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Noise-free curves (..., d) on the unit scale, in the core's time."""
        shape = np.broadcast_shapes(effects.shape[:-1], np.shape(times))
        points = place(subtype, effects, times)
        return evaluate(typical, self.likelihood, self.subtypes, points).reshape(*shape, -1)
