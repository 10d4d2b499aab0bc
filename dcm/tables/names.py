"""Find columns by name, whatever their letter case, spacing and accents."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from dcm.errors import InputError
from dcm.tables.wording import listed, unescape

# Usual names, as patterns for `is_called`. In a tuple, the likeliest come first.
ID_NAMES = (
    "id",
    "subject|usubjid",
    "(subj|subject|patient|pat|participant|person|pt)(id|number|no|code)?|rid|eid",
    "recordid",
)
DATE_NAME = "(visit|exam|assessment)?date|dateof(visit|exam|assessment)"
TIME_NAMES = (
    "age",
    "time",
    "(visit)?age(atvisit)?(in)?(days?|weeks?|months?|years?|yrs?|y)?",
    "(visit)?time(in)?(days?|weeks?|months?|years?|yrs?|y)?",
    DATE_NAME,
    "(day|week|month|year)s?((since|from)(entry|baseline))?",
)
VISIT_NAME = "(visit|vis|wave|session|timepoint)(id|number|num|no|code|day|week|month|year)?"
BIRTH_NAME = "birth(date|day)?|dateofbirth|dob|born"


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Signs are kept, since CD4+ and CD4- are different things."""
    return re.sub(r"[\s_\u0300-\u036f]", "", unicodedata.normalize("NFKD", name).casefold())


@lru_cache(maxsize=4096)
def is_called(name: str, *patterns: str) -> bool:
    return re.fullmatch("|".join(patterns), re.sub(r"\W", "", fold(name))) is not None


def first_called(names: Iterable[str], *patterns: str) -> str | None:
    return next((name for name in names if is_called(name, *patterns)), None)


def tidy_header(cells: Iterable[object]) -> list[str]:
    """Column names without stray spaces. Blank ones are named as pandas names them."""
    names = [unescape(" ".join(str(cell).split())) for cell in cells]
    names = [name or f"Unnamed: {position}" for position, name in enumerate(names)]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Two columns are called {twice}. Rename or remove one of them.")
    return names


def match(wanted: str, names: Collection[str]) -> str | None:
    if wanted in names:
        return wanted
    alike = [name for name in names if fold(name) == fold(wanted)]
    if len(alike) > 1:
        raise InputError(f"{wanted} could be {listed(alike)}. Rename one, or spell it exactly.")
    return alike[0] if alike else None


def present(wanted: Iterable[str], names: Collection[str]) -> list[str]:
    return [found for name in wanted if (found := match(name, names))]


def require(wanted: str, names: Collection[str], flag: str, noun: str = "column") -> str:
    if found := match(wanted, names):
        return found
    guess = "".join(f" Did you mean {name}?" for name in get_close_matches(wanted, names, 1))
    raise InputError(
        f"{flag} names {wanted}, but there is no such {noun}.{guess} "
        f"The {noun}s are {listed(names, most=30) or 'none'}."
    )


def require_all(
    wanted: Sequence[str], names: Collection[str], flag: str, noun: str = "column"
) -> list[str]:
    found = [require(name, names, flag, noun) for name in wanted]
    if len(set(found)) < len(found):
        raise InputError(f"{flag} names {max(found, key=found.count)} twice. Name it once.")
    return found


def by_feature(given: Any, names: Collection[str], flag: str) -> dict[str, Any]:
    """An option's value for each feature that has one. The key "" stands for all of them."""
    named = dict(given or {})
    values = dict.fromkeys(names, named.pop("")) if "" in named else {}
    found = require_all(list(named), names, flag, "feature")
    return values | dict(zip(found, named.values(), strict=True))


@dataclass(frozen=True)
class Role:
    """A part that a column plays, and the ways to find that column."""

    flag: str
    noun: str
    usual: tuple[str, ...]
    given: str | None = None  # by the user
    remembered: tuple[str, ...] = ()  # by a model

    def candidates(self, names: Collection[str]) -> list[str]:
        """The columns that have the best claim."""
        for wanted in [self.given] if self.given else self.remembered:
            if found := [name for name in names if fold(name) == fold(wanted)]:
                return [wanted] if wanted in found else found
        for pattern in () if self.given else self.usual:
            if found := [name for name in names if is_called(name, pattern)]:
                return found
        return []

    def parts(self, names: Collection[str]) -> list[str]:
        """The columns of a name such as site,id, if the table has them all and not the whole."""
        whole = self.given or next(iter(self.remembered), "")
        found = [match(part, names) or "" for part in whole.split(",")]
        return found if all(found) and not match(whole, names) else []

    def find(self, names: Collection[str]) -> str:
        if self.given:
            return require(self.given, names, self.flag)
        if len(found := self.candidates(names)) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{listed(found)} could each hold {self.noun}. Choose with {self.flag}."
            )
        expected = f" (the model's is {self.remembered[0]})" if self.remembered else ""
        wide = " If each row holds all of a subject's visits, pass --wide." * (
            self.flag == "--time"
        )
        raise InputError(
            f"Found no column of {self.noun}{expected} among {listed(names, most=30) or 'none'}. "
            f"Name it with {self.flag}.{wide}"
        )
