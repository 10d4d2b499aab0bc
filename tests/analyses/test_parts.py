"""The parts for real cohorts: when they are taken, what they recover, and every verb with them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dcm
from dcm.analyses.task import make_task, search_for
from dcm.core.kalman import Law
from dcm.options.fitting import PARTS
from dcm.reporting.evidence import Evidence
from dcm.search.parts import p_values
from experiments import lookalikes

PLAIN = {"ranges": (0, 1), "outcome": "gaussian", "sources": 1, "quiet": True}
LAW = Law(
    level=0.4, drift=0.3, pace=-0.2, spread=0.1, persistence=-0.5, first_drift=0, first_noise=0.3
)


@pytest.fixture(scope="module")
def practice():
    return pd.read_csv(Path(__file__).parents[1] / "faults/practice.csv")


@pytest.fixture(scope="module")
def untidy():
    """Three features with every departure, and a second site that scores the first 0.1 higher."""
    visits = lookalikes.simulate(1, lookalikes.DEPARTURES, 0, 300)[0].iloc[:, :5]
    site = visits.id.factorize()[0] % 2
    return visits.assign(site=site, f1=visits.f1 + 0.1 * site)


@pytest.fixture(scope="module")
def fit(untidy):
    return dcm.fit(untidy, covariates="site", **PLAIN)


@pytest.fixture(scope="module")
def truth(fit):
    """That fit, with every part clearly present."""
    record = fit.model.record
    parameters = record.parameters._replace(
        residual=np.tile(LAW, (1, 3, 1)),
        regression=np.tile([0.05, 0, 0.03, -0.04, -0.04], (1, 3, 1)),
        transform=np.tile([0.3, -0.1, 0, 0], (1, 3, 1)),
        skew=np.array([[[-0.5, 0.0]]]),
        asymmetry=np.full((1, 3, 1), -0.4),
    )
    free = record.free._replace(
        **{x: np.ones(getattr(parameters, x).shape, bool) for x in parameters._fields[-5:]}
    )
    return dcm.Model(replace(record, parameters=parameters, free=free))


def test_the_papers_model_stands_where_it_is_true(two_subtypes):
    assert two_subtypes.summary["allowed"] == []
    assert "allowed" not in two_subtypes.model.to_dict()


@pytest.mark.parametrize("departure", ["level", "drift", "spread", "skew"])
def test_each_departure_fails_its_own_score_test(departure):
    search = search_for(make_task(lookalikes.simulate(1, [departure], 0)[0], PLAIN))
    assert p_values(search.best().model, search.estimator.panel)[departure] < 0.007


def test_an_untidy_cohort_gets_its_parts_and_a_description(fit):
    assert {"spread", "level", "drift"} <= set(fit.summary["allowed"])
    assert fit.summary["converged"] and fit.summary["settings"]["allow"] == "auto"
    assert "differ in level for life" in str(fit) and "f1 is shifted by 0.1" in str(fit)


def test_an_offset_is_a_level_and_neither_an_onset_nor_a_pace(fit, untidy):
    table = fit.model.uncertainty(untidy).set_index(["parameter", "feature"]).sort_index()
    offset = table.loc[("effect_on_level", "f1")].squeeze()
    assert abs(offset.estimate - 0.1) < 3 * offset.se < 0.06
    assert (table.loc[["effect_on_tau", "effect_on_xi"]].p_value > 0.01).all()


def test_a_practice_effect_does_not_hide_the_decline(practice):
    fit = dcm.fit(practice, **PLAIN)
    memory = fit.model.trajectory(ages := np.linspace(60, 85, 251)).memory
    assert "entry" in fit.summary["allowed"] and "improvement in memory" in str(fit)
    assert np.gradient(memory, ages).max() == pytest.approx(0.056, rel=0.15)


def test_each_parts_parameters_are_recovered(truth):
    visits = truth.simulate(1500, seed=1, visits=7)
    found = dcm.fit(visits, covariates="site", allow=PARTS, keep_extremes=truth.features, **PLAIN)
    found, expected = (x.to_dict()["subtypes"][0] for x in (found.model, truth))
    for name in (
        "level_std",
        "drift_std",
        "drift_time",
        "pace_std",
        "noise_degrees",
        "entry_noise_ratio",
    ):
        assert np.mean(found[name]) == pytest.approx(np.mean(expected[name]), rel=0.25), name
    slacks = {"entry_change": 0.015, "effect_on_level": 0.02, "skew_tau": 0.2, "asymmetry": 0.2}
    for name, slack in slacks.items():
        np.testing.assert_allclose(found[name], expected[name], atol=slack, err_msg=name)


def test_forecasts_cover_later_values_and_residuals_are_independent(truth):
    new, real = truth.simulate(600, seed=2), {"keep_extremes": truth.features}
    later = new.groupby("id").cumcount() >= 2
    forecasts = truth.predict(new[~later], new.loc[later, ["id", "age"]], **real)
    observed = new.loc[later, truth.features].to_numpy().ravel()
    assert np.mean(observed < forecasts.lower) == pytest.approx(0.025, abs=0.012)
    assert np.mean(observed > forecasts.upper) == pytest.approx(0.025, abs=0.012)
    residuals = Evidence(truth.fitted, truth.read(new, **real)).residuals
    assert residuals.std() == pytest.approx(1, abs=0.05)
    assert abs(np.mean(residuals[1:] * residuals[:-1])) < 0.04


def test_a_saved_model_gives_a_subject_the_same_alone_as_in_company(fit, untidy, tmp_path):
    fit.save(tmp_path)
    model, few = dcm.load(tmp_path), untidy[untidy.id < "S00030"]
    assert model.score(untidy)["log_likelihood"] == pytest.approx(fit.summary["log_likelihood"])
    for verb in (
        lambda x: model.predict(x, [60, 72, 80]),
        lambda x: model.stage(x, thresholds={"f1": 0.5}),
    ):
        alone, among = verb(few[few.id == "S00007"]), verb(few).query("id == 'S00007'")
        pd.testing.assert_frame_equal(alone, among.reset_index(drop=True), atol=1e-8)


def test_a_lifelong_level_adds_nothing_to_a_trials_spread_of_change(truth):
    def spread(level):
        residual = np.tile(LAW._replace(level=level), (1, 3, 1))
        model = dcm.Model(
            truth.fitted.moved(truth.record.parameters._replace(residual=residual)).record
        )
        return model.trial(subjects=100, trials=100, enrich=1, analysis="change").table.change_sd[0]

    assert spread(1.0) == pytest.approx(spread(-3.0), rel=0.1)


def test_a_covariate_that_changes_shifts_the_level_while_it_holds():
    visits = lookalikes.simulate(1, [], 0, 200)[0].iloc[:, :5]
    drug = (visits.age > visits.groupby("id").age.transform("median")) & (visits.id < "S00100")
    visits = visits.assign(drug=1 * drug, f2=visits.f2 - 0.1 * drug)
    model = dcm.fit(visits, covariates="drug", **PLAIN).model
    levels = model.to_dict()["subtypes"][0]["effect_on_level"]
    np.testing.assert_allclose(levels, [[0, -0.1, 0]], atol=0.02)
    assert "onset is" not in model.show().partition("drug")[2]
    with pytest.raises(dcm.InputError, match="drug changes within a subject"):
        dcm.fit(visits, covariates="drug", allow="none", **PLAIN)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"allow": "levels"}, "--allow is one of"),
        ({"allow": "drift", "algorithm": "gibbs"}, "--allow"),
    ],
)
def test_parts_that_cannot_be_had_are_refused(practice, options, words):
    with pytest.raises(dcm.InputError, match=words):
        dcm.fit(practice, **PLAIN, **options)
