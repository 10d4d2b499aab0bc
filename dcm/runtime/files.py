"""Write files so that a failed, interrupted or simultaneous run leaves one run's files whole."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dcm.errors import InputError

if sys.platform != "win32":
    import fcntl

MARK = "user.dcm.sha256"  # an extended attribute, since a table has no room for a signature


def check_writable(paths: Iterable[Path], inputs: Iterable[object] = ()) -> None:
    """Refuse destinations that cannot be written or that are inputs. Creates nothing.

    Inputs that are not paths, such as DataFrames, are ignored.
    """
    sources = [Path(source) for source in inputs if isinstance(source, str | os.PathLike)]
    for path in paths:
        try:
            with locked(path.parent):
                obstacle = _obstacle(path.resolve(), sources)
        except (OSError, RuntimeError, ValueError) as error:
            obstacle = str(error)
        if obstacle:
            raise _refusal(path, obstacle)


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write each text as UTF-8, whoever wrote the file before. All are replaced, or none."""
    check_writable(contents)
    drafts: dict[Path, Path] = {}
    try:
        for path, text in contents.items():
            target = path.resolve()  # write through a link, as a shell would
            target.parent.mkdir(parents=True, exist_ok=True)
            drafts[target] = target.with_name(f".dcm-{os.urandom(8).hex()}.tmp")
            with drafts[target].open("xb") as draft:
                with suppress(FileNotFoundError):  # results that were made private stay private
                    drafts[target].chmod(target.stat().st_mode)
                draft.write(content := text.encode() if isinstance(text, str) else text)
                draft.flush()
                if sys.platform == "linux":
                    with suppress(OSError):
                        os.setxattr(draft.fileno(), MARK, _digest(content))
                os.fsync(draft.fileno())
        with locked(path.parent):
            _swap(drafts)
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from error
    finally:
        for leftover in drafts.values():
            leftover.unlink(missing_ok=True)


def is_as_written(path: Path) -> bool | None:
    """None if the file has no mark: most copies lose it, and some systems keep none."""
    if sys.platform == "linux":
        with suppress(OSError), path.open("rb") as file:
            return os.getxattr(file.fileno(), MARK) == _digest(file.read())
    return None


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """A lock on the folder itself leaves no file, and ends with its process."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_DIRECTORY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _swap(drafts: dict[Path, Path]) -> None:
    """Every old file leaves before a new one arrives, so that not even a kill can mix them."""
    old = {x: drafts[x].with_suffix(".old") for x in drafts if len(drafts) > 1 and x.exists()}
    with ExitStack() as undo:
        for source, destination in [*old.items(), *((new, x) for x, new in drafts.items())]:
            if len(drafts) > 1:
                undo.callback(_move_back, source, destination)
            source.replace(destination)
        undo.pop_all()
    for path in old.values():
        path.unlink()


def _move_back(source: Path, destination: Path) -> None:
    if not source.exists():
        destination.replace(source)


def _obstacle(path: Path, sources: list[Path]) -> str | None:
    if path.exists():
        if not path.is_file():
            return "it is a folder" if path.is_dir() else "it is not a regular file"
        if any(source.exists() and path.samefile(source) for source in sources):
            return "it is one of the input files"
        if not os.access(path, os.W_OK):
            return "it is read-only"
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir():
        return f"{folder} is a file, not a folder"
    return None if os.access(folder, os.W_OK | os.X_OK) else f"{folder} is read-only"


def _refusal(path: Path, reason: str) -> InputError:
    return InputError(f"Cannot write {path}: {reason}. Choose another place with --out.")
