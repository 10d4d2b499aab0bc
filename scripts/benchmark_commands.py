"""Every command, and every kind of fit, on a small and a large cohort."""

import tempfile
from contextlib import chdir

import numpy as np
import pandas as pd

from dcm.analyses.demo import RANGES, demo_visits
from experiments.output import study
from scripts.timing import command, split

SEED = 3000
FLAGS = " ".join(f"--range={name}={best}:{worst}" for name, (best, worst) in RANGES.items())
FIT = f"fit visits.csv --sources=1 {FLAGS} --features={','.join(RANGES)}"
OTHER = "fit visits.csv --out=other --sources=1"
WORK = {
    "fit": f"{FIT} --out=plain --outcome=gaussian",
    "fit, 2 subtypes": f"{FIT} --out=other --outcome=gaussian --subtypes=2",
    "fit, linear": f"{FIT} --out=other --outcome=gaussian --geometry=linear",
    "fit, shaped": f"{FIT} --out=other --outcome=gaussian --geometry=shaped",
    "fit, learned (2 features)": f"{OTHER} --features=memory,mobility --geometry=learned",
    "fit, student": f"{FIT} --out=other --outcome=student",
    "fit, growing": f"{FIT} --out=other --outcome=growing",
    "fit, censored": f"{FIT} --out=other --outcome=censored",
    "fit, binary": f"{OTHER} --features=b0,b1,b2,b3",
    "fit, ordinal": f"{OTHER} --features=o0,o1,o2,o3",
    "fit, covariates": f"{FIT} --out=other --outcome=gaussian --covariates=x,y",
    "fit, event": f"{FIT} --out=other --outcome=gaussian --event=end,status",
    "check": "check visits.csv",
    "show": "show plain",
    "score": "score plain visits.csv",
    "personalize": "personalize plain visits.csv --out=table.csv",
    "predict, one time each": "predict plain visits.csv --at=at.csv --out=table.csv",
    "simulate": "simulate plain --subjects={n} --out=table.csv",
    "uncertainty": "uncertainty plain visits.csv --out=table.csv",
    "report": "report plain visits.csv --out=report.html",
}


def cohort(n: int) -> pd.DataFrame:
    rng, table = np.random.default_rng(SEED), demo_visits(n, SEED)
    by_subject = table.groupby("id")
    for k, (name, (best, worst)) in enumerate(RANGES.items()):
        noisy = (table[name] - best) / (worst - best) + rng.logistic(0, 0.1, len(table))
        table[f"b{k}"], table[f"o{k}"] = 1 * (noisy > 0.4), np.digitize(noisy, [0.2, 0.4, 0.7])
    table[["x", "y"]] = rng.normal(size=(n, 2))[by_subject.ngroup()]
    risk = by_subject.dependence.transform("last") + rng.normal(0, 5, n)[by_subject.ngroup()]
    return table.assign(end=by_subject.age.transform("max") + 0.5, status=1 * (risk > 13))


def main() -> None:
    run, tables = study(__file__), list[str | pd.DataFrame]()
    for n in (100,) if run.quick else (200, 2000):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            (visits := cohort(n)).to_csv("visits.csv", index=False)
            (visits.groupby("id").age.max() + 2).to_csv("at.csv")
            rows = [
                {"Work": name} | split(work.format(n=n).split())
                for name, work in list(WORK.items())[: 1 if run.quick else None]
            ]
        tables += [f"## {n:,} subjects, {len(visits):,} visits", pd.DataFrame(rows)]
    run.write(
        "The cost of each command",
        "Each command runs twice in one fresh process, with nothing cached, on four features of "
        "the demo's cohort. The second run is also the cost of a repeated Python call; what the "
        "first takes beyond it counts as compilation. A whole command takes the sum of the three. "
        f"`dcm --help` takes {command(['--help']).seconds:.2f} s.",
        *tables,
        seeds=f"{SEED} for cohorts, 0 for fits",
    )


if __name__ == "__main__":
    main()
