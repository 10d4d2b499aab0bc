"""Turn the dataclasses of options into flags, so that each is defined once."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Annotated, Any

from cyclopts import Parameter

from dcm.errors import InputError

Command = Callable[..., None]
REPEATED = {"ranges": "--range", "missing": "--missing", "outcome": "--outcome"}


def with_options(*groups: type, without: Iterable[str] = ()) -> Callable[[Command], Command]:
    """Offer the fields of each group as flags, which reach the command's `**options` if given."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = list(signature.parameters.values())[:-1]
        taken = {*without, *signature.parameters}
        for group in groups:
            text = inspect.getdoc(group) or ""
            command.__doc__ = (inspect.getdoc(command) or "") + "\n" + text.partition("-----\n")[2]
            for field in (field for field in fields(group) if field.name not in taken):
                kind, default = _kind(field.name, field.type), field.default
                flag = Parameter(
                    REPEATED.get(field.name),
                    group=group.__name__,
                    negative=(),
                    allow_leading_hyphen=field.name in REPEATED,
                    show_default=bool(default),
                )
                annotation = Annotated[kind, flag]  # type: ignore[valid-type]
                parameters.append(
                    inspect.Parameter(
                        field.name,
                        inspect.Parameter.KEYWORD_ONLY,
                        default=default or None,
                        annotation=annotation,
                    )
                )

        def parsed(*arguments: Any, **options: Any) -> None:
            command(*arguments, **{name: _parse(name, x) for name, x in options.items()})

        parsed.__name__, parsed.__doc__ = command.__name__, command.__doc__
        parsed.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        parsed.__annotations__ = {p.name: p.annotation for p in parameters}
        return parsed

    return decorate


def _kind(name: str, annotation: Any) -> Any:
    if name in REPEATED:
        return list[str]
    return next((kind for kind in (bool, int, float) if annotation in (kind, kind | None)), str)


def _parse(name: str, value: Any) -> Any:
    if name not in ("ranges", "outcome"):
        return value
    named = {}
    for text in value:
        feature, _, setting = text.rpartition("=")
        if feature in named:
            raise InputError(f"{REPEATED[name]} is given twice for {feature or 'all features'}.")
        named[feature] = _range(text, setting) if name == "ranges" else setting
    return named


def _range(text: str, ends: str) -> tuple[float, float]:
    try:
        best, worst = map(float, ends.split(":"))
    except ValueError:
        raise InputError(f"--range is [NAME=]BEST:WORST, as in MMSE=30:0, not {text!r}.") from None
    return best, worst
