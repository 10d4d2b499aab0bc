"""Plan a trial by simulation."""

__lazy_modules__ = [
    "dcm.analyses.estimates",
    "dcm.analyses.fitted",
    "dcm.analyses.power",
    "dcm.analyses.screening",
    "dcm.analyses.show",
    "dcm.core.curves",
    "dcm.inference.panel",
    "dcm.inference.points",
]

import math
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcm.analyses.fitted import Fitted
from dcm.analyses.model import Model, load
from dcm.analyses.power import Summaries, arm_sizes, changes, rejections, slopes
from dcm.analyses.screening import Pool, screen, within_bounds
from dcm.analyses.show import time_unit
from dcm.core.curves import Points
from dcm.errors import InputError
from dcm.inference.panel import Panel
from dcm.inference.points import observe_visits
from dcm.options.fitting import check_choice, split
from dcm.options.protocol import MOST_SUBJECTS, Protocol
from dcm.runtime.progress import note, report, watch
from dcm.tables import Schema
from dcm.tables.wording import counted, listed

HEADINGS = {
    "false_positives": "false pos.",
    "placebo_change": "placebo",
    "treated_change": "treated",
    "change_sd": "SD",
    "completers": "complete",
}
LEGEND = (
    "Predictions use the screening visits alone. False pos. is the rejection rate with no effect. "
    "Placebo and treated are the endpoint's mean change over the trial; SD and complete are on "
    "placebo. The model is taken as true, so allow for its uncertainty."
)
FEWEST_ANALYSED = 100
AMPLE_POWER = 0.995  # where a power curve ends
SUBJECTS_PER_PIECE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Trial:
    table: pd.DataFrame  # one row for each way of enrolling
    curves: pd.DataFrame  # the power of each at every sample size
    protocol: Protocol  # with its defaults filled in
    schema: Schema
    unit: str  # of time, in the plural

    def __repr__(self) -> str:
        share, change = "{:.1%}".format, "{:.3g}".format
        formats = dict.fromkeys(("subjects", "screened"), "{:,}".format)
        formats |= dict.fromkeys(("power", "false_positives", "completers"), share)
        shown = pd.DataFrame(
            {x: self.table[x].map(formats.get(x, change)) for x in self.table.columns[1:]}
        )
        shown = shown.set_axis(list(self.table.enrol)).rename(columns=HEADINGS)
        paragraphs = [
            textwrap.fill(text, 100) for text in (self._design(), self._finding(), LEGEND)
        ]
        return "\n\n".join([*paragraphs[:2], shown.to_string(), paragraphs[2]])

    def _design(self) -> str:
        protocol = self.protocol
        logs = {feature.name for feature in self.schema.features if feature.log}
        endpoint = listed("log " * (name in logs) + name for name in protocol.endpoint)
        if len(protocol.endpoint) > 1:
            endpoint = f"the mean of {endpoint}, each from 0 (best) to 1 (worst)"
        criteria = [_criterion(name, *ends) for name, ends in (protocol.entry or {}).items()]
        screening = counted(protocol.screening, "screening visit")
        return (
            f"A treatment that slows the disease by {100 * protocol.slowing:g}%, against placebo, "
            f"in two equal arms. Visits at {listed(f'{t:.4g}' for t in protocol.schedule)}, in "
            f"{self.unit}; {protocol.dropout:.0%} drop out at random. Entry: "
            f"{listed(criteria) or 'no criteria'}, with {screening}. The test is two-sided at "
            f"{protocol.alpha:g}, on the {protocol.analysis} of {endpoint}."
        )

    def _finding(self) -> str:
        protocol, first = self.protocol, self.table.iloc[0]
        size = f"{first.subjects:,} subjects ({first.subjects // 2:,} an arm)"
        if protocol.subjects or first.power < protocol.power:
            short = "" if protocol.subjects else f"No size gives {protocol.power:.0%} power. "
            return f"{short}Enrolling {first.enrol}, {size} give {first.power:.0%} power."
        return (
            f"Enrolling {first.enrol}, {protocol.power:.0%} power takes {size}, out of "
            f"{first.screened:,} screened."
        )


def _criterion(name: str, low: Any, high: Any) -> str:
    return name + f" from {low:g}" * math.isfinite(low) + f" up to {high:g}" * math.isfinite(high)


def trial(model: Model | str | Path, **options: Any) -> Trial:
    """The sample size or power of a trial, for a treatment that slows the disease clock.

    Takes the options of `dcm.options.protocol.Protocol`, such as
    `trial(model, slowing=0.3, endpoint="MMSE", duration=2, entry={"MMSE": (20, 26)})`.
    """
    model = load(model)
    schema, protocol = model.record.schema, _settled(model, *split(options, Protocol))

    covariates = [term.name for term in schema.terms]
    for name in protocol.entry or {}:
        check_choice("entry's name", name, [schema.time, *schema.names, *covariates])
    unit = f"{unit}s" if (unit := time_unit(model.fitted)) else f"units of {schema.time}"
    with watch():
        return Trial(*simulate_trials(model.fitted, protocol), protocol, schema, unit)


def _settled(model: Model, protocol: Protocol) -> Protocol:
    """With the endpoint and the schedule filled in."""
    design, schema = model.record.design, model.record.schema
    for name in protocol.endpoint:
        check_choice("endpoint", name, model.features)
    duration = protocol.duration or float(f"{max(design.visits - 1, 1) * design.interval:.2g}")
    schedule = protocol.schedule or np.linspace(0, duration, protocol.visits or 5).tolist()
    if schedule[-1] > (schema.last_time or np.inf) - (schema.first_time or 0):
        note(
            [f"The trial outlasts all the fitted visits. Its times are in units of {schema.time}."]
        )
    endpoint = protocol.endpoint or model.features[:1]
    return replace(protocol, endpoint=endpoint, schedule=schedule, duration=None, visits=None)


def simulate_trials(fitted: Fitted, protocol: Protocol) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One row for each way of enrolling, and the power of each at every size."""
    rng = np.random.default_rng(protocol.seed)
    endpoint = [fitted.schema.names.index(name) for name in protocol.endpoint]
    pool, rows, curves = screen(rng, fitted, protocol, endpoint), [], []
    values, attended = _follow(rng, fitted, protocol, pool, endpoint)
    for name, enrolled in _strategies(pool, protocol.enrich).items():
        report(f"Simulating trials: {name}")
        needed = attended[:, enrolled, -1 if protocol.analysis == "change" else 1]
        if needed.sum(1).min() < FEWEST_ANALYSED:
            note([f"Too few simulated subjects can be analysed when enrolling {name}."])
            continue
        control, treated = _summarise(protocol, values[:, enrolled], attended[:, enrolled])
        curve = _power_curve(rng, protocol, control, treated)
        curve.insert(1, "screened", np.ceil(curve.subjects * pool.screened / enrolled.sum()))
        curve.insert(0, "enrol", name)
        curves.append(curve.astype({"screened": int}))
        completed = values[0, enrolled][attended[0, enrolled, -1]]
        rows.append(
            _chosen(curves[-1], protocol)
            | {"placebo_change": control.mean, "treated_change": treated.mean}
            | {"change_sd": _spread(control), "completers": len(completed) / enrolled.sum()}
        )
    if not rows:
        raise InputError("Almost no one stays in the trial. Use a shorter --duration.")
    return pd.DataFrame(rows), pd.concat(curves, ignore_index=True)


def _strategies(pool: Pool, share: float) -> dict[str, np.ndarray]:
    """Who is enrolled. Each rule sees the screening visits alone."""
    n, c = pool.membership.shape
    found = {"everyone eligible": np.full(n, True)}
    if share < 1:
        fastest = pool.foreseen >= np.quantile(pool.foreseen, 1 - share)
        found[f"predicted fastest {share:.0%}"] = fastest
    for j in range(c) if c > 1 else ():
        found[f"predicted subtype {j + 1}"] = pool.membership.argmax(1) == j
    return found


def _follow(
    rng: np.random.Generator, fitted: Fitted, protocol: Protocol, pool: Pool, endpoint: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's endpoint and attendance (2, n, visits), on placebo and on the treatment.

    The two share their noise, which makes the pools' difference precise. A trial uses only one.
    """
    people, n = pool.people, len(pool.start)
    schedule = np.array(protocol.schedule) / fitted.record.unit
    times = pool.start[:, None] + np.array([1, 1 - protocol.slowing])[:, None, None] * schedule
    stays = rng.random((n, 1)) <= (1 - protocol.dropout) ** (schedule / schedule[-1])
    attended = np.stack([stays, stays])
    if people.event_time is not None and fitted.record.design.terminal:
        attended[..., 1:] &= times[..., 1:] <= people.event_time[:, None]

    values = np.empty(times.shape)
    for rows in np.array_split(np.arange(n), 1 + n // SUBJECTS_PER_PIECE):
        shares = rng.uniform(1e-12, 1, (times[0, rows].size, len(fitted.schema.features)))
        subject = np.arange(len(rows)).repeat(len(schedule))
        visits = fitted.completed(
            Panel(subject, times[0, rows].ravel(), shares, None, pool.covariates[rows])
        )
        for arm, own in zip(values, times, strict=True):
            points = Points.at(people.subtype[rows, None], people.effects[rows, None], own[rows])
            seen = observe_visits(fitted.likelihood, fitted.subtypes, visits, points, shares)
            arm[rows] = _endpoint(fitted, seen, endpoint).reshape(len(rows), -1)
    return values, attended


def _endpoint(fitted: Fitted, values: np.ndarray, endpoint: list[int]) -> np.ndarray:
    """One feature in its own units or their log, or the mean of several on the unit scale."""
    values, feature = (
        within_bounds(fitted, values)[:, endpoint],
        fitted.schema.features[endpoint[0]],
    )
    return values.mean(1) if len(endpoint) > 1 else feature.transform(feature.from_unit(values))


def _summarise(protocol: Protocol, values: np.ndarray, attended: np.ndarray) -> list[Summaries]:
    """The arms are pooled, as a blinded analysis would pool them to choose its weights."""
    both = np.concatenate(values), np.concatenate(attended)
    is_change = protocol.analysis == "change"
    pooled = changes(*both) if is_change else slopes(*both, np.array(protocol.schedule))
    return list(map(pooled.take, np.arange(len(pooled.value)).reshape(2, -1)))


def _spread(arm: Summaries) -> float:
    return float(np.sqrt(Summaries((arm.value - arm.mean) ** 2, arm.weight).mean))


def _power_curve(
    rng: np.random.Generator, protocol: Protocol, control: Summaries, treated: Summaries
) -> pd.DataFrame:
    asked, rows = (protocol.subjects or 6) // 2, []
    most = min(MOST_SUBJECTS, 2 * (protocol.subjects or MOST_SUBJECTS))
    sizes = np.union1d(arm_sizes(most // 2), [asked])
    rates = rejections(rng, control, treated, sizes, protocol.trials, protocol.alpha)
    for size, (power, false_positives) in zip(sizes, rates, strict=True):
        rows.append((2 * size, power, false_positives))
        if power >= AMPLE_POWER and size >= asked:
            break
    return pd.DataFrame(rows, columns=["subjects", "power", "false_positives"])


def _chosen(curve: pd.DataFrame, protocol: Protocol) -> dict[Any, Any]:
    """The size that was asked for, or else the least that has the power, or else the largest."""
    is_met = (
        curve.subjects == protocol.subjects if protocol.subjects else curve.power >= protocol.power
    )
    return curve.iloc[is_met.argmax() if is_met.any() else -1].to_dict()
