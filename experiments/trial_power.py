"""Check `dcm.trial` against the nominal rate, closed formulas, and trials analysed one by one."""

import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

import dcm
from experiments.output import study

FALL, SIGMA_XI, SIGMA_TAU, NOISE = 1.5, 0.4, 4.0, 2.5
RANGES = {"memory": (30, 0), "language": (40, 0), "mobility": (100, 0), "dependence": (0, 20)}
TIMES = np.linspace(0, 2, 5)


def line() -> dcm.Model:
    own = {"weight": 1, "t0": 70, "p0": [0.3], "v0": [FALL / 30], "mixing_matrix": []}
    own |= {"sigma_tau": SIGMA_TAU, "sigma_xi": SIGMA_XI, "noise_std": [NOISE]}
    scale = {"features": ["score"], "best": [30], "worst": [0], "geometry": "linear"}
    return dcm.load(scale | {"subtypes": [own]})


def formula(slowing: float, analysis: str, dropout: float) -> float:
    """n = 2 (z + z′)² (σ₀² + σ₁²) / δ², for subjects' rates of change."""
    mean = FALL * np.exp(SIGMA_XI**2 / 2)
    between = mean**2 * np.expm1(SIGMA_XI**2) * (1 + (1 - slowing) ** 2)
    times = TIMES if analysis == "slope" else TIMES[[0, -1]]
    within = 2 * NOISE**2 / (len(times) * times.var())
    size = 2 * norm.ppf([0.975, 0.8]).sum() ** 2 * (between + within) / (slowing * mean) ** 2
    return size / (1 - dropout)


def against_formula(slowings: list[float]) -> pd.DataFrame:
    rows, cases = [], [("slope", 0.0), ("change", 0.0), ("change", 0.3)]
    for seed, (slowing, (analysis, dropout)) in enumerate(product(slowings, cases)):
        options = {"slowing": slowing, "analysis": analysis, "dropout": dropout}
        found = dcm.trial(line(), schedule=TIMES, enrich=1, seed=seed, **options).table.subjects[0]
        closed = formula(slowing, analysis, dropout)
        rows.append([*options.values(), found, round(closed), round(found / closed, 3)])
    return pd.DataFrame(
        rows, columns=["Slowing", "Analysis", "Dropout", "Simulated", "Formula", "Ratio"]
    )


def with_no_effect(model: dcm.Model, trials: int) -> pd.DataFrame:
    columns = {}
    for seed, (analysis, subjects) in enumerate(product(("slope", "change"), (40, 200, 900))):
        options = {"analysis": analysis, "subjects": subjects, "trials": trials, "seed": seed}
        table = dcm.trial(model, slowing=0, duration=2, dropout=0.2, **options).table
        columns[f"{analysis}, {subjects}"] = (100 * table.set_index("enrol").power).round(1)
    return pd.DataFrame(columns).rename_axis("Enrol").reset_index()


def mixed_model_power(n_trials: int, subjects: int, slowing: float, dropout: float) -> float:
    """Trials of the straight line, drawn here in NumPy and fitted one by one by statsmodels."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    rng, treated = np.random.default_rng(0), np.arange(subjects) % 2
    entry = line().simulate(10_000).groupby("id").age.first()
    rejected = []
    for _ in range(n_trials):
        pace = FALL * np.exp(rng.normal(0, SIGMA_XI, (subjects, 1)))
        since = rng.normal(entry.mean() - 70, np.hypot(entry.std(), SIGMA_TAU), (subjects, 1))
        values = rng.normal(-pace * (since + np.outer(1 - slowing * treated, TIMES)), NOISE)
        who, visit = np.nonzero(rng.random((subjects, 1)) <= (1 - dropout) ** (TIMES / TIMES[-1]))
        fixed = np.c_[np.ones(len(who)), treated[who], TIMES[visit], TIMES[visit] * treated[who]]
        with warnings.catch_warnings(action="ignore"):
            fit = MixedLM(values[who, visit], fixed, who, fixed[:, [0, 2]]).fit(method="lbfgs")
        rejected.append(fit.pvalues[3] < 0.05)
    return float(np.mean(rejected))


def main() -> None:
    run = study(__file__)
    visits = dcm.demo_visits(200, seed=1)
    model = dcm.fit(visits, ranges=RANGES, sources=1, subtypes=2, quiet=True).model
    trials, n_mixed = (200, 2) if run.quick else (10_000, 200)
    case: dict[str, Any] = {"subjects": 100, "slowing": 0.5, "dropout": 0.3}
    ours = dcm.trial(line(), schedule=TIMES, enrich=1, **case).table.power[0]
    theirs = mixed_model_power(n_mixed, **case)
    run.write(
        "Simulated trials",
        "## With no treatment effect",
        f"Rejections at the 5% level, in % of {trials:,} trials (standard error "
        f"{100 * np.sqrt(0.05 * 0.95 / trials):.2f}), by analysis and number of subjects. The "
        "model has two subtypes and is fitted to the demo's cohort. The endpoint is its memory "
        "score, at 5 visits over 2 years, with 20% dropout.",
        with_no_effect(model, trials),
        "## Against the closed formula",
        f"One score falls in a straight line by {FALL} a year, times a log-normal pace (sigma_xi "
        f"{SIGMA_XI}), with noise {NOISE}, at 5 visits over 2 years. The table gives the subjects "
        "in both arms for 80% power. The formula is 2 (1.96 + 0.84)² (σ₀² + σ₁²) / δ² for the "
        "subjects' rates of change, divided by the share who complete.",
        against_formula([0.3] if run.quick else [0.1, 0.2, 0.3, 0.5]),
        "## Against a mixed model",
        f"With the same line, {case['subjects']} subjects, {case['slowing']:.0%} slowing and "
        f"{case['dropout']:.0%} dropout, `dcm.trial` gives {ours:.1%} power. In {n_mixed} trials "
        "drawn independently and each fitted by statsmodels with random intercepts and slopes, the "
        f"power is {theirs:.1%} (standard error {np.sqrt(theirs * (1 - theirs) / n_mixed):.1%}).",
        seeds="from 0, one for each case",
    )


if __name__ == "__main__":
    main()
