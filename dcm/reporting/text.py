"""The report's warnings and its methods paragraph."""

import platform
from collections.abc import Iterator
from dataclasses import fields
from importlib.metadata import version

import numpy as np

from dcm import __version__
from dcm.analyses.fitted import Fitted
from dcm.analyses.verdict import SURE
from dcm.options.fitting import Fitting, name_of
from dcm.reporting.evidence import Evidence
from dcm.tables.wording import counted, listed

MOST_UNSURE, MOST_SHRINKAGE, MOST_MISFIT = 0.25, 0.4, 2.5
FAR_RESIDUAL, MOST_FAR, FEWEST_FAR = 3.5, 0.005, 5  # a normal law has 0.05% of its mass there
PARTS = {
    "spread": "a noise scale for each subject and feature",
    "level": "a random intercept for each",
    "drift": "Ornstein-Uhlenbeck residuals",
    "entry": "an effect of the time since entry",
    "paces": "a random factor on each feature's change",
    "skew": "sinh-arcsinh skew of the onset and the pace",
    "shape": "an asymmetry of each curve",
    "transform": "a monotone spline transform of each feature",
    "dropout": "forecasts that are conditioned on staying, by a logistic model of dropout",
}
OUTCOMES = {
    "gaussian": "Gaussian noise",
    "student": "Student-t noise",
    "growing": "Gaussian noise that changes with the level",
    "censored": "noise censored at the bounds",
    "censored-growing": "censored noise that changes with the level",
    "binary": "a logistic model of two levels",
    "ordinal": "a cumulative logit model",
}


def warnings(evidence: Evidence) -> Iterator[str]:
    """The fit's own, and then those that the figures give."""
    fitted, names = evidence.fitted, np.array(evidence.fitted.schema.names)
    yield from fitted.record.history.get("notes", [])
    if not evidence.is_fitted_cohort:
        yield (
            "These are not the visits that dcm fitted the model to. The checks below show how "
            "well it carries over to them."
        )
    if (misfit := names[evidence.check.misfit > MOST_MISFIT]).size:
        yield (
            f"Simulated cohorts do not look like this one in {listed(misfit)}: see the predictive "
            "check. Subjects may drop out as they worsen, or the curves may need another "
            "--geometry or more --subtypes."
        )
    n_far = (np.abs(evidence.residuals) > FAR_RESIDUAL).sum(0)
    most = np.maximum(MOST_FAR * np.isfinite(evidence.residuals).sum(0), FEWEST_FAR)
    if (heavy := names[n_far > most]).size:
        yield (
            f"More values of {listed(heavy)} lie far from their curves than the noise explains. "
            "Check them, or fit with --outcome student."
        )
    if (unsure := (evidence.posterior.membership.max(1) < SURE).mean()) > MOST_UNSURE:
        yield (
            f"The subtype of {unsure:.0%} of subjects is uncertain, with a probability under "
            f"{SURE:.0%}. Use the probabilities rather than the labels."
        )
    for name, share in zip(("onset", "pace"), evidence.shrinkage, strict=False):
        if share > MOST_SHRINKAGE:
            yield (
                f"The visits say little about each subject's own {name} (shrinkage {share:.0%}), "
                "so do not rank subjects by it."
            )


def methods(fitted: Fitted) -> str:
    schema, history, settings = fitted.schema, fitted.record.history, fitted.record.settings
    n_subtypes, n_sources = fitted.parameters.n_subtypes, fitted.parameters.n_sources
    by_outcome: dict[str, list[str]] = {}
    for feature in schema.features:
        by_outcome.setdefault(feature.outcome, []).append(feature.name)
    effects = ["an onset (tau)", "a log pace (xi)"]
    effects += [f"{counted(n_sources, 'source')} of variation between features"] * bool(n_sources)
    sentences = [
        f"The model is a disease course map, a nonlinear mixed-effects model on the clock "
        f"{schema.time}, with the {name_of(fitted.record.geometry)} geometry. All features follow "
        "curves of one disease time. Each subject has their own Gaussian effects: "
        f"{listed(effects)}.",
        "Observations have "
        + "; ".join(f"{OUTCOMES.get(x, x)} for {listed(own)}" for x, own in by_outcome.items())
        + ".",
    ]
    if logged := [feature.name for feature in schema.features if feature.log]:
        sentences.append(f"A log scale was used for {listed(logged)}.")
    if n_subtypes > 1:
        sentences.append(f"The population is a mixture of {n_subtypes} subtypes.")
    if schema.terms:
        columns = listed(dict.fromkeys(term.column for term in schema.terms), most=50)
        sentences.append(f"The mean of the individual effects depends on {columns}.")
        sentences += ["So does each feature's level."] * bool(fitted.parameters.regression.size)
    if fitted.parts:
        sentences.append(f"The model also has {listed(PARTS[x] for x in fitted.parts)}.")
    if schema.event:
        sentences.append(
            f"The time to {schema.event.status} was modelled jointly, with a hazard for each cause "
            "that depends on the disease time and the individual effects"
            + (", allowing for left truncation." if fitted.truncated else ".")
        )
    sentences.append("Missing values were left out of the likelihood, as missing at random.")
    if not history:
        return " ".join([*sentences, "The model was imported, so how it was fitted is unknown."])
    verdict = "converged" if history["converged"] else "had not converged"
    sentences.append(
        f"Parameters were estimated by MCMC-SAEM (seed {settings['seed']}), which {verdict} after "
        f"{counted(history['n_iterations'], 'iteration')}."
    )
    if len(history["selection"]) > 1:
        sentences.append(
            f"BIC chose among {len(history['selection'])} models with different numbers of "
            "subtypes or sources, with the marginal likelihood from importance sampling."
        )
    return " ".join(sentences)


def settings(fitted: Fitted) -> str:
    """The options of the fit that are not at their defaults."""
    defaults = {field.name: field.default for field in fields(Fitting)}
    given = {
        name.replace("_", "-"): ",".join(map(str, x)) if isinstance(x, list | tuple) else x
        for name, x in fitted.record.settings.items()
        if x not in (defaults.get(name), [], None)
    }
    return " ".join(f"--{name}" if x is True else f"--{name} {x}" for name, x in given.items())


def versions() -> str:
    others = (f"{name} {version(name)}" for name in ("jax", "numpy", "pandas", "matplotlib"))
    return ", ".join([f"dcm {__version__}", f"Python {platform.python_version()}", *others])
