"""Fit a grid of settings and seeds."""

import itertools
import math
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dcm.api.fit import Fit, make_task
from dcm.api.model import Model
from dcm.errors import InputError
from dcm.options.fitting import Fitting, check_number, split
from dcm.options.reading import Reading
from dcm.runtime.progress import note, report, watch
from dcm.tables import Data

if TYPE_CHECKING:
    from dcm.results.fitting import Result, Task
    from dcm.results.sweeping import Cell, Sweep

MOST_CELLS = 100_000
SBATCH_LISTS: dict[str, Callable[[str], list[str]]] = {
    "setup": str.splitlines,
    "teardown": str.splitlines,
    "srun_args": shlex.split,
}
Measure = Callable[[Fit, dict[str, Any]], dict[str, Any]]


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
    from dcm.results.sweeping import Sweep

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
    return getattr(value, "name", value)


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
) -> list["Cell"]:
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
    from dcm.results.comparison import check_task
    from dcm.results.sweeping import Cell

    measured = partial(_measured, measure), getattr(measure, "__name__", type(measure).__name__)
    cells = []
    for name, own in tasks.items():
        for place, task in zip(places, own, strict=True):
            check_task(task)
            named = place if name is None else {"cohort": name} | place
            for seed in range(task.options.seed, task.options.seed + seeds):
                seeded = replace(task, options=replace(task.options, seed=seed))
                cells.append(Cell(named | {"seed": seed}, seeded, *measured))
    return cells


def _notes(cell: "Cell") -> list[str]:
    whose = f"{cell.place['cohort']}: " if "cohort" in cell.place else ""
    return [whose + sentence for sentence in cell.task.visits.notes]


def _measured(measure: Measure | None, result: "Result", place: dict[str, Any]) -> dict[str, Any]:
    return measure(Fit.of(result), dict(place)) if measure else {}


def _on_slurm(plan: "Sweep", n_jobs: int, sbatch: Mapping[str, Any]) -> pd.DataFrame:
    assert plan.folder
    try:
        import submitit
    except ImportError:
        raise InputError("--slurm needs submitit. Run pip install submitit.") from None
    try:
        executor = submitit.SlurmExecutor(plan.folder / "slurm")
    except RuntimeError:
        raise InputError("This machine has no Slurm. Leave out --slurm to fit here.") from None
    settings = {"job_name": "dcm-sweep", "time": 60, **sbatch}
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
