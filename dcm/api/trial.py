"""Plan a trial by simulation."""

import math
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcm.api.model import Model, load
from dcm.options.fitting import check_choice, split
from dcm.options.protocol import Protocol
from dcm.runtime.progress import note, watch
from dcm.tables import Schema
from dcm.tables.wording import counted, listed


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


def _criterion(name: str, low: Any, high: Any) -> str:
    return name + f" from {low:g}" * math.isfinite(low) + f" up to {high:g}" * math.isfinite(high)


def trial(model: Model | str | Path, **options: Any) -> Trial:
    """The sample size or power of a trial, for a treatment that slows the disease clock.

    Takes the options of `dcm.options.protocol.Protocol`, such as
    `trial(model, slowing=0.3, endpoint="MMSE", duration=2, entry={"MMSE": (20, 26)})`.
    """
    model = load(model)
    schema, protocol = model.record.schema, _settled(model, *split(options, Protocol))
    from dcm.results.description import time_unit
    from dcm.results.papers import term_name
    from dcm.results.trial import simulate_trials

    covariates = [term_name(term.column, term.level) for term in schema.terms]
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
