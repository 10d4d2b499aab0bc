"""What the population's acceptance ratio does to Table 1, if it is taken as the paper prints it."""

from typing import Any

import jax.numpy as jnp

import dcm
from experiments import mixture_truth as truth
from experiments.mixture_starts import PAPER, SUBTYPES
from experiments.output import study


class Printed(dcm.core.Gibbs):
    def sample_population(self, *arguments: Any) -> Any:  # type: ignore[override]
        key, model, latents, membership, batch = arguments
        everyone = jnp.ones_like(membership) * batch.present
        return super().sample_population(key, model, latents, everyone, batch)


def main() -> None:
    page = study(__file__)
    subjects, replicates, iterations = (128, 1, 300) if page.quick else (512, 3, 4000)
    cohorts = {seed: truth.simulate(SUBTYPES, subjects, seed) for seed in range(replicates)}

    def measure(fit: dcm.Fit, place: dict[str, Any]) -> dict[str, float]:
        return {"auc": truth.auc(cohorts[place["cohort"]].effects["true_subtype"], fit.subjects)}

    options: dict[str, Any] = truth.PLAIN | {"sources": 2, "subtypes": 2, "single_noise": True}
    table = dcm.sweep(
        {seed: cohort.visits for seed, cohort in cohorts.items()},
        {"start": ["random", "single", "gmm"]},
        measure=measure,
        sampler=Printed(),
        iterations=iterations,
        **options,
    )
    found = table.groupby("start")["auc"].agg(lambda aucs: ", ".join(f"{x:.2f}" for x in aucs))
    paper = PAPER.loc[PAPER["tempered"] == "yes", ["start", "AUC"]]
    page.write(
        "The acceptance ratio as printed",
        "Algorithm 1 of Poulet and Durrleman (2021) judges a proposal for one subtype's population "
        "on all subjects alike, which pulls every subtype towards the whole cohort. dcm weights "
        "each subject by its membership. Here that weighting is removed, and nothing else changes "
        f"from the tempered runs of [Table 1](mixture_starts.md), on its first {replicates} "
        "cohorts. We have not seen the paper's code, which may differ from its text.",
        paper.rename(columns={"AUC": "AUC in the paper"}).join(
            found.rename("AUC as printed, by cohort"), on="start", how="inner"
        ),
        seeds=f"0 to {replicates - 1} for the cohorts, 0 for the fits",
    )


if __name__ == "__main__":
    main()
