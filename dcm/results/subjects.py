"""What a model says of each subject, and of a cohort as a whole."""

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.inference.posterior import Posterior
from dcm.results.fitted import Fitted
from dcm.tables import Visits
from dcm.tables.wording import listed


def effect_names(n_sources: int) -> list[str]:
    return ["tau", "xi", *(f"source_{j + 1}" for j in range(n_sources))]


def relative(fitted: Fitted, subtype: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """(tau, xi, sources), in the user's time and relative to each subject's subtype."""
    return (effects - fitted.parameters.mean[subtype, 0]) * effect_units(fitted)


def effect_units(fitted: Fitted) -> np.ndarray:
    return np.r_[fitted.record.unit, np.ones(1 + fitted.parameters.n_sources)]


def check_finite(visits: Visits, posterior: Posterior) -> None:
    if (lost := ~np.isfinite(posterior.log_likelihood)).any():
        raise InputError(
            f"The model cannot account for the values of {listed(visits.ids[lost])}. Check their "
            "units and times."
        )


def subjects_table(fitted: Fitted, visits: Visits, posterior: Posterior) -> pd.DataFrame:
    check_finite(visits, posterior := posterior.basic)
    rows, likeliest = np.arange(len(visits.ids)), posterior.membership.argmax(1)
    means = relative(fitted, likeliest, posterior.mean[rows, likeliest])
    sds = posterior.sd[rows, likeliest] * effect_units(fitted)
    columns = {"id": visits.ids, "subtype": likeliest + 1}
    columns |= {f"p_subtype_{c + 1}": shares for c, shares in enumerate(posterior.membership.T)}
    for name, mean, sd in zip(effect_names(means.shape[1] - 2), means.T, sds.T, strict=True):
        columns |= {name: mean, f"{name}_sd": sd}
    return pd.DataFrame(columns)


def score(fitted: Fitted, visits: Visits, posterior: Posterior) -> dict[str, float]:
    """Sorted sums, so that the order of the subjects does not show in the last digit."""
    check_finite(visits, posterior)
    terms = posterior.log_likelihood + fitted.log_jacobian(visits)
    return {
        "log_likelihood": float(np.sort(terms).sum()),
        "log_likelihood_se": float(np.sqrt(np.sort(posterior.variance).sum())),
    }
