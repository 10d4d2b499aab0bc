"""Fit a grid of settings and seeds."""

import hashlib
import itertools
import json
import math
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcm import __version__
from dcm.analyses.compare import check_task
from dcm.analyses.fit import Fit, fit_task
from dcm.analyses.model import Model
from dcm.analyses.task import Task, make_task
from dcm.errors import InputError
from dcm.options.fitting import Fitting, check_number, name_of, split
from dcm.options.reading import Reading
from dcm.runtime.files import check_writable, write_files
from dcm.runtime.progress import note, report, watch
from dcm.runtime.threads import side_by_side
from dcm.store.outputs import check_outputs, save
from dcm.tables import Data, to_csv

MOST_CELLS = 100_000
SBATCH_LISTS: dict[str, Callable[[str], list[str]]] = {
    "setup": str.splitlines,
    "teardown": str.splitlines,
    "srun_args": shlex.split,
}
Measure = Callable[[Fit, dict[str, Any]], dict[str, Any]]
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


@dataclass(frozen=True, eq=False)
class Cell:
    place: Row  # in the grid
    task: Task
    measure: Measure | None

    @cached_property
    def key(self) -> str:
        measure = getattr(self.measure, "__name__", type(self.measure).__name__)
        identity = __version__, self.place.get("cohort"), measure, self.task.identity
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]

    def fit(self) -> Row:
        result = fit_task(self.task)
        row = {name: result.summary[name] for name in FIGURES}
        row |= self.measure(result, dict(self.place)) if self.measure else {}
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


def sweep(
    visits: Data | Mapping[Any, Data],
    grid: Mapping[str, Iterable[Any]] | None = None,
    seeds: int = 1,
    out: str | Path | None = None,
    part: str | None = None,
    slurm: int | None = None,
    sbatch: Mapping[str, Any] | None = None,
    measure: Measure | None = None,
    overwrite: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Fit every combination of settings, and return one row for each.

    `grid` and `sbatch` are dicts, such as {"subtypes": [1, 2]} and {"partition": "cpu"}.

    Parameters
    ----------
    visits
        A table, or several by name.
    grid
        Options of `fit` and their values.
    seeds
        Number of seeds for each combination, counted from the option seed.
    out
        Folder for sweep.csv. Cells that it already holds are not fitted again.
    part
        Fit one slice of the grid, as in 3/8 for the third of eight.
    slurm
        Submit the grid to Slurm as this many jobs, and wait for them.
    sbatch
        Settings of those jobs.
    measure
        A function of a `Fit` and its place in the grid, which gives more columns as a dict.
    overwrite
        Replace a sweep.csv that dcm did not write, and the cells of another sweep.
    options
        The options of `fit` that all cells have.
    """
    cohorts = dict(visits) if isinstance(visits, Mapping) else {None: visits}
    axes, (index, n_parts) = _axes(grid or {}, options), _slice(part or "1/1")
    check_number("seeds", seeds, 1, MOST_CELLS, Integral)
    if not 0 < (size := len(cohorts) * seeds * math.prod(map(len, axes.values()))) <= MOST_CELLS:
        raise InputError(f"The grid has {size:,} cells. Give it from 1 to {MOST_CELLS:,}.")
    if slurm is not None or sbatch:
        check_number("slurm", slurm, 1, size, Integral)
        if out is None or part:
            raise InputError("--slurm needs --out on a disk that the jobs share, and no --part.")
    if "checkpoint" in {*options, *axes}:
        raise InputError("A sweep resumes from its folder. Give out, and no checkpoint.")
    if not (measure is None or callable(measure)):
        raise InputError("measure is a function of a fit and its place in the grid.")
    cells = _cells(cohorts, axes, seeds, measure, options)

    plan = Sweep(cells, None if out is None else Path(out).resolve(), overwrite)
    plan.check_folder(list(cohorts.values()))
    note(dict.fromkeys(sentence for cell in cells for sentence in _notes(cell)))
    with watch(cells[0].task.options.quiet):
        return _on_slurm(plan, slurm, sbatch or {}) if slurm else plan.run(index, n_parts)


def _axes(grid: Mapping[str, Iterable[Any]], options: dict[str, Any]) -> dict[str, dict[Any, Any]]:
    """Each option's values, by their label in the table."""
    if not isinstance(grid, Mapping):
        raise InputError("grid names options and their values, as in {'subtypes': [1, 2]}.")
    axes = {}
    for name, values in grid.items():
        if name == "seed":
            raise InputError("Seeds are not part of --grid. Give their number with --seeds.")
        if name in options:
            raise InputError(f"{name} is both in --grid and an option. Give it once.")
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"The grid needs a list of values for {name}, not {values!r}.")
        pairs = (
            [*values.items()] if isinstance(values, Mapping) else [(_label(x), x) for x in values]
        )
        axes[name] = dict(pairs)
        if len(axes[name]) < len(pairs):
            raise InputError(
                f"The grid has two values of {name} that read alike. Remove one, or name them in "
                "a dict."
            )
    return axes


def _label(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return "+".join(map(str, value)) or "none"
    if isinstance(value, Model | dict):
        return type(value).__name__.lower()
    if value is None or isinstance(value, Path):
        return str(value or "none")
    return name_of(value) if is_dataclass(value) else value


def _slice(part: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(part).strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--part is I/N with I from 1 to N, as in 3/8, not {part!r}.")
    return int(found[1]) - 1, int(found[2])


def _cells(
    cohorts: dict[Any, Data],
    axes: dict[str, dict[Any, Any]],
    seeds: int,
    measure: Measure | None,
    options: dict[str, Any],
) -> list[Cell]:
    """Every combination is checked before the first is fitted."""
    places = [dict(zip(axes, labels, strict=True)) for labels in itertools.product(*axes.values())]
    settings = [options | {name: axes[name][x] for name, x in place.items()} for place in places]
    readings = [repr(split(each, Reading, Fitting)[0]) for each in settings]
    tasks: dict[Any, list[Task]] = {name: [] for name in cohorts}
    for name, data in cohorts.items():
        copies: dict[str, Any] = {}  # one of the visits for each way of reading them
        for reading, each in zip(readings, settings, strict=True):
            task = make_task(data, each)
            tasks[name].append(replace(task, visits=copies.setdefault(reading, task.visits)))

    cells = []
    for name, own in tasks.items():
        for place, task in zip(places, own, strict=True):
            check_task(task)
            named = place if name is None else {"cohort": name} | place
            for seed in range(task.options.seed, task.options.seed + seeds):
                seeded = replace(task, options=replace(task.options, seed=seed))
                cells.append(Cell(named | {"seed": seed}, seeded, measure))
    return cells


def _notes(cell: Cell) -> list[str]:
    whose = f"{cell.place['cohort']}: " if "cohort" in cell.place else ""
    return [whose + sentence for sentence in cell.task.visits.notes]


def _on_slurm(plan: Sweep, n_jobs: int, sbatch: Mapping[str, Any]) -> pd.DataFrame:
    assert plan.folder
    try:
        import submitit  # an extra, which older Pythons would load with this module

        executor = submitit.SlurmExecutor(plan.folder / "slurm")
    except ImportError:
        raise InputError("--slurm needs submitit. Run pip install submitit.") from None
    except RuntimeError:
        raise InputError("This machine has no Slurm. Leave out --slurm to fit here.") from None
    settings: dict[str, Any] = {"job_name": "dcm-sweep", "time": 60, **sbatch}
    try:
        for name, to_list in SBATCH_LISTS.items():
            if isinstance(settings.get(name), str):
                settings[name] = to_list(settings[name])
        executor.update_parameters(**settings)
        jobs = executor.map_array(plan.run, range(n_jobs), [n_jobs] * n_jobs)
        for done, job in enumerate(jobs):
            report(f"Slurm jobs: {done} of {n_jobs} done")
            job.result()
    except (TypeError, ValueError, submitit.core.utils.UncompletedJobError) as error:
        raise InputError(
            f"Slurm did not finish the sweep. Check --sbatch, and repeat the command. {error}"
        ) from None
    return plan.write_table()


def _header(rows: list[Row]) -> str:
    """Matches the header of a table of any of these rows."""
    name = "|".join(f'"?{re.escape(x)}"?' for x in {x for row in rows for x in row})
    return f"(({name}),)*seed,{','.join(FIGURES)}(,({name}))*"
