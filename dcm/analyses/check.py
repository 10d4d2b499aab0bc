"""Show how a table is read."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from dcm.options.fitting import split
from dcm.options.reading import Reading
from dcm.tables import Data, describe, read_visits


def bullets(notes: list[str]) -> str:
    return "\n".join(["Notes:", *(f"- {note}" for note in notes)]) if notes else ""


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """How a table is read."""

    n_subjects: int
    n_visits: int
    id: str
    time: str
    features: pd.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        shares = dict.fromkeys(("missing", "at_best", "at_worst"), "{:.1%}".format)
        table = self.features.to_string(
            index=False, formatters=shares, float_format="{:.4g}".format
        )  # type: ignore[arg-type]
        head = (
            f"{self.n_subjects:,} subjects ({self.id}) and {self.n_visits:,} visits ({self.time})."
        )
        return "\n\n".join([head, table, bullets(self.notes)]).strip()


def check(visits: Data, **options: Any) -> Check:
    """Read a table as `fit` would, without fitting. Takes the options of `Reading`."""
    found = read_visits(visits, *split(options, Reading))
    sizes, schema = (len(found.ids), len(found.times)), found.schema
    return Check(*sizes, schema.id, schema.time, describe(found), list(found.notes))
