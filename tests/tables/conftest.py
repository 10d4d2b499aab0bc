import numpy as np
import pandas as pd
import pytest

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables import read_visits


def draw_cohort(seed=0, n_subjects=40):
    """Five visits each, in order: subject k's first is row 5k of the frame and line 5k + 2."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(n_subjects), 5)
    stage = rng.normal(-2, 2, n_subjects)[subject] + np.tile(np.arange(5), n_subjects)
    age = rng.normal(72, 4, n_subjects)[subject] + stage + rng.uniform(0, 0.4, len(subject))
    frame = pd.DataFrame({"id": [f"S{k + 1}" for k in subject], "age": age.round(2)})
    for name, lag in (("gait", 1), ("memory", -1), ("speech", 0)):
        curve = 1 / (1 + np.exp(-0.4 * (stage - lag)))
        frame[name] = (curve + rng.normal(0, 0.02, len(subject))).clip(0.001, 0.999).round(3)
    return frame


@pytest.fixture
def draw():
    return draw_cohort


@pytest.fixture
def cohort():
    return draw_cohort()


@pytest.fixture
def save(tmp_path):
    """Write a frame or a text to a file, and give its path."""

    def save(content, encoding="utf-8"):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        path = tmp_path / "visits.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.fixture
def read():
    return lambda data, **options: read_visits(data, Reading(**options))


@pytest.fixture
def refusal(read):
    """The message with which data are refused."""

    def refusal(data, **options):
        with pytest.raises(InputError) as caught:
            read(data, **options)
        return str(caught.value)

    return refusal


@pytest.fixture
def assert_holds():
    """Assert that visits hold exactly the numbers of a frame that is in order."""

    def assert_holds(visits, frame, time_tolerance=1e-12):
        assert list(visits.ids[visits.subject]) == list(frame.id)
        np.testing.assert_allclose(visits.times, frame.age, rtol=0, atol=time_tolerance)
        expected = frame.drop(columns=["id", "age"]).to_numpy(float)
        np.testing.assert_allclose(visits.schema.from_unit(visits.values), expected, atol=1e-9)

    return assert_holds
