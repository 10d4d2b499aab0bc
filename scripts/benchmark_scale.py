"""How a fit's time and memory grow with subjects and with features."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import dcm
from dcm.inference.panel import Panel
from dcm.inference.posterior import infer
from experiments import cohorts
from experiments.output import study
from scripts.timing import command

SEED = 3000
SIZES = {
    "clinic": ("clinic", {}),
    "biobank": ("biobank", {}),
    "a million": ("biobank", {"subjects": 1_000_000}),
    "8 features": ("wide", {"features": 8, "subjects": 300}),
    "100 features": ("wide", {"subjects": 300}),
    "1,000 features": ("wide", {"features": 1000, "subjects": 300}),
}


def main() -> None:
    run, rows = study(__file__), []
    for name in ["clinic"] if run.quick else SIZES:
        cohorts.DESIGNS[name] = design = replace(cohorts.DESIGNS[SIZES[name][0]], **SIZES[name][1])
        visits, _, truth = cohorts.simulate(name, SEED)
        with tempfile.TemporaryDirectory() as folder:
            visits.to_parquet(data := Path(folder, "visits.parquet"))
            flags = ["--range=0:1", "--outcome=gaussian", f"--sources={design.sources}"]
            cost = command(["fit", data, f"--out={folder}", *flags])
            summary = json.loads(Path(folder, "summary.json").read_text())
            models = dcm.load(folder), dcm.load(truth)
        # Both models integrate with the same draws, whose errors then cancel.
        fitted, true = (model.fitted for model in models)
        cohort = fitted.panel(read := models[0].read(visits))
        scores = [
            infer(
                x.model(), with_draws_of(cohort, x.panel(read)), refine=False
            ).log_likelihood.sum()
            for x in (fitted, true)
        ]
        rows.append(
            {
                "Cohort": name,
                "Subjects": f"{design.subjects:,}",
                "Visits": f"{len(visits):,}",
                "Features": design.features,
                "CPU seconds": round(cost.cpu_seconds, 1),
                "µs per visit": round(1e6 * cost.cpu_seconds / len(visits)),
                "MB": round(cost.megabytes),
                "Iterations": summary["n_iterations"],
                "Converged": summary["converged"],
                "Fit minus truth": int(np.round(scores[0] - scores[1])),
            }
        )
        print(rows[-1], flush=True)
    run.write(
        "Scale",
        "`dcm fit --range 0:1 --outcome gaussian` with the true number of sources, as a whole "
        "process with nothing cached, from a Parquet file. CPU time adds up all cores. "
        "The last column is dcm's own marginal "
        "log-likelihood, with the same draws for the fit and the truth.",
        pd.DataFrame(rows),
        seeds=f"{SEED} for cohorts, 0 for fits",
    )


def with_draws_of(cohort: Panel, other: Panel) -> Panel:
    vars(other)["fingerprints"] = cohort.fingerprints
    return other


if __name__ == "__main__":
    main()
