"""How often `subtypes="auto"` finds the true number, and poor starts the true subtypes."""

from typing import Any

import pandas as pd
from sklearn.metrics import adjusted_rand_score

import dcm
from experiments import cohorts as simulator
from experiments import mixture_truth as truth
from experiments.mixture_starts import SUBTYPES
from experiments.output import study


def own_cohort(seed: int) -> truth.Simulated:
    return truth.simulate(SUBTYPES, 128, seed)


def counts_found(design: str, cohorts: dict[int, truth.Simulated]) -> dict[str, Any]:
    def agreement(seed: int, subjects: pd.DataFrame) -> float:
        return adjusted_rand_score(cohorts[seed].effects["true_subtype"], subjects["subtype"])

    def measure(fit: dcm.Fit, place: dict[str, Any]) -> dict[str, float]:
        cohort = cohorts[seed := place["cohort"]]
        by_truth = agreement(seed, cohort.model.personalize(cohort.visits))
        return {"fit": agreement(seed, fit.subjects), "truth": by_truth}

    model, visits = cohorts[0].model, {seed: x.visits for seed, x in cohorts.items()}
    options: dict[str, Any] = truth.PLAIN | {"sources": "auto", "subtypes": "auto"}
    table = dcm.sweep(visits, measure=measure, **options)
    return {
        "design": design,
        "true number": model.n_subtypes,
        "found, by seed": " ".join(map(str, table["n_subtypes"])),
        "right": f"{(table['n_subtypes'] == model.n_subtypes).sum()} of {len(table)}",
        "sources right": f"{(table['n_sources'] == model.n_sources).sum()} of {len(table)}",
        "Rand index of the fit": round(table["fit"].mean(), 3),
        "of the true parameters": round(table["truth"].mean(), 3),
    }


def from_poor_starts(cohorts: dict[int, truth.Simulated]) -> pd.DataFrame:
    def measure(fit: dcm.Fit, place: dict[str, Any]) -> dict[str, float]:
        cohort = cohorts[place["cohort"]]
        found = truth.auc(cohort.effects["true_subtype"], fit.subjects)
        return {"gap": truth.ceiling(cohort) - found}

    visits, grid = {seed: x.visits for seed, x in cohorts.items()}, {"start": ["random", "single"]}
    table = dcm.sweep(visits, grid, measure=measure, sources=2, subtypes=2, **truth.PLAIN)
    gaps = table.groupby("start")["gap"]
    near = gaps.agg(lambda gap: f"{(gap <= 0.01).sum()} of {len(gap)}")
    columns = {"AUC within 0.01 of the true parameters'": near, "largest gap": gaps.max().round(4)}
    return pd.DataFrame(columns).reset_index()


def main() -> None:
    page = study(__file__)
    seeds = range(1 if page.quick else 10)

    def drawn(design: str, seed: int) -> truth.Simulated:
        if page.quick:
            return own_cohort(seed)
        visits, effects, parameters = simulator.simulate(design, seed)
        return truth.Simulated(dcm.load(parameters), visits, effects.add_prefix("true_"))

    designs = ["small"] if page.quick else ["clinic", "clinic2", "clinic4"]
    rows = [counts_found(name, {seed: drawn(name, seed) for seed in seeds}) for name in designs]
    page.write(
        "Finding the number of subtypes",
        "Cohorts come from `experiments/cohorts.py`; each seed draws a new population. Each is "
        "fitted with `--subtypes auto --sources auto`, Gaussian noise and known ranges. "
        "The adjusted Rand index compares the likeliest subtypes with the true ones.",
        pd.DataFrame(rows),
        "## Poor starts",
        "Two subtypes are fitted to the design `pair` by the default algorithm, from the two "
        "starts at which the mixture paper's AUC is 0.50 to 0.56.",
        from_poor_starts({seed: drawn("pair", seed) for seed in seeds}),
        seeds=f"0 to {seeds[-1]} for the cohorts, 0 for the fits",
    )


if __name__ == "__main__":
    main()
