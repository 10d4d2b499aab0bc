import numpy as np
import pytest

import dcm


@pytest.fixture(scope="session")
def single():
    """One feature that falls from 30 to 0, in the papers' parameters."""

    def model(geometry="logistic", **changed):
        own = {"weight": 1, "t0": 70, "p0": [0.3], "v0": [0.05], "mixing_matrix": []}
        own |= {"sigma_tau": 4, "sigma_xi": 0.5, "noise_std": [2.5]} | changed
        scale = {"features": ["score"], "best": [30], "worst": [0], "geometry": geometry}
        return dcm.load(scale | {"subtypes": [own]})

    return model


@pytest.fixture(scope="session")
def rich(visits):
    """The shared cohort with an ordinal feature, a ceiling, a covariate and a terminal event."""
    rng, ids = np.random.default_rng(0), visits.id.factorize()[0]
    carrier = rng.integers(2, size=ids.max() + 1)[ids]
    table = visits.assign(
        age=visits.age - 4 * carrier,
        carrier=carrier,
        memory=visits.memory.clip(upper=26),
        dependence=np.digitize(visits.dependence + rng.logistic(0, 1.5, len(ids)), [4, 9]),
    )
    by_id = table.groupby("id")
    span = by_id.age.transform("max") - by_id.age.transform("min") + 0.5
    pressure = np.exp((20 - by_id.language.transform("first")) / 10) / 8
    wait = rng.exponential(size=ids.max() + 1)[ids] / pressure
    table["end"], table["died"] = (
        by_id.age.transform("min") + wait.clip(upper=span),
        1 * (wait < span),
    )
    table = table[table.age <= table.end].drop(columns="mobility")
    fit = dcm.fit(
        table,
        ranges={"memory": (26, 0), "language": (40, 0)},
        outcome={"memory": "censored", "language": "student", "dependence": "ordinal"},
        covariates="carrier",
        event="end,died",
        sources=1,
        quiet=True,
    )
    return fit.model, table
