"""Fits beside the truth, as judged by the independent referee."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import dcm
from experiments import cohorts, referee
from experiments.output import Study, study

FIRST_SEED = 2000
N_SEEDS = {"univariate": 10, "pair": 10, "clinic": 10, "clinic2": 10, "clinic4": 10, "wide": 3}
N_NARROW = 3  # seeds that are also fitted in 32 bits
PLAIN: dict[str, Any] = {"ranges": (0, 1), "outcome": "gaussian", "quiet": True}


def simulated(run: Study, name: str, seed: int) -> dict[str, Any]:
    visits, effects, truth = cohorts.simulate(name, seed)
    design = cohorts.DESIGNS[name]
    options = PLAIN | {"sources": design.sources, "subtypes": design.subtypes, "seed": seed}
    fit = dcm.fit(visits, **options)
    ours, true = referee.score(visits, fit.model.to_dict()), referee.score(visits, truth)
    total = ours.log_likelihood.sum()
    found = {
        "cohort": name,
        "converged": fit.summary["converged"],
        "gain": total - true.log_likelihood.sum(),
        "disagreement": abs(fit.summary["log_likelihood"] - total) * 1000 / len(effects),
        "ari": adjusted_rand_score(effects.subtype, fit.subjects.subtype),
        "true_ari": adjusted_rand_score(effects.subtype, true.membership.argmax(1)),
    }
    if seed - FIRST_SEED < N_NARROW:
        narrow = dcm.fit(visits, precision=32, **options).model.to_dict()
        found["narrow"] = referee.score(visits, narrow).log_likelihood.sum() - total + found["gain"]
    if name == "clinic2":
        new, _ = cohorts.draw_subjects(design, truth, np.random.default_rng([seed, 1]))
        later = new.groupby("id").cumcount() >= 2
        forecasts = fit.model.predict(new[~later], at=new.loc[later, ["id", "age"]])
        values = pd.Series(new.loc[later, truth["features"]].to_numpy().ravel())
        found["coverage"] = values.between(forecasts.lower, forecasts.upper)[values.notna()].mean()
    return found


def paquid(run: Study, seeds: range) -> list[float]:
    table, tops = pd.read_csv(run.shared / "data/paquid.csv"), {"MMSE": 30, "BVRT": 15, "IST": 40}
    table = table[["id", "age"]].join(1 - table[list(tops)] / pd.Series(tops))
    table = table.dropna(subset=list(tops), how="all")
    fits = (dcm.fit(table, sources=2, seed=seed, allow="none", **PLAIN) for seed in seeds)
    return [referee.score(table, x.model.to_dict()).log_likelihood.sum() for x in fits]


def main() -> None:
    run = study(__file__)
    counts = {"univariate": 1, "clinic2": 1} if run.quick else N_SEEDS
    fits = pd.DataFrame(
        simulated(run, name, FIRST_SEED + index)
        for name, count in counts.items()
        for index in range(count)
    )
    by_cohort = fits.assign(lost=fits.true_ari - fits.ari).groupby("cohort", sort=False)
    table = pd.DataFrame(
        {
            "fits": by_cohort.size(),
            "converged": by_cohort.converged.sum(),
            "fit minus truth, least": by_cohort.gain.min().round(1),
            "mean": by_cohort.gain.mean().round(1),
            "least in 32 bits": by_cohort.narrow.min().round(1),
            "disagreement, most": by_cohort.disagreement.max().round(2),
            "ARI": by_cohort.ari.mean().round(3),
            "ARI below the truth's, most": by_cohort.lost.max().round(3),
        }
    )
    scores = paquid(run, range(FIRST_SEED, FIRST_SEED + (1 if run.quick else 10)))
    coverage = fits.coverage.dropna()
    run.write(
        "Accuracy",
        "Each simulated cohort is fitted with `--range 0:1 --outcome gaussian` and the true "
        "counts. The referee scores the fit and the true parameters by marginal log-likelihood. "
        "The disagreement is between its score and dcm's own, per thousand subjects. ARI is the "
        f"adjusted Rand index with the true subtypes. The first {N_NARROW} seeds are also fitted "
        "with `--precision 32`.",
        table.reset_index(),
        f"PAQUID's MMSE, BVRT and IST on 0-1, with two sources: over {len(scores)} seeds the "
        f"referee gives {min(scores):.2f} to {max(scores):.2f}.",
        "On 1,095 new subjects of each `clinic2` cohort, 95% forecast intervals from two visits "
        f"cover {coverage.mean():.1%} of later values ({coverage.min():.1%} to "
        f"{coverage.max():.1%} by cohort).",
        seeds=f"{FIRST_SEED} and up, for cohorts and fits",
    )


if __name__ == "__main__":
    main()
