"""Table 1 of the mixture paper: four starts, with and without tempering."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dcm
from experiments import mixture_truth as truth
from experiments.output import study

LOG_G, SHIFTS = [1.0, 1.5, 0.5], [[0.4, 0.1], [-0.3, 0.3], [0.0, -0.4]]
SUBTYPES = [
    truth.subtype(70, [-2.0, -2.4, -2.2], LOG_G, SHIFTS),
    truth.subtype(73, [-2.4, -2.4, -2.0], LOG_G, SHIFTS),
]
PAPER = pd.DataFrame(
    [
        ("one group", "no", None, 42288, -3662, -38494),
        ("random", "no", 0.50, 25922, -1439, -24212),
        ("random", "yes", 0.50, 36813, -3622, -32920),
        ("single", "no", 0.53, 36523, -3637, -32615),
        ("single", "yes", 0.56, 40034, -3882, -35881),
        ("gmm", "no", 0.99, 45787, -2914, -42602),
        ("gmm", "yes", 0.99, 46871, -3068, -43532),
        ("true", "no", 1.00, 53613, -2735, -50607),
        ("true", "yes", 1.00, 53571, -2280, -51020),
    ],
    columns=["start", "tempered", "AUC", "fit", "regularisation", "paper's BIC"],
)
ROWS = ["start", "tempered"]
METHODS = {"gibbs": "paper's algorithm", "scoring": "default"}


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """The paper's rows, each followed by ours."""
    groups = table.groupby([*ROWS, "by"], sort=False)
    ours = groups[[*PAPER.columns[2:], "log_likelihood"]].mean()
    ours["AUC"] = ours["AUC"].round(3)
    ours["near ceiling"], ours["converged"] = groups["near"].sum(), groups["converged"].sum()
    both = pd.concat([PAPER.assign(by="paper").set_index([*ROWS, "by"]), ours]).reset_index()
    whole = both.columns[4:]
    both[whole] = both[whole].round().astype("Int64")
    both.loc[both["start"] == "one group", "near ceiling"] = pd.NA
    return PAPER[ROWS].merge(both).rename(columns={"log_likelihood": "marginal log-likelihood"})


def draw(table: pd.DataFrame) -> Figure:
    figure, mixtures = Figure((10, 4), layout="constrained"), table.dropna(subset="AUC")
    panels = {"AUC": "ROC AUC", "shortfall": "Log-likelihood below the cohort's best fit"}
    for axes, (name, title) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        for (method, rows), marker in zip(mixtures.groupby("by"), "|o", strict=True):
            starts = rows["start"] + rows["tempered"].map({"no": "", "yes": ", tempered"})
            axes.plot(rows[name], starts, marker, label=method, fillstyle="none", ms=9)
        axes.set(title=title)
    figure.axes[1].set_xscale("symlog")
    figure.axes[0].locator_params("x", nbins=4)
    figure.axes[0].legend()
    return figure


def main() -> None:
    page = study(__file__)
    subjects, replicates, iterations = (128, 1, 300) if page.quick else (512, 10, 4000)
    cohorts = {seed: truth.simulate(SUBTYPES, subjects, seed) for seed in range(replicates)}
    ceilings = pd.Series({seed: truth.ceiling(cohort) for seed, cohort in cohorts.items()})

    def measure(fit: dcm.Fit, place: dict[str, Any]) -> dict[Any, float]:
        last = fit.trace.tail(max(1, len(fit.trace) // 40)).mean()
        penalty = fit.summary["n_parameters"] * np.log(fit.summary["n_visits"])
        found = last.to_dict() | {"paper's BIC": penalty - last.sum()}
        if fit.model.n_subtypes > 1:
            found["AUC"] = truth.auc(cohorts[place["cohort"]].effects["true_subtype"], fit.subjects)
        return found

    visits, parts = {seed: cohort.visits for seed, cohort in cohorts.items()}, []
    starts = {"random": "random", "single": "single", "gmm": "gmm", "true": cohorts[0].model}
    for algorithm, name in METHODS.items():
        options: dict[str, Any] = truth.PLAIN | {
            "sources": 2,
            "single_noise": True,
            "algorithm": algorithm,
        }
        options |= {"measure": measure, "iterations": iterations if algorithm == "gibbs" else None}
        single = dcm.sweep(visits, {"amplitude": {"no": 0.0}}, **options).assign(start="one group")
        grid: dict[str, Any] = {"start": starts, "amplitude": {"no": 0.0, "yes": 1.0}}
        parts += [
            x.assign(by=name) for x in (single, dcm.sweep(visits, grid, subtypes=2, **options))
        ]
    table = pd.concat(parts, ignore_index=True).rename(columns={"amplitude": "tempered"})
    table["near"] = table["AUC"] >= table["cohort"].map(ceilings) - 0.01
    best = table.groupby("cohort")["log_likelihood"].transform("max")
    page.write(
        "Starts and tempering of a mixture",
        f"Table 1 of Poulet and Durrleman (2021), as means over {replicates} cohorts of {subjects} "
        "subjects with three features, two sources, 7 visits on average and one noise level, 0.01. "
        "The two subtypes differ by 3 years in t0 and by up to 0.4 in log v0. The true parameters "
        f"reach an AUC of {ceilings.min():.3f} or more. `near ceiling` counts the cohorts within "
        "0.01 of their own ceiling, and `converged` those that dcm declares converged.",
        f"The paper's algorithm makes one run of {iterations:,} iterations, tempered with b = 1, "
        "Δ = 0 and a period of a hundredth of them. The default makes up to six runs from the kind "
        "of start that is named, and one from the true parameters. The paper's `Init` is `single`.",
        "Fit and regularisation are taken at the sampled effects, over the last fortieth of the "
        "iterations. The paper's BIC is minus their sum plus a penalty, on half the usual scale. "
        "Its penalties, 132 and 271, are those of 16 and 33 parameters times the log of about "
        "3,700 visits, so ours is the number of parameters times the log of the number of visits. "
        "dcm itself selects by the marginal log-likelihood, in which the effects are integrated.",
        summarise(table),
        "We differ from the paper in two ways. Its algorithm separates the subtypes here from "
        "every start, where the paper's `Random` and `Init` fail. We correct its acceptance "
        "ratio, and [without that](mixture_printed.md) they fail here too. But so does `gmm`, so "
        "this is not the whole cause; the paper's cohort may also be harder. And tempering "
        "changes little: the starts differ in how far below the maximum the random walks stall, "
        "which the AUC hides.",
        "The paper does not give its cohort's parameters, so its log-likelihoods can be compared "
        "with each other but not with ours. At the stated noise of 0.01, "
        "a value adds 3.19 to the fit on average, or 34,000 in all, where the paper has 53,600.",
        seeds=f"0 to {replicates - 1} for the cohorts, 0 for the fits",
        figure=draw(table.assign(shortfall=best - table["log_likelihood"])),
    )


if __name__ == "__main__":
    main()
