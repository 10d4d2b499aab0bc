"""Pieces of messages, and the quote that keeps text from being a spreadsheet formula."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import SupportsInt

_FORMULA = r"'*[=+\-@\t\r]"
ESCAPED = f"^'({_FORMULA})"


def listed(items: Iterable[object], total: int | None = None, most: int = 8) -> str:
    """'a, b and c', cut short with a count. With `total`, only the items shown are consumed."""
    if total is None:
        items = list(items)
        total = len(items)
    shown = [str(item) for item in islice(items, most)]
    if total > most:
        shown.append(f"{total - most:,} more")
    return " and ".join(x for x in (", ".join(shown[:-1]), *shown[-1:]) if x)


def counted(count: SupportsInt, noun: str) -> str:
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"


def number(value: float) -> str:
    return f"{value:.10g}"


def option(flag: str, value: str) -> str:
    """An option as it can be typed in a shell."""
    return f"{flag} {value}" if re.fullmatch(r"[\w.,=:/+-]+", value) else f'{flag} "{value}"'


def if_real(names: str) -> str:
    return f"If the values are real, pass {option('--keep-extremes', names)}."


def escape(text: str) -> str:
    return "'" + text if re.match(_FORMULA, text) else text


def unescape(text: str) -> str:
    return re.sub(ESCAPED, r"\1", text)
