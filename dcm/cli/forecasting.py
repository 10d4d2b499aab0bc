"""The commands that test and present a model."""

import sys
from pathlib import Path
from typing import Any

import dcm
from dcm.cli.app import app, check_out, reads_visits
from dcm.cli.flags import with_options
from dcm.files import check_writable
from dcm.options import Fitting
from dcm.reading import Reading


@app.command
def demo(*, out: Path | None = None, seed: int = 0) -> None:
    """Simulate a cohort with two subtypes, find them, and write a report.

    Parameters
    ----------
    out
        Folder for the simulated visits and the results. Default: dcm-demo, or dcm-demo-2 and so
        on if that exists.
    seed
        Seed of the random draws.
    """
    from dcm.api.demo import REPORT, unused_folder

    out = out or unused_folder()
    print(dcm.demo(seed, out))
    print(f"\nOpen {out / REPORT} for the figures.", file=sys.stderr)


@app.command
@with_options(Reading, Fitting, without=("checkpoint",))
def backtest(data: Path, /, *, out: Path, folds: int = 5, first: int = 2, **options: Any) -> None:
    """Forecast held-out subjects' later visits from their first few, beside two baselines.

    Parameters
    ----------
    data
        Table with one row per visit.
    out
        Folder for scores.csv, forecasts.csv, folds.csv and backtest.json.
    folds
        Number of folds of subjects, each held out in turn.
    first
        Number of visits to forecast from.
    """
    from dcm.api.backtest import FILES

    check_writable([out / name for name in FILES], [data])
    result = dcm.backtest(data, folds, first, **options)
    result.save(out)
    print(result)


@app.command
@reads_visits
def report(model: Path, data: Path, /, *, out: Path, ids: bool = False, **options: Any) -> None:
    """Write findings, warnings, figures and methods as one HTML page that opens offline.

    Parameters
    ----------
    model
        A model.json, or a model saved by Leaspy.
    data
        The visits that it was fitted to, or others to check it against.
    out
        HTML file to write.
    ids
        Name the subjects of the examples, and include the notes on how the table was read.
    """
    check_out(out, [model, data])
    dcm.report(model, data, ids, **options).save(out)
    print(f"Wrote {out}.", file=sys.stderr)
