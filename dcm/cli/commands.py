"""Each command checks where it will write, calls the Python verb of its name, and writes."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from cyclopts import Parameter

import dcm
from dcm.api import backtest as backtests
from dcm.api import demo as demos
from dcm.api import fit as fits
from dcm.cli.flags import with_options
from dcm.cli.hosts import join_hosts
from dcm.options.fitting import Fitting
from dcm.options.protocol import Protocol
from dcm.options.reading import Reading
from dcm.runtime.files import check_writable, write_files
from dcm.tables import to_csv

ModelFile = Annotated[Path, Parameter(help="A model.json, or a model saved by Leaspy.")]
Data = Annotated[Path, Parameter(help="Table with one row per visit.")]
FittedData = Annotated[Path, Parameter(help="The table that the model was fitted to.")]
Folder = Annotated[Path, Parameter(help="Folder for the results.")]
Csv = Annotated[Path, Parameter(help="CSV file to write.")]
OptionalCsv = Annotated[Path | None, Parameter(help="CSV file to write. Default: only print.")]
SET_BY_MODEL = ("features", "ranges", "log", "outcome", "covariates", "event")


def _reads_visits(verb: Any) -> Any:
    return with_options(verb, Reading, without=SET_BY_MODEL)


def _check_out(out: Path | None, *inputs: Path) -> None:
    """A model may be given as its folder."""
    check_writable([out] if out else [], [*inputs, *(path / "model.json" for path in inputs)])


def _checkpoint_beside(out: Path | None) -> dict[str, Any]:
    return {"checkpoint": out and Path(f"{out}.checkpoint.npz")}


def _write(out: Path | None, table: pd.DataFrame) -> None:
    if out:
        write_files({out: to_csv(table)})
        print(f"Wrote {len(table):,} rows to {out}.", file=sys.stderr)


def _print_and_write(out: Path | None, table: pd.DataFrame) -> None:
    print(table.to_string(index=False, float_format="{:.2f}".format))
    _write(out, table)


@with_options(dcm.demo)
def demo(
    *,
    out: Annotated[
        Path | None, Parameter(help="Folder for the results. Default: a new one, dcm-demo.")
    ] = None,
    **options: Any,
) -> None:
    out = out or demos.unused_folder()
    print(dcm.demo(out=out, **options))
    print(f"\nOpen {out / demos.REPORT} for the figures.", file=sys.stderr)


@with_options(Reading)
def check(data: Data, /, **options: Any) -> None:
    print(dcm.check(data, **options))


@with_options(Reading, Fitting, join_hosts)
def fit(data: Data, /, *, out: Folder, **options: Any) -> None:
    check_writable([out / name for name in fits.FILES], [data])
    hosts = {x: options.pop(x) for x in ("coordinator", "hosts", "host") if x in options}
    is_writer = join_hosts(**hosts)
    result = dcm.fit(data, **{"checkpoint": out / "checkpoint.npz"} | options)
    if is_writer:
        result.save(out)
        print(result)


def show(
    model: ModelFile,
    /,
    *,
    as_json: Annotated[bool, Parameter("--json", help="Print the papers' parameters.")] = False,
) -> None:
    loaded = dcm.load(model)
    print(json.dumps(loaded.to_dict(), indent=1) if as_json else loaded.show())


@_reads_visits(dcm.report)
def report(
    model: ModelFile,
    data: Data,
    /,
    *,
    out: Annotated[Path, Parameter(help="HTML file to write.")],
    **options: Any,
) -> None:
    _check_out(out, model, data)
    dcm.report(model, data, **options).save(out)
    print(f"Wrote {out}.", file=sys.stderr)


@_reads_visits(dcm.uncertainty)
def uncertainty(model: ModelFile, data: FittedData, /, *, out: Csv, **options: Any) -> None:
    _check_out(out, model, data)
    _write(out, dcm.uncertainty(model, data, **_checkpoint_beside(out) | options))


@_reads_visits(dcm.personalize)
def personalize(model: ModelFile, data: Data, /, *, out: Csv, **options: Any) -> None:
    _check_out(out, model, data)
    _write(out, dcm.personalize(model, data, **options))


@_reads_visits(dcm.predict)
def predict(
    model: ModelFile,
    data: Data,
    /,
    *,
    at: Annotated[
        Path, Parameter(help="Table of ids and times, or times for every subject, as in 75,80.")
    ],
    out: Csv,
    **options: Any,
) -> None:
    _check_out(out, model, data, at)
    times: Any = at
    with suppress(ValueError):
        times = at if at.exists() else [float(time) for time in str(at).split(",")]
    _write(out, dcm.predict(model, data, times, **options))


@_reads_visits(dcm.stage)
def stage(model: ModelFile, data: Data, /, *, out: Csv, **options: Any) -> None:
    _check_out(out, model, data)
    _write(out, dcm.stage(model, data, **options))


@with_options(dcm.backtest, Reading, Fitting, without=["checkpoint"])
def backtest(data: Data, /, *, out: Folder, **options: Any) -> None:
    check_writable([out / name for name in backtests.FILES], [data])
    result = dcm.backtest(data, **options)
    result.save(out)
    print(result)


@_reads_visits(dcm.score)
def score(model: ModelFile, data: Data, /, **options: Any) -> None:
    print(json.dumps(dcm.score(model, data, **options)))


@with_options(dcm.compare, Reading, Fitting, without=["labels", "checkpoint"])
def compare(data: Data, /, *, out: OptionalCsv = None, **options: Any) -> None:
    _check_out(out, data)
    _print_and_write(out, dcm.compare(data, **options))


@_reads_visits(dcm.lrt)
def lrt(
    model: ModelFile,
    data: FittedData,
    /,
    *,
    out: Annotated[Path | None, Parameter(help="JSON file to write. Default: only print.")] = None,
    **options: Any,
) -> None:
    _check_out(out, model, data)
    result = dcm.lrt(model, data, **_checkpoint_beside(out) | options)
    if out:
        write_files({out: json.dumps(result.to_dict(), indent=1) + "\n"})
    print(result)


@_reads_visits(dcm.stability)
def stability(
    model: ModelFile, data: FittedData, /, *, out: OptionalCsv = None, **options: Any
) -> None:
    _check_out(out, model, data)
    _print_and_write(out, dcm.stability(model, data, **_checkpoint_beside(out) | options))


@with_options(dcm.simulate)
def simulate(
    model: ModelFile,
    /,
    *,
    subjects: Annotated[int, Parameter(help="Number of subjects.")],
    out: Csv,
    **options: Any,
) -> None:
    _check_out(out, model)
    _write(out, dcm.simulate(model, subjects, **options))


@with_options(Protocol)
def trial(
    model: ModelFile,
    /,
    *,
    out: Annotated[Path | None, Parameter(help="CSV file for the power at every size.")] = None,
    **options: Any,
) -> None:
    _check_out(out, model)
    print(result := dcm.trial(model, **options))
    _write(out, result.curves)


@with_options(dcm.sweep, Reading, Fitting, without=["checkpoint", "measure"])
def sweep(
    data: Annotated[list[Path], Parameter(help="One or more tables with one row per visit.")],
    /,
    *,
    out: Folder,
    **options: Any,
) -> None:
    visits = data[0] if len(data) == 1 else {str(path): path for path in data}
    table = dcm.sweep(visits, out=out, **options)
    print(f"Wrote {len(table):,} rows to {out / 'sweep.csv'}.", file=sys.stderr)
