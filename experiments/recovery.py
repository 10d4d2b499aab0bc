"""What each part of the likelihood buys, on cohorts simulated here with NumPy alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import dcm
from experiments.output import study

FIRST_SEED, N_SUBJECTS, N_VISITS = 4000, 400, 6
T0, SIGMA_TAU, SIGMA_XI = 70.0, 5.0, 0.4
LEVEL, RATE, SHIFT = (
    np.array([0, -0.5, 0.4]),
    np.array([0.3, 0.2, 0.25]),
    np.array([0.2, -0.55, 0.2]),
)
NAMES = ["a", "b", "c"]
PLAIN: dict[str, Any] = {
    "allow": "none",
    "features": NAMES,
    "ranges": (0, 1),
    "sources": 1,
    "quiet": True,
}
Errors = dict[str, float]


class Truth(NamedTuple):
    visits: pd.DataFrame
    onset: np.ndarray
    pace: np.ndarray


def simulate(
    rng: np.random.Generator,
    noise: float,
    n: int = N_SUBJECTS,
    tau: Any = 0,
    xi: Any = 0,
    level: Any = LEVEL,
) -> Truth:
    onset = T0 + tau + SIGMA_TAU * rng.standard_normal(n)
    pace = np.exp(xi + SIGMA_XI * rng.standard_normal(n))
    ages = rng.normal(T0 - 3, 4, (n, 1)) + np.arange(N_VISITS) * 1.2
    stage = pace[:, None] * (ages - onset[:, None])
    scores = (level + rng.standard_normal((n, 1)) * SHIFT)[:, None] + stage[..., None] * RATE
    values = expit(scores) + noise * rng.standard_normal(scores.shape)
    visits = pd.DataFrame(values.reshape(-1, len(NAMES)), columns=NAMES)
    return Truth(
        visits.assign(id=np.arange(len(visits)) // N_VISITS, age=ages.ravel()), onset, pace
    )


def speed_error(fit: dcm.Fit) -> float:
    """Per cent, in the time that the typical `a` takes from 0.2 to 0.6, inverted."""
    ages = np.linspace(T0 - 20, T0 + 20, 801)
    early, late = np.interp([0.2, 0.6], fit.model.trajectory(ages).a, ages)
    return 100 * (np.log(6) / RATE[0] / (late - early) - 1)


def ceiling(rng: np.random.Generator) -> Errors:
    visits = simulate(rng, 0.06).visits
    tops = visits[NAMES].quantile(0.7).round(2)
    visits[NAMES] = visits[NAMES].clip(upper=tops, axis=1)
    options = PLAIN | {"ranges": {name: (0, top) for name, top in tops.items()}}
    errors = {}
    for name, outcome in (("Gaussian", "gaussian"), ("censored, the default", None)):
        own = dcm.fit(visits, outcome=outcome, keep_extremes=NAMES, **options).model.to_dict()[
            "subtypes"
        ][0]
        rates = np.divide(own["v0"], np.multiply(own["p0"], np.subtract(1, own["p0"])))
        errors[f"30% ceiling: error in the rate, %; {name}"] = 100 * np.mean(rates / RATE - 1)
    return errors


def outliers(rng: np.random.Generator) -> Errors:
    clean, onset, _ = simulate(rng, 0.04)
    dirty, shape = clean.copy(), clean[NAMES].shape
    dirty[NAMES] = np.where(rng.random(shape) < 0.02, rng.random(shape), clean[NAMES])

    def error(visits: pd.DataFrame, outcome: str) -> float:
        fit = dcm.fit(visits, outcome=outcome, **PLAIN)
        return np.sqrt(
            np.mean((fit.model.to_dict()["subtypes"][0]["t0"] + fit.subjects.tau - onset) ** 2)
        )

    least, title = (
        error(clean, "gaussian"),
        "2% outliers: rms error in tau beyond that on clean data, %",
    )
    return {f"{title}; {x}": 100 * (error(dirty, x) / least - 1) for x in ("gaussian", "student")}


def covariates(rng: np.random.Generator) -> Errors:
    dose, carrier = rng.standard_normal(N_SUBJECTS), rng.random(N_SUBJECTS) < 0.3
    is_second = rng.random(N_SUBJECTS) < expit(-0.8 + 0.7 * dose)
    level = LEVEL + np.outer(is_second, [1.2, 0, -1.44])
    tau, xi = 1.5 * dose - 3 * carrier, 0.25 * carrier
    visits, onset, _ = simulate(rng, 0.04, tau=tau, xi=xi, level=level)
    design = np.c_[np.ones(N_SUBJECTS), dose, carrier]
    oracle = np.linalg.lstsq(design[~is_second], onset[~is_second])[0]
    visits = visits.assign(dose=dose[visits.id], apoe=np.where(carrier, "yes", "no")[visits.id])
    fit = dcm.fit(visits, outcome="gaussian", covariates="dose,apoe", subtypes=2, **PLAIN)
    first, second = fit.model.to_dict()["subtypes"]
    return {
        "Covariates: error in 1.5 years later per unit": first["effect_on_tau"][0] - 1.5,
        "The same, for a regression on the true onsets": oracle[1] - 1.5,
        "Covariates: error in 3 years earlier in a group": first["effect_on_tau"][1] + 3,
        "The same, for that regression": oracle[2] + 3,
        "Covariates: error in a log pace of 0.25": first["effect_on_xi"][1] - 0.25,
        "Covariates: error in a log odds ratio of 0.7": second["effect_on_log_odds"][0] - 0.7,
    }


def dropout(rng: np.random.Generator, truncated: bool = False) -> Errors:
    """The hazard is 0.15 exp(0.5 stage) on the disease clock."""
    visits, onset, pace = simulate(rng, 0.15, n := N_SUBJECTS * (2 if truncated else 1))
    first, last = (visits.groupby("id").age.agg(x).to_numpy() for x in ("min", "max"))
    before = 0.3 * np.exp(0.5 * pace * (first - onset)) * (not truncated)
    end = onset + np.log((before + rng.exponential(size=n)) / 0.3) / (0.5 * pace)
    visits = visits.assign(end=np.minimum(end, last)[visits.id], died=1 * (end < last)[visits.id])
    visits, errors = visits[visits.age <= visits.end], {}
    title = "Dropout by stage" + ", also before entry" * truncated
    joint = {"event": "end,died", "left_truncated": truncated}
    for name, options in (("ignored", {}), ("joint model", joint)):
        fit = dcm.fit(visits, outcome="gaussian", keep_extremes=NAMES, **PLAIN, **options)
        errors[f"{title}: error in speed, %; {name}"] = speed_error(fit)
    return errors


STUDIES: list[Callable[[np.random.Generator], Errors]] = [
    ceiling,
    outliers,
    covariates,
    dropout,
    lambda rng: dropout(rng, truncated=True),
]


def main() -> None:
    run = study(__file__)
    seeds = range(FIRST_SEED, FIRST_SEED + (2 if run.quick else 20))
    found = pd.concat(
        [
            pd.DataFrame(one(np.random.default_rng(seed)) for seed in seeds)
            for one in (STUDIES[1:2] if run.quick else STUDIES)
        ],
        axis=1,
    )
    table = pd.DataFrame({"Mean": found.mean(), "Standard error": found.sem()}).round(3)
    run.write(
        "Recovery with ceilings, outliers, covariates and dropout",
        f"Means over {len(seeds)} cohorts, each of about {N_SUBJECTS} subjects with {N_VISITS} "
        "planned visits, three features and one source. Outliers are uniform on the range. The "
        "covariates act on two subtypes, and their effects are those in the larger. The rate is "
        "that of the logit, and the speed that from 0.2 to 0.6 of the first feature.",
        table.rename_axis("Study").reset_index(),
        seeds=f"{seeds[0]} to {seeds[-1]}",
    )


if __name__ == "__main__":
    main()
