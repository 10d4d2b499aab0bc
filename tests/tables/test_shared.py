"""Real cohorts, read unedited. They are kept beside the checkout, and not in it."""

import numpy as np
import pytest


@pytest.fixture
def data(shared):
    return shared / "data"


@pytest.mark.parametrize(
    ("name", "n_subjects", "shape"),
    [
        ("paquid", 500, (2244, 5)),
        ("pbcseq", 312, (1945, 12)),
        ("smocc", 2038, (16_538, 57)),
        ("soybean", 48, (412, 1)),
        ("cow", 560, (5455, 1)),
        ("leaspy/alzheimer", 200, (1975, 7)),
        ("leaspy/parkinson", 200, (1997, 10)),
        ("leaspy/simulated_data_for_joint", 17, (157, 4)),
        ("leaspy/simulated_data_for_mixture", 1000, (6000, 6)),
    ],
)
def test_with_no_options(name, n_subjects, shape, read, data):
    visits = read(data / f"{name}.csv")
    assert (len(visits.ids), visits.values.shape) == (n_subjects, shape)


def test_laboratory_values_by_age(read, data):
    options = {"features": "bili,albumin", "log": "bili", "time_unit": "days"}
    visits = read(data / "pbcseq.csv", entry_age="age_entry", **options)
    assert visits.times[1] == pytest.approx(58.765229 + 192 / 365.25)
    assert [feature.worst > feature.best for feature in visits.schema.features] == [True, False]


def test_milestones_that_were_followed_up_all_rise(read, data):
    visits = read(data / "smocc.csv")
    for feature, values in zip(visits.schema.features, visits.values.T, strict=True):
        if np.bincount(visits.subject, np.isfinite(values)).max() > 1:
            assert (feature.best, feature.worst) == (0, 1), feature.name


def test_scores_with_ceilings_and_a_diagnosis(read, data):
    visits = read(data / "paquid.csv", covariates="CEP,male", event="agedem,dem")
    features = {feature.name: feature for feature in visits.schema.features}
    assert [features[name].ceiling for name in ("MMSE", "BVRT", "IST")] == [30, None, 40]
    assert features["HIER"].levels == (0, 1, 2, 3)
    assert np.bincount(visits.events[:, 1].astype(int)).tolist() == [372, 128]


def test_competing_events_by_age(read, data):
    options = {"entry_age": "age_entry", "time_unit": "days", "covariates": "sex,age_entry"}
    visits = read(data / "pbcseq.csv", event="futime,status", **options)
    assert visits.events[0].tolist() == pytest.approx([58.765229 + 400 / 365.25, 2])
    assert np.bincount(visits.events[:, 1].astype(int)).tolist() == [143, 29, 140]
