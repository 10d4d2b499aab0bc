"""The commands for standard errors, stages and trials."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import dcm
from dcm.cli.app import app, checkpoint_beside, reads_visits, write_table
from dcm.cli.flags import with_options
from dcm.errors import InputError
from dcm.planning import Protocol

Thresholds = Annotated[list[str] | None, Parameter("--threshold")]


def _named(texts: list[str] | None, flag: str, form: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in texts or []:
        name, _, value = text.rpartition("=")
        if not name:
            raise InputError(f"{flag} is {form}, not {text!r}.")
        found.setdefault(name, []).append(value)
    return found


def _thresholds(texts: list[str] | None) -> dict[str, list[str]]:
    return _named(texts, "--threshold", "NAME=NUMBER, as in MMSE=24")


@app.command
@reads_visits
def uncertainty(
    model: Path,
    data: Path,
    /,
    *,
    out: Path,
    thresholds: Thresholds = None,
    bootstrap: int = 0,
    seed: int = 0,
    checkpoint: Path | None = None,
    **options: Any,
) -> None:
    """Give standard errors and 95% intervals of the parameters, and of when features change.

    Parameters
    ----------
    model
        A model.json, or a model saved by Leaspy.
    data
        The table that the model was fitted to.
    out
        CSV file to write.
    thresholds
        NAME=VALUE whose crossing is timed; may be repeated. Default: the middle of each range.
    bootstrap
        Number of refits to resampled subjects. Default: use the observed information.
    seed
        Seed of the bootstrap.
    checkpoint
        File from which an interrupted bootstrap resumes. Default: beside --out.
    """
    options |= {"thresholds": _thresholds(thresholds)}
    options |= {"bootstrap": bootstrap, "seed": seed}
    options["checkpoint"] = checkpoint or checkpoint_beside(out)
    write_table(out, [model, data], lambda: dcm.uncertainty(model, data, **options))


@app.command
@reads_visits
def stage(
    model: Path, data: Path, /, *, out: Path, thresholds: Thresholds = None, **options: Any
) -> None:
    """Give each subject's disease stage and time to a threshold, with 95% intervals.

    Parameters
    ----------
    model
        A model.json, or a model saved by Leaspy.
    data
        The visits so far.
    out
        CSV file to write.
    thresholds
        NAME=VALUE whose crossing is timed; may be repeated.
    """
    options["thresholds"] = _thresholds(thresholds)
    write_table(out, [model, data], lambda: dcm.stage(model, data, **options))


@app.command
@with_options(Protocol)
def trial(
    model: Path, /, *, out: Path | None = None, entry: list[str] | None = None, **options: Any
) -> None:
    """Find a trial's sample size or power, for a treatment that slows the disease clock.

    Parameters
    ----------
    model
        A model.json, or a model saved by Leaspy.
    out
        CSV file for the power at every sample size. Default: write nothing.
    """
    criteria = _named(entry, "--entry", "NAME=LOW:HIGH, as in MMSE=20:26 or age=60:")
    options["entry"] = {
        name: [end or None for end in ":".join(texts).split(":")]
        for name, texts in criteria.items()
    }

    def curves() -> Any:
        print(result := dcm.trial(model, **options))
        return result.curves

    write_table(out, [model], curves)
