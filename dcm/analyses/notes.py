"""What is doubtful about a fit, in plain sentences."""

from itertools import combinations

import numpy as np

from dcm.analyses.fitted import Fitted
from dcm.core.clock import time_until
from dcm.core.effects import ONSET, STAGE, XI, to_z
from dcm.core.parameters import LEAST_NOISE
from dcm.inference.panel import Panel
from dcm.inference.posterior import Posterior
from dcm.options.fitting import AUTO_SOURCES, AUTO_SUBTYPES
from dcm.search.estimator import Estimate
from dcm.search.selection import Search
from dcm.tables.wording import listed

FEWEST_MEMBERS, LEAST_SHARE = 5, 0.005  # of a subtype that is not empty
LEAST_DIVERGENCE = 0.5  # Jeffreys divergence per subject; below it, an AUC is under 0.7
MOST_FOLLOW_UPS = 10  # in sigma_tau
LEAST_CHANGE = 0.75  # times the noise


def subtype_notes(posterior: Posterior) -> list[str]:
    membership, notes = posterior.membership, []
    sizes = np.minimum(
        membership.sum(0), np.bincount(membership.argmax(1), minlength=membership.shape[1])
    )
    is_empty = membership.sum(0) < max(FEWEST_MEMBERS, LEAST_SHARE * len(membership))
    for c in np.flatnonzero(is_empty) if len(sizes) > 1 else ():
        notes.append(
            f"Subtype {c + 1} is empty or nearly so ({sizes[c]:.0f} subjects). Fit fewer subtypes."
        )
    for a, b in combinations(np.flatnonzero(~is_empty), 2):
        log_ratio = posterior.log_joint[:, a] - posterior.log_joint[:, b]
        means = [np.average(log_ratio, weights=membership[:, c]) for c in (a, b)]
        if means[0] - means[1] < LEAST_DIVERGENCE:
            notes.append(
                f"Subtype {b + 1} is a duplicate of subtype {a + 1}: subjects cannot be told apart "
                "between them. Fit fewer subtypes."
            )
    return notes


def _span_notes(fitted: Fitted, panel: Panel) -> list[str]:
    """Onsets far apart are how the model accounts for features that hardly progress."""
    spans = panel.last_times - panel.times[panel.starts]
    sigma_tau = fitted.shares @ np.exp(fitted.parameters.log_sigma[:, ONSET])
    if (ratio := sigma_tau / spans[spans > 0].mean()) < MOST_FOLLOW_UPS:
        return []
    return [
        f"Subjects differ far more than they change: the spread of their onsets is {ratio:,.0f} "
        "times their mean follow-up. Onsets, paces and disease times are then long extrapolations, "
        "and mean little. Forecasts can still be checked with dcm backtest."
    ]


def feature_notes(fitted: Fitted, panel: Panel, posterior: Posterior) -> list[str]:
    """Compares each feature's change over the stages that the cohort covers with its noise."""
    names, changes, noises = np.array(fitted.schema.names), [], []
    for c, subtype in enumerate(fitted.subtypes.unstack()):
        effects, typical = posterior.mean[panel.subject, c], subtype.prior.mean[0]
        waits = time_until(0, typical[XI], to_z(effects, panel.times)[:, STAGE])
        weights = posterior.membership[panel.subject, c] + 1e-12
        ends = np.quantile(waits, [0.02, 0.98], method="inverted_cdf", weights=weights)
        early, late = fitted.curves(c, typical, typical[ONSET] + ends)
        noisy = [outcome.n_noise > 0 for outcome in fitted.likelihood.outcomes]
        noises.append(np.where(noisy, np.exp(subtype.noise[:, 0]), 0.1))
        changes.append((late - early) / noises[-1])
    notes = _span_notes(fitted, panel)
    if (flat := names[np.max(changes, 0) < LEAST_CHANGE]).size:
        verb = "do not progress: their" if len(flat) > 1 else "does not progress: its"
        notes.append(f"{listed(flat)} {verb} change over the whole course is less than the noise.")
    if (exact := names[np.min(noises, 0) < 3 * LEAST_NOISE]).size:
        notes.append(
            f"The noise of {listed(exact)} fell to almost nothing, so the likelihood and the "
            "intervals are unreliable. Look for a copied column, or for many equal values."
        )
    return notes


def search_notes(search: Search, best: Estimate) -> list[str]:
    c, notes = best.parameters.n_subtypes, []
    if not best.converged:
        notes.append(
            f"The fit has not converged after {len(best.trace):,} iterations: the likelihood was "
            "still rising. Allow more with --iterations, or fit fewer subtypes or sources."
        )
    singles = [x.bic for (subtypes, _), x in search.found.items() if subtypes == 1 and c > 1]
    if singles and min(singles) < best.bic:
        notes.append(
            f"One group has a better BIC than {c} subtypes, by {best.bic - min(singles):,.0f}: the "
            "data do not support them, and they may be duplicates of one course."
        )
    for name, counts, found, end in (
        ("sources", search.sources, best.n_sources, AUTO_SOURCES),
        ("subtypes", search.subtypes, c, AUTO_SUBTYPES),
    ):
        if counts.auto and found == end:
            notes.append(f"The search for {name} ends at {end}. Give a span to try more.")
    return notes
