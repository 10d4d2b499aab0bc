"""What a model says of each subject, and of a cohort as a whole."""

import numpy as np
import pandas as pd

from dcm.analyses.fitted import Fitted
from dcm.inference.posterior import Posterior
from dcm.tables import Visits


def effect_names(n_sources: int) -> list[str]:
    return ["tau", "xi", *(f"source_{j + 1}" for j in range(n_sources))]


def relative(fitted: Fitted, subtype: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """(tau, xi, sources), in the user's time and relative to each subject's subtype."""
    return (effects - fitted.typical[subtype]) * effect_units(fitted)


def effect_units(fitted: Fitted) -> np.ndarray:
    return np.r_[fitted.record.unit, np.ones(1 + fitted.parameters.n_sources)]


def subjects_table(fitted: Fitted, visits: Visits, posterior: Posterior) -> pd.DataFrame:
    posterior = posterior.own
    rows, likeliest = np.arange(len(visits.ids)), posterior.membership.argmax(1)
    means = relative(fitted, likeliest, posterior.mean[rows, likeliest])
    sds = posterior.sd[rows, likeliest] * effect_units(fitted)
    columns = {"id": visits.ids, "subtype": likeliest + 1}
    columns |= {f"p_subtype_{c + 1}": shares for c, shares in enumerate(posterior.membership.T)}
    for name, mean, sd in zip(effect_names(means.shape[1] - 2), means.T, sds.T, strict=True):
        columns |= {name: mean, f"{name}_sd": sd}
    return pd.DataFrame(columns)


def log_likelihood(visits: Visits, posterior: Posterior) -> dict[str, float]:
    """In the data's units. Sums are sorted, so that the subjects' order shows in no digit."""
    return {
        "log_likelihood": float(np.sort(posterior.log_likelihood + visits.log_jacobian).sum()),
        "log_likelihood_se": float(np.sqrt(np.sort(posterior.variance).sum())),
    }
