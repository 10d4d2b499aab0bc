"""Lay the panels and the words out as one page that needs no other file."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dcm.reporting import diagnostics, findings, text
from dcm.reporting.checks import N_REPLICATES
from dcm.reporting.evidence import Evidence
from dcm.reporting.style import colour, grid, line, to_svg
from dcm.reporting.templates import render
from dcm.runtime.progress import report
from dcm.tables import Visits, describe
from dcm.tables.wording import counted

Panel = Callable[..., Axes]
MOST_PANELS, MOST_CHECKED, MOST_FORECAST = 60, 12, 4
ALL_DOTS = 7000  # which take about a third of the page's 3 MB
ROW_LABELS = 1.9  # inches
STYLE: list[Any] = ["default", {"font.size": 8.5, "axes.linewidth": 0.6}]
BORDERS = {"-": "solid", "--": "dashed", "-.": "double", ":": "dotted"}


def panels(draw: Panel, evidence: Evidence, shown: Sequence[int]) -> Iterator[Figure]:
    """A figure for each row, so that a printed page can break between rows."""
    columns = 2 if len(shown) in (1, 2, 4) else 3 if len(shown) in (3, 5, 6, 9) else 4
    height = 1.6 if len(shown) > MOST_CHECKED else 3.0 if columns == 2 else 2.2
    for first in range(0, len(shown), columns):
        figure, axes = grid(len(shown[first : first + columns]), columns, height)
        for ax, k in zip(axes, shown[first:], strict=False):
            draw(ax, evidence, k)
        yield figure


def pair(left: Panel, right: Panel | None, subject: Any) -> Iterator[Figure]:
    figure, axes = grid(2 if right else 1, 2, 3.0, left=0.85)
    for ax, draw in zip(axes, filter(None, (left, right)), strict=True):
        findings.legend(draw(ax, subject))
    yield figure


def in_rows(draw: Panel, n_rows: float, *arguments: Any) -> Iterator[Figure]:
    figure, (ax,) = grid(1, 1, min(1.1 + 0.22 * n_rows, 10.5), left=ROW_LABELS)
    draw(ax, *arguments)
    yield figure


def examples(evidence: Evidence, shown: list[int]) -> Iterator[Figure]:
    for subject in evidence.examples:
        figure, axes = grid(len(shown), max(len(shown), 2), 1.9)
        findings.forecasts(axes, evidence.fitted, evidence.visits.take(subject[None]), shown)
        yield figure


def by_change(evidence: Evidence) -> np.ndarray:
    """The features, by how much of their range they cover over the observed stages."""
    times, curves = evidence.course
    ends = [
        own[np.searchsorted(t[1:], evidence.span)] for t, own in zip(times, curves, strict=True)
    ]
    return np.argsort(-evidence.fitted.weights @ np.ptp(ends, axis=1), kind="stable")


def figures(evidence: Evidence, most_dots: int) -> Iterator[tuple[str, Iterator[Figure]]]:
    """Those with confidence bands come last: another core works on the bands meanwhile."""
    fitted, ranked = evidence.fitted, by_change(evidence)
    pool = ThreadPoolExecutor(1)
    bands = pool.submit(copy_context().run, lambda: evidence.bands)
    pool.shutdown(wait=False)

    shown, n = sorted(ranked[:MOST_PANELS]), len(fitted.weights)
    yield "subjects", pair(findings.effects, findings.memberships if n > 1 else None, evidence)
    if history := fitted.record.history:
        selection = diagnostics.selection if len(history["selection"]) > 1 else None
        yield "fit", pair(diagnostics.convergence, selection, history)
    checked = sorted(np.argsort(-evidence.check.misfit, kind="stable")[:MOST_CHECKED])
    yield "check", panels(diagnostics.predictive_check, evidence, checked)
    yield "residuals", in_rows(diagnostics.residuals, len(shown), evidence, np.array(shown))
    yield "shrinkage", in_rows(diagnostics.shrinkage, len(evidence.shrinkage), evidence)
    yield "forecasts", examples(evidence, sorted(ranked[:MOST_FORECAST]))
    if event := fitted.schema.event:
        yield "risks", panels(findings.risk, evidence, range(len(event.causes)))
    bands.result()
    yield "trajectories", panels(partial(findings.trajectory, most_dots=most_dots), evidence, shown)
    yield "order", in_rows(findings.order, len(shown) * (1 + n) / 2, evidence, np.array(shown))


def data_table(visits: Visits) -> pd.DataFrame:
    table = describe(visits).set_index("feature")
    shares = table[["missing", "at_best", "at_worst"]].map("{:.0%}".format)
    kept = table[["best", "worst", "range", "scale", "outcome"]]
    return kept.join(shares).rename(columns=lambda name: name.replace("_", " "))


def page(evidence: Evidence, ids: bool) -> str:
    fitted, everyone, d = evidence.fitted, evidence.everyone, len(evidence.fitted.schema.features)
    most_dots, drawn = min(ALL_DOTS // min(d, MOST_PANELS), findings.MOST_DOTS), {}
    with style.context(STYLE):
        for name, parts in figures(evidence, most_dots):
            report(f"Drawing: {name}")
            drawn[name] = [to_svg(figure) for figure in parts]
    return render(
        "page.html",
        fitted,
        figures=drawn,
        subtypes=[
            (findings.subtype_label(fitted, c), f"{BORDERS[line(c)['linestyle']]} {colour(c)}")
            for c in range(len(fitted.weights))
        ],
        history=fitted.record.history,
        warnings=list(text.warnings(evidence)),
        methods=text.methods(fitted),
        settings=text.settings(fitted),
        versions=text.versions(),
        data=data_table(everyone),
        n_subjects=counted(len(everyone.ids), "subject"),
        n_visits=counted(len(everyone.times), "visit"),
        n_sampled=evidence.share < 1 and counted(len(evidence.subtype), "subject"),
        n_features=d,
        n_shown=MOST_PANELS,
        n_checked=MOST_CHECKED,
        n_forecast=MOST_FORECAST,
        n_replicates=N_REPLICATES,
        most_dots=f"{most_dots:,}",
        no_bands=evidence.no_bands,
        has_levels=any(feature.levels for feature in fitted.schema.features),
        sure=f"{(evidence.posterior.membership.max(1) >= text.SURE).mean():.0%}",
        has_notes=bool(everyone.notes),
        notes=everyone.notes if ids else (),
        example_ids=list(evidence.visits.ids[evidence.examples]) if ids else (),
    )
