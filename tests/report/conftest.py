import numpy as np
import pytest

import dcm
from dcm.api.demo import demo_visits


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
    return table, options | {"ranges": {"memory": (28, 0)}, "iterations": 30, "quiet": True}


@pytest.fixture(scope="session")
def mixed_model(mixed):
    return dcm.fit(mixed[0], **mixed[1]).model
