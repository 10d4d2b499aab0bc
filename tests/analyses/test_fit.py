"""Fits against known truth and the referee, and what must not change a fit."""

import numpy as np
import pandas as pd
import pytest

import dcm
from dcm.analyses.demo import RANGES
from dcm.search.mixture import Mixture
from experiments import cohorts, referee

PLAIN = {"ranges": RANGES, "sources": 1, "subtypes": 2, "quiet": True}


@pytest.mark.parametrize(("name", "sources", "subtypes"), [("univariate", 0, 1), ("pair", 2, 2)])
def test_the_referee_prefers_the_fit_to_the_truth(name, sources, subtypes):
    table, effects, truth = cohorts.simulate(name, 7)
    fit = dcm.fit(table, ranges=(0, 1), outcome="gaussian", sources=sources, subtypes=subtypes)
    ours, true = referee.score(table, fit.model.to_dict()), referee.score(table, truth)
    assert fit.summary["converged"]
    assert ours.log_likelihood.sum() > true.log_likelihood.sum()
    assert fit.summary["log_likelihood"] == pytest.approx(ours.log_likelihood.sum(), abs=1.5)
    chances = fit.subjects.filter(like="p_subtype")
    np.testing.assert_allclose(chances, ours.membership, atol=0.06)
    means = ours.effects[np.arange(len(effects)), fit.subjects.subtype - 1]
    assert (np.abs(fit.subjects.tau - means[:, 0]) < 0.3 * fit.subjects.tau_sd).all()


def test_the_demo_truth_is_recovered_in_the_users_units(two_subtypes):
    found, summary = two_subtypes.model.to_dict(), two_subtypes.summary
    assert (found["best"], found["worst"]) == ([30, 40, 100, 0], [0, 0, 0, 20])
    for subtype, weight, t0 in zip(found["subtypes"], (0.6, 0.4), (74, 70), strict=True):
        assert subtype["weight"] == pytest.approx(weight, abs=0.1)
        assert subtype["t0"] == pytest.approx(t0, abs=2.5)
        assert subtype["sigma_tau"] == pytest.approx(5, rel=0.25)
        np.testing.assert_allclose(subtype["noise_std"], [1, 1.5, 4, 0.7], rtol=0.15)
    # Per subtype: 4 levels and rates, 3 shifts, t0 and 2 sigmas. And 4 noises and one weight.
    assert summary["bic"] == pytest.approx(33 * np.log(200) - 2 * summary["log_likelihood"])


def test_row_order_and_ids_change_nothing(visits, two_subtypes):
    renamed = visits.assign(id=visits.id.str[::-1]).sample(frac=1, random_state=0)
    again = dcm.fit(renamed, **PLAIN)
    assert again.model.to_dict() == two_subtypes.model.to_dict()
    assert again.summary["log_likelihood"] == two_subtypes.summary["log_likelihood"]


def test_units_change_nothing_but_the_units(visits, two_subtypes):
    table = visits.assign(age=visits.age * 365.25, memory=100 - 10 * visits.memory)
    again = dcm.fit(table, **PLAIN | {"ranges": RANGES | {"memory": (-200, 100)}})
    subjects = again.subjects.assign(
        tau=lambda x: x.tau / 365.25, tau_sd=lambda x: x.tau_sd / 365.25
    )
    pd.testing.assert_frame_equal(subjects, two_subtypes.subjects, atol=1e-6)
    expected = two_subtypes.summary["log_likelihood"] - len(visits) * np.log(10)
    assert again.summary["log_likelihood"] == pytest.approx(expected, abs=1e-5)


def test_a_subjects_result_depends_on_no_other(visits, two_subtypes):
    alone = two_subtypes.model.personalize(visits[visits.id == "S017"])
    expected = two_subtypes.subjects.query("id == 'S017'").reset_index(drop=True)
    pd.testing.assert_frame_equal(alone, expected, atol=1e-9)


def test_forecasts_cover_new_subjects_later_values(two_subtypes):
    new = two_subtypes.model.simulate(600, seed=5)
    later = new.groupby("id").cumcount() >= 2
    forecasts = two_subtypes.model.predict(new[~later], at=new.loc[later, ["id", "age"]])
    observed = new.loc[later, list(RANGES)].to_numpy().ravel()
    assert forecasts.columns.tolist() == [
        "id",
        "time",
        "feature",
        "mean",
        "median",
        "lower",
        "upper",
    ]
    assert np.mean(observed < forecasts.lower) == pytest.approx(0.025, abs=0.008)
    assert np.mean(observed > forecasts.upper) == pytest.approx(0.025, abs=0.008)
    assert np.mean(observed < forecasts["median"]) == pytest.approx(0.5, abs=0.03)


def test_bic_finds_the_number_of_sources(visits):
    fit = dcm.fit(visits, ranges=RANGES, subtypes=2, quiet=True)
    assert fit.summary["n_sources"] == 1
    assert 0 not in fit.selection.sources.tolist()
    # A span fits the counts that the search passes over, and they lose indeed.
    span = dcm.fit(visits, ranges=RANGES, sources="0-3", subtypes=2, quiet=True).selection
    assert span.sources.tolist() == [0, 1, 2, 3]
    assert span.bic.idxmin() == 1
    assert span.bic[0] > span.bic[1:].max() + 100


def test_a_spare_subtype_gets_two_starts(visits, monkeypatch):
    begun, start = [], Mixture.start
    monkeypatch.setattr(Mixture, "start", lambda *x: begun.append(x[0].n_subtypes) or start(*x))
    fit = dcm.fit(visits, **PLAIN | {"subtypes": "auto"})
    assert fit.selection.subtypes.tolist() == [1, 2, 3]
    assert (fit.summary["n_subtypes"], begun.count(3)) == (2, 2)


def test_a_fit_that_is_cut_short_says_so(visits):
    fit = dcm.fit(visits, ranges=RANGES, sources=1, iterations=1, allow="none", quiet=True)
    assert not fit.summary["converged"]
    assert "NOT converged" in str(fit)


def test_subtypes_of_one_group_are_reported(two_subtypes):
    truth = two_subtypes.model.to_dict()
    table = dcm.load(truth | {"subtypes": truth["subtypes"][:1]}).simulate(200, visits=6)
    assert any("do not support" in note for note in dcm.fit(table, **PLAIN).summary["notes"])
    assert not any("subtype" in note for note in two_subtypes.summary["notes"])


@pytest.mark.filterwarnings("error")
def test_single_precision_fits_as_well_from_a_cold_start(visits, two_subtypes):
    fit = dcm.fit(visits, precision=32, **PLAIN)
    assert fit.summary["converged"]
    assert fit.model.to_dict() != two_subtypes.model.to_dict()
    assert fit.summary["log_likelihood"] > two_subtypes.summary["log_likelihood"] - 1
