"""HTML from the templates beside this module. Every value is escaped unless marked safe."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dcm.analyses.fitted import Fitted
from dcm.analyses.show import accounts, headline, rounded

MOST_ROWS = 60


def _cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "-" if np.isnan(value) else rounded(value)
    return str(value)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters["cell"] = _cell
    environment.globals["most_rows"] = MOST_ROWS  # type: ignore[assignment]
    return environment


def render(name: str, fitted: Fitted, **values: Any) -> str:
    template = _environment().get_template(name)
    return template.render(headline=headline(fitted), accounts=accounts(fitted), **values)


def summary_html(fitted: Fitted, summary: dict[str, Any] | None = None) -> str:
    """For a notebook: a model, or with its `summary` a fit."""
    return render("summary.html", fitted, summary=summary)
