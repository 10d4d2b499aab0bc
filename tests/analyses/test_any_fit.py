"""Any table is either fitted with finite results or refused."""

import json

import numpy as np
import pandas as pd
import pytest

import dcm
from dcm.analyses.demo import RANGES


def awkward(rng):
    """Forty rows, so that all tables share a few compiled programs."""
    subject = np.sort(np.arange(40) % 10)
    times = rng.choice([rng.normal(size=40), np.arange(40) % 4, rng.exponential(size=40) ** 3])
    shapes = [
        rng.normal(size=40),
        times,
        times + subject,
        np.exp(rng.normal(times, 1).clip(max=9)),
        subject + 1e-9 * rng.normal(size=40),
        np.sin(5 * times) + 0.01 * rng.normal(size=40),
    ]
    table = pd.DataFrame({"id": subject, "time": times * 10.0 ** rng.integers(-6, 7)})
    for name in "ab":
        values = shapes[rng.integers(len(shapes))] * 10.0 ** rng.integers(-9, 10)
        table[name] = np.where(rng.random(40) < rng.choice([0, 0.2]), np.nan, values)
    return table


def test_awkward_tables_are_fitted_or_refused():
    options = {"features": "a,b", "outcome": "gaussian", "sources": 1, "quiet": True}
    options["allow"] = "none"  # the parts compile a program for each table
    n_fitted = 0
    for seed in range(40):
        table = awkward(np.random.default_rng(seed))
        try:
            fit = dcm.fit(table, **options)
        except dcm.InputError:
            continue
        n_fitted += 1
        json.dumps([fit.summary, fit.model.to_dict()], allow_nan=False)
        assert np.isfinite(fit.subjects).all(axis=None), seed
        assert "nan" not in str(fit), seed
    assert n_fitted >= 20


@pytest.fixture(scope="module")
def fit_input(shared):
    return lambda name, **more: dcm.fit(
        shared / f"inputs/{name}.csv", sources=1, allow="none", **more
    )


def test_a_feature_that_does_not_progress_is_reported(fit_input):
    assert any("praxis does not progress" in x for x in fit_input("feature_flat").summary["notes"])
    assert not any("progress" in x for x in fit_input("clean").summary["notes"])


def test_subjects_who_differ_but_hardly_change_are_reported(visits, two_subtypes):
    """The same courses, seen for a fiftieth as long."""
    first = visits.groupby("id").transform("first")
    brief = first + (visits.drop(columns="id") - first) / 50
    brief.iloc[:, 1:] += np.random.default_rng(0).standard_normal(brief.iloc[:, 1:].shape)
    fit = dcm.fit(
        brief.assign(id=visits.id), ranges=RANGES, sources=1, outcome="gaussian", allow="none"
    )
    assert any("differ far more than they change" in x for x in fit.summary["notes"])
    assert not any("differ far more" in x for x in two_subtypes.summary["notes"])


def test_a_line_does_not_carry_a_score_with_no_range_below_zero(visits):
    scores = visits[["id", "age"]].assign(memory=visits.memory.clip(lower=0))
    fit = dcm.fit(scores, geometry="linear", outcome="gaussian", allow="none")
    assert dcm.predict(fit, scores[:3], 130).lower.item() == 0


@pytest.mark.parametrize("name", ["unsorted_rows", "time_in_days", "decreasing_raw_scale"])
def test_other_forms_of_a_file_give_the_same_paces(fit_input, name):
    np.testing.assert_allclose(
        fit_input(name).subjects.xi, fit_input("clean").subjects.xi, atol=0.01
    )


def test_a_robust_outcome_accepts_the_outliers_that_others_refuse(visits):
    table = visits.assign(memory=visits.memory.mask(visits.index == 7, 81.3))
    with pytest.raises(dcm.InputError, match=r"81\.3"):
        dcm.check(table, ranges={"memory": (30, 0)})
    assert dcm.check(table, ranges={"memory": (30, 0)}, outcome="student").n_visits == len(table)


def test_whole_numbers_that_overshoot_both_ends_are_no_missing_codes(visits):
    noisy = (visits.memory + np.random.default_rng(0).normal(0, 1.5, len(visits))).round()
    found = dcm.check(visits.assign(memory=noisy), ranges={"memory": (30, 0)})
    assert found.features.lowest[0] == noisy.min() < -1
