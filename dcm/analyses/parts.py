"""The parts beyond the papers' model: their estimates in the user's units, and in words."""

import numpy as np

from dcm.analyses.fitted import Fitted
from dcm.core.effects import ONSET, XI
from dcm.core.kalman import FEWEST_DEGREES, TYPICAL_PACE, Law
from dcm.core.likelihood import Subtype
from dcm.outcomes import LOGITS_PER_DEVIATE, LOGITS_PER_RANGE


def part_estimates(fitted: Fitted, subtype: Subtype) -> dict[str, np.ndarray]:
    """Features are the last axis. An ordinal feature's are in logits."""
    features, parameters, found = fitted.schema.features, fitted.parameters, {}
    is_ordinal = np.array([bool(feature.levels) for feature in features])
    spans = np.array([np.diff(f.transform([f.best, f.worst]))[0] for f in features])
    spans = np.where(is_ordinal, LOGITS_PER_RANGE * np.sign(spans), spans)
    effects, terms = parameters.regression[0].T * spans, fitted.schema.terms
    if effects.size and terms:
        found["effect_on_level"] = effects[: len(terms)] / np.c_[[term.scale for term in terms]]
    if not parameters.residual.size:
        return found
    law = Law._make(parameters.residual[0].T)
    level, drift, pace, _, persistence, first_drift, first_noise = np.exp(law)
    noise = np.exp(subtype.noise[:, 0]) * np.abs(spans)
    whole = np.where(is_ordinal, LOGITS_PER_DEVIATE, noise) / np.sqrt(1 + level**2 + drift**2)
    noise = np.where(fitted.likelihood.residuals.is_gaussian, noise, whole)  # type: ignore[attr-defined]
    by_part = {
        "level": {"level_std": level * noise},
        "drift": {"drift_std": drift * noise, "drift_time": persistence * fitted.record.unit},
        "spread": {"noise_degrees": FEWEST_DEGREES + 1 / law.log_scale_variance / 2},
        "paces": {"pace_std": TYPICAL_PACE * pace},
        "skew": {"skew_tau": parameters.skew[0, 0, ONSET], "skew_xi": parameters.skew[0, 0, XI]},
        "shape": {"asymmetry": parameters.asymmetry[0, :, 0]},
        "entry": {
            "entry_change": effects[len(terms) :].sum(0),
            "entry_drift_ratio": first_drift,
            "entry_noise_ratio": first_noise,
        },
    }
    return found | {k: x for part in fitted.parts for k, x in by_part.get(part, {}).items()}
