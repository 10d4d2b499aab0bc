"""Ask whether a model's subtypes are real."""

from dataclasses import asdict, dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcm.api.fit import bullets
from dcm.api.model import Model, load, resumable_refits
from dcm.errors import InputError
from dcm.options.fitting import MOST_SUBTYPES, check_number
from dcm.runtime.progress import watch
from dcm.tables import FEWEST_SUBJECTS, Data, Visits
from dcm.tables.wording import counted, listed

MOST_REPLICATES = 10_000
LEVEL = 0.05


@dataclass(frozen=True, repr=False)
class LikelihoodRatio:
    """The test of `subtypes` against one more."""

    subtypes: int
    statistic: float  # twice the gain in log-likelihood
    p_value: float
    simulated: list[float]  # the statistic in cohorts simulated with `subtypes`
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        fewer, more = counted(self.subtypes, "subtype"), self.subtypes + 1
        as_large = sum(x >= self.statistic for x in self.simulated)
        verdict = f"The data give no evidence of more than {fewer}."
        if self.p_value <= LEVEL:
            verdict = (
                f"A model with {fewer} does not account for these data. Skewed effects or a wrong "
                "curve shape would also give this result: see dcm compare and dcm stability."
            )
        elif not as_large:
            verdict = "Those are too few to tell."
        head = (
            f"{fewer} against {more}: likelihood ratio {self.statistic:,.1f}, p = "
            f"{self.p_value:.2g}.\nOf {counted(len(self.simulated), 'cohort')} simulated with "
            f"{fewer}, {as_large:,} gave a ratio as large.\n{verdict}"
        )
        return f"{head}\n\n{bullets(self.notes)}".strip()


def lrt(
    model: Model | Any,
    visits: Data,
    replicates: int = 99,
    stop_after: int = 10,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    quiet: bool = False,
    **options: Any,
) -> LikelihoodRatio:
    """The parametric bootstrap test of the model's number of subtypes against one more.

    Both are fitted afresh, to the visits and to each simulated cohort. Takes the options of
    `Reading` that describe a file.

    Parameters
    ----------
    replicates
        Most cohorts to simulate.
    stop_after
        Stop once this many have a likelihood ratio as large as the observed one.
    seed
        Seed of the random draws.
    checkpoint
        File from which an interrupted run resumes. The command's default is beside --out.
    quiet
        Show no progress.
    """
    check_number("replicates", replicates, 1, MOST_REPLICATES, Integral)
    check_number("stop-after", stop_after, 1, MOST_REPLICATES, Integral)
    model = load(model)
    if model.n_subtypes >= MOST_SUBTYPES:
        raise InputError(f"No model has more than {MOST_SUBTYPES} subtypes. Test a smaller one.")
    found = _read_for_refits(model, visits, model.n_subtypes + 1, seed, options)
    from dcm.results.subtypes import likelihood_ratio, null_statistics, sequential_p, task_like

    task = task_like(model.fitted, found, seed)
    with watch(quiet), resumable_refits(checkpoint, "lrt", model, found, seed):
        observed = likelihood_ratio(task)
        simulated = null_statistics(task, observed.smaller, replicates)
        p_value, used = sequential_p(observed.statistic, simulated, stop_after)
    notes = []
    if not observed.converged:
        notes.append("A fit to the observed cohort has not converged, so the ratio is inexact.")
    if (replicates + 1) * LEVEL < 1:
        notes.append(f"p cannot reach {LEVEL} with so few --replicates. Use 19 or more.")
    return LikelihoodRatio(model.n_subtypes, observed.statistic, p_value, used, notes)


def stability(
    model: Model | Any,
    visits: Data,
    replicates: int = 50,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    quiet: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """For each subtype, how well refits to resampled subjects find its members again.

    Takes the options of `Reading` that describe a file.

    Parameters
    ----------
    replicates
        Number of resamples.
    seed
        Seed of the resamples and of their fits.
    checkpoint
        File from which an interrupted run resumes. The command's default is beside --out.
    quiet
        Show no progress.
    """
    check_number("replicates", replicates, 2, MOST_REPLICATES, Integral)
    model = load(model)
    if model.n_subtypes == 1:
        raise InputError("The model has one subtype. Fit it with --subtypes 2 or more first.")
    found = _read_for_refits(model, visits, model.n_subtypes, seed, options)
    from dcm.results.subtypes import stability_table, task_like

    with watch(quiet), resumable_refits(checkpoint, "stability", model, found, seed):
        return stability_table(model.fitted, task_like(model.fitted, found, seed), replicates)


def check_followed(visits: Visits, least: int, remedy: str) -> None:
    """So that every part or resample of the cohort has subjects who show a pace."""
    is_later = (np.diff(visits.subject) == 0) & (np.diff(visits.times) > 0)
    if (followed := len(np.unique(visits.subject[1:][is_later]))) < least:
        raise InputError(
            f"This needs {least} subjects with two or more visits, and the table has {followed}. "
            f"{remedy}"
        )


def _read_for_refits(
    model: Model, data: Data, n_subtypes: int, seed: int, options: dict[str, Any]
) -> Visits:
    """A model can read tables that are too poor to fit one to."""
    check_number("seed", seed, 0, 2**63, Integral)
    visits, remedy = model.read(data, **options), "Give the cohort that the model was fitted to."
    check_followed(visits, FEWEST_SUBJECTS * n_subtypes, remedy)
    if (empty := np.isnan(visits.values).all(0)).any():
        raise InputError(
            f"There is no value of {listed(np.array(model.features)[empty])}. {remedy}"
        )
    if (event := visits.schema.event) and (visits.events is None or not visits.events[:, 1].any()):
        raise InputError(f"There is no event in {event.status}. {remedy}")
    return visits
