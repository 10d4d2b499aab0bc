"""Each command checks where it will write, calls the Python verb of its name, and writes."""

__lazy_modules__ = ["jax"]

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import jax
import pandas as pd
from cyclopts import Parameter

import dcm
from dcm.analyses import backtest as backtests
from dcm.analyses import demo as demos
from dcm.analyses import fit as fits
from dcm.cli.flags import Command, Whole, with_options
from dcm.errors import InputError
from dcm.options.fitting import Fitting
from dcm.options.protocol import Protocol
from dcm.options.reading import Reading
from dcm.runtime.files import is_as_written
from dcm.store.outputs import check_outputs, save
from dcm.tables import to_csv

ModelFile = Annotated[Path, Parameter(help="A model.json, or a model saved by Leaspy.")]
Data = Annotated[Path, Parameter(help="Table with one row per visit.")]
FittedData = Annotated[Path, Parameter(help="The table that the model was fitted to.")]
Folder = Annotated[Path, Parameter(help="Folder for the results.")]
Csv = Annotated[Path, Parameter(help="CSV file to write.")]
OptionalCsv = Annotated[Path | None, Parameter(help="CSV file to write. Default: only print.")]
SET_BY_MODEL = ("features", "ranges", "log", "outcome", "covariates", "event")


def _reads_visits(verb: Any, *more: Any) -> Any:
    return with_options(verb, *more, Reading, without=SET_BY_MODEL)


def _replacing(overwrite: bool = False) -> None:
    """The option of every command that writes.

    Parameters
    ----------
    overwrite
        Replace files that dcm did not write, or that have changed since.
    """


def _writes(command: Callable[..., pd.DataFrame | str]) -> Command:
    """Check `out` before the command's work, and save there the table or text that it returns."""

    @wraps(command)
    def writing(
        *inputs: Path, out: Path | None = None, overwrite: bool = False, **options: Any
    ) -> None:
        if out:
            # Anyone's visits look like simulated ones, so a copy is known by coming out the same.
            must_wait = command.__name__ == "simulate" and is_as_written(out) is None
            models = [path / "model.json" for path in inputs]  # one may be given as its folder
            check_outputs([out], overwrite or must_wait, [*inputs, *models, options.get("at")])
        result = command(*inputs, out=out, **options)
        if out:
            save({out: result if isinstance(result, str) else to_csv(result)}, overwrite)
            rows = "" if isinstance(result, str) else f"{len(result):,} rows to "
            print(f"Wrote {rows}{out}.", file=sys.stderr)

    return writing


def _checkpoint_beside(out: Path | None) -> dict[str, Any]:
    return {"checkpoint": out and Path(f"{out}.checkpoint.npz")}


def _printed(table: pd.DataFrame) -> pd.DataFrame:
    print(table.to_string(index=False, float_format="{:.2f}".format))
    return table


def join_hosts(coordinator: str | None = None, hosts: int = 1, host: int = 0) -> bool:
    """Wait for any other hosts, and say whether this is the one that writes.

    Parameters
    ----------
    coordinator
        ADDRESS:PORT at which the first of several hosts listens for the others.
    hosts
        Number of hosts, each of which runs this command.
    host
        This host's number, from 0. Host 0 writes the results.
    """
    if (coordinator, hosts, host) == (None, 1, 0):
        return True
    if not (coordinator and ":" in coordinator and 0 <= host < hosts):
        raise InputError(
            "Several hosts need --coordinator ADDRESS:PORT, --hosts N and --host below N."
        )
    # Without its own address, the coordinator would listen on every interface.
    jax.distributed.initialize(
        coordinator,
        hosts,
        host,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
    return host == 0


@with_options(_replacing, dcm.demo)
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


@with_options(Reading, Fitting, join_hosts, _replacing)
def fit(data: Data, /, *, out: Folder, **options: Any) -> None:
    overwrite = options.pop("overwrite", False)
    fits.check_folder(out, overwrite, data)
    hosts = {x: options.pop(x) for x in ("coordinator", "hosts", "host") if x in options}
    is_writer = join_hosts(**hosts)
    result = dcm.fit(data, **{"checkpoint": out / "checkpoint.npz"} | options)
    if is_writer:
        result.save(out, overwrite)
        print(result)


def show(
    model: ModelFile,
    /,
    *,
    as_json: Annotated[bool, Parameter("--json", help="Print the papers' parameters.")] = False,
) -> None:
    loaded = dcm.load(model)
    print(json.dumps(loaded.to_dict(), indent=1) if as_json else loaded.show())


@_reads_visits(dcm.report, _replacing)
@_writes
def report(
    model: ModelFile,
    data: Data,
    /,
    *,
    out: Annotated[Path, Parameter(help="HTML file to write.")],
    **options: Any,
) -> str:
    return dcm.report(model, data, **options).html


@_reads_visits(dcm.uncertainty, _replacing)
@_writes
def uncertainty(model: ModelFile, data: FittedData, /, *, out: Csv, **options: Any) -> pd.DataFrame:
    return dcm.uncertainty(model, data, **_checkpoint_beside(out) | options)


@_reads_visits(dcm.personalize, _replacing)
@_writes
def personalize(model: ModelFile, data: Data, /, *, out: Csv, **options: Any) -> pd.DataFrame:
    return dcm.personalize(model, data, **options)


@_reads_visits(dcm.predict, _replacing)
@_writes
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
) -> pd.DataFrame:
    times: Any = at
    with suppress(ValueError):
        times = at if at.exists() else [float(time) for time in str(at).split(",")]
    return dcm.predict(model, data, times, **options)


@_reads_visits(dcm.stage, _replacing)
@_writes
def stage(model: ModelFile, data: Data, /, *, out: Csv, **options: Any) -> pd.DataFrame:
    return dcm.stage(model, data, **options)


@with_options(dcm.backtest, _replacing, Reading, Fitting, without=["checkpoint"])
def backtest(data: Data, /, *, out: Folder, **options: Any) -> None:
    overwrite = options.pop("overwrite", False)
    check_outputs([out / name for name in backtests.FILES], overwrite, [data])
    result = dcm.backtest(data, **options)
    result.save(out, overwrite)
    print(result)


@_reads_visits(dcm.score)
def score(model: ModelFile, data: Data, /, **options: Any) -> None:
    print(json.dumps(dcm.score(model, data, **options)))


@with_options(dcm.compare, _replacing, Reading, Fitting, without=["labels", "checkpoint"])
@_writes
def compare(data: Data, /, *, out: OptionalCsv = None, **options: Any) -> pd.DataFrame:
    return _printed(dcm.compare(data, **options))


@_reads_visits(dcm.lrt, _replacing)
@_writes
def lrt(
    model: ModelFile,
    data: FittedData,
    /,
    *,
    out: Annotated[Path | None, Parameter(help="JSON file to write. Default: only print.")] = None,
    **options: Any,
) -> str:
    result = dcm.lrt(model, data, **_checkpoint_beside(out) | options)
    print(result)
    return json.dumps(result.to_dict(), indent=1) + "\n"


@_reads_visits(dcm.stability, _replacing)
@_writes
def stability(
    model: ModelFile, data: FittedData, /, *, out: OptionalCsv = None, **options: Any
) -> pd.DataFrame:
    return _printed(dcm.stability(model, data, **_checkpoint_beside(out) | options))


@with_options(dcm.simulate, _replacing)
@_writes
def simulate(
    model: ModelFile,
    /,
    *,
    subjects: Annotated[Whole, Parameter(help="Number of subjects.")],
    out: Csv,
    **options: Any,
) -> pd.DataFrame:
    return dcm.simulate(model, subjects, **options)


@with_options(Protocol, _replacing)
@_writes
def trial(
    model: ModelFile,
    /,
    *,
    out: Annotated[Path | None, Parameter(help="CSV file for the power at every size.")] = None,
    **options: Any,
) -> pd.DataFrame:
    print(result := dcm.trial(model, **options))
    return result.curves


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
