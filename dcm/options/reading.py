"""The options that say how a table is read, shared by Python and the command line."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol

from dcm.errors import InputError

Pair = tuple[float, float]
UNITS_PER_YEAR = {"days": 365.25, "weeks": 365.25 / 7, "months": 12.0, "years": 1.0}
OUTCOMES = ("gaussian", "student", "growing", "censored", "censored-growing", "binary", "ordinal")
_LISTS = ("features", "ignore", "log", "covariates", "event", "long", "keep_extremes")


class Named(Protocol):
    """An outcome from outside the package, whose feature is read as continuous."""

    @property
    def name(self) -> str: ...


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a table of visits.

    Parameters
    ----------
    id
        Column of subject ids. Default: one with a usual name, such as id or subject. Where sites
        reuse ids, give both columns: site,id.
    time
        Column of visit ages, times or dates. Default: one with a usual name, such as age or time.
    features
        Columns to model. Default: the numeric columns that change from visit to visit.
    ignore
        Columns to leave unread.
    ranges
        Best and worst value, of every feature or by name. Default: estimated.
    missing
        Codes that stand for a missing value; NAME=CODE applies to one column.
    log
        Skewed, positive features to model on a log scale.
    outcome
        How features are observed, all or by name: gaussian, student, growing (noise that grows
        with the level), censored, censored-growing, binary or ordinal. Default: chosen from each
        feature's values.
    covariates
        Columns, numeric or categorical, whose effects are estimated. They may change from visit to
        visit. CEP*male adds an interaction.
    event
        The columns TIMECOL,STATUSCOL: the time of an event or of censoring, counted as the visits'
        times are, and a status that is 0 if censored and otherwise names the cause.
    censored
        The statuses that mean censored. Default: 0, or a word such as alive.
    birth_date
        Column of birth dates, when visits are dated.
    entry_age
        Column of ages at entry in years, when visits are dated or counted from entry.
    time_unit
        Unit of the time since entry: days, weeks, months or years.
    long
        The columns NAME,VALUE of a table with one row per measurement.
    wide
        The table has one row per subject, and the number in each column's name is its time.
    keep_extremes
        Columns whose extreme values are real, and not typing errors or missing codes.
    encoding
        Encoding of a text file, such as cp1252. Default: UTF-8, or UTF-16 if it is marked so.
    decimal
        Decimal mark, a point or a comma. Needed only where the numbers leave it open.
    date_format
        Form of the dates, such as %d/%m/%Y. Needed only where the dates leave it open.
    sheet
        Sheet of a workbook. Default: the one that holds visits.
    """

    id: str | None = None
    time: str | None = None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    ranges: Pair | Mapping[str | None, Pair] | None = None
    missing: Sequence[str | float] = ()
    log: Sequence[str] = ()
    outcome: str | Named | Mapping[str | None, str | Named] | None = None
    covariates: Sequence[str] = ()
    event: Sequence[str] = ()
    censored: Sequence[str] = ()
    birth_date: str | None = None
    entry_age: str | None = None
    time_unit: str | None = None
    long: Sequence[str] = ()
    wide: bool = False
    keep_extremes: Sequence[str] = ()
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        """Check every option, and store lists as tuples and `ranges` and `outcome` as dicts."""
        for option, value in vars(self).copy().items():
            flag = "--" + option.replace("_", "-")
            if option == "ranges":
                value = _ranges(value)
            elif option == "outcome":
                value = _outcomes(value)
            elif option == "missing":
                value = _codes(value)
            elif option == "censored":
                value = _names(",".join(map(str, _listed(value))), flag)
            elif option in _LISTS:
                value = _names(value, flag)
            elif option == "id" and isinstance(value, list | tuple):
                value = ",".join(_names(value, flag))
            elif option == "wide":
                if not isinstance(value, bool):
                    raise InputError(f"{flag} is True or False, not {value!r}.")
            elif not isinstance(value, str | None):
                raise InputError(f"{flag} takes text, not {value!r}.")
            object.__setattr__(self, option, value)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.time_unit not in (None, *UNITS_PER_YEAR):
            units = ", ".join(UNITS_PER_YEAR)
            raise InputError(f"--time-unit is one of {units}, not {self.time_unit!r}.")
        if len(self.long) not in (0, 2):
            raise InputError("--long takes two columns, as in --long NAME,VALUE.")
        if len(self.event) not in (0, 2):
            raise InputError("--event takes two columns, as in --event TIMECOL,STATUSCOL.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {self.encoding} is unknown. Try cp1252.") from None
        if self.birth_date and self.entry_age:
            raise InputError("Give --birth-date for dated visits or --entry-age, but not both.")


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _names(value: Any, flag: str) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else _listed(value)
    if isinstance(value, set | frozenset):
        names.sort(key=str)  # a set's order differs from run to run
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{flag} takes column names, not {value!r}.")
    return tuple(name.strip() for name in names if name.strip())


def _codes(value: Any) -> tuple[str, ...]:
    codes = _listed(value)
    if isinstance(value, Mapping) or not all(isinstance(code, str | Real) for code in codes):
        raise InputError(f"--missing takes numbers or text, such as -4 or MMSE=99, not {value!r}.")
    return tuple(str(code).strip() for code in codes)


def _outcomes(value: Any) -> dict[str, str | Named] | None:
    if value is None:
        return None
    outcomes = {}
    for name, outcome in (value if isinstance(value, Mapping) else {"": value}).items():
        if isinstance(outcome, str):
            outcome = outcome.strip().lower()
            known = outcome in OUTCOMES
        else:
            known = isinstance(getattr(outcome, "name", None), str)
        if not (known and isinstance(name, str | None)):
            raise InputError(
                f"The outcome of {name or 'the features'} is one of {', '.join(OUTCOMES)}, as in "
                f"--outcome MMSE=censored, not {outcome!r}."
            )
        outcomes[name or ""] = outcome
    return outcomes


def _ranges(value: Any) -> dict[str, Pair] | None:
    if value is None:
        return None
    ranges = {}
    for name, pair in (value if isinstance(value, Mapping) else {"": value}).items():
        ends = _listed(pair)
        finite = all(isinstance(end, Real) and math.isfinite(end) for end in ends)
        if not (isinstance(name, str | None) and finite and len(ends) == len(set(ends)) == 2):
            raise InputError(
                f"The range of {name or 'the features'} must be two different numbers, best then "
                f"worst, as in --range MMSE=30:0, not {pair!r}."
            )
        ranges[name or ""] = (float(ends[0]), float(ends[1]))
    return ranges
