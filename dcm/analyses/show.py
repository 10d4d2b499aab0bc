"""A model in words and small tables."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from dcm.analyses.estimates import estimates
from dcm.analyses.fitted import Fitted
from dcm.core.curves import Points, incidence
from dcm.core.effects import ONSET
from dcm.options.fitting import name_of
from dcm.options.reading import UNITS_PER_YEAR
from dcm.tables.wording import counted, listed

REACH = 8  # how far from t0 a curve is followed, in the cohort's spreads of time
N_TIMES = 161
MOST_ROWS, MOST_IN_ORDER = 20, 5
ADULT_AGES = (30, 110)  # a mean age in this span is taken to be in years


def course(fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """The core's times (c, t) around each t0, and the typical curves (c, t, d) on 0-1."""
    typical = fitted.typical[:, None]
    times = typical[..., ONSET] + np.sinh(np.linspace(-1, 1, N_TIMES) * np.arcsinh(2 * REACH)) / 2
    return times, fitted.curves(np.arange(len(typical))[:, None], typical, times)


def crossing(times: np.ndarray, curves: np.ndarray, level: np.ndarray | float) -> np.ndarray:
    """When each curve (t, d) first reaches its level; NaN if it does not cross it.

    It is read off curves that are already drawn, where `crossing_stage` would be compiled.
    """
    above = curves >= level
    after, columns = np.maximum(above.argmax(0), 1), np.arange(curves.shape[1])
    low, high = curves[after - 1, columns], curves[after, columns]
    part = (level - low) / np.maximum(high - low, 1e-300)
    found = times[after - 1] + np.clip(part, 0, 1) * (times[after] - times[after - 1])
    return np.where(above.any(0) & ~above[0], found, np.nan)


def time_unit(fitted: Fitted) -> str | None:
    """In the singular, where the clock's name or its origin tells it."""
    schema, words = fitted.schema, re.findall("[a-z]+", fitted.schema.time.lower())
    if schema.birth_date or schema.entry_age:
        return "year"
    for unit in (plural[:-1] for plural in UNITS_PER_YEAR):
        if any(word.endswith((unit, unit + "s")) for word in words):
            return unit
    return (
        "year" if "age" in words and ADULT_AGES[0] < fitted.record.origin < ADULT_AGES[1] else None
    )


def duration(fitted: Fitted, length: float, digits: int = 3) -> str:
    unit, text = time_unit(fitted), rounded(length, digits)
    plural = "s" * (text != "1")
    return f"{text} {unit}{plural}" if unit else f"{text} unit{plural} of {fitted.schema.time}"


def moment(fitted: Fitted, time: float | np.ndarray) -> str:
    """'age 71.5', or '3 years' on a clock that is named for its unit."""
    clock = fitted.schema.time
    return (
        f"{rounded(time)} {clock}"
        if clock.lower() in UNITS_PER_YEAR
        else f"{clock} {rounded(time)}"
    )


def rounded(value: float | np.ndarray, digits: int = 3) -> str:
    return np.format_float_positional(
        float(value), max(digits, len(f"{abs(value):.0f}")), False, False, "-"
    )


def feature_tables(fitted: Fitted, subtypes: list[dict[str, np.ndarray]]) -> list[pd.DataFrame]:
    """For each subtype, its typical subject's features, in the order in which they change."""
    schema, middle, tables = fitted.schema, N_TIMES // 2, []
    halfway = schema.from_unit(np.full(len(schema.features), 0.5))
    per = time_unit(fitted) or f"unit of {schema.time}"
    for times, curves, own in zip(*course(fitted), subtypes, strict=True):
        values, ages = fitted.from_unit(curves), fitted.to_user(times)
        table = pd.DataFrame(
            {
                "at t0": values[middle],
                f"change per {per}": np.gradient(values, ages, axis=0)[middle],
                "mid-range": halfway,
                "reached at": crossing(ages, curves, 0.5),
                "noise": np.where(own["noise_std"] > 0, own["noise_std"], np.nan),
            },
            schema.names,
        )
        tables.append(table.sort_values("reached at", kind="stable"))
    return tables


def order_sentence(fitted: Fitted, table: pd.DataFrame) -> str:
    reached = table["reached at"].dropna()
    if reached.empty:
        return "No feature passes the middle of its range."
    (name, time), *rest = reached.items()
    then = listed((f"{name} at {rounded(time)}" for name, time in rest), most=MOST_IN_ORDER)
    text = f"The typical subject reaches mid-range in {name} at {moment(fitted, time)}"
    text += f", then in {then}." if rest else "."
    first, last = fitted.schema.first_time, fitted.schema.last_time
    if first is not None and last is not None and not reached.between(first, last).all():
        text += f" The visits span {rounded(first)} to {rounded(last)}; the rest is extrapolated."
    return text


def spread_sentence(fitted: Fitted, own: dict[str, np.ndarray]) -> str:
    pace, lag = np.exp(1.96 * own["sigma_xi"]), 1.96 * float(own["sigma_tau"])
    return (
        f"95% of subjects are within {duration(fitted, lag, 2)} of the typical "
        f"onset (t0, {moment(fitted, own['t0'])}), and progress at "
        f"{rounded(1 / pace, 2)} to {rounded(pace, 2)} times the typical pace."
    )


def covariate_sentences(fitted: Fitted, own: dict[str, np.ndarray], is_first: bool) -> list[str]:
    sentences = []
    for j, term in enumerate(fitted.schema.terms):
        shift, pace = own["effect_on_tau"][j], np.exp(own["effect_on_xi"][j])
        who = f"For each unit of {term.column}"
        if term.level is not None:
            who = f"With {term.name} rather than {term.reference}"
        elif (low := term.lower_code) is not None:
            who = f"With {term.column}={low + 1} rather than {low}"
        parts = [
            f"onset is {duration(fitted, abs(shift), 2)} {'later' if shift > 0 else 'earlier'}",
            f"progression is {rounded(100 * abs(pace - 1), 2)}% "
            + ("faster" if pace > 1 else "slower"),
        ] * bool(shift)
        if "effect_on_level" in own:
            parts += by_feature(fitted, own["effect_on_level"][j], "{} is shifted by {}")
        if not is_first:
            odds = rounded(np.exp(own["effect_on_log_odds"][j]))
            parts.append(f"the odds of this subtype against subtype 1 are multiplied by {odds}")
        sentences.append(f"{who}, {listed(parts, most=12)}.")
    return sentences


def by_feature(fitted: Fitted, amounts: np.ndarray, form: str = "{1} in {0}") -> list[str]:
    """The first features' amounts, which for some are in logits or on the log scale."""
    names = (
        ("the logit of " if f.levels else "log " * f.log) + f.name for f in fitted.schema.features
    )
    pairs = list(zip(names, amounts, strict=True))[:MOST_IN_ORDER]
    return [form.format(name, rounded(amount, 2)) for name, amount in pairs]


def part_sentences(fitted: Fitted, own: dict[str, np.ndarray]) -> list[str]:
    """What the model found besides the course."""

    def each(name: str) -> str:
        return listed(by_feature(fitted, own[name]), len(own[name]), MOST_IN_ORDER)

    def entry() -> str:
        ways = np.array([feature.direction for feature in fitted.schema.features])
        better = listed(
            np.array(fitted.schema.names)[ways * own["entry_change"] < -own["noise_std"]]
        )
        gains = f" That is an improvement in {better}, as from practice, placebo or recovery."
        text = f"After entry, and apart from the course, values change by {each('entry_change')}."
        return text + gains * bool(better)

    def dropout() -> str:
        way = "worse" if sum(fitted.record.dropout[1:]) > 0 else "better"
        return f"Subjects with {way} values leave sooner, so forecasts are for those still seen."

    sentences = {
        "dropout": dropout,
        "spread": lambda: "Some subjects are noisier than others.",
        "level": lambda: f"Subjects differ in level for life, with an SD of {each('level_std')}.",
        "drift": lambda: (
            f"Departures from a subject's curve persist for about "
            f"{duration(fitted, float(np.median(own['drift_time'])), 2)}, with an SD of "
            f"{each('drift_std')}."
        ),
        "entry": entry,
        "paces": lambda: "Within a subject, each feature has a pace somewhat of its own.",
        "skew": lambda: (
            f"Onsets have a longer tail on the {'late' if own['skew_tau'] > 0 else 'early'} side, "
            f"and paces on the {'fast' if own['skew_xi'] > 0 else 'slow'} side."
        ),
        "shape": lambda: (
            f"Curves are steeper {'after' if own['asymmetry'].sum() > 0 else 'before'} mid-range "
            "than on its other side, on the whole."
        ),
        "transform": lambda: (
            "A step is not worth the same all along a scale, so each is transformed."
        ),
    }
    return [sentences[part]() for part in fitted.parts]


def typical_risks(fitted: Fitted, times: np.ndarray) -> np.ndarray:
    """The typical subjects' chances (c, t, e) of each cause, if free of events at `times[0]`."""
    typical, clock = fitted.typical[:, None], fitted.to_core(times)
    points = Points.at(np.arange(len(typical))[:, None], typical, np.full_like(clock, clock[0]))
    waits = np.tile(clock - clock[0], len(typical))
    chances = fitted.evaluate(incidence, points, waits)
    return chances.reshape(len(typical), len(times), -1)


def event_sentences(fitted: Fitted, c: int) -> list[str]:
    """Over the cohort's mean follow-up and over twice that, from its mean entry."""
    event, design = fitted.schema.event, fitted.record.design
    if not event:
        return []
    wait = float(f"{design.visits * design.interval:.1g}")
    risks = typical_risks(fitted, design.first_mean + wait * np.arange(3))[c]
    return [
        f"From {moment(fitted, design.first_mean)}, the typical subject's risk of "
        f"{event.status}={cause} is {soon:.0%} within {duration(fitted, wait)}, and {late:.0%} "
        f"within {rounded(2 * wait)}."
        for cause, (_, soon, late) in zip(event.causes, risks.T, strict=True)
    ]


class Account(NamedTuple):
    """One subtype, in words and figures."""

    title: str  # empty if there is only one
    sentences: list[str]
    table: pd.DataFrame


def accounts(fitted: Fitted) -> list[Account]:
    subtypes = estimates(fitted)
    tables = feature_tables(fitted, subtypes)
    return [
        Account(
            f"Subtype {c + 1}, {fitted.shares[c]:.0%} of subjects" * (len(fitted.weights) > 1),
            [
                order_sentence(fitted, table),
                spread_sentence(fitted, own),
                *covariate_sentences(fitted, own, c == 0),
                *event_sentences(fitted, c),
                *part_sentences(fitted, own) * (c == len(tables) - 1),
            ],
            table,
        )
        for c, (own, table) in enumerate(zip(subtypes, tables, strict=True))
    ]


def headline(fitted: Fitted) -> str:
    n_subtypes, n_sources = fitted.parameters.n_subtypes, fitted.parameters.n_sources
    return (
        f"A {name_of(fitted.record.geometry)} model of {listed(fitted.schema.names)}, with "
        f"{counted(n_subtypes, 'subtype')} and {counted(n_sources, 'source')}."
    )


def in_words(fitted: Fitted) -> str:
    blocks = [headline(fitted)]
    for title, sentences, table in accounts(fitted):
        shown = table.to_string(float_format=rounded, na_rep="-", max_rows=MOST_ROWS)
        blocks.append("\n".join([*[f"{title}."] * bool(title), *sentences, "", shown]))
    return "\n\n".join(blocks)
