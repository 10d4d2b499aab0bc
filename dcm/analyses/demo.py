"""A whole fit on an invented cohort."""

import os
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from dcm.analyses.fit import DEMO_FILES, Fit, check_folder, fit
from dcm.analyses.model import load
from dcm.analyses.report import report
from dcm.runtime.progress import watch
from dcm.store.outputs import save
from dcm.tables import to_csv

VISITS, REPORT = DEMO_FILES
RANGES = {"memory": (30, 0), "language": (40, 0), "mobility": (100, 0), "dependence": (0, 20)}


def _subtype(weight: float, t0: float, level: list[float], rate: list[float]) -> dict:
    p0, rates = 1 / (1 + np.exp(-np.array(level))), np.array(rate)
    shift = np.array([0.5, 0.3, -0.5, -0.2])
    shift -= rates * (rates @ shift) / (rates @ rates)
    return {
        "weight": weight,
        "t0": t0,
        "p0": p0,
        "v0": rates * p0 * (1 - p0),
        "mixing_matrix": (shift * p0 * (1 - p0))[:, None],
        "sigma_tau": 5.0,
        "sigma_xi": 0.35,
        "noise_std": [1.0, 1.5, 4.0, 0.7],
    }


def demo_visits(subjects: int = 400, seed: int = 0) -> pd.DataFrame:
    """Simulated visits of two subtypes: in one memory fails first, in the other mobility."""
    best, worst = zip(*RANGES.values(), strict=True)
    subtypes = [
        _subtype(0.6, 74, [0.2, -0.4, -1.3, -0.9], [0.34, 0.26, 0.13, 0.22]),
        _subtype(0.4, 70, [-1.1, -1.0, 0.2, -0.4], [0.15, 0.17, 0.36, 0.28]),
    ]
    truth = load({"features": list(RANGES), "best": best, "worst": worst, "subtypes": subtypes})
    return truth.simulate(subjects, seed, visits=6, interval=1.0).round(2)


def unused_folder() -> Path:
    names = (f"dcm-demo-{n}" if n > 1 else "dcm-demo" for n in count(1))
    return next(Path(name) for name in names if not os.path.lexists(name))


def demo(seed: int = 0, out: str | Path | None = None, overwrite: bool = False) -> Fit:
    """Simulate a cohort with two subtypes, and find them.

    The folder `out` gets the visits, the files of the fit, and a report.

    Parameters
    ----------
    seed
        Seed of the simulated cohort and of its fit.
    """
    if out is not None:
        check_folder(out, overwrite, is_demo=True)
    with watch():
        visits = demo_visits(seed=seed)
        result = fit(visits, ranges=RANGES, sources=1, subtypes=2, seed=seed)
        if out is not None:
            more = {VISITS: to_csv(visits), REPORT: report(result.model, visits).html}
            save(result.files(out) | {Path(out, name): x for name, x in more.items()}, overwrite)
    return result
