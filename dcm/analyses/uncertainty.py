"""Intervals for a model's parameters, and for the answers that follow from them."""

__lazy_modules__ = [
    "dcm.analyses.bootstrap",
    "dcm.analyses.fitted",
    "dcm.analyses.quantities",
    "dcm.inference.sampling",
    "scipy.special",
]

from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri

from dcm.analyses.bootstrap import refits
from dcm.analyses.fitted import Fitted
from dcm.analyses.model import Model, load, resumable_refits
from dcm.analyses.quantities import labels, quantities
from dcm.analyses.stage import Threshold, Thresholds, to_thresholds, with_mid_ranges
from dcm.inference.sampling import Sampling, sampling_distribution
from dcm.options.fitting import check_number
from dcm.options.protocol import read_thresholds
from dcm.runtime.progress import note, watch
from dcm.tables import Data, Visits
from dcm.tables.wording import listed

FEWEST_REPLICATES = 20
ENDS = np.array([0.025, 0.975])
POSITIVE = "v0|sigma_.*|(noise|level|drift|pace)_.*|entry_.*_ratio|hazard_slope|hazard_bend"
TESTED = "entry_change|effect_on_.*|hazard_xi|hazard_sources|lead_time"
MOST_VAGUE = 0.5  # share of a variance that may come from elsewhere than the data
WIDEST_LOG = 1.5  # standard error of a log or logit, past which a normal law says nothing
ROUGH = 0.15  # Monte Carlo error of a standard error
N_ORDERS = 2000
TOLERANCE = 0.04  # of a standard error, for its Monte Carlo error
BAND_TOLERANCE = 0.15  # curves are far better determined than the weakest parameter is
COLUMNS = ["parameter", "subtype", "feature", "estimate", "se", "lower", "upper"]


def uncertainty(
    model: Model | str | Path,
    visits: Data,
    *,
    thresholds: Thresholds = None,
    bootstrap: int = 0,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Standard errors and 95% intervals of the parameters, and of when features change.

    Give the visits that the model was fitted to. `thresholds` is a dict such as {"MMSE": 24}.
    Takes the options of `Reading` that describe a file.

    Parameters
    ----------
    thresholds
        Values whose crossing is timed. Default: the middle of each range.
    bootstrap
        Number of refits to resampled subjects. Default: use the observed information.
    seed
        Seed of the bootstrap.
    checkpoint
        File from which an interrupted bootstrap resumes. The command's default is beside --out.
    """
    model = load(model)
    given = read_thresholds(thresholds, model.features)
    if bootstrap != 0:
        check_number("bootstrap", bootstrap, FEWEST_REPLICATES, 10_000, Integral)
    check_number("seed", seed, 0, 2**63, Integral)
    found, path = model.read(visits, **options), checkpoint if checkpoint and bootstrap else None
    resuming = resumable_refits(path, "bootstrap", model, found, seed)

    with watch(), resuming:
        levels = to_thresholds(model.fitted, given)
        return parameter_table(model.fitted, found, levels, int(bootstrap), seed)


def sampling_of(fitted: Fitted, visits: Visits, tolerance: float = TOLERANCE) -> Sampling:
    panel = fitted.panel(visits)
    model, shape = fitted.model(panel.side), fitted.shape(panel)
    return sampling_distribution(model, panel.take(panel.order), shape, tolerance)


def parameter_draws(fitted: Fitted, visits: Visits, n_draws: int) -> list[Fitted]:
    """Models from the sampling distribution of the one that was fitted to these visits."""
    draws = sampling_of(fitted, visits, BAND_TOLERANCE).draw(np.random.default_rng(0), n_draws)
    return list(map(fitted.moved, draws))


class _Rows(NamedTuple):
    table: pd.DataFrame  # labels and estimates
    slopes: np.ndarray  # (rows, k) by the sampling distribution's deviates
    repeats: np.ndarray  # (rows, replicates)

    def take(self, rows: np.ndarray) -> "_Rows":
        return _Rows(self.table.iloc[rows], self.slopes[rows], self.repeats[rows])


def parameter_table(
    fitted: Fitted,
    visits: Visits,
    thresholds: list[Threshold],
    bootstrap: int,
    seed: int,
) -> pd.DataFrame:
    """The table of parameters.csv."""
    sampling, milestones = sampling_of(fitted, visits), with_mid_ranges(fitted, thresholds)
    table = labels(fitted, milestones).assign(estimate=quantities(fitted, milestones))
    shares = ["weight"] + ["p0"] * fitted.likelihood.geometry.has_asymptotes
    table["is_share"] = table.parameter.isin(shares)
    with np.errstate(invalid="ignore"):
        slopes = sampling.slopes(lambda moved: quantities(fitted.moved(moved), milestones))
    repeats = np.empty((len(table), bootstrap))
    for index, refit in enumerate(refits(fitted, visits, bootstrap, seed) if bootstrap else ()):
        repeats[:, index] = quantities(refit, milestones)

    is_finite = np.isfinite(slopes).all(1)
    # What is fixed moves by no more than rounding.
    moves = np.linalg.norm(slopes, axis=1) > 1e-8 * table.estimate.abs()
    rows = _Rows(table, slopes, _within_reach(repeats)).take(np.flatnonzero(is_finite & moves))
    parts = [_intervals(rows, sampling)]
    firsts = (rows.table.parameter == "crossing_time") & ~rows.table.duplicated(COLUMNS[:3])
    for c in rows.table.subtype[firsts].unique():
        own = np.flatnonzero(firsts & (rows.table.subtype == c))
        if len(own) > 1:
            ordered = rows.take(own[np.argsort(rows.table.estimate.iloc[own], kind="stable")])
            parts += [_order(ordered, parts[0].identified), _intervals(_leads(ordered), sampling)]
    found = pd.concat(parts).sort_values("subtype", kind="stable", ignore_index=True)
    note(_notes(sampling, found, table[~is_finite]))
    return found[[*COLUMNS, "term", "p_value", "identified"]]


def _within_reach(repeats: np.ndarray) -> np.ndarray:
    """A crossing that a refit lacks counts as the furthest that any other has."""
    finite = np.ma.masked_invalid(repeats)
    ends = (
        (x.filled(0)[:, None] for x in (finite.min(1), finite.max(1))) if repeats.size else (0, 0)
    )
    return np.clip(np.nan_to_num(repeats), *ends)


def _intervals(rows: _Rows, sampling: Sampling) -> pd.DataFrame:
    """Normal on the scale of logs or logits where that keeps a parameter within its bounds."""
    table, slopes, repeats = rows
    name, value, se = table.parameter, table.estimate.to_numpy(), sampling.standard_errors(slopes)
    is_log = name.str.fullmatch(POSITIVE).to_numpy() & (value > 0)
    is_logit = table.is_share.to_numpy() & (value > 0) & (value < 1)
    spread = se / np.select([is_log, is_logit], [value, value * (1 - value)], 1.0)
    steps = spread[:, None] * ndtri(ENDS)
    ends = value[:, None] + steps
    ends[is_log] = value[is_log, None] * np.exp(np.clip(steps[is_log], -50, 50))
    ends[is_logit] = expit(logit(value[is_logit, None]) + steps[is_logit])
    is_vague = (slopes @ sampling.vague * slopes).sum(1) > MOST_VAGUE * (slopes**2).sum(1)
    identified = ~is_vague & ~((is_log | is_logit) & (spread > WIDEST_LOG))
    if repeats.size:
        se, ends = repeats.std(1, ddof=1), np.quantile(repeats, ENDS, 1, method="weibull").T
    is_tested = identified & name.str.fullmatch(TESTED).to_numpy()
    return table.assign(
        se=se,
        lower=ends[:, 0],
        upper=ends[:, 1],
        p_value=np.where(is_tested, 2 * ndtr(-np.abs(value) / (se + 1e-300)), np.nan),
        identified=identified,
        monte_carlo=0.0 if repeats.size else sampling.monte_carlo_errors(slopes),
    )


def _leads(ordered: _Rows) -> _Rows:
    """How long before the next feature each one crosses its threshold."""
    table = ordered.table
    leads = table[:-1].assign(
        parameter="lead_time", estimate=np.diff(table.estimate), term=table.feature[1:].to_numpy()
    )
    return _Rows(leads, np.diff(ordered.slopes, axis=0), np.diff(ordered.repeats, axis=0))


def _order(ordered: _Rows, identified: pd.Series) -> pd.DataFrame:
    """Each feature's place among its subtype's crossings, from 1."""
    table, slopes, times = ordered
    if not times.size:
        deviates = np.random.default_rng(0).standard_normal((slopes.shape[1], N_ORDERS))
        times = table.estimate.to_numpy()[:, None] + slopes @ deviates
    places = 1.0 + times.argsort(0).argsort(0)
    lower, upper = np.quantile(places, ENDS, 1, method="inverted_cdf")
    place = 1.0 + np.arange(len(table))
    return table.assign(
        parameter="order",
        estimate=place,
        se=places.std(1),
        lower=np.minimum(lower, place),
        upper=np.maximum(upper, place),
        identified=identified,
    )


def _notes(sampling: Sampling, found: pd.DataFrame, uncrossed: pd.DataFrame) -> list[str]:
    def named(rows: pd.DataFrame, what: pd.Series) -> str:
        suffix = " in subtype " + rows.subtype.astype(str) if found.subtype.max() > 1 else ""
        return listed((what + suffix).unique())

    notes = []
    if sampling.shortfall > max(2, sampling.root.shape[1] / 5):
        notes.append(
            f"The model is about {sampling.shortfall:,.0f} log-likelihood units short of the best "
            "fit to these visits, so its intervals may mislead. Give the visits that it was "
            "fitted to, or fit again."
        )
    if len(rough := found[found.identified & (found.monte_carlo > ROUGH)]):
        notes.append(
            f"The standard errors of {named(rough, rough.parameter)} have a Monte Carlo error of "
            f"up to {rough.monte_carlo.max():.0%}. Check them with --bootstrap."
        )
    if len(vague := found[~found.identified]):
        notes.append(
            f"The data do not identify {named(vague, vague.parameter)} (see the column "
            "identified), so those intervals mean little. Declare ranges, or fit a smaller model."
        )
    if len(uncrossed):
        what = uncrossed.feature + " at " + uncrossed.term
        notes.append(
            f"There is no crossing time for {named(uncrossed, what)}: the typical curve does not "
            "get there within reach of the visits."
        )
    return notes
