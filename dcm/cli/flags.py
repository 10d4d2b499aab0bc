"""Turn the options of the Python verbs into flags, so that each is defined once."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from cyclopts import Parameter, Token

from dcm.errors import InputError
from dcm.options.fitting import OBJECTS, Fitting

Command = Callable[..., None]


def _whole(_: type, tokens: Sequence[Token]) -> int:
    """Cyclopts would round."""
    text = tokens[0].value
    with suppress(ValueError):
        if text.isdecimal() or float(text).is_integer():
            return int(Decimal(text))
    raise InputError(f"{tokens[0].keyword} is a whole number, not {text!r}.")


Whole = Annotated[int, Parameter(converter=_whole)]


def _ends(text: str) -> tuple[float, float]:
    best, worst = map(float, text.split(":"))
    return best, worst


def _limits(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end else None for end in text.split(":"))
    return low, high


def _setting(text: str) -> Any:
    if "+" in (text := text.strip()) and not text[0].isdigit():
        return text.split("+")
    try:
        return json.loads({"none": "null"}.get(text.lower(), text.lower()))
    except ValueError:
        return text


def _settings(text: str) -> list[Any]:
    return list(map(_setting, text.split(",")))


def _slurm_setting(text: str) -> Any:
    """Whatever is not plainly a number or a switch reaches Slurm as it was typed."""
    is_plain = re.fullmatch(r"0|[1-9][0-9]*|[Tt]rue|[Ff]alse", text)
    return json.loads(text.lower()) if is_plain else text


class Named(NamedTuple):
    """A flag that is repeated to give what in Python is a dict."""

    flag: str
    form: str  # where NAME is in brackets, it may be left out
    parse: Callable[[str], Any] = str
    names_settings: bool = False  # and not columns, whose names may hold anything
    repeats: str = "(?!)"  # the names that may come again
    joint: str = ","  # between their values

    def read(self, texts: list[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for text in texts:
            if self.names_settings:
                name, _, value = text.partition("=")
                name = name.strip().replace("-", "_")
            else:
                name, _, value = text.rpartition("=")
            try:
                if not (value and (name or self.form.startswith("["))):
                    raise ValueError
                parsed = self.parse(value)
            except ValueError:
                raise InputError(f"{self.flag} is {self.form}, not {text!r}.") from None
            if name in found and not re.fullmatch(self.repeats, name):
                raise InputError(f"{self.flag} is given twice for {name or 'all features'}.")
            found[name] = f"{found[name]}{self.joint}{parsed}" if name in found else parsed
        return found


NAMED = {
    "ranges": Named("--range", "[NAME=]BEST:WORST, as in MMSE=30:0", _ends),
    "outcome": Named("--outcome", "[NAME=]OUTCOME, as in MMSE=censored"),
    "thresholds": Named("--threshold", "NAME=NUMBER, as in MMSE=24", repeats=".*"),
    "entry": Named("--entry", "NAME=LOW:HIGH, as in MMSE=20:26 or age=60:", _limits),
    "grid": Named(
        "--grid",
        "NAME=VALUES, as in subtypes=1,2,3 or share=none,noise+trajectory",
        _settings,
        names_settings=True,
    ),
    "sbatch": Named(
        "--sbatch",
        "NAME=VALUE, as in partition=cpu or time=60",
        _slurm_setting,
        names_settings=True,
        repeats="setup|teardown|srun_args",
        joint="\n",
    ),
}


def flag_of(name: str) -> str:
    return NAMED[name].flag if name in NAMED else "--" + name.replace("_", "-")


def with_options(*sources: Any, without: Iterable[str] = ()) -> Callable[[Command], Command]:
    """Offer the options of verbs and dataclasses as flags, which reach `**options` if given.

    An option is a parameter with a default. Its help is its entry in the docstring.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = dict(list(signature.parameters.items())[:-1])
        for source in sources:
            texts = dict(
                re.findall(r"^(\w+)\n((?:    .*\n?)+)", inspect.getdoc(source) or "", re.M)
            )
            group = source.__name__ if isinstance(source, type) else "Parameters"
            left_out = [*without, *(OBJECTS if source is Fitting else ())]
            for name, option in inspect.signature(source).parameters.items():
                if option.default is not option.empty and name not in left_out:
                    parameters.setdefault(name, _flag(option, texts.get(name, ""), group))

        def parsed(*arguments: Any, **options: Any) -> None:
            named = {name: NAMED[name].read(x) for name, x in options.items() if name in NAMED}
            command(*arguments, **options | named)

        parsed.__signature__ = signature.replace(parameters=[*parameters.values()])  # type: ignore[attr-defined]
        parsed.__annotations__ = {name: x.annotation for name, x in parameters.items()}
        return parsed

    return decorate


def _flag(option: inspect.Parameter, text: str, group: str) -> inspect.Parameter:
    name, is_repeated = option.name, option.name in (*NAMED, "missing")
    kind = next((x for x in (bool, int, float) if option.annotation in (x, x | None)), str)
    flag = Parameter(
        flag_of(name),
        help=" ".join(text.split())
        + (f" Repeat it for several: {NAMED[name].form}." if name in NAMED else ""),
        group=group,
        converter=_whole if kind is int else None,
        show_default=bool(option.default),
    )
    annotation = Annotated[list[str] if is_repeated else kind, flag]  # type: ignore
    return option.replace(
        kind=option.KEYWORD_ONLY, default=option.default or None, annotation=annotation
    )
