"""A model in the papers' parameters and the user's units."""

from typing import Any

import numpy as np
from jax import Array

from dcm.analyses.fitted import Fitted
from dcm.analyses.parts import part_estimates
from dcm.core.effects import ONSET, SOURCES, STAGE, XI
from dcm.core.likelihood import Likelihood, Subtype
from dcm.core.transform import untransform
from dcm.options.fitting import name_of
from dcm.outcomes import Gaussian
from dcm.runtime.compiler import compiled


def tangent(likelihood: Likelihood, subtype: Subtype) -> tuple[Array, Array]:
    """The typical subject's scores at t0 (d,), and their derivatives by z (d, m)."""
    z = subtype.prior.mean[:1].at[:, STAGE].set(0)
    scores, _, by_z = likelihood.jacobians(subtype, z, z[:, STAGE])
    return scores[0], by_z[0]


def asymptotes(fitted: Fitted) -> np.ndarray:
    """Best and worst (2, d), in the user's units."""
    ends = np.array([[0.0], [1.0]]) + np.zeros(len(fitted.schema.features))
    if (has_ends := fitted.likelihood.residuals.has_ends).any():
        ends[:, has_ends] += fitted.parameters.form[0, has_ends, :2].T
    if "transform" in fitted.parts:
        ends = compiled(untransform)(fitted.parameters.transform[0].T, ends)
    return fitted.schema.from_unit(ends)


def estimates(fitted: Fitted) -> list[dict[str, np.ndarray]]:
    """Each subtype's parameters. A subject with the cohort's mean covariates is the reference."""
    schema, geometry, unit = fitted.schema, fitted.likelihood.geometry, fitted.record.unit
    widths = np.array([np.ptp(f.transform([f.best, f.worst])) for f in schema.features])
    noisy = np.array([outcome.n_noise > 0 for outcome in fitted.likelihood.outcomes])
    found = []
    for weight, subtype in zip(fitted.weights, fitted.subtypes.unstack(), strict=True):
        scores, by_z = compiled(tangent)(fitted.likelihood, subtype)
        by_z, prior = by_z * geometry.slope(scores)[:, None], subtype.prior
        own = {
            "weight": weight,
            "t0": fitted.to_user(prior.mean[0, ONSET]),
            "p0": geometry.link(scores),
            "v0": by_z[:, STAGE] * np.exp(prior.mean[0, XI]) / unit,
            "mixing_matrix": by_z[:, SOURCES],
            "sigma_tau": np.exp(prior.log_sigma[ONSET]) * unit,
            "sigma_xi": np.exp(prior.log_sigma[XI]),
            "noise_std": np.exp(subtype.noise[:, 0]) * widths * noisy,
        }
        if fitted.parameters.noise.shape[2] > 1:
            own["noise_ratio"] = np.exp(2 * subtype.noise[:, 1])
        if schema.terms:
            scales = np.array([term.scale for term in schema.terms])
            odds = subtype.log_weight - fitted.subtypes.log_weight[0]
            own["effect_on_tau"] = prior.mean[1:, ONSET] * unit / scales
            own["effect_on_xi"] = prior.mean[1:, XI] / scales
            own["effect_on_sources"] = prior.mean[1:, SOURCES] / scales[:, None]
            own["effect_on_log_odds"] = odds[1:] / scales
        if schema.event:
            own["log_cumulative_hazard"] = prior.hazard[:, 0]
            own["hazard_slope"] = np.exp(prior.hazard[:, 1]) / unit
            own["hazard_bend"] = np.exp(prior.hazard[:, 2]) * unit
            own["hazard_xi"], own["hazard_sources"] = prior.hazard[:, 3], prior.hazard[:, 4:]
        found.append(own | part_estimates(fitted, subtype))
    return found


def thresholds(fitted: Fitted) -> dict[str, np.ndarray]:
    """Of each ordinal feature, on the logit scale."""
    found = {}
    for feature, form in zip(fitted.schema.features, fitted.parameters.form[0], strict=True):
        if len(feature.levels) > 2:
            edges = np.r_[0, np.cumsum(np.exp(form[: len(feature.levels) - 2]))]
            found[feature.name] = edges - edges[-1] / 2
    return found


def document(fitted: Fitted) -> dict[str, Any]:
    """What `dcm show --json` prints."""
    schema, (best, worst) = fitted.schema, asymptotes(fitted).tolist()
    found: dict[str, Any] = {"features": schema.names, "best": best, "worst": worst}
    found["geometry"] = name_of(fitted.record.geometry)
    found["subtypes"] = [
        {name: np.asarray(value).tolist() for name, value in own.items()}
        for own in estimates(fitted)
    ]
    outcomes = {
        feature.name: {
            "outcome": feature.outcome,
            "log": feature.log,
            "floor": feature.floor,
            "ceiling": feature.ceiling,
            "levels": list(feature.levels),
        }
        for feature, outcome in zip(schema.features, fitted.likelihood.outcomes, strict=True)
        if feature.log or outcome not in (Gaussian(True), Gaussian(False))
    }
    more = {
        "allowed": fitted.parts,
        "outcomes": outcomes,
        "thresholds": {name: edges.tolist() for name, edges in thresholds(fitted).items()},
        "covariates": [term.name for term in schema.terms],
        "causes": list(schema.event.causes) if schema.event else [],
    }
    return found | {name: value for name, value in more.items() if value}
