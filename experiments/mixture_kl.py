"""Figure 1 of the mixture paper: recovery of two univariate subtypes, by their divergence."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import logit

import dcm
from experiments import mixture_truth as truth
from experiments.output import study

LOG_G = 1.0
SPREADS = np.array([truth.SIGMA_TAU, truth.SIGMA_XI])
PANELS = {
    "auc": "ROC AUC",
    "population": "Error of population parameters",
    "individual": "Error of individual parameters",
}


def cohort_at(kl: float, subjects: int, seed: int) -> truth.Simulated:
    later, faster = np.sqrt(kl) * SPREADS
    pair = [truth.subtype(70 + k * later, [-2 + k * faster], [LOG_G]) for k in (0, 1)]
    return truth.simulate(pair, subjects, seed)


def landmarks(model: dcm.Model, subtype: Any, tau: Any = 0.0, xi: Any = 0.0) -> np.ndarray:
    """When each curve passes the true p0, and the log of its slope on the logit scale."""
    own = pd.DataFrame(model.to_dict()["subtypes"]).iloc[np.asarray(subtype) - 1]
    p0, v0 = (np.concatenate(own[name].tolist()) for name in ("p0", "v0"))
    rate = v0 / (p0 * (1 - p0)) * np.exp(np.asarray(xi))
    return np.c_[own["t0"].to_numpy() + tau - (LOG_G + logit(p0)) / rate, np.log(rate)]


def judge(model: dcm.Model, subjects: pd.DataFrame, cohort: truth.Simulated) -> dict[str, float]:
    labels, tau, xi = (cohort.effects[f"true_{name}"] for name in ("subtype", "tau", "xi"))
    order = [1, 2] if truth.signed_auc(labels, subjects) > 0.5 else [2, 1]
    population = landmarks(model, order) - landmarks(cohort.model, [1, 2])
    individual = landmarks(model, *(subjects[name] for name in ("subtype", "tau", "xi")))
    individual -= landmarks(cohort.model, labels, tau, xi)
    return {
        "auc": truth.auc(labels, subjects),
        "population": np.abs(population / SPREADS).mean(),
        "individual": np.abs(individual / SPREADS).mean(),
    }


def draw(table: pd.DataFrame) -> Figure:
    figure = Figure((12, 3.6), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 3), PANELS.items(), strict=True):
        for method, rows in table.groupby("method", sort=False):
            by_kl = rows.groupby("kl")[name]
            axes.plot(by_kl.mean(), ".-", label=method)
            axes.fill_between(by_kl.mean().index, by_kl.min(), by_kl.max(), alpha=0.2)
        axes.set(xscale="log", xlabel="KL divergence between the subtypes", title=title)
    figure.axes[0].legend()
    return figure


def main() -> None:
    page = study(__file__)
    kls, replicates = ((2, 16), 2) if page.quick else ((0.5, 1, 2, 4, 8, 16, 32), 10)
    subjects, iterations = (128, 300) if page.quick else (512, 2000)
    cohorts = {
        (kl, seed): cohort_at(kl, subjects, 1000 + replicates * k + seed)
        for k, kl in enumerate(kls)
        for seed in range(replicates)
    }

    def measure(fit: dcm.Fit, place: dict[str, Any]) -> dict[str, float]:
        return judge(fit.model, fit.subjects, cohorts[place["cohort"]])

    def fitted(**options: Any) -> pd.DataFrame:
        visits = {name: cohort.visits for name, cohort in cohorts.items()}
        return dcm.sweep(visits, measure=measure, subtypes=2, **truth.PLAIN, **options)

    methods = {
        "default": fitted(),
        "paper's algorithm": fitted(algorithm="gibbs", start="random", iterations=iterations),
        "true parameters": pd.DataFrame(
            [judge(x.model, x.model.personalize(x.visits), x) for x in cohorts.values()]
        ),
    }
    divergences = [kl for kl, _ in cohorts]
    table = pd.concat(x.assign(method=name, kl=divergences) for name, x in methods.items())
    means = table.pivot_table(list(PANELS), "kl", "method")
    gaps = methods["true parameters"]["auc"] - methods["default"]["auc"]
    by_kl = gaps.groupby(np.array(divergences)).agg(["mean", "sem"])
    judged = by_kl[means["auc", "true parameters"] > 0.9]
    worst = judged.sort_values("mean").iloc[-1]
    blocks: list[str | pd.DataFrame] = []
    for name, title in PANELS.items():
        blocks += [f"## {title}", means[name].round(3).rename_axis("KL").reset_index()]
    page.write(
        "Two univariate subtypes, by their divergence",
        f"Figure 1 of Poulet and Durrleman (2021). Each of {replicates} cohorts per divergence has "
        f"{subjects} subjects with 7 visits on average, 0.7 years apart, and noise 0.01. The first "
        "subtype has t0 = 70, log v0 = −2, log g = 1, σ_tau = 2 and σ_xi = 0.1. The second is "
        "later and faster. Tables give means; the figure's bands run from the least to the most.",
        "The paper does not define its divergence. Here it is the Kullback-Leibler divergence "
        "between the subtypes' Gaussian laws of (t0 + tau, log v0 + xi): KL = ½ (Δt0 / σ_tau)² + "
        "½ (Δlog v0 / σ_xi)², with the two terms equal. Errors are absolute, in units of σ_tau and "
        "σ_xi. Since t0 and p0 can slide along a curve together, they are those of the age at "
        "which a curve passes the true p0, and of its log-slope there.",
        f"The paper's algorithm runs {iterations:,} tempered iterations from a random start, as "
        "the paper uses no single fit here. The paper gives no numbers for this figure. It reports "
        "perfect separation once the subtypes differ enough, population errors that rise slightly "
        "with the divergence, and individual errors that are level and set by the noise.",
        "Here individual errors rise with the divergence, for the true parameters too: visits are "
        "centred between the subtypes, so more subjects are seen only where their curve is flat. "
        "Population errors are largest where the subtypes overlap. There, a cohort of this size "
        "sometimes favours a split in the wrong direction, which the lower edge of the band shows.",
        "Where the true parameters' mean AUC is above 0.9, the default's is at most "
        f"**{worst['mean']:.3f}** below it (standard error "
        f"{worst['sem']:.3f}, at KL = {worst.name:g}).",
        *blocks,
        seeds=f"1000 to {999 + len(cohorts)} for the cohorts, 0 for the fits",
        figure=draw(table),
    )


if __name__ == "__main__":
    main()
