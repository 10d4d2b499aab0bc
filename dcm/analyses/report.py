"""A model and its visits as one HTML page."""

__lazy_modules__ = ["dcm.reporting.evidence", "dcm.reporting.page"]

from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from dcm.analyses.model import load
from dcm.reporting.evidence import Evidence
from dcm.reporting.page import page
from dcm.runtime.progress import watch
from dcm.store.outputs import save
from dcm.tables import Data


@dataclass(frozen=True, repr=False)
class Report:
    html: str

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        save({Path(path): self.html}, overwrite)

    def __repr__(self) -> str:
        return f"A report of {len(self.html) / 1e6:.1f} MB. Its save(path) writes the page."

    def _repr_html_(self) -> str:
        """In a frame, so that the page's style stays out of the notebook's."""
        size = 'style="width: 100%; height: 50rem; border: 0"'
        return f'<iframe sandbox {size} srcdoc="{escape(self.html)}"></iframe>'


def report(model: Any, visits: Data, ids: bool = False, **options: Any) -> Report:
    """Findings, warnings, figures and methods, on a page that opens offline.

    Takes the options of `Reading` that describe a file.

    Parameters
    ----------
    ids
        Name the subjects of the examples, and include the notes on how the table was read.
    """
    model = load(model)
    found = model.read(visits, **options)

    with watch():
        return Report(page(Evidence(model.fitted, found), ids))
