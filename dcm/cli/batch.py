"""A command that a TOML file describes."""

import tomllib
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from dcm.cli.app import COMMANDS, app
from dcm.cli.flags import flag_of
from dcm.errors import InputError

POSITIONAL = ("model", "data")
JOINTS = {"ranges": ":", "entry": ":", "sbatch": "\n"}
HELP = (
    "Holds `command` (default: fit), its `model` or `data`, and its options under their Python "
    "names. Paths are relative to the file."
)


def run(file: Annotated[Path, Parameter(help=HELP)], /) -> None:
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} as TOML: {error}") from None
    if (command := str(settings.pop("command", "fit"))) == "run" or command not in COMMANDS:
        raise InputError(f"The command of {file} is one such as fit, not {command!r}.")
    paths = [
        str(Path(file.parent, str(settings.pop(name))).absolute())
        for name in POSITIONAL
        if name in settings
    ]
    flags = [flag for name, value in settings.items() for flag in _flags(name, value)]
    function, bound, _ = app.parse_args(
        [command, *paths, *flags], exit_on_error=False, print_error=False
    )
    with chdir(file.parent):
        function(*bound.args, **bound.kwargs)


def _flags(name: str, value: Any) -> Iterator[str]:
    flag, joint = flag_of(name), JOINTS.get(name, ",")

    def text(x: Any) -> str:
        return joint.join(map(str, x)) if isinstance(x, list) else str(x)

    if isinstance(value, bool):
        yield from [flag] * value
    elif isinstance(value, dict):
        yield from (f"{flag}={key}={text(x)}" for key, x in value.items())
    else:
        yield from (
            f"{flag}={text(x)}"
            for x in (value if name == "missing" and isinstance(value, list) else [value])
        )
