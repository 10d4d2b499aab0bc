"""Many independent fits, side by side on the cores that this process may use."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import TypeVar

import numpy as np

from dcm.progress import report

T = TypeVar("T")
MOST_THREADS = 8  # past that, they queue for Python's lock


def n_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS)


def side_by_side(jobs: Sequence[Callable[[], T]], noun: str) -> Iterator[T]:
    """The jobs' results, in order. No job starts once the caller has stopped asking.

    Threads share compiled programs. They are not those of `dcm.compiler`, for which jobs wait.
    """
    pool, started = ThreadPoolExecutor(width := n_threads(), "dcm-fit"), list[Future[T]]()
    try:
        for index in range(len(jobs)):
            while index == len(started) or not started[index].done():
                running = [job for job in started[index:] if not job.done()]
                fresh = list(map(pool.submit, jobs[len(started) :][: width - len(running)]))
                started += fresh
                report(f"{noun}: {len(started) - len(running + fresh):,} of {len(jobs):,} done")
                wait(running + fresh, 0.5, FIRST_COMPLETED)
            yield started[index].result()
    finally:
        pool.shutdown(wait=False)


def replicate(work: Callable[[np.random.Generator], T], seed: int, count: int) -> Iterator[T]:
    """Each replicate draws from a generator that depends on the seed and its index alone."""
    jobs = [partial(work, np.random.default_rng([seed, index])) for index in range(count)]
    return side_by_side(jobs, "Replicates")
