"""Simulated cohorts as tables."""

from dataclasses import replace
from numbers import Integral

import jax
import numpy as np
import pandas as pd

from dcm.analyses.fitted import Fitted
from dcm.analyses.personalize import effect_names, relative
from dcm.core.cohort import take
from dcm.core.simulation import People, Variates, realise
from dcm.inference.panel import Panel
from dcm.options.fitting import check_number
from dcm.runtime.compiler import compiled
from dcm.store import Design
from dcm.tables import LIMITS, Feature, Term, Visits, to_frame, with_interactions


def simulated_table(
    fitted: Fitted,
    subjects: int,
    seed: int,
    visits: float | None,
    interval: float | None,
    effects: bool,
) -> pd.DataFrame:
    design = fitted.record.design
    design = replace(
        design,
        visits=design.visits if visits is None else visits,
        interval=design.interval if interval is None else interval,
    )
    check_number("seed", seed, 0, 2**63, Integral)
    check_number("visits", design.visits, 1, 10_000)
    check_number("interval", design.interval, 1e-9, 1e15)
    most = min(LIMITS["rows"], LIMITS["cells"] // len(fitted.schema.features)) // design.visits
    check_number("subjects", subjects, 1, most, Integral)

    rng = np.random.default_rng(seed)
    drawn, people = draw_visits(rng, fitted, plan_visits(rng, fitted, subjects, design))
    values = fitted.from_unit(drawn.values, Feature.possible)
    table = to_frame(replace(drawn, values=fitted.schema.to_unit(values)))
    return table.join(true_effects(fitted, drawn, people)) if effects else table


def design_of(visits: Visits) -> Design:
    """Rounded, so that it holds no subject's own times."""
    returns = visits.subject[1:] == visits.subject[:-1]
    first, waits = np.sort(visits.times[np.r_[True, ~returns]]), np.diff(visits.times)[returns]
    interval = float(f"{np.sort(waits).mean():.3g}")
    digits = 2 - int(np.floor(np.log10(interval)))
    terminal = (
        visits.events is None
        or not (
            (visits.times > visits.events[visits.subject, 0])
            & (visits.events[visits.subject, 1] > 0)
        ).any()
    )
    mean, sd = round(float(first.mean()), digits), round(float(first.std()), digits)
    return Design(mean, sd, round(len(visits.times) / len(first), 2), interval, bool(terminal))


def draw_covariates(rng: np.random.Generator, terms: tuple[Term, ...], n: int) -> np.ndarray:
    """Independent columns, each with the fitted cohort's mean and spread; and their products."""
    plain = [term.column for term in terms if not term.factors]
    covariates = np.empty((n, len(plain)))
    for column in dict.fromkeys(plain):
        own = [j for j, term in enumerate(terms) if term.column == column]
        centres, scale = np.array([terms[j].centre for j in own]), terms[own[0]].scale
        if terms[own[0]].level is not None or terms[own[0]].lower_code is not None:
            centres %= 1
            level = np.searchsorted(centres.cumsum(), rng.random(n))
            covariates[:, own] = (np.eye(len(own) + 1)[level, :-1] - centres) / scale
        else:
            covariates[:, own] = rng.standard_normal((n, 1))
    return with_interactions(terms, covariates)


def plan_visits(rng: np.random.Generator, fitted: Fitted, n: int, design: Design) -> Panel:
    """Visit times that are unrelated to onset and subtype, as the likelihood assumes."""
    counts = 1 + rng.poisson(design.visits - 1, n)
    subject, starts = np.repeat(np.arange(n), counts), np.cumsum(counts) - counts
    elapsed = np.cumsum(design.interval * rng.uniform(0.6, 1.4, len(subject)))
    first = design.first_mean + design.first_sd * rng.standard_normal(n)
    times = first[subject] + elapsed - elapsed[starts][subject]
    times = times.round(3 - int(np.floor(np.log10(design.interval))))
    values = np.zeros((len(subject), len(fitted.schema.features)))
    covariates = draw_covariates(rng, fitted.schema.terms, n)
    return Panel(subject, fitted.to_core(times), values, None, covariates, None, fitted.truncated)


def draw_panel(rng: np.random.Generator, fitted: Fitted, plan: Panel) -> tuple[Panel, People]:
    """The core's simulation, on variates from NumPy, which do not depend on the batches.

    Follow-up for events ends at the plan's event time, or else at its last visit.
    """
    (c, _, m), n, e = (
        fitted.parameters.mean.shape,
        plan.n_subjects,
        fitted.parameters.hazard.shape[1],
    )
    variates = Variates(
        rng.gumbel(size=(n, c)), rng.standard_normal((n, m)), rng.exponential(size=(n, e))
    )
    end = plan.last_times if plan.events is None else np.maximum(plan.last_times, plan.events[:, 0])
    shares = rng.uniform(1e-12, 1, plan.values.shape)
    ready, parts = (
        replace(plan, side=None, events=np.c_[end, 0 * end] if e else None),
        [],
    )
    for batch, slots, rows in fitted.completed(ready).pack().filled():
        key = (
            rng.integers(2**32, size=2, dtype=np.uint32)
            if plan.truncated
            else np.zeros(2, np.uint32)
        )
        given = batch, take(variates, slots), shares[rows], key
        drawn, people = compiled(realise)(fitted.likelihood, fitted.subtypes, *given)
        parts.append((drawn.values[rows >= 0], take(people, batch.present)))
    values, people = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    seen = (
        np.c_[np.minimum(people.event_time, end), people.cause * (people.event_time <= end)]
        if e
        else None
    )
    return replace(
        ready, values=np.where(np.isnan(plan.values), np.nan, values), events=seen
    ), people


def draw_visits(rng: np.random.Generator, fitted: Fitted, plan: Panel) -> tuple[Visits, People]:
    """As they would be recorded: censored at any bounds, and ending at a terminal event."""
    (panel, people), schema = draw_panel(rng, fitted, plan), fitted.schema
    values, side = panel.values, np.zeros(panel.values.shape, np.int8)
    for k, feature in enumerate(schema.features):
        for bound, outward, _ in feature.bounds:
            way, edge = outward * feature.direction, feature.to_unit(bound)
            past = way * (values[:, k] - edge) >= 0
            values[past, k], side[past, k] = edge, way
    width = len(str(panel.n_subjects))
    visits = Visits(
        schema,
        pd.Index([f"S{i + 1:0{width}d}" for i in range(panel.n_subjects)]),
        panel.subject,
        fitted.to_user(panel.times).round(10),
        values,
        side=side if any(feature.bounds for feature in schema.features) else None,
        covariates=panel.subjects.design[:, 1:],
        varying=panel.varying,
    )
    if panel.events is not None:
        events = np.c_[fitted.to_user(panel.events[:, 0]).round(10), panel.events[:, 1]]
        visits = replace(visits, events=events)
    if people.event_time is not None and fitted.record.design.terminal:
        visits = visits.keep(panel.times <= people.event_time[panel.subject])
    return visits, people


def true_effects(fitted: Fitted, visits: Visits, people: People) -> pd.DataFrame:
    """The columns that `subjects.csv` estimates, one row per visit."""
    effects = relative(fitted, people.subtype, people.effects)
    table = pd.DataFrame(effects[visits.subject], columns=effect_names(effects.shape[1] - 2))
    table.insert(0, "subtype", people.subtype[visits.subject] + 1)
    return table.add_prefix("true_")
