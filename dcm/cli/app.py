"""What the commands have in common."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App, Parameter

import dcm
from dcm.cli.flags import with_options
from dcm.files import check_writable, write_files
from dcm.reading import Reading

if TYPE_CHECKING:
    import pandas as pd

app = App(
    "dcm",
    help=dcm.__doc__,
    version=dcm.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
)
SET_BY_MODEL = ("features", "ranges", "log", "outcome", "covariates", "event")
reads_visits = with_options(Reading, without=SET_BY_MODEL)


def check_out(out: Path | None, inputs: list[Path]) -> None:
    """A model may be given as its folder."""
    check_writable([out] if out else [], [*inputs, *(path / "model.json" for path in inputs)])


def checkpoint_beside(out: Path | None) -> Path | None:
    return out and Path(f"{out}.checkpoint.npz")


def write_table(out: Path | None, inputs: list[Path], make: Callable[[], "pd.DataFrame"]) -> None:
    """With no `out`, the table is only made."""
    from dcm.tables import to_csv

    check_out(out, inputs)
    table = make()
    if out:
        write_files({out: to_csv(table)})
        print(f"Wrote {len(table):,} rows to {out}.", file=sys.stderr)
