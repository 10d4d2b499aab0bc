"""Run Leaspy 2.1.0 in its own environment, on the files in the folder given.

job.json has `sources`, `iterations`, and optionally `seed`, `kind` (logistic, mixture or joint),
`clusters`, and `at`, the times to forecast at by id. If there is a new.csv, its subjects are
personalised. result.json gets the seconds taken, the parameters and whatever was asked for.
"""

import json
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from leaspy.io.data import Data
from leaspy.models import JointModel, LogisticModel, LogisticMultivariateMixtureModel


def read(path: Path, kind: str) -> Any:
    table = pd.read_csv(path, dtype={"ID": str}).set_index(["ID", "TIME"])
    return Data.from_dataframe(table, "joint") if kind == "joint" else Data.from_dataframe(table)


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    job = json.loads((folder / "job.json").read_text())
    kind, seed = job.get("kind", "logistic"), job.get("seed", 0)
    data = read(folder / "visits.csv", kind)
    sizes = {"dimension": data.dimension, "source_dimension": job["sources"]}
    if kind == "joint":
        model = JointModel(kind, nb_events=1, **sizes)
    elif kind == "mixture":
        model = LogisticMultivariateMixtureModel(
            kind, n_clusters=job["clusters"], obs_models="gaussian-diagonal", **sizes
        )
    else:
        model = LogisticModel(kind, obs_models="gaussian-diagonal", **sizes)
    began = time.perf_counter()
    model.fit(data, "mcmc_saem", seed=seed, n_iter=job["iterations"], progress_bar=False)
    result: dict[str, Any] = {"fit_seconds": time.perf_counter() - began}
    if kind == "logistic":
        model.save(str(folder / "model.json"))
        result["model"] = json.loads((folder / "model.json").read_text())
    if kind == "mixture":
        sampled = {name: model.state[name].numpy()[:, 0] for name in ("tau", "xi")}
        sampled |= {f"sources_{j}": x for j, x in enumerate(model.state["sources"].numpy().T)}
        chances = model.get_individual_probabilities(pd.DataFrame(sampled))
        result["labels"] = dict(zip(data.individuals, chances.cluster_label.tolist(), strict=True))
    if (folder / "new.csv").exists():
        new, began = read(folder / "new.csv", kind), time.perf_counter()
        people = model.personalize(new, "scipy_minimize", seed=seed, progress_bar=False)
        result["personalize_seconds"] = time.perf_counter() - began
        if "at" in job:
            result["forecasts"] = {
                name: values.tolist() for name, values in model.estimate(job["at"], people).items()
            }
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
