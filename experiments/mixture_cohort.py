"""Figures 2 and 3 and Table 2 of the mixture paper, on PAQUID or on a user's ADNIMERGE export."""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde
from sklearn.metrics import adjusted_rand_score

import dcm
from experiments import mixture_adni as adni
from experiments.output import Study, study

GROUPS = {0: "controls", 1: "cases"}
PAQUID = {"MMSE": (30, 0), "BVRT": (15, 0), "IST": (40, 0)}
METHODS = {"default": "scoring", "paper's algorithm": "gibbs"}
FIGURES = ["fit", "regularisation", "log_likelihood", "n_parameters", "converged"]
PAPER = [
    {"model": "mixture", "by": "paper, on ADNI", "fit": 38100, "regularisation": -10391},
    {"model": "by diagnosis", "by": "paper, on ADNI", "fit": 37226, "regularisation": -9772},
]


class Source(NamedTuple):
    name: str
    about: str
    visits: pd.DataFrame  # id, age, the features, case (0 or 1) and left_out
    ranges: dict[str, Any]


def load(page: Study) -> Source:
    about = (
        "Controls and cases have one diagnosis throughout. The left-out group entered with MCI, "
        "and its cases are those who converted."
    )
    if path := page.arguments.adnimerge:
        return Source("ADNI", about, adni.read_export(path), adni.RANGES)
    if page.quick:
        with tempfile.TemporaryDirectory() as folder:
            adni.invent_export(120, 0).to_csv(path := Path(folder) / "export.csv", index=False)
            return Source("an invented export", about, adni.read_export(path), adni.RANGES)
    if not (path := page.shared / "data/paquid.csv").exists():
        raise SystemExit(f"This study needs {path}, or your own export with --adnimerge.")
    visits = pd.read_csv(path).rename(columns={"dem": "case"})
    visits["left_out"] = visits.groupby("id")["MMSE"].transform("first").between(24, 25)
    about = (
        "The paper uses ADNI, which is restricted, so none of its figures is reproduced here: they "
        "are quoted to compare their pattern. Cases are those ever diagnosed with dementia. In "
        "place of the paper's MCI patients, those whose first MMSE is 24 or 25 are left out."
    )
    return Source("PAQUID", about, visits, PAQUID)


def figures_of(*fits: dcm.Fit) -> dict[Any, Any]:
    """Added up over the fits."""
    rows = [x.summary | x.trace.tail(max(1, len(x.trace) // 40)).mean().to_dict() for x in fits]
    totals = pd.DataFrame(rows)[FIGURES].sum().round().to_dict()
    return totals | {"converged": "yes" if totals["converged"] == len(fits) else "no"}


def shares(subjects: pd.DataFrame, cases: pd.Series, by: str) -> pd.DataFrame:
    """How many of each diagnosis fall in each subtype."""
    groups = cases[subjects["id"]].map(GROUPS).to_numpy()
    counts = pd.crosstab(groups, subjects["subtype"].to_numpy())
    counts = counts.reindex(columns=[1, 2], fill_value=0).add_prefix("subtype ")
    return counts.rename_axis("group").reset_index().assign(by=by)


def draw(single: dcm.Fit, mixture: dcm.Fit, visits: pd.DataFrame, cases: pd.Series) -> Figure:
    model, figure = mixture.model, Figure((12, 7), layout="constrained")
    above, below = figure.subfigures(2, squeeze=False)[:, 0]
    effects = single.subjects[["tau", "xi"]].to_numpy()
    diagnoses = cases[single.subjects["id"]].to_numpy()
    grid = np.stack(np.meshgrid(*np.linspace(effects.min(0), effects.max(0), 60).T))
    whole, parted = above.subplots(1, 2, sharex=True, sharey=True)
    layers = [(whole, "all", effects, "0.3")]
    layers += [(parted, name, effects[diagnoses == k], f"C{k + 2}") for k, name in GROUPS.items()]
    for axes, name, points, colour in layers:
        density = gaussian_kde(points.T)(grid.reshape(2, -1)).reshape(grid[0].shape)
        axes.contour(*grid, density, 5, colors=colour, linewidths=1)
        axes.plot(*points.T, ".", color=colour, ms=3, label=name)
        axes.set(xlabel="tau", ylabel="xi", title="Effects in the one-group model")
        axes.legend()

    ages = np.linspace(visits["age"].quantile(0.01), visits["age"].quantile(0.99))
    panels = below.subplots(1 + (len(model.features) > 4), min(4, len(model.features)))
    subjects = mixture.subjects.assign(case=cases[mixture.subjects["id"]].to_numpy())
    for _, own in subjects.groupby(["subtype", "case"]):
        c, case = own[["subtype", "case"]].iloc[0].tolist()
        sources = own.filter(regex=r"source_\d+$").mean().tolist()
        curves = model.trajectory(ages, c, own["tau"].mean(), own["xi"].mean(), sources)
        label = f"subtype {c}, {GROUPS[case]} ({len(own)})"
        for axes, name in zip(panels.flat, model.features, strict=False):
            axes.plot(curves[name], color=f"C{c - 1}", ls="-" if case else "--", label=label)
            axes.set(xlabel="age", title=name)
    panels.flat[0].legend(fontsize="small")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--adnimerge", type=Path, help="your own export of ADNIMERGE, as CSV")
    page = study(__file__, parser)
    if page.arguments.adnimerge:
        page = page.on_adni()
    source = load(page)
    left_out, visits = (source.visits[source.visits["left_out"] == x] for x in (True, False))
    cases = source.visits.groupby("id")["case"].first()
    ranges = {name: ends for name, ends in source.ranges.items() if ends}
    reading = {
        "id": "id",
        "time": "age",
        "features": list(source.ranges),
        "ranges": ranges,
        "allow": "none",
    }
    options: dict[str, Any] = reading | {"sources": 2, "outcome": "gaussian"}
    if page.quick:
        options |= {"iterations": 50, "tries": 1}

    counts = [dcm.compare(visits, subtypes="1-2" if page.quick else "1-4", folds=0, **options)]
    if not page.quick:
        counts.append(dcm.compare(visits, subtypes="1-4", folds=0, sources=2, **reading))
    chosen = pd.concat(
        table.assign(outcomes=name)
        for table, name in zip(counts, ("Gaussian", "default"), strict=False)
    )[["outcomes", "subtypes", "log_likelihood", "bic", "icl", "smallest_subtype", "converged"]]

    rows, members, placed, mixtures = list(PAPER), [], [], {}
    for by, algorithm in list(METHODS.items())[: 1 if page.quick else None]:
        own = options | {"algorithm": algorithm}
        start = "gmm" if algorithm == "gibbs" else "auto"
        mixture = mixtures[by] = dcm.fit(visits, subtypes=2, start=start, **own)
        labelled = dcm.fit(visits, labels="case", **own)
        apart = [dcm.fit(group, **own) for _, group in visits.groupby("case")]
        agreement = adjusted_rand_score(mixture.subjects["subtype"], labelled.subjects["subtype"])
        rows += [
            {"model": "mixture", "by": by} | figures_of(mixture),
            {"model": "mixture from the diagnoses", "by": by, "agreement": round(agreement, 2)}
            | figures_of(labelled),
            {"model": "by diagnosis", "by": by} | figures_of(*apart),
        ]
        members.append(shares(mixture.subjects, cases, by))
        placed.append(shares(mixture.model.personalize(left_out), cases, by))
    table = pd.DataFrame(rows)
    table.insert(4, "their sum", table["fit"] + table["regularisation"])
    sizes = visits.groupby("case")["id"].nunique()

    page.write(
        f"Subtypes and diagnosis in {source.name}",
        f"Section 4.2 of Poulet and Durrleman (2021). {source.about} That leaves {sizes[0]} "
        f"controls and {sizes[1]} cases, and {left_out['id'].nunique()} left out. Models have "
        f"{', '.join(source.ranges)}, two sources and, as in the paper, Gaussian noise.",
        "## The number of subtypes",
        "The paper's BIC chooses two. A score that piles up at a bound is far from Gaussian, and "
        "subtypes can make up for that, so the choice is repeated with dcm's default outcomes. "
        "Compare BIC within one kind of outcome only.",
        chosen.round().convert_dtypes(),
        "## Two subtypes against the diagnosis",
        "In the paper, subtype 1 holds 88% of controls and 65% of cases. The figure's lower row "
        "shows the default's curves at the mean effects of each subtype and diagnosis.",
        pd.concat(members).convert_dtypes(),
        "## The mixture against separate fits",
        "The paper's Table 2 ranks models by fit plus regularisation at the sampled effects. The "
        "marginal log-likelihood integrates the effects out. Separate fits are also told each "
        "subject's diagnosis, which the mixture must guess. `agreement` is the adjusted Rand index "
        "between the two mixtures; the paper reports that its two were alike.",
        table.convert_dtypes(),
        "## The left-out group",
        "Personalised with the population held fixed. In the paper, 66% of those placed in subtype "
        "2 are converters, and 80% of non-converters are placed in subtype 1.",
        pd.concat(placed).convert_dtypes(),
        seeds="0",
        figure=draw(dcm.fit(visits, **options), mixtures["default"], visits, cases),
    )


if __name__ == "__main__":
    main()
