"""Check a table, and fit a model to it."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dcm.api.model import Model, load
from dcm.errors import InputError
from dcm.options.fitting import STARTS, Fitting, plain, split
from dcm.options.reading import Reading
from dcm.runtime.progress import watch
from dcm.store import to_json
from dcm.store.outputs import check_outputs, rows_digest, save
from dcm.tables import FEWEST_ALIKE, Data, Visits, describe, named_outcomes, read_visits, to_csv

if TYPE_CHECKING:
    from dcm.results.fitting import Result, Task

FILES = ("model.json", "subjects.csv", "summary.json")
DEMO_FILES = ("demo_visits.csv", "report.html")


def check_folder(folder: str | Path, overwrite: bool, *inputs: Data, is_demo: bool = False) -> None:
    """A demo's report describes the model beside it, so a fit and a demo share no folder."""
    check_outputs((Path(folder, name) for name in FILES + DEMO_FILES * is_demo), overwrite, inputs)
    holds_demo = all(Path(folder, name).exists() for name in DEMO_FILES)
    if holds_demo != is_demo and Path(folder, FILES[0]).exists() and not overwrite:
        what = "a demo" if holds_demo else "a fit that no demo wrote"
        raise InputError(f"{folder} holds {what}. Choose another --out, or add --overwrite.")


def bullets(notes: list[str]) -> str:
    return "\n".join(["Notes:", *(f"- {note}" for note in notes)]) if notes else ""


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """How a table is read."""

    n_subjects: int
    n_visits: int
    id: str
    time: str
    features: pd.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        shares = dict.fromkeys(("missing", "at_best", "at_worst"), "{:.1%}".format)
        table = self.features.to_string(
            index=False, formatters=shares, float_format="{:.4g}".format
        )  # type: ignore[arg-type]
        head = (
            f"{self.n_subjects:,} subjects ({self.id}) and {self.n_visits:,} visits ({self.time})."
        )
        return "\n\n".join([head, table, bullets(self.notes)]).strip()


def check(visits: Data, **options: Any) -> Check:
    """Read a table as `fit` would, without fitting. Takes the options of `Reading`."""
    found = read_visits(visits, *split(options, Reading))
    sizes, schema = (len(found.ids), len(found.times)), found.schema
    return Check(*sizes, schema.id, schema.time, describe(found), list(found.notes))


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    model: Model
    subjects: pd.DataFrame
    summary: dict[str, Any]
    trace: pd.DataFrame  # by iteration, the papers' fit and regularisation at the sampled effects

    @classmethod
    def of(cls, result: "Result") -> "Fit":
        return cls(Model(result.fitted.record), result.subjects, result.summary, result.trace)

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
        from dcm.reporting.templates import summary_html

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
                2, "Models compared (lowest BIC is best):\n" + table.to_string(index=False)
            )
        return "\n\n".join(blocks).strip()


def fit(visits: Data, **options: Any) -> Fit:
    """Fit a disease course map to a DataFrame or a file.

    Takes the options of `dcm.Reading` and `dcm.Fitting`, such as
    `fit(visits, ranges={"MMSE": (30, 0)}, sources=2, subtypes=2)`.
    """
    result = run(make_task(visits, options))
    result.summary["settings"] = (
        plain(split(options, Reading, Fitting)[0]) | result.summary["settings"]
    )
    result.summary["subjects_sha256"] = rows_digest(to_csv(result.subjects).encode())
    return result


def run(task: "Task") -> Fit:
    from dcm.results.fitting import fit_task

    with watch(task.options.quiet):
        return Fit.of(fit_task(task))


def make_task(data: Data, options: dict[str, Any]) -> "Task":
    """Everything that can be refused without JAX is refused here."""
    reading, fitting = split(options, Reading, Fitting)
    if fitting.algorithm == "gibbs" and not reading.outcome:
        reading = replace(reading, outcome="gaussian")
    if fitting.left_truncated and not reading.event:
        raise InputError("--left-truncated needs an --event.")
    visits, labels, start = read_visits(data, reading), None, None
    if fitting.labels:
        labels = _read_labels(data, reading, fitting.labels, visits)
        fitting = _settled(fitting, options, "--labels", subtypes=int(labels.max()) + 1)
    if not (isinstance(fitting.start, str) and fitting.start in STARTS):
        if isinstance(fitting.start, str) and not Path(fitting.start).exists():
            raise InputError(f"--start is {', '.join(STARTS)} or a model, not {fitting.start!r}.")
        model = load(fitting.start)
        fitting = _settled(fitting, options, "--start", subtypes=model.n_subtypes)
        start, sources = model.record, options.get("sources", model.n_sources)
        fitting = replace(fitting, start="auto", sources=sources)
    fitting.check_size(len(visits.ids), len(visits.schema.features))
    from dcm.results.fitting import Task

    return Task(visits, fitting, _custom_outcomes(reading, visits), start, labels)


def _settled(fitting: Fitting, options: dict[str, Any], flag: str, subtypes: int) -> Fitting:
    if str(options.get("subtypes", subtypes)) != str(subtypes):
        raise InputError(f"{flag} gives {subtypes} subtypes. Leave out --subtypes.")
    return replace(fitting, subtypes=subtypes)


def _read_labels(data: Data, reading: Reading, column: str, visits: Visits) -> np.ndarray:
    try:
        labelled = read_visits(data, replace(reading, covariates=(column,)))
    except InputError as error:
        raise InputError(f"--labels needs one group for each subject. {error}") from None
    if labelled.imputed is None or labelled.imputed.any() or not labelled.schema.terms:
        raise InputError(
            f"--labels needs one group for each subject, but {column} is missing for some, or has "
            f"a group of fewer than {FEWEST_ALIKE}. Fill it in, or remove those subjects."
        )
    groups = labelled.covariates[labelled.locate(visits.ids)]
    return np.unique(groups, axis=0, return_inverse=True)[1]


def _custom_outcomes(reading: Reading, visits: Visits) -> dict[str, Any]:
    chosen: dict[str, Any] = named_outcomes(reading, visits.schema.names)
    return {name: asdict(x) for name, x in chosen.items() if not isinstance(x, str | None)}
