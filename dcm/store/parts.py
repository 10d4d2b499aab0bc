"""Geometries and outcomes in a model file: a name, and the fields that build the object again."""

import json
from dataclasses import asdict, fields
from typing import Any

from dcm.errors import InputError


def build(base: type, name: str, settings: dict[str, Any]) -> Any:
    """A subclass of that name: dcm's own, or else the one that was defined last."""
    kinds: list[type] = base.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    if not (named := [kind for kind in kinds if vars(kind).get("name") == name]):
        raise InputError(f"it uses {name!r}, which is unknown. Import the code that defines it")
    kind = max(named[::-1], key=lambda kind: kind.__module__.startswith("dcm."))
    return kind(**{k: tuple(x) if isinstance(x, list) else x for k, x in settings.items()})


def check_loadable(base: type, part: Any) -> None:
    """Refuse an object that would load as another."""
    hidden = vars(part).keys() - {field.name for field in fields(part)} - set(dir(type(part)))
    try:
        again = build(base, part.name, json.loads(json.dumps(asdict(part), allow_nan=False)))
    except (AttributeError, TypeError, ValueError):
        again = None
    if hidden or again != part:
        raise InputError(
            f"The model cannot be saved, since its {type(part).__name__} would not load as itself. "
            "Make that class a frozen dataclass of numbers and text, with a `name` of its own."
        )
