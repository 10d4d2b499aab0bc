"""Models as JSON: ours, Leaspy's, and the papers' parameters. No file can run code."""

import json
from pathlib import Path
from typing import Any

from dcm.errors import InputError
from dcm.store.foreign import from_leaspy, from_papers
from dcm.store.record import Design, Record, from_document, to_document, to_json

__all__ = ["Design", "Record", "read_record", "to_document", "to_json"]
MOST_BYTES = 200_000_000


def read_record(source: str | Path | dict[str, Any]) -> Record:
    name = "The model" if isinstance(source, dict) else str(source)
    document = source if isinstance(source, dict) else _parse(Path(source))
    try:
        if not isinstance(document, dict):
            raise InputError("it holds no named fields")
        if "leaspy_version" in document:
            return from_leaspy(document)
        return from_papers(document) if "subtypes" in document else from_document(document)
    except InputError as error:
        raise InputError(f"{name} cannot be used: {error}.") from None


def _parse(path: Path) -> Any:
    try:
        if path.is_dir():
            path /= "model.json"
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is past the limit of {MOST_BYTES:,} bytes for a model.")
        text = path.read_text(encoding="utf-8-sig")
        return json.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        fields = text[: error.pos].split('":')
        where = f" in the field {fields[-2].rpartition(chr(34))[2][:60]}" if fields[1:] else ""
        raise InputError(
            f"{path} is not a whole model: the JSON breaks off on line {error.lineno}{where}. "
            "Use the model.json that dcm fit wrote, or fit again."
        ) from None
    except (UnicodeDecodeError, RecursionError):
        raise InputError(f"{path} is not a model. Use the model.json of a fit.") from None
