"""Independent work, side by side on the cores that this process may use."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache, partial
from typing import Any

import numpy as np

from dcm.runtime.checkpoint import journal
from dcm.runtime.progress import report


class _Pool(ThreadPoolExecutor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(copy_context().run, function, *args, **kwargs)


def n_cores() -> int:
    """Those that this process may use, up to where threads would queue for Python's lock."""
    return min(getattr(os, "process_cpu_count", os.cpu_count)() or 1, 8)


@cache
def threads() -> ThreadPoolExecutor:
    """For independent calls of programs, each too small to fill the cores by itself."""
    return _Pool(max(2, n_cores()), "dcm")


def side_by_side[T](jobs: Sequence[Callable[[], T]], noun: str) -> Iterator[T]:
    """The jobs' results, in order. No job starts once the caller has stopped asking.

    Threads share compiled programs. They are not the pool for which jobs wait.
    """
    pool, started = ThreadPoolExecutor(width := n_cores(), "dcm-fit"), list[Future[T]]()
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


def replicate(
    work: Callable[[np.random.Generator], Any], seed: int, count: int
) -> Iterator[np.ndarray]:
    """Each replicate's numbers, which depend on the seed and its index alone.

    Those in the checkpoint are replayed, and the others added to it.
    """
    log = journal()

    def one(index: int) -> np.ndarray:
        saved = log.saved.get(f"replicate{index}")
        return saved["result"] if saved else np.asarray(work(np.random.default_rng([seed, index])))

    jobs = [partial(one, index) for index in range(count)]
    for index, result in enumerate(side_by_side(jobs, "Replicates")):
        log.put({f"replicate{index}": partial(dict, result=result)})
        yield result
