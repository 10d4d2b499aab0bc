"""Checkpoints. Work is deterministic, so a resumed run replays what was saved and goes on."""

import hashlib
import io
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from dcm import __version__
from dcm.errors import InputError
from dcm.runtime.files import write_files

INTERVAL = 5.0  # seconds between checkpoints
PAUSES = 20  # or this many times as long as the last one took
Arrays = dict[str, np.ndarray]


class Journal:
    """Named groups of arrays. With no path, it remembers nothing."""

    def __init__(self, path: Path | None = None, identity: str = "", writes: bool = True) -> None:
        self.path, self.identity, self.writes = path, identity, writes
        self.saved: dict[str, Arrays] = self._read(path) if path and path.exists() else {}
        self.fresh: dict[str, Callable[[], Arrays]] = {}
        self.counts, self.due = Counter[str](), time.monotonic() + INTERVAL

    def name(self, kind: str) -> str:
        """The next name of its kind. A resumed run asks in the same order."""
        self.counts[kind] += 1
        return f"{kind}{self.counts[kind]}"

    def put(self, entries: dict[str, Callable[[], Arrays]]) -> None:
        """The entries are saved together, and called only when a checkpoint is due."""
        if not (self.path and self.writes):
            return
        self.fresh |= entries
        if (began := time.monotonic()) >= self.due:
            self.saved |= {name: make() for name, make in self.fresh.items()}
            flat: Any = {f"{n}/{k}": x for n, own in self.saved.items() for k, x in own.items()}
            np.savez(buffer := io.BytesIO(), identity=self.identity, **flat)
            write_files({self.path: buffer.getvalue()})
            now = time.monotonic()
            self.fresh, self.due = {}, now + max(INTERVAL, PAUSES * (now - began))

    def _read(self, path: Path) -> dict[str, Arrays]:
        try:
            with np.load(path) as file:
                arrays = dict(file)
            is_ours = str(arrays.pop("identity")) == self.identity
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path} is not a whole checkpoint. Move it away to start.") from None
        if not is_ours:
            raise InputError(
                f"The checkpoint {path} comes from other data, settings or versions. Repeat that "
                "run to finish it, or delete the checkpoint to start anew."
            )
        saved: dict[str, Arrays] = {}
        for key, array in arrays.items():
            name, _, field = key.partition("/")
            saved.setdefault(name, {})[field] = array
        return saved


_current: ContextVar[Journal | None] = ContextVar("journal", default=None)


def journal() -> Journal:
    return _current.get() or Journal()


@contextmanager
def resumable(path: str | Path | None, *identity: object, writes: bool = True) -> Iterator[None]:
    """Keep a checkpoint at `path` for the work in the block, and remove it once that is done."""
    if path is None:
        yield
        return
    digest = hashlib.sha256(repr((__version__, *identity)).encode()).hexdigest()
    token = _current.set(Journal(Path(path), digest, writes))
    try:
        yield
    except InputError as error:
        # The remedy will be other settings, which the checkpoint would bar, unless a disk failed.
        if writes and not isinstance(error.__context__, OSError):
            Path(path).unlink(missing_ok=True)
        raise
    finally:
        _current.reset(token)
    if writes:
        Path(path).unlink(missing_ok=True)
