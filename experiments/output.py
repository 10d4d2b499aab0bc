"""The command line and the results page that every study has."""

import argparse
import os
import platform
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd

import dcm

ROOT = Path(__file__).resolve().parents[1]
SETTINGS = ("seed", "first_seed", "geometry", "halves", "seeds")  # that change a page's figures


@dataclass(frozen=True)
class Study:
    name: str
    command: str
    out: Path
    quick: bool
    shared: Path  # holds data/ and cohorts/, which are not part of the project
    arguments: argparse.Namespace

    def on_adni(self) -> "Study":
        """Results on restricted data stay out of results/, which git tracks."""
        out, command = self.arguments.out or ROOT / "build/adni", f"{self.command} --adnimerge FILE"
        return replace(self, out=out, command=command)

    def write(
        self, title: str, *blocks: str | pd.DataFrame, seeds: str, figure: Any = None
    ) -> None:
        """Write NAME.md from paragraphs and tables, and NAME.png from a matplotlib figure."""
        self.out.mkdir(parents=True, exist_ok=True)
        parts = [f"# {title}", *(x if isinstance(x, str) else markdown(x) for x in blocks)]
        if figure is not None:
            figure.savefig(self.out / f"{self.name}.png", dpi=110)
            parts.append(f"![{title}]({self.name}.png)")
        versions = ", ".join(
            [f"dcm {dcm.__version__}", *(f"{x} {version(x)}" for x in ("jax", "numpy", "pandas"))]
        )
        parts.append(
            f"Made by `{self.command}{' --quick' * self.quick}`. Seeds: {seeds}. Python "
            f"{platform.python_version()}, {versions}; {os.cpu_count()} cores of {_processor()}."
        )
        (self.out / f"{self.name}.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        print("\n\n".join(parts))


def study(file: str, parser: argparse.ArgumentParser | None = None) -> Study:
    """Parse the command line of the module at `file`, with any arguments already in `parser`."""
    parser, path = parser or argparse.ArgumentParser(), Path(file).resolve()
    parser.add_argument("--quick", action="store_true", help="a small run, to check that it works")
    parser.add_argument("--out", type=Path, help="default: results/, or build/quick/ with --quick")
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared")
    given = parser.parse_args()
    out = given.out or ROOT / ("build/quick" if given.quick else "results")
    command = f"python -m {path.parent.name}.{path.stem}"
    for name, value in vars(given).items():
        if name in SETTINGS and value != parser.get_default(name):
            command += f" --{name.replace('_', '-')} {value}"
    command += "".join(f" {x}" for x in vars(given).get("groups", ()))
    return Study(
        path.stem.removeprefix("benchmark_"), command, out, given.quick, given.shared, given
    )


def in_processes[T](job: Callable[[Any], T], items: Iterable[Any], count: int) -> list[T]:
    """So many at once. JAX's threads do not survive a fork."""
    if count == 1:
        return list(map(job, items))
    with ProcessPoolExecutor(count, get_context("spawn")) as pool:
        return list(pool.map(job, items))


def markdown(table: pd.DataFrame) -> str:
    """Cells are printed as they are, so round them first."""
    rule = ["---:" if dtype.kind in "iuf" else "---" for dtype in table.dtypes]
    rows = [list(table.columns), rule, *table.astype(object).fillna("").to_numpy().tolist()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
