import pytest

import dcm
from dcm.api.demo import RANGES


@pytest.fixture(scope="session")
def options():
    """One model for all these tests, so that they share compiled programs."""
    return {"ranges": RANGES, "outcome": "gaussian", "sources": 1, "quiet": True}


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
    return [*ranges, "--outcome=gaussian", "--sources=1", "--quiet"]
