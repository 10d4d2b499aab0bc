"""Table 1 and Figure 1 of the metric paper, and the same study on a truth in closed form."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dcm
from experiments.metric_cohorts import (
    FIT,
    NOISE,
    PAPER,
    T0,
    Cohort,
    Surface,
    engineered,
    oracle,
    shapes,
    simulate,
)
from experiments.metric_figures import SHIFTS, draw, parallels
from experiments.output import study

MODELS: dict[str, dict[str, Any]] = {
    "linear": {"geometry": "linear"},
    "logistic": {"geometry": "logistic"},
    "shaped": {"geometry": "shaped"},
    "learned": {"geometry": "learned"},
    "learned, paper's kernel": PAPER,
}
PRINTED = pd.DataFrame(
    [
        ["paper: linear", "0.022 ± 0.002", "71 ± 1.1", "0.40 ± 0.08", "5.1 ± 1.1"],
        ["paper: logistic", "0.023 ± 0.001", "70 ± 1.0", "0.38 ± 0.05", "8.1 ± 0.9"],
        ["paper: learned", "0.020 ± 0.001", "70 ± 1.1", "0.22 ± 0.08", "2.0 ± 0.8"],
    ],
    columns=["model", "sigma", "t0", "xi error", "tau error"],
)
DIGITS = {"sigma": 4, "t0": 1, "xi error": 3, "tau error": 2, "onset error": 2, "loss": 2}
N_REPLICATES, FIRST_SEED, HELD_OUT_SEED = 8, 10, 1000


def errors(found: pd.DataFrame, t0: float, cohort: Cohort) -> dict[str, float]:
    tau, xi = (found[["tau", "xi"]].to_numpy() - cohort.effects[:, :2]).T
    parts = {"xi error": xi, "tau error": tau, "onset error": tau + t0 - T0}
    return {"t0": t0} | {name: float(np.abs(x).mean()) for name, x in parts.items()}


def informed(known: pd.DataFrame, cohort: Cohort) -> dict[str, float]:
    """The oracle, had it to estimate three things that leave the family of curves unchanged.

    They are t0, where on the course it falls, and how far in time the source moves all features.
    They add multiples of 1, exp(-xi) and s exp(-xi) to tau, so only tau's prior tells them.
    """
    slowness = np.exp(-known.xi)
    design = np.c_[np.ones(len(known)), slowness, slowness * cohort.effects[:, 2]]
    found = np.linalg.lstsq(design, known.tau)[0]
    return errors(known.assign(tau=known.tau - design @ found), T0 + found[0], cohort)


def replicate(
    truth: Surface, models: list[str], n_replicates: int, **options: Any
) -> tuple[pd.DataFrame, dict[str, dcm.Model]]:
    """A row for each replicate and model, and the first replicate's models."""
    new, first = simulate(truth, HELD_OUT_SEED).visits, dict[str, dcm.Model]()
    rows: list[dict[str, Any]] = []
    best = oracle(truth, new).log_likelihood
    for seed in range(FIRST_SEED, FIRST_SEED + n_replicates):
        cohort = simulate(truth, seed)
        known = oracle(truth, cohort.visits)
        rows.append({"model": "oracle", "sigma": NOISE, "loss": 0} | errors(known, T0, cohort))
        rows.append({"model": "oracle without t0", **informed(known, cohort)})
        for name in models:
            fit = dcm.fit(cohort.visits, sources=1, **MODELS[name], **FIT, **options)
            own, first[name] = fit.model.to_dict()["subtypes"][0], first.get(name, fit.model)
            loss = best.mean() - fit.model.score(new)["log_likelihood"] / len(best)
            found = {"sigma": own["noise_std"][0], "converged": int(fit.summary["converged"])}
            rows.append(
                {"model": name, "loss": loss} | found | errors(fit.subjects, own["t0"], cohort)
            )
    return pd.DataFrame(rows), first


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    groups = rows.groupby("model", sort=False)
    mean, sd = groups.mean(), groups.std().fillna(0)
    table = pd.DataFrame(index=mean.index)
    for name, digits in DIGITS.items():
        show = f"{{:.{digits}f}}".format
        table[name] = (mean[name].map(show) + " ± " + sd[name].map(show)).where(mean[name].notna())
    for name in ("xi", "tau"):
        table[f"{name} ratio"] = (mean[f"{name} error"] / mean[f"{name} error"]["oracle"]).round(2)
    return table.assign(converged=groups.converged.sum(min_count=1).astype("Int64")).reset_index()


def figure(truth: Surface, models: dict[str, dcm.Model]) -> Figure:
    ages, visits = T0 + np.linspace(-45, 45, 121), simulate(truth, FIRST_SEED).visits
    curves = {
        "engineered truth": [truth(ages - T0, np.full((len(ages), 1), s)) for s in (0, *SHIFTS)]
    }
    curves |= {name: parallels(model, ages) for name, model in models.items() if name != "linear"}
    found = Figure((3 * len(curves), 6), layout="constrained")
    for (top, bottom), (name, own) in zip(
        found.subplots(2, len(curves)).T, curves.items(), strict=True
    ):
        features = [[curve[:, k] for curve in own] for k in (0, 1)]
        for k, values in enumerate(features):
            draw(top, [ages] * len(own), values, f"C{k}")
        bottom.scatter(visits.y0, visits.y1, s=2, color="0.8")
        draw(bottom, features[0], features[1], "k")
        top.set(title=name, xlabel="age", ylim=(-0.05, 1.05))
        bottom.set(xlabel="y0 (blue)", ylabel="y1 (orange)", xlim=(0, 1), ylim=(0, 1))
    return found


def main() -> None:
    run = study(__file__)
    models = ["logistic"] if run.quick else list(MODELS)  # engineering is itself a learned fit
    n, iterations = (1, 5) if run.quick else (N_REPLICATES, None)
    truth = engineered(iterations)
    on_engineered, first = replicate(truth, models, n, iterations=iterations)
    on_shapes, _ = replicate(shapes, models, n, iterations=iterations)
    run.write(
        "Learning the metric on the paper's simulation",
        "Each cohort has 200 subjects and 2,000 visits over five years, with sigma 0.02, sigma_tau "
        "15, sigma_xi 0.5, t0 70 and one source. Every fit has the range 0 to 1 and a single "
        f"noise. Cells are the mean ± SD of {n} cohorts. Errors are mean absolute errors of "
        "posterior means: tau is relative to t0, and the onset is t0 + tau. "
        "A ratio is to the oracle, which "
        "knows the truth and integrates by quadrature. The loss is the oracle's log-likelihood "
        "less the model's, per subject, on 200 new subjects.",
        "No fit can know t0, where on the course it falls, or how far the source moves all "
        "features in time. The *oracle without t0* knows the curves and estimates those three from "
        "its own values of tau, by least squares: it shows how much of an error in tau is "
        "unavoidable.",
        "## Engineered truth",
        "The paper's kernel with delta 0.2, fitted to the two shapes, then used as the generator "
        "with an Exp for every point. The paper gives neither its shapes' constants nor its law of "
        "ages, so its rows come from a similar cohort and not from this one.",
        pd.concat([summarise(on_engineered), PRINTED]),
        "## Closed-form truth",
        "0.15 + 0.7 σ(u / 8) and 0.05 + 0.45 σ((v + 15) / 4) + 0.45 σ((v − 15) / 4), where σ is "
        "the logistic function, and u and v are the stage plus and minus four times the source.",
        summarise(on_shapes),
        "## Figure 1",
        "The first engineered cohort: the main geodesic (plain) and its parallels at sources of "
        "±1 and ±2 (dotted). The sign of a source is arbitrary.",
        seeds=f"{FIRST_SEED} to {FIRST_SEED + n - 1}; {HELD_OUT_SEED} for the new subjects",
        figure=figure(truth, first),
    )


if __name__ == "__main__":
    main()
