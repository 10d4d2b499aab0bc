"""Fit a model to a table, and sum the fit up."""

__lazy_modules__ = [
    "dcm.analyses.fitted",
    "dcm.analyses.notes",
    "dcm.analyses.personalize",
    "dcm.analyses.verdict",
    "dcm.inference.posterior",
    "dcm.reporting.templates",
    "dcm.runtime.compiler",
    "dcm.search.estimator",
    "dcm.search.resamples",
    "jax",
]

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from dcm import __version__
from dcm.analyses.check import bullets
from dcm.analyses.fitted import Fitted
from dcm.analyses.model import Model
from dcm.analyses.notes import feature_notes, search_notes, subtype_notes
from dcm.analyses.personalize import log_likelihood, subjects_table
from dcm.analyses.task import Task, dropout_of, make_task, settle, to_fitted
from dcm.analyses.verdict import judge
from dcm.errors import InputError
from dcm.inference.posterior import Posterior
from dcm.options.fitting import plain
from dcm.reporting.templates import summary_html
from dcm.runtime.checkpoint import resumable
from dcm.runtime.compiler import devices, using
from dcm.runtime.progress import watch
from dcm.search.estimator import Estimate
from dcm.search.resamples import is_small, resample
from dcm.store import to_json
from dcm.store.outputs import check_outputs, rows_digest, save
from dcm.tables import Data, to_csv

FILES = ("model.json", "subjects.csv", "summary.json")
MOST_TRACED = 200  # iterations in a model file
DEMO_FILES = ("demo_visits.csv", "report.html")


def check_folder(folder: str | Path, overwrite: bool, *inputs: Data, is_demo: bool = False) -> None:
    """A demo's report describes the model beside it, so a fit and a demo share no folder."""
    check_outputs((Path(folder, name) for name in FILES + DEMO_FILES * is_demo), overwrite, inputs)
    holds_demo = all(Path(folder, name).exists() for name in DEMO_FILES)
    if holds_demo != is_demo and Path(folder, FILES[0]).exists() and not overwrite:
        what = "a demo" if holds_demo else "a fit that no demo wrote"
        raise InputError(f"{folder} holds {what}. Choose another --out, or add --overwrite.")


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    model: Model
    subjects: pd.DataFrame
    summary: dict[str, Any]
    trace: pd.DataFrame  # by iteration, the papers' fit and regularisation at the sampled effects

    @property
    def selection(self) -> pd.DataFrame:
        """The numbers of subtypes and sources that were compared."""
        return pd.DataFrame(self.summary["selection"])

    def files(self, folder: str | Path) -> dict[Path, str]:
        summary = json.dumps(self.summary, indent=1, allow_nan=False) + "\n"
        texts = to_json(self.model.record), to_csv(self.subjects), summary
        return {Path(folder) / name: text for name, text in zip(FILES, texts, strict=True)}

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write model.json, subjects.csv and summary.json."""
        check_folder(folder, overwrite)
        save(self.files(folder), overwrite)

    def _repr_html_(self) -> str:

        return summary_html(self.model.fitted, self.summary)

    def __repr__(self) -> str:
        summary, selection = self.summary, self.selection
        verdict = "converged" if summary["converged"] else "has NOT converged"
        head = (
            f"Fitted {summary['n_subjects']:,} subjects and {summary['n_visits']:,} visits; the "
            f"fit {verdict}.\nLog-likelihood {summary['log_likelihood']:,.1f} (Monte Carlo error "
            f"{summary['log_likelihood_se']:.1f}), BIC {summary['bic']:,.1f}."
        )
        blocks = [head, self.model.show(), bullets(summary["notes"])]
        if len(selection) > 1:
            table = selection.round(2).round(dict.fromkeys(("log_likelihood", "bic", "icl"), 1))
            blocks.insert(
                2, "Models compared (a lower BIC is better):\n" + table.to_string(index=False)
            )
        if found := summary["verdict"]:
            blocks.insert(0, "\n".join([f"Verdict: {found['kind']}.", *found["sentences"]]))
        return "\n\n".join(blocks).strip()


def fit(visits: Data, **options: Any) -> Fit:
    """Fit a disease course map to a DataFrame or a file.

    Takes the options of `dcm.Reading` and `dcm.Fitting`, such as
    `fit(visits, ranges={"MMSE": (30, 0)}, sources=2, subtypes=2)`.
    """
    task = make_task(visits, options)
    with watch(task.options.quiet):
        result = fit_task(task)
    result.summary["settings"] = plain(task.reading) | result.summary["settings"]
    result.summary["subjects_sha256"] = rows_digest(to_csv(result.subjects).encode())
    return result


def fit_task(task: Task) -> Fit:
    with using(platform=task.options.device):
        is_first = jax.process_index() == 0
        with resumable(task.options.checkpoint, *task.identity, len(devices()), writes=is_first):
            return _fit(task)


def _fit(task: Task) -> Fit:
    settled, search, best = settle(task)
    panel, visits, is_judged = search.estimator.panel, task.visits, not task.options.is_papers
    # Refits to halves widen a small cohort's forecasts, and give the verdict its intervals.
    has_contrasts = is_judged and best.parameters.n_subtypes > 1 and best.is_distinct
    halved = to_fitted(settled, best, resample(best) if is_small(panel) or has_contrasts else ())
    kept = halved.record.resamples if is_small(panel) else ()
    record = replace(halved.record, settings=task.settings, resamples=kept)
    fitted = Fitted(replace(record, dropout=dropout_of(task, panel)))
    posterior = fitted.infer(visits)
    verdict = judge(search, best, halved, task.panel, posterior.membership) if is_judged else None
    figures, offset = log_likelihood(visits, posterior), float(np.sort(visits.log_jacobian).sum())
    compared = [best, *(x for x in search.compared if x is not best and x.bic < np.inf)]
    selection = sorted(
        (_criteria(x, posterior if x is best else x.known, offset) for x in compared),
        key=lambda row: (row["subtypes"], row["sources"]),
    )
    notes = [*search_notes(search, best), *subtype_notes(posterior)]
    notes += feature_notes(fitted, task.panel, posterior)
    summary = {
        "n_subjects": len(visits.ids),
        "n_visits": len(visits.times),
        "n_subtypes": best.parameters.n_subtypes,
        "n_sources": best.n_sources,
        "n_parameters": best.n_parameters,
        **figures,
        "bic": best.bic_at(figures["log_likelihood"]),
        "converged": bool(best.converged),
        "allowed": fitted.parts,
        "verdict": verdict,
        "n_iterations": len(best.trace),
        "notes": [*notes, *visits.notes],
        "selection": selection,
        "settings": fitted.record.settings,
        "versions": {"dcm": __version__, "jax": jax.__version__, "numpy": np.__version__},
        "data_sha256": task.data_hash,
    }
    trace = pd.DataFrame(best.trace, columns=["fit", "regularisation"])
    trace["fit"] += offset
    trace["regularisation"] -= len(visits.ids) * np.log(task.panel.unit)
    thinned = trace.round(1).reset_index()[:: 1 + len(trace) // MOST_TRACED].to_numpy().tolist()
    history = {
        name: summary[name] for name in ("converged", "n_iterations", "selection", "verdict")
    }
    model = Model(replace(fitted.record, history=history | {"notes": notes, "trace": thinned}))
    return Fit(model, subjects_table(fitted, visits, posterior), summary, trace)


def _criteria(estimate: Estimate, posterior: Posterior, offset: float) -> dict[str, Any]:
    membership, n = np.sort(posterior.membership, 0), len(posterior.membership)
    entropy = float(-(membership * np.log(membership + 1e-300)).sum())
    total = float(np.sort(posterior.log_likelihood).sum()) + offset
    bic = estimate.bic_at(total)
    c = membership.shape[1]
    return {
        "subtypes": c,
        "sources": estimate.n_sources,
        "log_likelihood": total,
        "bic": bic,
        "icl": bic + 2 * entropy,
        "entropy": 1 - entropy / (n * float(np.log(c))) if c > 1 else 1.0,
        "smallest_subtype": int(np.bincount(posterior.membership.argmax(1), minlength=c).min()),
        "converged": bool(estimate.converged),
        "distinct": estimate.is_distinct,
    }
