"""Whether the bootstrap likelihood-ratio test keeps its level on cohorts of one group."""

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import dcm
from experiments import mixture_truth as truth
from experiments.mixture_kl import cohort_at
from experiments.output import study

SUBJECTS = 100
SETTINGS = truth.PLAIN | {"tries": 1, "quiet": True}


def p_value(visits: pd.DataFrame, replicates: int, seed: int) -> float:
    model = dcm.fit(visits, **SETTINGS).model
    return dcm.lrt(model, visits, replicates, stop_after=1, seed=seed, quiet=True).p_value


def skewed(seed: int) -> pd.DataFrame:
    """One group whose onsets have a long late tail, and the usual spread."""
    cohort = cohort_at(0, SUBJECTS, seed)
    tail = truth.SIGMA_TAU * np.random.default_rng([seed, 1]).exponential(size=SUBJECTS)
    shift = tail - cohort.effects["true_tau"]
    return cohort.visits.assign(age=cohort.visits["age"] + cohort.visits["id"].map(shift))


def rejections(name: str, p: list[float], level: float) -> dict[str, object]:
    rejected = binomtest(int((np.array(p) <= level).sum()), len(p))
    low, high = rejected.proportion_ci()
    return {
        "cohorts": name,
        "level": f"{level:.0%}",
        "rejected": f"{rejected.k} of {len(p)}",
        "rate": f"{rejected.statistic:.1%}",
        "95% interval": f"{low:.1%} to {high:.1%}",
    }


def main() -> None:
    page = study(__file__)
    n_null, n_other, replicates = (3, 1, 3) if page.quick else (120, 5, 19)
    null = [p_value(cohort_at(0, SUBJECTS, s).visits, replicates, s) for s in range(n_null)]
    rows = [rejections("one group", null, level) for level in (0.05, 0.1, 0.2, 0.5)]
    for name, draw in {
        "two subtypes, KL = 8": lambda seed: cohort_at(8, SUBJECTS, seed).visits,
        "one group, skewed onsets": skewed,
    }.items():
        found = [p_value(draw(s), replicates, s) for s in range(n_null, n_null + n_other)]
        rows.append(rejections(name, found, 0.05))
    page.write(
        "The level of the test for one more subtype",
        f"`dcm.lrt` tests one subtype against two on univariate cohorts of {SUBJECTS} subjects, "
        "drawn as in [the divergence study](mixture_kl.md). To afford many cohorts, each mixture "
        f"has one start (`--tries 1`), and each test has `--replicates {replicates} --stop-after "
        "1`. A test that keeps its level rejects that share of the cohorts of one group. Skewed "
        "onsets are exponential, with the same spread: they show what else the test reacts to.",
        pd.DataFrame(rows),
        seeds=f"0 to {n_null + n_other - 1}, each for a cohort and its test",
    )


if __name__ == "__main__":
    main()
