"""A saved model, between the core's units and the user's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from dcm import core
from dcm.core.correlated import Correlated
from dcm.core.curves import Points, typical
from dcm.core.likelihood import Likelihood, Subtype
from dcm.core.parameters import unflatten
from dcm.core.residuals import Independent
from dcm.errors import InputError
from dcm.geometry import Geometry
from dcm.inference.panel import Panel
from dcm.inference.points import at_last_visits, evaluate
from dcm.inference.posterior import Posterior, infer, resolve
from dcm.options.fitting import PARTS, split
from dcm.options.reading import Reading
from dcm.outcomes import Gaussian, Ordinal, Outcome, Student
from dcm.runtime.progress import note
from dcm.search.structure import PART_OF
from dcm.store import Record
from dcm.tables import Data, Feature, Schema, Visits, read_new_visits
from dcm.tables.wording import listed

OWN_SHAPE_FROM = 30_000  # visits, from which a well-filled batch repays its compilation
MOST_PADDING = 8  # times the visits of a batch, past which the fit's shape is too wasteful


def free_ends(feature: Feature) -> tuple[bool, bool]:
    """A curve may run past a censored bound, or half of its values at most could lie there."""
    best, worst = (feature.floor, feature.ceiling)[:: feature.direction]
    return not feature.declared or best is not None, not feature.declared or worst is not None


def make_likelihood(
    schema: Schema,
    geometry: Geometry,
    given: Mapping[str, Outcome],
    side: np.ndarray | None,
    n_regressors: int = 0,
) -> Likelihood:
    """`given` has the outcomes that came as objects, and `side` tells the censored cells."""
    has_ends = geometry.has_asymptotes and any(
        any(free_ends(feature)) and not feature.levels for feature in schema.features
    )

    def outcome(k: int, feature: Feature) -> Outcome:
        if feature.name in given:
            return given[feature.name]
        if feature.levels:
            return Ordinal(len(feature.levels))
        is_censored = bool(feature.bounds or (side is not None and side[:, k].any()))
        kind = Student if feature.outcome == "student" else Gaussian
        return kind(has_ends, feature.is_growing, is_censored)

    kind = Correlated if n_regressors > len(schema.terms) else Independent
    outcomes = tuple(outcome(*x) for x in enumerate(schema.features))
    return Likelihood(geometry, kind(outcomes, n_regressors))


def to_panel(visits: Visits, origin: float, unit: float, truncated: bool) -> Panel:
    events = None if visits.events is None else (visits.events - [origin, 0]) / [unit, 1]
    times, values = (visits.times - origin) / unit, np.ascontiguousarray(visits.values)
    arrays = visits.subject, times, values, visits.side, visits.covariates, events
    return Panel(*arrays, truncated, origin, unit, visits.varying)


def check_constant(visits: Visits, has_levels: bool) -> None:
    if visits.varying is not None and not has_levels:
        changes = (visits.varying != visits.covariates[visits.subject]).any(0)
        names = dict.fromkeys(term.column for term in compress(visits.schema.terms, changes))
        raise InputError(
            f"{listed(names)} changes within a subject, which the papers' model does not allow. "
            "Give each subject one value, or fit with --allow auto."
        )


@dataclass(frozen=True, eq=False)
class Fitted:
    record: Record

    @property
    def schema(self) -> Schema:
        return self.record.schema

    @property
    def parameters(self) -> core.Parameters:
        return self.record.parameters

    @property
    def typical(self) -> np.ndarray:
        """The effects (c, m) of each subtype's typical subject."""
        return self.parameters.mean[:, 0]

    def model(self, side: np.ndarray | None = None) -> core.Model:
        """For visits with these censored cells."""
        record = self.record
        likelihood = make_likelihood(
            self.schema,
            record.geometry,
            record.outcomes,
            side,
            record.parameters.regression.shape[2],
        )
        return core.Model(likelihood, record.parameters, record.free)

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.model().likelihood

    @cached_property
    def subtypes(self) -> Subtype:
        if not np.isfinite((found := resolve(self.model())).rows).all():
            raise InputError(
                "The learned metric's geodesics could not be integrated accurately. Fit with a "
                "larger --smoothness or --delta, or with --geometry shaped."
            )
        return found

    @property
    def parts(self) -> list[str]:
        """Those in use beyond the papers' model."""
        free = self.record.free
        used = {part for part, own in zip(PART_OF, free.residual[0].T, strict=False) if own.any()}
        used |= {name for name in ("transform", "skew") if getattr(free, name).any()}
        used |= {"entry"} if free.regression[..., len(self.schema.terms) :].any() else set()
        used |= {"shape"} if free.asymmetry.any() else set()
        used |= {"dropout"} if self.record.dropout else set()
        return [part for part in PARTS if part in used]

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

    def moved(self, parameters: core.Parameters) -> "Fitted":
        return Fitted(replace(self.record, parameters=parameters, resamples=()))

    @cached_property
    def resamples(self) -> list["Fitted"]:
        """Models that differ as fits to other such cohorts would. A large cohort has none."""
        found = (unflatten(np.array(flat), self.parameters) for flat in self.record.resamples)
        return list(map(self.moved, found))

    def read(self, data: Data, options: dict[str, Any], keep_empty: bool = False) -> Visits:
        found = read_new_visits(data, self.schema, *split(options, Reading), keep_empty=keep_empty)
        check_constant(found, has_levels=bool(self.parameters.regression.size))
        note(found.notes)
        return found

    def to_core(self, times: Any) -> np.ndarray:
        return (np.asarray(times, float) - self.record.origin) / self.record.unit

    def to_user(self, times: Any) -> np.ndarray:
        return self.record.origin + self.record.unit * np.asarray(times)

    def from_unit(self, values: np.ndarray, within: Any = Feature.bounded) -> np.ndarray:
        """(..., d) in the user's units, and `within` what each feature can take."""
        with np.errstate(over="ignore"):
            columns = zip(self.schema.features, np.moveaxis(values, -1, 0), strict=True)
            return np.stack([within(f, f.from_unit(x).clip(max=1e300)) for f, x in columns], -1)

    def panel(self, visits: Visits) -> Panel:
        return self.completed(
            to_panel(visits, self.record.origin, self.record.unit, self.truncated)
        )

    def completed(self, panel: Panel) -> Panel:
        """With whatever regressors the model reads."""
        if not self.parameters.regression.size:
            return panel
        return replace(panel, unit=self.record.unit).with_regressors(self.record.entry_times)

    def shape(self, panel: Panel) -> tuple[int, int]:
        """That of the fit where it serves, as its program may be compiled already."""
        fits = panel.counts.max() <= self.record.batch[1] <= MOST_PADDING * panel.shape[1]
        return self.record.batch if fits and len(panel.times) < OWN_SHAPE_FROM else panel.shape

    def infer(self, visits: Visits, **options: Any) -> Posterior:
        panel, model = self.panel(visits), self.model(visits.side)
        posterior = infer(model, panel, self.shape(panel), subtypes=self.subtypes, **options)
        if (lost := ~np.isfinite(posterior.log_likelihood)).any():
            raise InputError(
                f"The model cannot account for the values of {listed(visits.ids[lost])}. Check "
                "their units and times."
            )
        return posterior

    def evaluate(self, function: Callable[..., Any], points: Points, *more: Any) -> np.ndarray:
        return evaluate(function, self.likelihood, self.subtypes, points, *more)

    def foreseen(
        self, histories: Panel, subtype: np.ndarray, effects: np.ndarray, count: int = 1
    ) -> list[Points]:
        """The points at the ends of `Panel.histories`, for draws of their subjects."""
        likelihood, panel = self.model(histories.side).likelihood, self.completed(histories)
        return at_last_visits(likelihood, self.subtypes, panel, subtype, effects, count)

    def curves(self, subtype: Any, effects: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Noise-free curves (..., d) on the unit scale, in the core's time."""
        shape = np.broadcast_shapes(effects.shape[:-1], np.shape(times))
        return self.evaluate(typical, Points.at(subtype, effects, times)).reshape(*shape, -1)
