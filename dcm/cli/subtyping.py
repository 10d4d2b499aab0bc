"""The commands that compare models and test subtypes."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dcm
from dcm.cli.app import app, check_out, checkpoint_beside, reads_visits, write_table
from dcm.cli.flags import with_options
from dcm.errors import InputError
from dcm.files import write_files
from dcm.options import Fitting
from dcm.reading import Reading

if TYPE_CHECKING:
    from collections.abc import Callable

    import pandas as pd


@app.command
@with_options(Reading, Fitting, without=("labels", "checkpoint"))
def compare(
    data: Path,
    /,
    *,
    geometry: str = "logistic",
    subtypes: str = "1-3",
    folds: int = 5,
    out: Path | None = None,
    **options: Any,
) -> None:
    """Compare geometries and numbers of subtypes, by BIC and on held-out subjects.

    Give several geometries as in --geometry logistic,linear,shaped.

    Parameters
    ----------
    data
        Table with one row per visit.
    folds
        Folds of subjects that are held out in turn, or 0 for none.
    out
        CSV file to write. Default: only print the table.
    """
    _show(out, [data], lambda: dcm.compare(data, geometry, subtypes, folds, **options))


@app.command
@reads_visits
def lrt(
    model: Path,
    data: Path,
    /,
    *,
    replicates: int = 99,
    stop_after: int = 10,
    seed: int = 0,
    out: Path | None = None,
    checkpoint: Path | None = None,
    quiet: bool = False,
    **options: Any,
) -> None:
    """Test a model's number of subtypes against one more, by a parametric bootstrap.

    Parameters
    ----------
    model
        A model.json with the smaller number of subtypes.
    data
        Table with one row per visit.
    replicates
        Most cohorts to simulate.
    stop_after
        Stop once this many have a likelihood ratio as large as the observed one.
    seed
        Seed of the random draws.
    out
        JSON file to write. Default: only print the result.
    checkpoint
        File from which an interrupted run resumes. Default: beside --out, if that is given.
    quiet
        Show no progress.
    """
    check_out(out, [model, data])
    settings = replicates, stop_after, seed, checkpoint or checkpoint_beside(out), quiet
    result = dcm.lrt(model, data, *settings, **options)
    if out:
        write_files({out: json.dumps(result.to_dict(), indent=1) + "\n"})
    print(result)


@app.command
@reads_visits
def stability(
    model: Path,
    data: Path,
    /,
    *,
    replicates: int = 50,
    seed: int = 0,
    out: Path | None = None,
    checkpoint: Path | None = None,
    quiet: bool = False,
    **options: Any,
) -> None:
    """Measure how well each subtype is found again when subjects are resampled.

    Parameters
    ----------
    model
        A model.json with two or more subtypes.
    data
        Table with one row per visit.
    replicates
        Number of resamples.
    seed
        Seed of the random draws.
    out
        CSV file to write. Default: only print the table.
    checkpoint
        File from which an interrupted run resumes. Default: beside --out, if that is given.
    quiet
        Show no progress.
    """
    settings = replicates, seed, checkpoint or checkpoint_beside(out), quiet
    _show(out, [model, data], lambda: dcm.stability(model, data, *settings, **options))


@app.command
@with_options(Reading, Fitting, without=("checkpoint",))
def sweep(
    data: list[Path],
    /,
    *,
    out: Path,
    grid: list[str] | None = None,
    seeds: int = 1,
    part: str | None = None,
    slurm: int | None = None,
    sbatch: list[str] | None = None,
    **options: Any,
) -> None:
    """Fit a grid of settings and seeds, and write sweep.csv. Repeat the command to resume.

    Parameters
    ----------
    data
        One or more tables with one row per visit.
    out
        Folder for the results.
    grid
        An option of fit and its values, as in subtypes=1,2,3 or share=none,noise+trajectory.
    seeds
        Number of seeds for each combination, counted from --seed.
    part
        Fit one slice of the grid, as in 3/8 for the third of eight.
    slurm
        Submit the grid to Slurm as this many jobs, and wait for them.
    sbatch
        A setting of those jobs, as in partition=cpu, time=60 or cpus_per_task=4.
    """
    axes = {name: list(map(_value, text.split(","))) for name, text in _named("grid", grid).items()}
    settings = {name: _value(text) for name, text in _named("sbatch", sbatch).items()}
    visits = data[0] if len(data) == 1 else {str(path): path for path in data}
    table = dcm.sweep(visits, axes, seeds, out, part, slurm, settings, **options)
    print(f"Wrote {len(table):,} rows to {out / 'sweep.csv'}.", file=sys.stderr)


def _show(out: Path | None, inputs: list[Path], make: "Callable[[], pd.DataFrame]") -> None:
    def shown() -> "pd.DataFrame":
        print((table := make()).to_string(index=False, float_format="{:.2f}".format))
        return table

    write_table(out, inputs, shown)


def _named(flag: str, given: list[str] | None) -> dict[str, str]:
    named = {}
    for text in given or ():
        name, _, value = (x.strip() for x in text.partition("="))
        if not (name and value) or (name := name.replace("-", "_")) in named:
            raise InputError(f"--{flag} is NAME=VALUE, with each name once, not {text!r}.")
        named[name] = value
    return named


def _value(text: str) -> Any:
    if "+" in (text := text.strip()) and not text[0].isdigit():
        return text.split("+")
    try:
        return json.loads({"none": "null"}.get(text.lower(), text.lower()))
    except ValueError:
        return text
