"""Panels that show how far a model can be trusted."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from dcm.analyses.personalize import effect_names
from dcm.analyses.scores import EVERY_HORIZON
from dcm.reporting.evidence import Evidence
from dcm.reporting.style import FAINT, INK, colour, dress, line, literal, marker, rows_of
from dcm.tables.wording import counted

SHARES = (0.025, 0.25, 0.5, 0.75, 0.975)


def selection(ax: Axes, history: dict[str, Any]) -> Axes:
    table = pd.DataFrame(history["selection"])
    table["excess"] = table["bic"] - table["bic"].min()
    along, across = "sources", "subtypes"
    if table[across].nunique() > table[along].nunique():
        along, across = across, along
    for i, (count, own) in enumerate(table.groupby(across)):
        label = counted(int(str(count)), across[:-1])
        ax.plot(own[along], own["excess"], label=label, **(line(i) | marker(i)))
    ax.set_yscale("symlog", linthresh=10)  # a gap of 10 is already decisive
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set_ylim(-1, 2 * table["excess"].max() + 10)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return dress(ax, along.capitalize(), "BIC above the best", "Selection")


def convergence(ax: Axes, history: dict[str, Any]) -> Axes:
    iteration, *terms = np.array(history["trace"]).T
    for i, (name, term) in enumerate(zip(("Fit", "Regularisation"), terms, strict=True)):
        ax.plot(iteration + 1, term - np.median(term[len(term) // 2 :]), label=name, **line(i))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return dress(ax, "Iteration", "Log-density less its late level", "Convergence")


def predictive_check(ax: Axes, evidence: Evidence, k: int) -> Axes:
    schema, (times, *parts, _) = evidence.fitted.schema, evidence.check
    for j, (observed, low, high) in enumerate(zip(*(x[..., k] for x in parts), strict=True)):
        ax.fill_between(times, low, high, color=colour(0) if j == 1 else FAINT, alpha=0.35, lw=0)
        ax.plot(times, observed, "o-" if j == 1 else "o--", color=INK, markersize=3, linewidth=1)
    if schema.features[k].log:
        ax.set_yscale("log")
    return dress(ax, literal(schema.time), title=literal(schema.names[k]))


def residuals(ax: Axes, evidence: Evidence, shown: np.ndarray) -> Axes:
    shown = shown[np.isfinite(evidence.residuals[:, shown]).any(0)]
    ends, rows = np.nanquantile(evidence.residuals[:, shown], SHARES, 0), np.arange(len(shown))
    ax.vlines(ndtri(SHARES), -0.5, len(rows) - 0.5, color=FAINT, linestyle=":", linewidth=1)
    ax.hlines(rows, ends[0], ends[4], color=colour(0), linewidth=1.2)
    ax.hlines(rows, ends[1], ends[3], color=colour(0), linewidth=6)
    ax.plot(ends[2], rows, "|", color="white", markersize=6, markeredgewidth=1.5)
    rows_of(ax, [evidence.fitted.schema.names[k] for k in shown])
    return dress(ax, "Residual, in standard deviations (positive is worse than predicted)")


def shrinkage(ax: Axes, evidence: Evidence) -> Axes:
    shares = 100 * evidence.shrinkage
    ax.barh(range(len(shares)), shares, 0.6, color=colour(0))
    rows_of(ax, ["onset (tau)", "pace (xi)", *effect_names(len(shares) - 2)[2:]])
    ax.set_xlim(0, 100)
    return dress(ax, "Shrinkage (%)")


def errors(ax: Axes, scores: pd.DataFrame, feature: str) -> Axes:
    own = scores[(scores["feature"] == feature) & (scores["horizon"] != EVERY_HORIZON)]
    for i, (method, rows) in enumerate(own.groupby("method", sort=False)):
        ax.plot(range(len(rows)), rows["mae"], label=method, **(line(i) | marker(i)))
        ax.set_xticks(range(len(rows)), rows["horizon"])
    ax.set_ylim(bottom=0)
    return dress(ax, "Time since the last known visit", "Mean absolute error", literal(feature))
