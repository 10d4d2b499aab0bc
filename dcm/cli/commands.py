"""The main commands. Each reads its options, calls the Python verb of the same name, and writes."""

import json as jsons
from pathlib import Path
from typing import Any

import dcm
from dcm.cli.app import app, reads_visits, write_table
from dcm.cli.batch import join_hosts
from dcm.cli.flags import with_options
from dcm.files import check_writable
from dcm.options import Fitting
from dcm.reading import Reading


@app.command
@with_options(Reading)
def check(data: Path, /, **options: Any) -> None:
    """Show how a table will be read, without fitting.

    Parameters
    ----------
    data
        Table with one row per visit.
    """
    print(dcm.check(data, **options))


@app.command
@with_options(Reading, Fitting)
def fit(
    data: Path,
    /,
    *,
    out: Path,
    coordinator: str | None = None,
    hosts: int = 1,
    host: int = 0,
    **options: Any,
) -> None:
    """Fit a disease course map, and write model.json, subjects.csv and summary.json.

    Parameters
    ----------
    data
        Table with one row per visit.
    out
        Folder for the results.
    coordinator
        ADDRESS:PORT at which the first of several hosts listens for the others.
    hosts
        Number of hosts, each of which runs this command.
    host
        This host's number, from 0. Host 0 writes the results.
    """
    from dcm.api.fit import FILES

    check_writable([out / name for name in FILES], [data])
    if coordinator or hosts != 1 or host:
        join_hosts(coordinator, hosts, host)
    result = dcm.fit(data, **{"checkpoint": out / "checkpoint.npz"} | options)
    if host == 0:
        result.save(out)
        print(result)


@app.command
def show(model: Path, /, *, json: bool = False) -> None:
    """Describe a model.

    Parameters
    ----------
    model
        A model.json, or a model saved by Leaspy.
    json
        Print the papers' parameters as JSON.
    """
    loaded = dcm.load(model)
    print(jsons.dumps(loaded.to_dict(), indent=1) if json else loaded.show())


@app.command
@reads_visits
def score(model: Path, data: Path, /, **options: Any) -> None:
    """Print a model's marginal log-likelihood on a table, as JSON.

    Parameters
    ----------
    model
        A model.json, or a model saved by Leaspy.
    data
        Table with one row per visit.
    """
    print(jsons.dumps(dcm.load(model).score(data, **options)))


@app.command
@reads_visits
def personalize(model: Path, data: Path, /, *, out: Path, **options: Any) -> None:
    """Estimate each subject's subtype, onset, pace and sources.

    Parameters
    ----------
    model
        A model.json, or a model saved by Leaspy.
    data
        Table with one row per visit.
    out
        CSV file to write.
    """
    write_table(out, [model, data], lambda: dcm.load(model).personalize(data, **options))


@app.command
@reads_visits
def predict(model: Path, data: Path, /, *, at: Path, out: Path, **options: Any) -> None:
    """Forecast subjects' features, with 95% intervals.

    Parameters
    ----------
    model
        A model.json, or a model saved by Leaspy.
    data
        The visits so far.
    at
        Table of the ids and times to forecast at.
    out
        CSV file to write.
    """
    write_table(out, [model, data, at], lambda: dcm.load(model).predict(data, at, **options))


@app.command
def simulate(
    model: Path,
    /,
    *,
    subjects: int,
    out: Path,
    seed: int = 0,
    visits: float | None = None,
    interval: float | None = None,
    effects: bool = False,
) -> None:
    """Simulate a new cohort, followed up like the fitted one.

    Parameters
    ----------
    model
        A model.json, or a model saved by Leaspy.
    subjects
        Number of subjects.
    out
        CSV file to write.
    seed
        Seed of the random draws.
    visits
        Mean number of visits. Default: that of the fitted cohort.
    interval
        Mean time between visits. Default: that of the fitted cohort.
    effects
        Add each subject's true subtype, tau, xi and sources.
    """
    settings = subjects, seed, visits, interval, effects
    write_table(out, [model], lambda: dcm.load(model).simulate(*settings))
