"""Simulated cohorts as tables."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dcm.cohort import Cohort
from dcm.inference.simulation import People, draw_cohort
from dcm.results.fitted import Fitted
from dcm.results.subjects import effect_names, relative
from dcm.store import Design
from dcm.tables import Term, Visits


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
    """Independent columns, each with the fitted cohort's mean and spread."""
    covariates = np.empty((n, len(terms)))
    for column in dict.fromkeys(term.column for term in terms):
        own = [j for j, term in enumerate(terms) if term.column == column]
        centres, scale = np.array([terms[j].centre for j in own]), terms[own[0]].scale
        if terms[own[0]].level is not None or terms[own[0]].lower_code is not None:
            centres %= 1
            level = np.searchsorted(centres.cumsum(), rng.random(n))
            covariates[:, own] = (np.eye(len(own) + 1)[level, :-1] - centres) / scale
        else:
            covariates[:, own] = rng.standard_normal((n, 1))
    return covariates


def plan_visits(rng: np.random.Generator, fitted: Fitted, n: int, design: Design) -> Cohort:
    """Visit times that are unrelated to onset and subtype, as the likelihood assumes."""
    counts = 1 + rng.poisson(design.visits - 1, n)
    subject, starts = np.repeat(np.arange(n), counts), np.cumsum(counts) - counts
    elapsed = np.cumsum(design.interval * rng.uniform(0.6, 1.4, len(subject)))
    first = design.first_mean + design.first_sd * rng.standard_normal(n)
    times = first[subject] + elapsed - elapsed[starts][subject]
    times = times.round(3 - int(np.floor(np.log10(design.interval))))
    values = np.zeros((len(subject), len(fitted.schema.features)))
    covariates = draw_covariates(rng, fitted.schema.terms, n)
    return Cohort(
        subject, fitted.to_core(times), values, None, covariates, truncated=fitted.truncated
    )


def simulate(rng: np.random.Generator, fitted: Fitted, plan: Cohort) -> tuple[Visits, People]:
    terminal, schema = fitted.record.design.terminal, fitted.schema
    cohort, people = draw_cohort(rng, fitted.likelihood, fitted.subtypes, plan, terminal)
    values, side = cohort.values, np.zeros(cohort.values.shape, np.int8)
    for k, feature in enumerate(schema.features):
        for bound, outward, _ in feature.bounds:
            way, edge = outward * feature.direction, feature.to_unit(bound)
            past = way * (values[:, k] - edge) >= 0
            values[past, k], side[past, k] = edge, way
    width = len(str(cohort.n_subjects))
    visits = Visits(
        schema,
        pd.Index([f"S{i + 1:0{width}d}" for i in range(cohort.n_subjects)]),
        cohort.subject,
        fitted.to_user(cohort.times).round(10),
        values,
        side=side if any(feature.bounds for feature in schema.features) else None,
        covariates=cohort.subjects.design[:, 1:],
    )
    if cohort.events is not None:
        events = np.c_[fitted.to_user(cohort.events[:, 0]).round(10), cohort.events[:, 1]]
        visits = replace(visits, events=events)
    return visits, people


def true_effects(fitted: Fitted, visits: Visits, people: People) -> pd.DataFrame:
    """The columns that `subjects.csv` estimates, one row per visit."""
    effects = relative(fitted, people.subtype, people.effects)
    table = pd.DataFrame(effects[visits.subject], columns=effect_names(effects.shape[1] - 2))
    table.insert(0, "subtype", people.subtype[visits.subject] + 1)
    return table.add_prefix("true_")
