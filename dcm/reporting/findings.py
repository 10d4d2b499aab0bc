"""Panels that show what a model found."""

import numpy as np
from matplotlib.axes import Axes

from dcm.analyses.fitted import Fitted
from dcm.analyses.show import crossing, typical_risks
from dcm.core.effects import ONSET, XI
from dcm.reporting.evidence import Evidence, example_forecast
from dcm.reporting.style import FAINT, INK, colour, dress, line, literal, marker, rows_of
from dcm.tables import Visits

MOST_DOTS = 1500


def subtype_label(fitted: Fitted, c: int) -> str:
    return f"Subtype {c + 1} ({fitted.shares[c]:.0%})"


def legend(ax: Axes) -> None:
    """Only where there is something to tell apart."""
    if len(ax.get_legend_handles_labels()[0]) > 1:
        ax.legend(fontsize="small", framealpha=0.8, edgecolor="none")


def disease_time(fitted: Fitted) -> str:
    return f"Disease time (typical {literal(fitted.schema.time, 14)})"


def dots(ax: Axes, x: np.ndarray, y: np.ndarray, c: int, size: float = 2.5) -> None:
    ax.plot(x, y, linestyle="", markersize=size, markeredgewidth=0, alpha=0.35, **marker(c))


def scale_for(ax: Axes, fitted: Fitted, k: int) -> None:
    feature = fitted.schema.features[k]
    if feature.log:
        ax.set_yscale("log")
    elif 0 < len(feature.levels) <= 6:
        ax.set_yticks(feature.levels, [f"{level:g}" for level in feature.levels])


def trajectory(ax: Axes, evidence: Evidence, k: int, most_dots: int = MOST_DOTS) -> Axes:
    fitted, visits, (start, end) = evidence.fitted, evidence.visits, evidence.span
    feature, times = fitted.schema.features[k], evidence.disease_times
    rows = np.flatnonzero(~np.isnan(visits.values[:, k]) & (times >= start) & (times <= end))
    rows = rows[:most_dots]
    values = feature.from_unit(visits.values[rows, k])
    if feature.levels:
        gap = np.abs(np.diff(feature.levels)).min()
        values += gap * np.random.default_rng(0).uniform(-0.08, 0.08, len(rows))
    scale_for(ax, fitted, k)
    for c, (grid, curves) in enumerate(zip(*evidence.course, strict=True)):
        own = evidence.subtype[visits.subject[rows]] == c
        dots(ax, times[rows][own], values[own], c)
        # One point past each end, so that the curve reaches the edges.
        a, b = np.clip(np.searchsorted(grid, evidence.span) - [1, 0], 0, len(grid) - 1)
        shown = np.unique(np.linspace(a, b, max(20, most_dots // len(fitted.weights)), dtype=int))
        label, curve = subtype_label(fitted, c), fitted.from_unit(curves[shown])[:, k]
        if len(fitted.weights) > 1:  # keeps the curve clear of its own dots, under the band
            ax.plot(grid[shown], curve, color="white", linewidth=3.2, zorder=2.5)
        ax.plot(grid[shown], curve, linewidth=1.6, zorder=4, label=label, **line(c))
        if evidence.bands is not None:
            low, high = evidence.bands[:, c, shown, k]
            ax.fill_between(grid[shown], low, high, color=colour(c), alpha=0.3, lw=0, zorder=3)
    ax.set_xlim(start, end)
    return dress(ax, disease_time(fitted), title=literal(feature.name))


def order(ax: Axes, evidence: Evidence, shown: np.ndarray) -> Axes:
    fitted, (start, end), drawn = evidence.fitted, evidence.span, evidence.drawn_curves
    margin, n = 0.03 * (end - start), len(fitted.typical)
    edges = start - margin, end + margin

    def reached(times: np.ndarray, curves: np.ndarray, level: float) -> np.ndarray:
        missed = np.where(curves[0] >= level, *edges)
        found = crossing(times, curves, level)
        return np.where(np.isnan(found), missed, found).clip(*edges)

    grids, courses = evidence.course
    shown = shown[np.argsort(reached(grids[0], courses[0], 0.5)[shown], kind="stable")]
    for c, (times, curves) in enumerate(zip(grids, courses, strict=True)):
        rows = np.arange(len(shown)) + 0.7 * (c - (n - 1) / 2) / n
        early, middle, late = (reached(times, curves[:, shown], x) for x in (0.25, 0.5, 0.75))
        ax.hlines(rows, early, late, color=colour(c), alpha=0.25, linewidth=min(7, 12 / n))
        if drawn is not None:
            middles = [reached(times, draw[c][:, shown], 0.5) for draw in drawn]
            ax.hlines(rows, *np.quantile(middles, [0.025, 0.975], 0), color=colour(c))
        inside, label = (middle >= start) & (middle <= end), subtype_label(fitted, c)
        ax.plot(middle[inside], rows[inside], ls="", markersize=5, label=label, **marker(c))
        for beyond, edge, arrow in ((middle < start, start, "<"), (middle > end, end, ">")):
            ax.plot(np.full(beyond.sum(), edge), rows[beyond], arrow, color=colour(c), mfc="white")
    rows_of(ax, [fitted.schema.names[k] for k in shown])
    ax.set_xlim(*np.clip(ax.get_xlim(), *edges))
    ax.hlines(np.arange(1, len(shown)) - 0.5, *ax.get_xlim(), color=FAINT, linewidth=0.3)
    return dress(ax, disease_time(fitted))


def effects(ax: Axes, evidence: Evidence) -> Axes:
    fitted = evidence.fitted
    onset, pace = fitted.to_user(evidence.effects[:, ONSET]), np.exp(evidence.effects[:, XI])
    for c, typical in enumerate(fitted.typical):
        own = np.flatnonzero(evidence.subtype[:MOST_DOTS] == c)
        dots(ax, onset[own], pace[own] / np.exp(typical[XI]), c, size=4)
        centre, label = fitted.to_user(typical[ONSET]), subtype_label(fitted, c)
        ax.plot(centre, 1, ls="", ms=8, mec="white", zorder=3, label=label, **marker(c))
    ax.set_yscale("log")
    onset_label = f"Onset, t0 + tau ({literal(fitted.schema.time)})"
    return dress(ax, onset_label, "Pace, exp(xi)", "Onset and pace")


def memberships(ax: Axes, evidence: Evidence) -> Axes:
    fitted, chances = evidence.fitted, 100 * evidence.posterior.membership.max(1).clip(max=1)
    n = len(fitted.weights)
    edges = np.arange(min(100 // n // 5 * 5, 50), 101, 5)
    for c in range(n):
        counts, width = np.histogram(chances[evidence.subtype == c], edges)[0], 4.4 / n
        left, label = edges[:-1] + 0.3 + c * width, subtype_label(fitted, c)
        ax.bar(left, counts, width, align="edge", color=colour(c), label=label)
    return dress(ax, "Probability of the likeliest subtype (%)", "Subjects", "Memberships")


def risk(ax: Axes, evidence: Evidence, cause: int) -> Axes:
    fitted, times = evidence.fitted, np.linspace(evidence.span[0], evidence.span[1], 50)
    assert fitted.schema.event
    for c, own in enumerate(typical_risks(fitted, times)):
        ax.plot(times, 100 * own[:, cause], label=subtype_label(fitted, c), **line(c))
    ax.set_ylim(0, 100)
    title = f"{fitted.schema.event.status}={fitted.schema.event.causes[cause]}"
    return dress(ax, disease_time(fitted), "Risk (%)", literal(title))


def forecasts(axes: list[Axes], fitted: Fitted, one: Visits, shown: list[int]) -> None:
    """One subject, with a panel for each feature."""
    later, table = example_forecast(fitted, one)
    for ax, k in zip(axes, shown, strict=True):
        feature = fitted.schema.features[k]
        own, values = table[table["feature"] == feature.name], feature.from_unit(one.values[:, k])
        scale_for(ax, fitted, k)
        ax.fill_between(own["time"], own["lower"], own["upper"], color=FAINT, alpha=0.25, lw=0)
        ax.plot(own["time"], own["mean" if feature.levels else "median"], color=colour(0))
        for rows, fill in ((~later, INK), (later, "white")):
            ax.plot(one.times[rows], values[rows], "o", markersize=4, color=INK, mfc=fill)
        ax.update_datalim([(one.times[0], end) for end in (feature.best, feature.worst)])
        ax.autoscale_view()
        dress(ax, literal(fitted.schema.time), title=literal(feature.name))
