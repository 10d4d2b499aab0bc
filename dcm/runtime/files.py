"""Write results so that a failed or interrupted run leaves the earlier ones whole."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from dcm.errors import InputError


def check_writable(paths: Iterable[Path], inputs: Iterable[object] = ()) -> None:
    """Refuse destinations that cannot be written or that are inputs. Creates nothing.

    Inputs that are not paths, such as DataFrames, are ignored.
    """
    sources = [Path(source) for source in inputs if isinstance(source, str | os.PathLike)]
    for path in paths:
        try:
            obstacle = _obstacle(path.resolve(), sources)
        except (OSError, RuntimeError, ValueError) as error:
            obstacle = str(error)
        if obstacle:
            raise _refusal(path, obstacle)


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write each text as UTF-8. No file is replaced until all of them are on disk."""
    check_writable(contents)
    drafts: dict[Path, Path] = {}
    try:
        for path, text in contents.items():
            target = path.resolve()  # write through a link, as a shell would
            target.parent.mkdir(parents=True, exist_ok=True)
            drafts[target] = target.with_name(f".dcm-{os.urandom(8).hex()}.tmp")
            with drafts[target].open("xb") as draft:
                if target.exists():  # results that were made private stay private
                    drafts[target].chmod(target.stat().st_mode)
                draft.write(text.encode() if isinstance(text, str) else text)
                draft.flush()
                os.fsync(draft.fileno())
        for path, finished in drafts.items():
            finished.replace(path)
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from error
    finally:
        for leftover in drafts.values():
            leftover.unlink(missing_ok=True)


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
