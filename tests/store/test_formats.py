"""A model file of each format version still opens, and means what it did."""

from pathlib import Path

import pandas as pd
import pytest

import dcm

VISITS = pd.DataFrame(
    {
        "id": 1,
        "age": [70, 72, 75],
        "memory": [25, 21, 13],
        "grade": [0, 1, 2],
        "language": [33, 28, 19],
        "site": "s",
        "end": 76,
        "status": 1,
    }
)


def test_format_1():
    """It has a ceiling, an ordinal score, a covariate and an event, fitted to the demo's cohort."""
    model = dcm.load(Path(__file__).with_name("format_1.json"))
    assert model.score(VISITS)["log_likelihood"] == pytest.approx(-17.91, abs=0.05)
