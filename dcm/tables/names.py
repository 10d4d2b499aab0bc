"""Find columns by name, whatever their letter case, spacing and accents."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

from dcm.errors import InputError
from dcm.tables.wording import listed, unescape


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Signs are kept, since CD4+ and CD4- are different things."""
    return re.sub(r"[\s_\u0300-\u036f]", "", unicodedata.normalize("NFKD", name).casefold())


def is_called(name: str, pattern: str) -> bool:
    return re.fullmatch(pattern, re.sub(r"\W", "", fold(name))) is not None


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


@dataclass(frozen=True)
class Role:
    """A part that one column plays, and the ways to find that column."""

    flag: str
    noun: str
    usual: tuple[str, ...]  # patterns of names, the likeliest first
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

    def find(self, names: Collection[str]) -> str:
        if self.given:
            return require(self.given, names, self.flag)
        found = self.candidates(names)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{listed(found)} could each hold {self.noun}. Choose with {self.flag}."
            )
        expected = f" (the model's is {self.remembered[0]})" if self.remembered else ""
        raise InputError(
            f"Found no column of {self.noun}{expected} among {listed(names, most=30) or 'none'}. "
            f"Name it with {self.flag}."
        )


ID = Role(
    "--id",
    "subject ids",
    (
        "id",
        "subject",
        "(u?subj|subject|patient|pat|participant|person|pt)(id|number|no|code)?|rid|eid",
    ),
)
DATE_NAME = "(visit|exam|assessment)?date|dateof(visit|exam|assessment)"
TIME = Role(
    "--time",
    "visit times",
    (
        "age",
        "time",
        "(visit)?age(atvisit)?(in)?(days?|weeks?|months?|years?|yrs?|y)?",
        "(visit)?time(in)?(days?|weeks?|months?|years?|yrs?|y)?",
        DATE_NAME,
        "(day|week|month|year)s?((since|from)(entry|baseline))?",
    ),
)
BIRTH = Role("--birth-date", "birth dates", ("birth(date|day)?|dateofbirth|dob|born",))
MEASURE = Role(
    "--long",
    "measurement names",
    (
        "(feature|variable|measure|measurement|test|parameter|(bio)?marker|item|outcome)(name)?|name",
    ),
)
VALUE = Role("--long", "measured values", ("value|result|score",))
