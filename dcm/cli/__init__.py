"""The `dcm` command."""

import gc
import os
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError, MissingArgumentError

from dcm.cli.app import app
from dcm.cli.hosts import leave_hosts
from dcm.errors import InputError
from dcm.runtime import cache


def run(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 done, 2 input refused, 130 interrupted."""
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except (InputError, CycloptsError) as error:
        print(f"dcm: {_explain(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("dcm: interrupted. Earlier results are unchanged.", file=sys.stderr)
        return 130
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, MissingArgumentError) and error.argument and error.argument.required:
        return f"{error.argument.name} is required. {error.argument.parameter.help}"
    return str(error)


def main() -> None:
    gc.set_threshold(200_000)  # imports and tracing make many objects and little garbage
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or its idle threads spin on a core
    cache.enable()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = run()
        sys.stdout.flush()
    except BrokenPipeError:
        status = 0
    leave_hosts()
    sys.stderr.flush()
    os._exit(status)  # tearing down JAX and pandas takes longer than many commands
