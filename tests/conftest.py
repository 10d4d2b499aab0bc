import sys
from importlib import import_module
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the folder ../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def cohorts(shared):
    sys.path.append(str(shared / "check"))
    return import_module("cohorts")


@pytest.fixture(scope="session")
def referee(cohorts):
    return import_module("referee")


@pytest.fixture(scope="session")
def visits():
    """200 subjects of two subtypes. Tests that share this shape share compiled programs."""
    from dcm.api.demo import demo_visits

    return demo_visits(200, seed=1)


@pytest.fixture(scope="session")
def two_subtypes(visits):
    import dcm
    from dcm.api.demo import RANGES

    return dcm.fit(visits, ranges=RANGES, sources=1, subtypes=2, quiet=True)
