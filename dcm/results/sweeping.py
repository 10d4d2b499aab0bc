"""The cells of a sweep: each is one fit, saved as it ends under a digest of what it is given."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcm import __version__
from dcm.errors import InputError
from dcm.results.fitting import Result, Task, fit_task
from dcm.results.replicates import side_by_side
from dcm.runtime.files import check_writable, write_files
from dcm.store.outputs import check_outputs, save
from dcm.tables import to_csv

TABLE, CELLS = "sweep.csv", "cells"
FIGURES = (
    "n_subtypes",
    "n_sources",
    "n_parameters",
    "log_likelihood",
    "log_likelihood_se",
    "bic",
    "converged",
    "n_iterations",
)
Row = dict[str, Any]


def _header(rows: list[Row]) -> str:
    """Matches the header of a table of any of these rows."""
    name = "|".join(f'"?{re.escape(x)}"?' for x in {x for row in rows for x in row})
    return f"(({name}),)*seed,{','.join(FIGURES)}(,({name}))*"


@dataclass(frozen=True, eq=False)
class Cell:
    place: Row  # in the grid
    task: Task
    measure: Callable[[Result, Row], Row]
    measure_name: str

    @cached_property
    def key(self) -> str:
        identity = __version__, self.place.get("cohort"), self.measure_name, self.task.identity
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]

    def fit(self) -> Row:
        result = fit_task(self.task)
        row = {name: result.summary[name] for name in FIGURES} | self.measure(result, self.place)
        try:
            return json.loads(json.dumps(row, allow_nan=False, default=np.generic.item))
        except (TypeError, ValueError):
            raise InputError(f"measure must give finite numbers or text, not {row}.") from None


@dataclass(frozen=True, eq=False)
class Sweep:
    cells: Sequence[Cell]
    folder: Path | None
    overwrite: bool = False

    def check_folder(self, inputs: Sequence[Any]) -> None:
        """A grid may grow, but every cell on disk must belong to it."""
        if self.folder is None:
            return
        table, saved = self.folder / TABLE, set(self.folder.glob(f"{CELLS}/{'[0-9a-f]' * 24}.json"))
        others = saved - set(map(self._path, self.cells))
        if others and not self.overwrite:
            raise InputError(
                f"{self.folder} holds a sweep of other data or settings, or from another version "
                "of dcm. Repeat that sweep's command, choose another --out, or add --overwrite."
            )
        check_writable([self._path(self.cells[0])])
        check_outputs([table], self.overwrite, inputs, _header(self._rows()))
        for path in others:
            path.unlink(missing_ok=True)

    def run(self, part: int = 0, n_parts: int = 1) -> pd.DataFrame:
        """Fit what this part still lacks. The table has every cell that any part has finished."""
        if self.folder is None:
            own = self.cells[part::n_parts]
            rows = side_by_side([cell.fit for cell in own], "Cells")
            return pd.DataFrame([cell.place | row for cell, row in zip(own, rows, strict=True)])
        lacking = [cell for cell in self.cells[part::n_parts] if self._saved(cell) is None]
        list(side_by_side([partial(self._fit_and_save, cell) for cell in lacking], "Cells"))
        return self.write_table()

    def write_table(self) -> pd.DataFrame:
        """Parts may end together. Looking again keeps the last one from leaving a stale table."""
        assert self.folder
        written = None
        while (rows := self._rows()) != written:
            table = to_csv(pd.DataFrame(written := rows))
            save({self.folder / TABLE: table}, self.overwrite, _header(rows))
        return pd.DataFrame(rows)

    def _rows(self) -> list[Row]:
        return [row for row in map(self._saved, self.cells) if row]

    def _path(self, cell: Cell) -> Path:
        assert self.folder
        return self.folder / CELLS / f"{cell.key}.json"

    def _fit_and_save(self, cell: Cell) -> None:
        write_files({self._path(cell): json.dumps(cell.fit())})

    def _saved(self, cell: Cell) -> Row | None:
        """A cell whose file is damaged counts as not done."""
        try:
            row = json.loads(self._path(cell).read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return None
        return cell.place | row if isinstance(row, dict) and row.keys() >= set(FIGURES) else None
