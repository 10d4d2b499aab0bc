"""Keep compiled programs between runs of the command."""

import os
from contextlib import suppress

from platformdirs import user_cache_path

MOST_BYTES = 500_000_000


def enable_cache() -> None:
    """Compiled code is run as found, so the folder must be the user's alone."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = user_cache_path("dcm")
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            return
        entries = sorted(
            ((path.stat(), path) for path in folder.glob("jit_*")), key=lambda x: -x[0].st_atime
        )
        size = 0
        for entry, path in entries:
            if (size := size + entry.st_size) > MOST_BYTES:
                path.unlink()
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
