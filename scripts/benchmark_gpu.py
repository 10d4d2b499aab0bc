"""The same work on a GPU and on this machine's processor."""

import argparse
from functools import partial
from typing import Any

import pandas as pd

import dcm
from experiments import cohorts
from experiments.output import study
from scripts.timing import seconds

SEED = 3000
PLAIN: dict[str, Any] = {"ranges": (0, 1), "outcome": "gaussian", "quiet": True}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--devices", nargs="+", default=["gpu", "cpu"])
    run = study(__file__, parser)

    def visits(name: str) -> pd.DataFrame:
        return cohorts.simulate(name, SEED, 100 if run.quick else None)[0]

    work: dict[str, Any] = {
        "clinic4": partial(dcm.fit, visits("clinic4"), sources=2, subtypes=4),
        "biobank": partial(dcm.fit, visits("biobank"), sources=3),
        "learned metric": partial(
            dcm.fit, visits("clinic"), features="f1,f2", sources=1, geometry="learned"
        ),
        "sweep of 8 seeds": partial(dcm.sweep, visits("clinic2"), seeds=8, sources=2, subtypes=2),
    }
    rows = []
    for name, call in work.items():
        for device in run.arguments.devices:
            for precision in (64, 32):
                job = partial(call, device=device, precision=precision, **PLAIN)
                rows.append(
                    (name, device, precision, round(seconds(job), 1), round(seconds(job), 1))
                )
    table = pd.DataFrame(
        rows, columns=["Work", "Device", "Bits", "First call, s", "Second call, s"]
    )
    run.write("Devices", table, seeds=f"{SEED} for cohorts, 0 for fits")


if __name__ == "__main__":
    main()
