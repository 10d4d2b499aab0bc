"""Whether a cohort has distinct subtypes, and what sets them apart."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import stdtrit

from dcm.analyses.fitted import Fitted
from dcm.analyses.show import duration, moment, rounded
from dcm.inference.panel import Panel
from dcm.search.estimator import Estimate
from dcm.search.resamples import MOST_HALVED
from dcm.search.selection import Search
from dcm.search.separation import separated
from dcm.tables.wording import counted, listed

DISTINCT, CONTINUUM, UNDECIDED = "distinct subtypes", "a continuum", "too few data to tell"
ENOUGH_FOLLOWED = 150  # subjects with two visits, among whom well separated subtypes are found
SURE = 0.8  # a subject's probability of its subtype
MOST_DIFFERENCES = 3
FLAT = 0.15  # of the largest change in any subtype

Verdict = dict[str, Any]


def judge(
    search: Search, best: Estimate, fitted: Fitted, panel: Panel, membership: np.ndarray
) -> Verdict | None:
    """None if no mixture was fitted. `fitted` has resamples, unless its subtypes overlap."""
    if all(subtypes == 1 for subtypes, _ in search.found):
        return None  # before any BIC is asked for, which costs an integral over every subject
    c = best.parameters.n_subtypes
    by_bic = sorted(search.found.values(), key=lambda x: x.bic)
    single = next((x for x in by_bic if x.parameters.n_subtypes == 1), None)
    mixture = best if c > 1 else next(x for x in by_bic if x.parameters.n_subtypes > 1)
    if single and single.bic <= mixture.bic:
        return _unsupported(single, mixture, panel)
    apart = separated(membership, panel.n_values)
    if joined := [f"{a + 1} and {b + 1}" for a, b in combinations(range(c), 2) if not apart[a, b]]:
        return _verdict(
            CONTINUUM,
            f"No valley parts subtypes {'; '.join(joined)}. Each such pair cuts one group in two, "
            "so do not report them as subtypes. --subtypes auto counts the distinct ones.",
        )
    if c == 1:
        return _verdict(
            CONTINUUM,
            "A mixture fits better than one group, but no valley parts its components: subjects "
            "differ by degrees.",
        )
    found = differences(fitted, panel)
    sure = float((membership.max(1) >= SURE).mean())
    return _verdict(
        DISTINCT,
        *_in_words(fitted, panel, found),
        *_flat_subtypes(fitted, panel),
        f"{sure:.0%} of subjects have a subtype with a probability of {SURE:.0%} or more. About "
        f"{1 - membership.max(1).mean():.0%} are expected to be in the wrong one.",
    ) | {"differences": found}


def _verdict(kind: str, *sentences: str) -> Verdict:
    return {"kind": kind, "sentences": list(sentences)}


def _unsupported(single: Estimate, mixture: Estimate, panel: Panel) -> Verdict:
    if (followed := int((panel.counts > 1).sum())) < ENOUGH_FOLLOWED:
        return _verdict(
            UNDECIDED,
            f"One group fits as well as a mixture, but with {counted(followed, 'subject')} seen "
            "more than once, even well separated subtypes are often missed.",
        )
    gain = mixture.log_likelihood - single.log_likelihood
    if mixture.is_distinct and gain > mixture.n_parameters - single.n_parameters:
        return _verdict(
            UNDECIDED,
            "A mixture of separated groups fits better than one group, but not by enough for BIC.",
        )
    return _verdict(CONTINUUM, "One group fits as well as a mixture: subjects differ by degrees.")


def _window(panel: Panel) -> np.ndarray:
    """The cohort's mean follow-up around its mean visit, in the core's time."""
    spans = panel.last_times - panel.times[panel.starts]
    return np.sort(spans[spans > 0]).mean() * np.array([-0.5, 0, 0.5])


def _typical(fitted: Fitted, times: np.ndarray) -> np.ndarray:
    """(c, t, d) on the unit scale."""
    return fitted.curves(np.c_[: len(fitted.typical)], fitted.typical[:, None], times)


def differences(fitted: Fitted, panel: Panel) -> list[dict[str, Any]]:
    """Each subtype's largest from subtype 1: in a value, or in its change over the `_window`."""

    def contrasts(values: np.ndarray) -> np.ndarray:
        both = np.stack([values[:, 1], values[:, 2] - values[:, 0]], 1)
        return both[1:] - both[0]

    def in_units(model: Fitted) -> np.ndarray:
        return contrasts(model.from_unit(_typical(model, _window(panel))))

    if not (halves := np.array(list(map(in_units, fitted.resamples)))).size:
        return []
    variance = np.mean((halves[::2] - halves[1::2]) ** 2, 0) / 4
    margin = stdtrit(len(halves) // 2, 0.975) * np.sqrt(
        variance * min(1, MOST_HALVED / panel.n_subjects)
    )
    estimate, found = in_units(fitted), []
    sizes = np.abs(contrasts(_typical(fitted, _window(panel)))) * (np.abs(estimate) > margin)
    for c, own in enumerate(sizes):
        for flat in np.argsort(-own.ravel())[: min(MOST_DIFFERENCES, np.count_nonzero(own))]:
            at = c, *divmod(flat, own.shape[1])
            found.append(
                {
                    "subtype": c + 2,
                    "feature": fitted.schema.names[at[2]],
                    "measure": ("value", "change")[at[1]],
                    "estimate": float(estimate[at]),
                    "lower": float(estimate[at] - margin[at]),
                    "upper": float(estimate[at] + margin[at]),
                }
            )
    return found


def _in_words(fitted: Fitted, panel: Panel, found: list[dict[str, Any]]) -> Iterator[str]:
    span = duration(fitted, float(np.ptp(_window(panel))) * fitted.record.unit, 2)

    def phrase(row: dict[str, Any]) -> str:
        what = (
            row["feature"]
            if row["measure"] == "value"
            else f"its change in {row['feature']} over {span}"
        )
        low, high = sorted(abs(row[end]) for end in ("lower", "upper"))
        way = "higher" if row["estimate"] > 0 else "lower"
        return (
            f"{what} is {rounded(abs(row['estimate']), 2)} {way} (95% interval {rounded(low, 2)} "
            f"to {rounded(high, 2)})"
        )

    for c in dict.fromkeys(row["subtype"] for row in found):
        yield (
            f"At {moment(fitted, fitted.record.origin)}, in the typical subject of subtype {c} "
            f"against that of subtype 1, {listed(phrase(x) for x in found if x['subtype'] == c)}."
        )


def _flat_subtypes(fitted: Fitted, panel: Panel) -> Iterator[str]:
    ends = np.quantile(panel.times, [0.1, 0.9])
    changes = np.ptp(_typical(fitted, ends), axis=1).max(1)
    for c in np.flatnonzero(changes < FLAT * changes.max()):
        yield (
            f"Subtype {c + 1}, {fitted.shares[c]:.0%} of subjects, does not progress within the "
            "times observed, so its onsets and paces mean little."
        )
