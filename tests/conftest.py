from pathlib import Path

import jax
import numpy as np
import pytest

import dcm
from dcm.analyses.demo import RANGES, demo_visits

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the folder ../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def visits():
    """200 subjects of two subtypes. Tests that share this shape share compiled programs."""
    return demo_visits(200, seed=1)


@pytest.fixture(scope="session")
def two_subtypes(visits):
    return dcm.fit(visits, ranges=RANGES, sources=1, subtypes=2, quiet=True)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def options():
    """One model for all these tests, so that they share compiled programs."""
    return {"ranges": RANGES, "outcome": "gaussian", "sources": 1, "allow": "none", "quiet": True}


@pytest.fixture(scope="session")
def truth(visits, options):
    return dcm.fit(visits, subtypes=2, **options).model


@pytest.fixture(scope="session")
def simulated(truth):
    return truth.simulate(200, seed=2, effects=True)


@pytest.fixture(scope="session")
def cohort(simulated):
    return simulated.loc[:, ~simulated.columns.str.startswith("true_")]


@pytest.fixture(scope="session")
def groups(simulated):
    return simulated.groupby("id")["true_subtype"].first().to_numpy()


@pytest.fixture(scope="session")
def single(cohort, options):
    return dcm.fit(cohort, **options)


@pytest.fixture(scope="session")
def pair(cohort, options):
    return dcm.fit(cohort, subtypes=2, **options)


@pytest.fixture(scope="session")
def one_group(single):
    return single.model.simulate(200, seed=3)


@pytest.fixture
def file(cohort, tmp_path):
    cohort.to_csv(tmp_path / "visits.csv", index=False)
    return tmp_path / "visits.csv"


@pytest.fixture(scope="session")
def flags():
    ranges = [f"--range={name}={best}:{worst}" for name, (best, worst) in RANGES.items()]
    return [*ranges, "--outcome=gaussian", "--sources=1", "--allow=none", "--quiet"]


@pytest.fixture(scope="session")
def one_feature():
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
        allow="none",
        sources=1,
        quiet=True,
    )
    return fit.model, table


@pytest.fixture(scope="session")
def mixed():
    """A table with a bounded, a skewed and an ordinal feature, a covariate and an event."""
    table, rng = demo_visits(90, seed=2), np.random.default_rng(0)
    subject = table.groupby("id").ngroup()
    end = table.groupby("id")["age"].transform("max")
    table = table.assign(
        memory=table["memory"].round().clip(0, 28),
        marker=np.exp(table["dependence"] / 8),
        grade=np.digitize(table["language"], [30, 15]),
        site=rng.choice(["north", "south"], 90)[subject],
        end=end + rng.uniform(0.1, 2, 90)[subject],
        died=rng.integers(2, size=90)[subject],
    ).drop(columns=["language", "mobility", "dependence"])
    options = {"log": "marker", "covariates": "site", "event": "end,died", "sources": 1}
    options |= {"ranges": {"memory": (28, 0)}, "allow": "none"}
    return table, options | {"iterations": 30, "quiet": True}


@pytest.fixture(scope="session")
def mixed_model(mixed):
    return dcm.fit(mixed[0], **mixed[1]).model
