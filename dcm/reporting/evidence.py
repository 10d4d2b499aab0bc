"""What the figures show: a model set against visits. Each part is worked out once, on demand."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dcm.analyses.fitted import Fitted
from dcm.analyses.folds import is_later
from dcm.analyses.predict import as_of_last_visit, forecast
from dcm.analyses.show import course
from dcm.analyses.simulate import design_of
from dcm.analyses.uncertainty import parameter_draws
from dcm.core.clock import time_until
from dcm.core.effects import ONSET, STAGE, XI, to_z
from dcm.core.parameters import flatten, unflatten
from dcm.errors import InputError
from dcm.inference.panel import Panel
from dcm.inference.posterior import Posterior
from dcm.reporting.checks import PredictiveCheck, predictive_check, quantile_residuals
from dcm.runtime.progress import report
from dcm.tables import Times, Visits

MOST_SUBJECTS, FEWEST_SUBJECTS, MOST_CELLS = 2000, 200, 150_000
N_DRAWS, MOST_LOST = 200, 10  # more lost draws than a band leaves outside could bias it
MOST_BANDED = 1200  # parameters; past it, the information matrix takes longer than a page should
N_KNOWN, N_AHEAD = 2, 25  # an example's visits, and the times at which it is forecast


@dataclass(frozen=True, eq=False)
class Evidence:
    """Times are the user's, and values are on the unit scale."""

    fitted: Fitted
    everyone: Visits

    @cached_property
    def visits(self) -> Visits:
        """A random sample of a large cohort, and in any case in random order."""
        everyone = self.everyone
        size = int(MOST_CELLS * len(everyone.ids) / everyone.values.size)
        order = np.random.default_rng(0).permutation(everyone.order_by_data())
        return everyone.take(order[: np.clip(size, FEWEST_SUBJECTS, MOST_SUBJECTS)])

    @cached_property
    def panel(self) -> Panel:
        return self.fitted.panel(self.visits)

    @cached_property
    def is_fitted_cohort(self) -> bool:
        visits = self.everyone
        has_waits = (np.diff(visits.times)[np.diff(visits.subject) == 0] > 0).any()
        return bool(has_waits and design_of(visits) == self.fitted.record.design)

    @cached_property
    def posterior(self) -> Posterior:
        return self.fitted.infer(self.visits, effort=0, keep_draws=True)

    @cached_property
    def subtype(self) -> np.ndarray:
        """Each subject's likeliest."""
        return self.posterior.membership.argmax(1)

    @cached_property
    def effects(self) -> np.ndarray:
        """Posterior means (n, m) in that subtype, in the core's units."""
        return self.posterior.mean[np.arange(len(self.subtype)), self.subtype]

    @cached_property
    def disease_times(self) -> np.ndarray:
        """For each visit, when the typical subject of its subtype is at the same stage."""
        subject = self.panel.subject
        own, typical = self.effects[subject], self.fitted.typical[self.subtype[subject]]
        stage = to_z(own, self.panel.times)[:, STAGE]
        return self.fitted.to_user(typical[:, ONSET] + time_until(0, typical[:, XI], stage))

    @cached_property
    def span(self) -> np.ndarray:
        """The disease times that the visits cover."""
        ends = np.quantile(self.disease_times, [0.01, 0.99])
        return ends + np.array([-0.5, 0.5]) * max(self.fitted.record.unit - np.ptp(ends), 0)

    @cached_property
    def course(self) -> tuple[np.ndarray, np.ndarray]:
        """Times (c, t), and the typical curves (c, t, d)."""
        times, curves = course(self.fitted)
        return self.fitted.to_user(times), curves

    @property
    def no_bands(self) -> str | None:
        """Why the curves have no confidence bands, if they have none."""
        return self._drawn if isinstance(self._drawn, str) else None

    @property
    def drawn_curves(self) -> np.ndarray | None:
        """The typical curves (draws, c, t, d) under parameters from their sampling distribution."""
        return None if isinstance(self._drawn, str) else self._drawn

    @cached_property
    def _drawn(self) -> np.ndarray | str:
        if not self.is_fitted_cohort:
            return "dcm did not fit the model to these visits"
        if flatten(self.fitted.record.free).sum() > MOST_BANDED:
            return f"the model has over {MOST_BANDED:,} parameters"
        fitted, curves = self.fitted, []
        # A sample says less than the whole cohort does, by the root of its share.
        centre, shrink = flatten(fitted.parameters), np.sqrt(self.share)
        times, subtypes = (
            fitted.to_core(self.course[0]),
            np.arange(len(self.fitted.typical))[:, None],
        )
        for done, draw in enumerate(parameter_draws(fitted, self.visits, N_DRAWS)):
            report(f"Confidence bands: {done / N_DRAWS:.0%}")
            flat = centre + shrink * (flatten(draw.parameters) - centre)
            moved = fitted.moved(unflatten(flat, fitted.parameters))
            with suppress(InputError):  # a drawn metric may be too rough to integrate
                curves.append(moved.curves(subtypes, moved.typical[:, None], times))
            if done + 1 - len(curves) > MOST_LOST:
                return "the visits leave the learned metric too uncertain"
        return np.array(curves)

    @cached_property
    def bands(self) -> np.ndarray | None:
        """The pointwise 95% ends (2, c, t, d) of those curves, in the user's units."""
        if self.drawn_curves is None:
            return None
        return self.fitted.from_unit(np.quantile(self.drawn_curves, [0.025, 0.975], 0))

    @property
    def share(self) -> float:
        """Of the subjects, in the sample."""
        return len(self.visits.ids) / len(self.everyone.ids)

    @cached_property
    def shrinkage(self) -> np.ndarray:
        """One less the spread of each effect's estimates, over that in the population."""
        parameters, design = self.fitted.parameters, self.panel.subjects.design
        gaps = self.effects - np.einsum("nx,nxm->nm", design, parameters.mean[self.subtype])
        gaps[:, :2] /= np.exp(parameters.log_sigma)[self.subtype]
        return np.clip(1 - gaps.std(0), 0, 1)

    @cached_property
    def residuals(self) -> np.ndarray:
        """(v, d), standard normal if the model is right; NaN where a value is missing."""
        return quantile_residuals(self.fitted, self.panel, self.posterior)

    @cached_property
    def check(self) -> PredictiveCheck:
        return predictive_check(self.fitted, self.panel)

    @cached_property
    def examples(self) -> np.ndarray:
        """Subjects of slow, middling and fast pace, among the best followed in mid-course."""
        counts = self.panel.counts
        followed = np.flatnonzero(counts >= np.quantile(counts, 0.7, method="higher"))
        stages = (self.panel.total(self.disease_times) / counts)[followed]
        offsets = np.abs(stages - np.median(stages))
        followed = followed[np.argsort(offsets, kind="stable")[: max(3, len(followed) // 2)]]
        by_pace = followed[np.argsort(self.effects[followed, XI])]
        return by_pace[np.unique((np.array([0.15, 0.5, 0.85]) * len(by_pace)).astype(int))]


def example_forecast(fitted: Fitted, one: Visits) -> tuple[np.ndarray, pd.DataFrame]:
    """Which of one subject's visits are held back, and the forecast from the others."""
    later = is_later(one, N_KNOWN)
    end = max(one.times[-1], one.times[~later][-1] + 2 * fitted.record.design.interval)
    times = np.linspace(one.times[0], end, N_AHEAD)
    at = Times(one.ids.repeat(N_AHEAD), times, pd.Index(times))
    return later, forecast(fitted, as_of_last_visit(one.keep(~later)), at, np.zeros(N_AHEAD, int))
