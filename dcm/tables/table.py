"""A table as it was loaded, whose cells can be cited as the user sees them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.tables.names import Role
from dcm.tables.wording import listed

HEAD = 60  # rows searched for the header


@dataclass(eq=False)
class Table:
    frame: pd.DataFrame  # indexed by the numbers or labels that messages cite
    unit: str = "row"
    decimal: str | None = None  # the mark that the file was seen to use
    notes: list[str] = field(default_factory=list)
    # In a table that had one row per measurement, each cell has a line of its own.
    cell_labels: dict[str, np.ndarray] = field(default_factory=dict)
    # What the codes of some columns stand for, in a file of SPSS or Stata.
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def factorize(self, *columns: str) -> tuple[np.ndarray, pd.Index]:
        """Each cell's index among the columns' distinct cells, or -1 if it is empty."""
        cells = pd.concat([self.frame[column] for column in columns])
        try:
            return pd.factorize(cells)
        except (TypeError, NotImplementedError) as error:
            raise InputError(
                f"{listed(columns)} holds lists or other objects. Give one value in each cell."
            ) from error

    def labels(self, column: str | None = None) -> np.ndarray:
        return self.cell_labels.get(column or "", self.frame.index.to_numpy())

    def cite(self, rows: Iterable[int], column: str | None = None) -> str:
        """'lines 3 and 7', for rows counted from 0."""
        labels = self.labels(column)[np.sort(np.fromiter(rows, int))]
        return f"{self.unit}{'s' * (len(labels) > 1)} {listed(labels, len(labels))}"


def header_score(row: Sequence[object], roles: Sequence[Role]) -> tuple[int, int]:
    """How much a row looks like the header: the roles it names, then its number of words."""
    words = {cell.strip() for cell in row if isinstance(cell, str) and any(map(str.isalpha, cell))}
    return sum(bool(role.candidates(words)) for role in roles), len(words)


def title_notes(header_line: int) -> list[str]:
    return [f"Took line {header_line} as the header, and skipped those above."] * (header_line > 1)
