"""Time a command in a fresh process, or a call in this one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

# Runs a command twice: as a user's process would, and again with everything imported and compiled.
TWICE = """
import json, sys, time
began = time.perf_counter()
import dcm.cli, dcm.analyses.fit, dcm.search.selection
times = [time.perf_counter() - began]
for _ in range(2):
    began = time.perf_counter()
    assert dcm.cli.run(sys.argv[1:]) == 0
    times.append(time.perf_counter() - began)
print(json.dumps(times))
"""
# A child inherits its parent's peak memory, so the parent that measures it is a small one.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stderr=subprocess.DEVNULL, check=True)
wall, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
print(wall, used.ru_maxrss, used.ru_utime + used.ru_stime, file=sys.stderr)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    cpu_seconds: float


def command(
    arguments: Sequence[object], cache: Path | None = None, code: str | None = None
) -> Cost:
    """The whole process, with nothing cached unless a `cache` folder is given."""
    with tempfile.TemporaryDirectory() as empty:
        environment = {name: x for name, x in os.environ.items() if not name.startswith("JAX_")}
        environment["XDG_CACHE_HOME"] = str(cache or empty)
        call = [
            sys.executable,
            "-c",
            code or "import dcm.cli; dcm.cli.main()",
            *map(str, arguments),
        ]
        done = subprocess.run(
            [sys.executable, "-S", "-c", MEASURE, *call],
            capture_output=True,
            check=True,
            env=environment,
            text=True,
        )
    wall, kilobytes, cpu = map(float, done.stderr.split())
    return Cost(wall, kilobytes / 1024, done.stdout, cpu)


def split(arguments: Sequence[object]) -> dict[str, float]:
    """Compilation, which includes late imports, is what a second run in the process saves."""
    cost = command(arguments, code=TWICE)
    importing, first, second = json.loads(cost.output.splitlines()[-1])
    parts = {"import": importing, "compile": max(first - second, 0), "run": second}
    return {f"{name}, s": round(x, 2) for name, x in parts.items()} | {"MB": round(cost.megabytes)}


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began
