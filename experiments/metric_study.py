"""Figures 3 to 5 of the metric paper, on PAQUID and pbcseq or on your own ADNIMERGE export."""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.metrics import confusion_matrix
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import RepeatedStratifiedKFold

import dcm
from experiments.metric_cohorts import simulate, three_shapes
from experiments.metric_figures import draw, parallels
from experiments.output import Study, study

GEOMETRIES = ("logistic", "shaped", "learned")
N_REPEATS, N_SPLITS = 20, 5  # of the diagnosis
N_FOLDS, FIRST = 3, 2  # of the forecasts, and the visits that they start from
MISSING = (-1, -4)  # ADNI's codes


class Cohort(NamedTuple):
    visits: pd.DataFrame  # id, time and three features, sorted
    falling: list[str]
    diagnosis: pd.Series  # by id
    log: tuple[str, ...] = ()

    @property
    def features(self) -> list[str]:
        return list(self.visits.columns[2:])

    @property
    def ranges(self) -> dict[Any, tuple[float, ...]]:
        """As in the paper, features are normalised by their extremes."""
        ends = self.visits[self.features].agg(["min", "max"])
        return {name: tuple(ends[name])[:: -1 if name in self.falling else 1] for name in ends}

    def to_unit(self, curves: np.ndarray) -> np.ndarray:
        """Curves (t, d) from best (0) to worst (1), on the scales that are fitted."""
        values = np.r_[np.transpose(list(self.ranges.values())), curves]
        np.log(values, values, where=np.isin(self.features, self.log))
        return (values[2:] - values[0]) / (values[1] - values[0])

    def fit(self, visits: pd.DataFrame, geometry: str) -> dcm.Fit:
        reading = {
            "ranges": self.ranges,
            "log": self.log,
            "keep_extremes": self.features,
            "allow": "none",
        }
        return dcm.fit(
            visits, geometry=geometry, sources=2, outcome="gaussian", quiet=True, **reading
        )


def followed(table: pd.DataFrame) -> pd.DataFrame:
    """The subjects with several usable visits."""
    keys = list(table.columns[:2])
    table = table.dropna(subset=keys).dropna(thresh=3).drop_duplicates(keys).sort_values(keys)
    return table[table.duplicated("id", keep=False)]


def public_cohorts(folder: Path) -> dict[str, Cohort]:
    paquid, pbc = (pd.read_csv(folder / f"{name}.csv") for name in ("paquid", "pbcseq"))
    scores, liver = ["MMSE", "BVRT", "IST"], ["bili", "albumin", "protime"]
    dementia = paquid.groupby("id").dem.last().map({0: "no dementia", 1: "dementia"})
    status = pbc.groupby("id").status.last().map({0: "alive", 1: "transplant", 2: "dead"})
    pbc["time"] /= 365.25
    return {
        "PAQUID": Cohort(followed(paquid[["id", "age", *scores]]), scores, dementia),
        "pbcseq": Cohort(
            followed(pbc[["id", "time", *liver]]), ["albumin"], status, ("bili", "protime")
        ),
    }


def adnimerge(export: pd.DataFrame) -> Cohort:
    """The paper's three features, with volumes as shares of the intracranial volume."""
    needed = ["RID", "AGE", "Years_bl", "Hippocampus", "Ventricles", "ICV", "ADAS13", "DX"]
    if absent := [name for name in needed if name not in export]:
        sys.exit(f"The ADNIMERGE export lacks the columns {', '.join(absent)}.")
    export = export.sort_values("Years_bl").replace(MISSING, np.nan)
    visits = pd.DataFrame({"id": export.RID, "age": export.AGE + export.Years_bl})
    visits = visits.join(export[["Hippocampus", "Ventricles"]].div(export.ICV, axis=0))
    visits["ADAS13"] = export.ADAS13
    return Cohort(followed(visits), ["Hippocampus"], export.groupby("RID").DX.last().dropna())


def invented_export() -> pd.DataFrame:
    """Simulated values under ADNIMERGE's column names, which exercise its reader."""
    visits = simulate(three_shapes, 0, 90, 450, sources=2).visits
    baseline = visits.groupby("id").age.transform("first")
    columns = {"RID": visits.id, "AGE": baseline, "Years_bl": visits.age - baseline, "ICV": 1.0}
    diagnosis = pd.qcut(visits.y1, 3, labels=["CN", "MCI", "Dementia"]).astype(str)
    features = {"Hippocampus": 2 - visits.y2, "Ventricles": visits.y0, "ADAS13": 85 * visits.y1}
    return pd.DataFrame(columns | features | {"DX": diagnosis})


def held_out(cohort: Cohort, geometry: str, n_folds: int) -> dict[str, Any]:
    """The log-likelihood of new subjects, and the error of forecasts from their first visits."""
    visits, total, misses, converged = cohort.visits, 0.0, [], 0
    subject, ids = pd.factorize(visits.id)
    fold = np.random.default_rng(0).permutation(len(ids))[subject] % n_folds
    is_first = visits.groupby("id").cumcount() < FIRST
    for k in range(n_folds):
        fit, future = cohort.fit(visits[fold != k], geometry), visits[(fold == k) & ~is_first]
        total += fit.model.score(visits[fold == k], keep_extremes=cohort.features)["log_likelihood"]
        known = visits[(fold == k) & is_first]
        forecasts = fit.model.predict(known, future.iloc[:, :2], keep_extremes=cohort.features)
        misses.append(future[cohort.features] - forecasts["median"].to_numpy().reshape(-1, 3))
        converged += fit.summary["converged"]
    errors: dict = pd.concat(misses).abs().mean().round(3).add_suffix(" MAE").to_dict()
    found = {"held-out log-likelihood": round(total / len(ids), 3)}
    return found | errors | {"folds converged": converged}


def diagnose(
    effects: np.ndarray, labels: np.ndarray, n_repeats: int
) -> tuple[dict[str, str], np.ndarray]:
    """Test accuracies, and the mixture's confusion matrix with rows that sum to 1."""
    n, points = labels.max() + 1, (effects - effects.mean(0)) / effects.std(0)
    splits = RepeatedStratifiedKFold(n_splits=N_SPLITS, n_repeats=n_repeats, random_state=0)
    guesses = np.empty((2, n_repeats, len(labels)), int)
    for k, (train, test) in enumerate(splits.split(points, labels)):
        mixture = GaussianMixture(n, random_state=k).fit(points[train])
        agreement = confusion_matrix(mixture.predict(points[train]), labels[train], labels=range(n))
        names = linear_sum_assignment(agreement, maximize=True)[1]
        told = QuadraticDiscriminantAnalysis(reg_param=1e-3).fit(points[train], labels[train])
        guesses[0, k // N_SPLITS, test] = names[mixture.predict(points[test])]
        guesses[1, k // N_SPLITS, test] = told.predict(points[test])
    shares = zip(("mixture", "supervised"), (guesses == labels).mean(-1), strict=True)
    confusion = confusion_matrix(np.tile(labels, n_repeats), guesses[0].ravel(), normalize="true")
    return {f"{name} accuracy": f"{x.mean():.1%} ± {x.std():.1%}" for name, x in shares}, confusion


def plot(axes: Any, title: str, cohort: Cohort, model: dcm.Model, subjects: pd.DataFrame) -> None:
    """The paper's Figures 3 and 4."""
    own, table = model.to_dict()["subtypes"][0], cohort.visits
    stages = np.exp(subjects.xi) * (
        table.iloc[:, 1].groupby(table.id).mean() - own["t0"] - subjects.tau
    )
    early, late = stages.quantile([0.01, 0.99])
    times = own["t0"] + np.linspace(early, late, 101)
    curves = [cohort.to_unit(curve) for curve in parallels(model, times)]
    for k, name in enumerate(cohort.features):
        draw(axes[0], [times] * len(curves), [curve[:, k] for curve in curves], f"C{k}")
        axes[0].plot([], [], f"C{k}", label=name)
    for diagnosis, group in subjects.groupby("diagnosis"):
        axes[1].scatter(group.tau, group.xi, s=5, label=diagnosis)
    axes[0].set(title=title, xlabel=table.columns[1], ylabel="best (0) to worst (1)")
    axes[1].set(xlabel="tau", ylabel="xi")
    for each in axes:
        each.legend(fontsize=7)


def examine(run: Study, name: str, cohort: Cohort, axes: Any) -> list[str | pd.DataFrame]:
    rows, confusions = [], []
    for geometry, own in zip(GEOMETRIES, axes.T, strict=False):
        fit = cohort.fit(cohort.visits, geometry)
        subjects = fit.subjects.set_index("id").assign(diagnosis=cohort.diagnosis).dropna()
        labels, classes = pd.factorize(subjects.diagnosis, sort=True)
        effects = subjects[["tau", "xi", "source_1", "source_2"]].to_numpy()
        accuracies, confusion = diagnose(effects, labels, 1 if run.quick else N_REPEATS)
        forecasts = held_out(cohort, geometry, 2 if run.quick else N_FOLDS)
        rows.append({"geometry": geometry} | forecasts | accuracies)
        matrix = pd.DataFrame(confusion.round(2), columns=[f"as {x}" for x in classes])
        confusions.append(pd.DataFrame({"geometry": geometry, "diagnosis": classes}).join(matrix))
        plot(own, f"{name}: {geometry}", cohort, fit.model, subjects)
    return [
        f"## {name}",
        f"{cohort.visits.id.nunique():,} subjects and {len(cohort.visits):,} visits. Always naming "
        f"the commonest diagnosis is right for {np.bincount(labels).max() / len(labels):.1%}.",
        pd.DataFrame(rows),
        "The mixture's confusion matrix, as shares of each diagnosis:",
        pd.concat(confusions),
    ]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--adnimerge", type=Path, help="your own ADNIMERGE.csv")
    run = study(__file__, parser)
    if path := run.arguments.adnimerge:
        run = run.on_adni()
        cohorts = {"ADNI": adnimerge(pd.read_csv(path, low_memory=False))}
    elif run.quick:
        cohorts = {"Simulated": adnimerge(invented_export())}
    elif (run.shared / "data").is_dir():
        cohorts = public_cohorts(run.shared / "data")
    else:
        sys.exit(f"This study needs data/paquid.csv and data/pbcseq.csv in {run.shared}.")
    width = 1 if run.quick else len(GEOMETRIES)
    figure = Figure((4 * width, 6 * len(cohorts)), layout="constrained")
    axes = np.split(figure.subplots(2 * len(cohorts), width, squeeze=False), len(cohorts))
    parts = [examine(run, *each, own) for each, own in zip(cohorts.items(), axes, strict=True)]
    run.write(
        "Learned metrics on real cohorts",
        "The metric paper's study of ADNI, repeated on other cohorts: its figures for ADNI and "
        "TADPOLE are not reproduced here. Fits have three features scaled by their extremes, "
        "Gaussian noise and two sources, on the subjects with several visits.",
        f"The log-likelihood, per subject, and the mean absolute errors (MAE) come from {N_FOLDS} "
        f"folds of subjects; later visits are forecast from the first {FIRST}. The last diagnosis "
        "is predicted from tau, xi and the sources of a fit to everyone, which sees no diagnosis, "
        f"in {N_REPEATS} repeats of {N_SPLITS} folds (mean ± SD of the repeats). The *mixture* is "
        "the paper's: an unsupervised Gaussian mixture, whose components are then matched to "
        "diagnoses on the training folds. *Supervised* fits one Gaussian to each diagnosis.",
        *(block for part in parts for block in part),
        "## Curves and individual parameters",
        "The main curve (plain), and its parallels at ±1 and ±2 of the first source (dotted).",
        seeds="0",
        figure=figure,
    )


if __name__ == "__main__":
    main()
