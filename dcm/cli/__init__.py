"""The `dcm` command."""

import gc
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from cyclopts import CycloptsError, MissingArgumentError

from dcm.cli.app import app
from dcm.errors import InputError
from dcm.runtime import cache

# Compiled libraries tell of a lack of memory in words, under several types of error.
NO_MEMORY = re.compile(
    "RESOURCE_EXHAUSTED|out of memory|bad_alloc|allocate memory|failed to map segment"
    "|start new thread|launch worker thread",
    re.I,
)


def run(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 done, 1 the machine failed, 2 input refused, 130 interrupted."""
    try:
        words = _attach_values(sys.argv[1:] if arguments is None else arguments)
        app(words, exit_on_error=False, print_error=False, result_action="return_value")
        sys.stdout.flush()
    except BrokenPipeError:
        pass
    except KeyboardInterrupt:
        return _fail(130, "interrupted. Earlier results are unchanged.")
    except Exception as error:
        if failure := _machine_failure(error):
            return _fail(1, failure)
        if not isinstance(error, InputError | CycloptsError):
            raise
        if isinstance(error, MissingArgumentError) and error.argument and error.argument.required:
            return _fail(2, f"{error.argument.name} is required. {error.argument.parameter.help}")
        return _fail(2, str(error))
    return 0


def _attach_values(arguments: Sequence[str]) -> list[str]:
    """So that -2,80 is a value. allow_leading_hyphen would take the next option for one too."""
    words: list[str] = []
    for word in arguments:
        if words and re.fullmatch(r"--\w[\w-]*", words[-1]) and re.match(r"-(?!-\w|[h-]$)", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _machine_failure(error: Exception) -> str | None:
    is_refusal = isinstance(error, InputError | CycloptsError)
    if isinstance(error, MemoryError) or (not is_refusal and NO_MEMORY.search(str(error))):
        return "Out of memory. Use a smaller table or model, or a machine with more memory."
    if isinstance(error, OSError):
        where = f" ({error.filename})" if error.filename else ""
        return f"Cannot read or write{where}: {error.strerror or error}. Check the disk."
    if (platforms := os.environ.get("JAX_PLATFORMS")) and (jax := sys.modules.get("jax")):
        try:
            jax.devices()
        except (RuntimeError, AssertionError):  # the second is JAX's answer to having no GPU
            return (
                f"Found no device for JAX_PLATFORMS={platforms}. Unset it, or install the cuda "
                "extra on a machine with a GPU."
            )
    return None


def _fail(status: int, message: str) -> int:
    with suppress(OSError):
        print(f"dcm: {message}", file=sys.stderr)
    return status


def main() -> None:
    gc.set_threshold(200_000)  # imports and tracing make many objects and little garbage
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or its idle threads spin on a core
    cache.enable()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = run()
    if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
        jax.distributed.shutdown()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # tearing down JAX and pandas takes longer than many commands
