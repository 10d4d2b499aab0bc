"""Time reading and checking a cohort, beside pandas.read_csv on the same file."""

import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dcm.options.reading import Reading
from dcm.tables import read_visits
from experiments.output import study
from scripts.timing import seconds

SEED, REPEATS = 0, 3


def cohort(n_rows: int) -> pd.DataFrame:
    """Five visits a subject and eight features, with a fifth of the values missing."""
    rng = np.random.default_rng(SEED)
    subject = np.arange(n_rows) // 5
    age = rng.normal(70, 4, n_rows)[subject] + np.arange(n_rows) % 5 + rng.random(n_rows) / 2
    stage = (age - rng.normal(72, 6, n_rows)[subject])[:, None] * rng.uniform(0.15, 0.35, 8)
    values = 1 / (1 + np.exp(-stage)) + rng.normal(0, 0.04, stage.shape)
    values[rng.random(stage.shape) < 0.2] = np.nan
    features = {f"f{k + 1}": column.round(5) for k, column in enumerate(values.T)}
    return pd.DataFrame({"id": [f"S{i}" for i in subject], "age": age.round(4), **features})


def peak_megabytes(job: Callable[[], object]) -> float:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    run, rows = study(__file__), []
    cases = [(5_500, "sorted"), (100_000, "sorted"), (1_000_000, "sorted"), (1_000_000, "shuffled")]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "visits.csv")
        for n_rows, order in cases[:1] if run.quick else cases:
            frame = cohort(n_rows)
            if order == "shuffled":
                frame = frame.sample(frac=1, random_state=SEED, ignore_index=True)
            frame.to_csv(path, index=False)
            jobs: list[Callable[[], object]] = [
                partial(pd.read_csv, path),
                partial(read_visits, path, Reading()),
                partial(read_visits, frame, Reading()),
            ]
            bare, file, memory = 1e3 * np.min([list(map(seconds, jobs)) for _ in range(REPEATS)], 0)
            times = round(bare), round(file), round(file / bare, 1), round(memory)
            rows.append((f"{n_rows:,}", order, *times, round(peak_megabytes(jobs[1]))))
    columns = ["Rows", "Order", "read_csv, ms", "File, ms", "Ratio", "DataFrame, ms", "Memory, MB"]
    run.write(
        "Reading and checking a cohort",
        f"Wall time, best of {REPEATS}, with 8 features. Memory is the peak that tracemalloc sees "
        "while the file is read, which leaves out Arrow's buffers.",
        pd.DataFrame(rows, columns=columns),
        seeds=str(SEED),
    )


if __name__ == "__main__":
    main()
