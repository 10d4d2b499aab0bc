"""The options of thresholds and of trials, shared by Python and the command line."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

from dcm.errors import InputError
from dcm.options.fitting import check_choice, check_number

MOST_SUBJECTS, MOST_VISITS = 200_000, 100


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """A trial with two equal arms. Times are in the unit of the model's clock.

    Parameters
    ----------
    slowing
        Share by which the treatment slows the disease clock, from 0 to 1.
    endpoint
        Feature to analyse, or several to average over their ranges. Default: the first.
    duration
        Time from randomisation to the last visit. Default: the fitted cohort's mean follow-up.
    visits
        Evenly spaced visits, with the one at randomisation. Default: 5.
    schedule
        Times of the visits, as in 0,0.5,1,2, in place of duration and visits.
    dropout
        Share of subjects who leave before the last visit, at random and at a steady rate.
    entry
        Entry criteria at the last screening visit: the lowest and highest value of a feature, a
        covariate or the age.
    screening
        Number of screening visits. The last is on the day of randomisation.
    screening_interval
        Time between screening visits. Default: that between the fitted cohort's visits.
    enrich
        Share of eligible subjects to enrol by predicted progression.
    analysis
        slope compares rates of change, weighted as in a mixed model. change compares the change
        from randomisation to the last visit, in those who complete the trial.
    subjects
        Subjects in both arms together, to find the power. Default: find how many give --power.
    power
        Power to aim for.
    alpha
        Level of the two-sided test.
    trials
        Number of simulated trials.
    seed
        Seed of the random draws.
    """

    slowing: float = 0.3
    endpoint: Sequence[str] = ()
    duration: float | None = None
    visits: int | None = None
    schedule: Sequence[float] = ()
    dropout: float = 0.0
    entry: Mapping[str, tuple[float | None, float | None]] | None = None
    screening: int = 1
    screening_interval: float | None = None
    enrich: float = 0.5
    analysis: str = "slope"
    subjects: int | None = None
    power: float = 0.8
    alpha: float = 0.05
    trials: int = 4000
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("analysis", self.analysis, ("slope", "change"))
        for name, least, most, kind in (
            ("slowing", 0, 1, Real),
            ("duration", 1e-9, 1e15, Real),
            ("visits", 2, MOST_VISITS, Integral),
            ("dropout", 0, 0.95, Real),
            ("screening", 1, 10, Integral),
            ("screening_interval", 1e-9, 1e15, Real),
            ("enrich", 0.02, 1, Real),
            ("subjects", 6, MOST_SUBJECTS, Integral),
            ("power", 0.5, 0.99, Real),
            ("alpha", 1e-6, 0.4, Real),
            ("trials", 100, 100_000, Integral),
            ("seed", 0, 2**63, Integral),
        ):
            if (value := getattr(self, name)) is not None or getattr(Protocol, name) is not None:
                check_number(name.replace("_", "-"), value, least, most, kind)
        if self.subjects and self.subjects % 2:
            raise InputError(f"The arms are equal, so --subjects is even, not {self.subjects}.")
        object.__setattr__(self, "endpoint", tuple(dict.fromkeys(_items(self.endpoint))))
        object.__setattr__(self, "schedule", _schedule(self.schedule))
        object.__setattr__(self, "entry", _entry(self.entry))
        if self.schedule and (self.duration or self.visits):
            raise InputError("--schedule gives every visit. Leave out --duration and --visits.")


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return list(value) if hasattr(value, "__iter__") else [value] * (value is not None)


def _schedule(given: Any) -> tuple[float, ...]:
    try:
        times = tuple(map(float, _items(given)))
    except (TypeError, ValueError):
        times = (math.nan,)
    rises = all(a < b < 1e15 for a, b in pairwise(times))
    if times and not (times[0] == 0 and 2 <= len(times) <= MOST_VISITS and rises):
        raise InputError(
            f"--schedule is 2 to {MOST_VISITS} rising times from 0, as in 0,0.5,1,2, not {given!r}."
        )
    return times


def _entry(given: Any) -> dict[str, tuple[float, float]]:
    refusal = InputError(
        "--entry is NAME=LOW:HIGH with the lower end first, and in Python a dict such as "
        f"{{'MMSE': (20, 26), 'age': (60, None)}}, not {given!r}."
    )
    try:
        entry = {
            name: (
                float(-math.inf if low is None else low),
                float(math.inf if high is None else high),
            )
            for name, (low, high) in (given or {}).items()
        }
    except (AttributeError, TypeError, ValueError):
        raise refusal from None
    if not all(low <= high for low, high in entry.values()):
        raise refusal
    return entry


def read_thresholds(given: Any, names: Sequence[str]) -> list[tuple[int, float]]:
    """The feature and value of each threshold, from a dict of one or several values by name."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"thresholds is a dict such as {{'MMSE': 24}}, not {given!r}.")
    found = []
    for name, values in (given or {}).items():
        check_choice("threshold's feature", name, names)
        for value in _items(values):
            try:
                number = float(value)
            except (TypeError, ValueError):
                number = math.nan
            if not math.isfinite(number):
                raise InputError(f"--threshold is NAME=NUMBER, as in MMSE=24, not {name}={value}.")
            found.append((names.index(name), number))
    return list(dict.fromkeys(found))
