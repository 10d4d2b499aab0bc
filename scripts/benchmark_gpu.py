"""The same work on a GPU and on this machine's processor."""

import argparse
import sys
import time
from functools import partial
from typing import Any

import jax
import pandas as pd

import dcm
from experiments import cohorts, lookalikes
from experiments.output import study

SEED = 3000
PLAIN: dict[str, Any] = {"ranges": (0, 1), "outcome": "gaussian", "quiet": True}
COLUMNS = ["Work", "Device", "Bits", "First call, s", "Second call, s", "Log-likelihood"]


def call(work: str, subjects: int | None) -> partial[Any]:
    def visits(design: str, usual: int | None = None) -> pd.DataFrame:
        return cohorts.simulate(design, SEED, subjects or usual)[0]

    def untidy() -> pd.DataFrame:
        return lookalikes.simulate(1, lookalikes.DEPARTURES, SEED, subjects or 20_000)[0]

    match work:
        case "clinic4":
            return partial(dcm.fit, visits("clinic4"), sources=2, subtypes=4)
        case "biobank":
            return partial(dcm.fit, visits("biobank"), sources=3)
        case "million":
            return partial(dcm.fit, visits("biobank", 1_000_000), sources=3)
        case "parts":
            return partial(dcm.fit, untidy(), sources=1, allow="spread,level,drift,paces,skew")
        case "learned":
            options = {"features": "f1,f2", "sources": 1, "allow": "none"}
            return partial(dcm.fit, visits("clinic"), geometry="learned", **options)
    return partial(dcm.sweep, visits("clinic2"), seeds=8, sources=2, subtypes=2)


WORK = {
    "clinic4": "four subtypes of the `clinic4` design",
    "biobank": "100,000 subjects",
    "million": "a million subjects",
    "parts": "20,000 untidy subjects with five parts",
    "learned": "a learned metric of two features",
    "sweep": "8 seeds of two subtypes",
}


def measure(job: partial[Any]) -> tuple[float, ...]:
    seconds = []
    for _ in range(2):
        began, found = time.perf_counter(), job()
        seconds.append(round(time.perf_counter() - began, 1))
    figures = found.summary if isinstance(found, dcm.Fit) else found.max(numeric_only=True)
    return *seconds, round(figures["log_likelihood"], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"of {', '.join(WORK)}; default: all")
    parser.add_argument("--devices", nargs="+", default=["gpu", "cpu"])
    run, rows = study(__file__, parser), []
    names, devices = run.arguments.work or list(WORK), run.arguments.devices
    if not set(names) <= set(WORK):
        parser.error(f"the kinds of work are {', '.join(WORK)}")
    for name in names:
        job = call(name, 100 if run.quick else None)
        for device in devices:
            for bits in (64, 32) if device == "gpu" else (64,):
                figures = measure(partial(job, device=device, precision=bits, **PLAIN))
                rows.append((name, device, bits, *figures))
                print(*rows[-1], file=sys.stderr, flush=True)
    run.write(
        "Devices",
        f"Whole calls, with the reading of the table. The first includes compilation. Device: "
        f"{jax.devices(devices[0])[0].device_kind}.",
        "\n".join(f"- `{name}`: {WORK[name]}." for name in names),
        pd.DataFrame(rows, columns=COLUMNS),
        seeds=f"{SEED} for cohorts, 0 for fits",
    )


if __name__ == "__main__":
    main()
