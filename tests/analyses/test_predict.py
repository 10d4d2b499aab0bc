"""Forecasts can be true, follow the patient, and use all and only the patient's own data."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dcm

TOLD = ["mean", "median", "lower", "upper"]
UNIT = {"sources": 1, "ranges": (0, 1), "outcome": "gaussian", "event": "etime,status"}
OPTIONS = {
    "mmse": {"ranges": {"memory": (30, 0)}},
    "mmse_narrow": {"ranges": {"memory": (30, 0)}},
    "ordinal_gap": {
        "sources": 1,
        "ranges": {"memory": (0, 1), "language": (0, 1), "praxis": (0, 4)},
    },
    "competing": UNIT,
    "events": UNIT,
}


def table(name):
    return pd.read_csv(Path(__file__).parents[1] / "faults" / f"{name}.csv")


@cache
def model(name):
    return dcm.fit(table(name), **OPTIONS.get(name, {})).model


def of(feature, forecasts):
    return forecasts[forecasts.feature == feature]


def test_a_narrow_cohort_does_not_narrow_its_declared_scale():
    own = of("memory", model("mmse_narrow").predict(table("mmse_narrow_patient"), [79, 82]))
    assert own.lower.iloc[0] <= 15 <= own.upper.iloc[0] < 24
    assert own["median"].iloc[1] <= own["median"].iloc[0]


def test_every_declared_level_can_be_forecast():
    own = of("praxis", model("ordinal_gap").predict(table("ordinal_gap"), [100]))
    chances = own[[f"p_{level}" for level in range(5)]]
    assert (chances > 0).all(axis=None)
    np.testing.assert_allclose(chances.sum(axis=1), 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "feature", "low", "high"),
    [("positive_lab", "bili", 1e-9, np.inf), ("mmse", "memory", 0, 30)],
)
def test_forecasts_and_simulations_lie_within_the_support(name, feature, low, high, seed):
    times = np.random.default_rng(seed).uniform(50, 110, 3)
    forecasts = of(feature, model(name).predict(table(name), times))[TOLD]
    simulated = model(name).simulate(300, seed)[feature]
    assert all(low <= x.min(axis=None) and x.max(axis=None) <= high for x in (forecasts, simulated))
    assert (forecasts.lower <= forecasts["median"]).all() and (
        forecasts.lower < forecasts.upper
    ).any()


@pytest.mark.parametrize("visits", [slice(None), slice(1, None)])
def test_a_patient_beyond_the_cohort_is_followed(visits):
    own = of("bili", model("lab").predict(table("lab_patient")[visits], [76, 77]))
    assert (own.lower < 28).all() and (own.upper > 28).all()
    assert own["median"].between(22, 40).all()


def test_one_far_value_widens_the_interval_but_does_not_take_over():
    visits = table("base").query("id == id.iloc[0]")
    at, far = [visits.age.max()], visits.copy()
    far.loc[far.index[-1], "adas"] += 20
    usual, found = (of("adas", model("base").predict(x, at)).iloc[0] for x in (visits, far))
    assert found.upper > far.adas.iloc[-1]
    assert found["median"] < usual["median"] + 10


@pytest.mark.parametrize("seed", range(3))
def test_risks_rise_and_sum_to_at_most_one(seed):
    rng, visits = np.random.default_rng(seed), table("competing_censored")
    visits = visits[visits.id.isin(rng.choice(visits.id.unique(), 5, replace=False))]
    forecasts = of("memory", model("competing").predict(visits, np.sort(rng.uniform(60, 140, 25))))
    risks = forecasts[["risk_1", "risk_2"]].to_numpy().reshape(5, 25, 2)
    assert (np.diff(risks, axis=1) >= -1e-12).all() and risks.min() >= 0
    assert 0.9 < risks.sum(2).max() <= 1 + 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_a_subjects_results_are_the_same_in_any_company(seed):
    rng, visits, fitted = np.random.default_rng(seed), table("competing"), model("competing")
    company = rng.choice(visits.id.unique(), rng.integers(2, 100), replace=False)
    for verb in (lambda x: fitted.predict(x, [75, 80, 95]), fitted.personalize, fitted.stage):
        alone, among = (verb(visits[visits.id.isin(ids)]) for ids in (company[:1], company))
        among = among[among.id == company[0]].reset_index(drop=True)
        pd.testing.assert_frame_equal(alone, among, atol=1e-9)


def test_risks_use_what_is_known_after_the_last_visit():
    visits = table("landmark")
    free = of("memory", model("events").predict(visits, [83.18, 83.28, 84]))
    assert free.risk.tolist()[:2] == [0, 0] and 0 < free.risk.iloc[2] < 1
    happened = of("memory", model("events").predict(visits.assign(status=1), [83.18, 83.3]))
    assert happened.risk.tolist() == [0, 1]


def test_a_subject_with_no_value_is_forecast_from_the_population(caplog):
    visits, at = table("predict_empty_subject"), table("at3")
    forecasts = of("memory", model("base").predict(visits, at))
    empty = visits.groupby("id").memory.count().idxmin()
    widths = (forecasts.upper - forecasts.lower).groupby(forecasts.id).mean()
    assert len(forecasts) == len(at) and empty in caplog.text
    assert widths[empty] > 2 * widths.drop(empty).max()
