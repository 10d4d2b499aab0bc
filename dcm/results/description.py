"""A model in words and small tables."""

import numpy as np
import pandas as pd

from dcm.results.fitted import Fitted
from dcm.results.papers import estimates, term_name
from dcm.tables.wording import counted, listed

REACH = 8  # how far from t0 a curve is followed, in the cohort's spreads of time
N_TIMES = 161
MOST_ROWS = 20


def course(fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """The core's times (c, t) around each t0, and the typical curves (c, t, d) on the unit scale."""
    typical = fitted.parameters.mean[:, None, 0]
    times = typical[..., 0] + np.sinh(np.linspace(-1, 1, N_TIMES) * np.arcsinh(2 * REACH)) / 2
    return times, fitted.curves(np.arange(len(typical))[:, None], typical, times)


def crossing(times: np.ndarray, curves: np.ndarray, level: np.ndarray | float) -> np.ndarray:
    """When each curve (t, d) first reaches its level; NaN if it does not cross it."""
    above = curves >= level
    after, columns = np.maximum(above.argmax(0), 1), np.arange(curves.shape[1])
    low, high = curves[after - 1, columns], curves[after, columns]
    part = (level - low) / np.maximum(high - low, 1e-300)
    found = times[after - 1] + np.clip(part, 0, 1) * (times[after] - times[after - 1])
    return np.where(above.any(0) & ~above[0], found, np.nan)


def feature_tables(fitted: Fitted) -> list[pd.DataFrame]:
    """For each subtype, its typical subject's features, in the order in which they change."""
    schema, middle, tables = fitted.schema, N_TIMES // 2, []
    halfway = schema.from_unit(np.full(len(schema.features), 0.5))
    for times, curves, own in zip(*course(fitted), estimates(fitted), strict=True):
        values, ages = fitted.from_unit(curves), fitted.to_user(times)
        table = pd.DataFrame(
            {
                "at t0": values[middle],
                "change per unit": np.gradient(values, ages, axis=0)[middle],
                "mid-range": halfway,
                "reached at": crossing(ages, curves, 0.5),
                "noise": np.where(own["noise_std"] > 0, own["noise_std"], np.nan),
            },
            schema.names,
        )
        tables.append(table.sort_values("reached at", kind="stable"))
    return tables


def rounded(value: float, digits: int = 3) -> str:
    return np.format_float_positional(
        value, max(digits, len(f"{abs(value):.0f}")), False, False, "-"
    )


def covariate_sentences(fitted: Fitted, own: dict[str, np.ndarray], is_first: bool) -> list[str]:
    sentences = []
    unit = (
        "years"
        if fitted.schema.time.lower().startswith("age") and fitted.record.origin < 130
        else f"units of {fitted.schema.time}"
    )
    for j, term in enumerate(fitted.schema.terms):
        shift, pace = own["effect_on_tau"][j], np.exp(own["effect_on_xi"][j])
        who = f"Each unit of {term.column}"
        if term.level is not None:
            who = f"{term_name(term.column, term.level)}, against {term.reference}"
        parts = [
            f"onset {rounded(abs(shift))} {unit} {'later' if shift > 0 else 'earlier'}",
            f"{rounded(max(pace, 1 / pace))} times {'faster' if pace > 1 else 'slower'}",
        ]
        if not is_first:
            odds = rounded(np.exp(own["effect_on_log_odds"][j]))
            parts.append(f"odds ratio {odds} for this subtype against subtype 1")
        sentences.append(f"{who}: {', '.join(parts)}.")
    return sentences


def subtype_sentences(fitted: Fitted) -> list[list[str]]:
    schema, found = fitted.schema, []
    for c, own in enumerate(estimates(fitted)):
        title = f"Subtype {c + 1}, {own['weight']:.0%} of subjects." * (len(fitted.weights) > 1)
        spread = np.exp(1.96 * own["sigma_xi"])
        sentences = [
            f"{title} The typical subject passes the reference stage (t0) at {schema.time} "
            f"{rounded(own['t0'])}.".strip(),
            f"95% of subjects do so within {rounded(1.96 * own['sigma_tau'])} of that, at "
            f"{rounded(1 / spread, 2)} to {rounded(spread, 2)} times the typical pace.",
            *covariate_sentences(fitted, own, c == 0),
        ]
        for e, cause in enumerate(schema.event.causes if schema.event else ()):
            assert schema.event
            sentences.append(
                f"Around t0, the cumulative hazard of {schema.event.status}={cause} is "
                f"{rounded(np.exp(own['log_cumulative_hazard'][e]), 2)}, and doubles every "
                f"{rounded(np.log(2) / own['hazard_slope'][e], 2)} of the typical {schema.time}."
            )
        found.append(sentences)
    return found


def headline(fitted: Fitted) -> str:
    parameters = fitted.parameters
    return (
        f"A {fitted.likelihood.geometry.name} model of {listed(fitted.schema.names)}, with "
        f"{counted(parameters.n_subtypes, 'subtype')} and {counted(parameters.n_sources, 'source')}."
    )


def describe(fitted: Fitted) -> str:
    blocks = [headline(fitted)]
    for sentences, table in zip(subtype_sentences(fitted), feature_tables(fitted), strict=True):
        table = table.rename(
            columns={"change per unit": f"change per unit of {fitted.schema.time}"}
        )
        shown = table.to_string(float_format=rounded, na_rep="-", max_rows=MOST_ROWS)
        blocks.append("\n".join([*sentences, "", shown]))
    return "\n\n".join(blocks)
