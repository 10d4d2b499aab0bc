"""What `shaped` loses when the truth is logistic, and its freedom is of no use."""

import pandas as pd

import dcm
from experiments import cohorts
from experiments.output import Study, study

SEEDS = {"clinic": (0, 1, 2), "wide": (0,)}


def compare(visits: pd.DataFrame, **options: object) -> dict[str, float]:
    """Fit half of the subjects, and score the others."""
    is_new, found = pd.factorize(visits.id)[0] % 2 == 1, {}
    for geometry in ("logistic", "shaped"):
        fit = dcm.fit(
            visits[~is_new],
            geometry=geometry,
            outcome="gaussian",
            allow="none",
            quiet=True,
            **options,
        )
        found[geometry] = fit.model.score(visits[is_new])["log_likelihood"] / len(fit.subjects)
    found["loss"] = found["logistic"] - found["shaped"]
    return {"subjects": len(fit.subjects)} | {name: round(x, 3) for name, x in found.items()}


def rows(run: Study) -> list[dict[str, object]]:
    if run.quick:
        return [{"cohort": "demo", **compare(dcm.demo_visits(100), sources=1)}]
    found = list[dict[str, object]]()
    for name, seeds in SEEDS.items():
        design = cohorts.DESIGNS[name]
        for seed in seeds:
            visits = cohorts.simulate(name, seed, 2 * design.subjects)[0]
            figures = compare(visits, ranges=(0, 1), sources=design.sources)
            found.append({"cohort": name, "seed": seed, "features": design.features, **figures})
    return found


def main() -> None:
    run = study(__file__)
    run.write(
        "The shaped geometry on a logistic truth",
        "Log-likelihood per subject of as many new subjects as were fitted.",
        pd.DataFrame(rows(run)),
        seeds="in the table",
    )


if __name__ == "__main__":
    main()
