"""Keep compiled programs between runs of the command.

JAX's own cache would still trace and lower each program, which takes longer than most fits.
"""

import functools
import hashlib
import os
import pickle
import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

from platformdirs import user_cache_path

from dcm.errors import InputError
from dcm.runtime.files import write_files

MOST_BYTES = 500_000_000
current: "Cache | None" = None


def enable() -> None:
    """Compiled code is run as found, so the folder must be the user's alone."""
    global current
    if os.environ.get("JAX_COMPILATION_CACHE_DIR"):  # what JAX's cache loads cannot be saved again
        return
    folder = user_cache_path("dcm")
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        is_open = hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022)
        current = None if is_open else Cache(folder)


@dataclass
class Cache:
    folder: Path
    loaded: dict[str, Any] = field(default_factory=dict)
    locks: dict[str, Any] = field(default_factory=dict)

    def get(self, signature: str, build: Callable[[], Any]) -> Any:
        """The program with this signature: in memory, on disk, or built and saved."""
        with self.locks.setdefault(signature, Lock()):
            if signature not in self.loaded:
                name = hashlib.sha256((_context() + signature).encode()).hexdigest()
                path = self.folder / f"{name}.program"
                self.loaded[signature] = self._load(path) or self._save(path, build())
        return self.loaded[signature]

    def _load(self, path: Path) -> Any:
        from jax.experimental.serialize_executable import deserialize_and_load

        with suppress(OSError, RuntimeError):
            content = path.read_bytes()
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                if b"lapack" in content:
                    _bind_lapack()
                return deserialize_and_load(*pickle.loads(content[32:]))
        return None

    def _save(self, path: Path, compiled: Any) -> Any:
        from jax.experimental.serialize_executable import serialize

        with suppress(OSError, InputError, ValueError, RuntimeError, pickle.PicklingError):
            content = pickle.dumps(serialize(compiled))
            write_files({path: hashlib.sha256(content).digest() + content})
            self.trim()
        return compiled

    def trim(self) -> None:
        size = 0
        for path in sorted(self.folder.glob("*.program"), key=lambda x: -x.stat().st_atime):
            if (size := size + path.stat().st_size) > MOST_BYTES:
                path.unlink()


@functools.cache
def _context() -> str:
    """Whatever else a program depends on: the code, the libraries, JAX's flags and the machine."""
    from importlib.metadata import version

    import numpy as np

    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    libraries = list(map(version, ("jax", "jaxlib", "diffrax", "equinox", "optax", "numpy")))
    flags = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    # A container or a virtual machine keeps its name when it moves to another processor.
    instructions = np.show_config("dicts").get("SIMD Extensions")
    return repr((code, libraries, flags, platform.node(), platform.machine(), instructions))


@functools.cache
def _bind_lapack() -> None:
    """JAX does so when it lowers a factorisation, which a loaded program has skipped."""
    import jax

    jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((2, 2), "float32"))
