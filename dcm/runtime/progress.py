"""Progress on standard error, once work has lasted long enough to need it."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

PATIENCE = 3.0  # seconds before the first line, and between lines of a log


@dataclass
class _Watch:
    quiet: bool
    began: float = field(default_factory=time.monotonic)
    due: float = PATIENCE
    activity: str = ""
    width: int = 0  # of the line that is being rewritten


_current: ContextVar[_Watch | None] = ContextVar("watch", default=None)


@contextmanager
def watch(quiet: bool = False) -> Iterator[None]:
    """Show what `report` is told within the block. The outermost block decides."""
    own = _Watch(quiet)
    token = _current.set(_current.get() or own)
    try:
        yield
    finally:
        _current.reset(token)
        if own.width:
            print("\r" + " " * own.width, end="\r", file=sys.stderr, flush=True)


def report(activity: str) -> None:
    state = _current.get()
    if not state or state.quiet or (elapsed := time.monotonic() - state.began) < state.due:
        return
    line = f"[{elapsed:.0f} s] {activity}"
    if sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"):
        print("\r" + line.ljust(state.width), end="", file=sys.stderr, flush=True)
        state.due, state.width = elapsed + 0.2, len(line)
    elif activity != state.activity:
        print(line, file=sys.stderr, flush=True)
        state.due, state.activity = elapsed + PATIENCE, activity


def note(sentences: Iterable[str]) -> None:
    """For notes that no summary carries. Like any warning, they show unless silenced."""
    for sentence in sentences:
        logging.getLogger("dcm").warning("Note: %s", sentence)
