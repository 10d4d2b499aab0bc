"""The report's figures, one panel at a time.

Each function draws on `ax` and returns it. With no `ax` it makes a figure that pyplot does not
know, which is `ax.figure`, and which a notebook shows. Those that take visits also take the options
that describe a file.
"""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dcm.analyses.backtest import Backtest
from dcm.analyses.model import load
from dcm.errors import InputError
from dcm.reporting import diagnostics, findings
from dcm.reporting.evidence import Evidence
from dcm.tables import Data
from dcm.tables.wording import listed


def trajectory(
    model: Any, visits: Data, feature: str | None = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """A feature's curve in each subtype with its 95% band, over the visits in disease time."""
    k = _position("feature", feature, load(model).features)
    return _draw(findings.trajectory, ax, _evidence(model, visits, options), k)


def order(model: Any, visits: Data, ax: Axes | None = None, **options: Any) -> Axes:
    """When each feature reaches mid-range in each subtype, with 95% intervals."""
    return _draw(findings.order, ax, _evidence(model, visits, options), _every_feature(model))


def effects(model: Any, visits: Data, ax: Axes | None = None, **options: Any) -> Axes:
    """The map of subjects' onsets and paces."""
    return _draw(findings.effects, ax, _evidence(model, visits, options))


def memberships(model: Any, visits: Data, ax: Axes | None = None, **options: Any) -> Axes:
    """How sure each subject's subtype is."""
    return _draw(findings.memberships, ax, _evidence(model, visits, options))


def risk(
    model: Any, visits: Data, cause: Any = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """The typical subject's cumulative risk of an event. `cause` is its status."""
    if not (event := load(model).record.schema.event):
        raise InputError("The model has no event. Fit it with --event.")
    e = _position("cause", cause, list(event.causes))
    return _draw(findings.risk, ax, _evidence(model, visits, options), e)


def forecast(
    model: Any,
    visits: Data,
    subject: Any,
    feature: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The forecast from the first two visits of the subject with this id, and what came later."""
    model = load(model)
    k, found = _position("feature", feature, model.features), model.read(visits, **options)
    if (position := found.locate([subject]))[0] < 0:
        raise InputError(f"There is no usable visit of {subject}. Check the id.")
    ax = ax or _new_axes()
    findings.forecasts([ax], model.fitted, found.take(position), [k])
    return ax


def selection(model: Any, ax: Axes | None = None) -> Axes:
    """The BIC of the numbers of subtypes and sources that the fit compared."""
    return _draw(diagnostics.selection, ax, _history(model))


def convergence(model: Any, ax: Axes | None = None) -> Axes:
    """The papers' fit and regularisation terms, by iteration."""
    return _draw(diagnostics.convergence, ax, _history(model))


def predictive_check(
    model: Any, visits: Data, feature: str | None = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """A feature's percentiles over time, against those of simulated cohorts."""
    k = _position("feature", feature, load(model).features)
    return _draw(diagnostics.predictive_check, ax, _evidence(model, visits, options), k)


def residuals(model: Any, visits: Data, ax: Axes | None = None, **options: Any) -> Axes:
    """The spread of each feature's quantile residuals, against a standard normal's."""
    evidence = _evidence(model, visits, options)
    return _draw(diagnostics.residuals, ax, evidence, _every_feature(model))


def shrinkage(model: Any, visits: Data, ax: Axes | None = None, **options: Any) -> Axes:
    """How far the estimates of each individual effect are drawn to the population's mean."""
    return _draw(diagnostics.shrinkage, ax, _evidence(model, visits, options))


def errors(backtest: Backtest, feature: str | None = None, ax: Axes | None = None) -> Axes:
    """A feature's mean absolute error in a backtest, by horizon and method."""
    names = list(backtest.scores["feature"].unique())
    return _draw(
        diagnostics.errors, ax, backtest.scores, names[_position("feature", feature, names)]
    )


class _Shown(Axes):
    """A notebook shows only pyplot's figures by itself."""

    def _repr_png_(self) -> bytes:
        self.figure.canvas.print_figure(picture := BytesIO(), format="png")
        return picture.getvalue()


def _new_axes() -> Axes:
    return Figure((6, 4), layout="constrained").add_subplot(axes_class=_Shown)


def _draw(panel: Any, ax: Axes | None, *arguments: Any) -> Axes:
    drawn = panel(ax or _new_axes(), *arguments)
    findings.legend(drawn)
    return drawn


def _evidence(model: Any, visits: Data, options: dict[str, Any]) -> Evidence:
    model = load(model)
    return Evidence(model.fitted, model.read(visits, **options))


def _every_feature(model: Any) -> np.ndarray:
    return np.arange(len(load(model).features))


def _position(noun: str, name: Any, names: list[str]) -> int:
    """The first, if none is named."""
    if name is not None and str(name) not in names:
        raise InputError(f"There is no {noun} {name!r}. Choose from {listed(names)}.")
    return 0 if name is None else names.index(str(name))


def _history(model: Any) -> dict[str, Any]:
    if not (history := load(model).record.history):
        raise InputError("An imported model holds no record of its fit. Fit one with dcm.")
    return history
