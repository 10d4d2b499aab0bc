"""Every operation, on models that pair each geometry with each outcome and each other part."""

import numpy as np
import pandas as pd
import pytest

import dcm
from dcm.analyses.demo import RANGES, demo_visits


@pytest.fixture(scope="module")
def table():
    rng, table = np.random.default_rng(0), demo_visits(120, seed=2)
    by_subject = table.groupby("id")
    died = by_subject.dependence.transform("last") + rng.normal(0, 4, 120)[by_subject.ngroup()]
    return table.assign(
        memory=table.memory.clip(upper=25),
        falls=(table.mobility + rng.normal(0, 15, len(table)) < 60).astype(int),
        grade=np.digitize(table.dependence + rng.normal(0, 2, len(table)), [4, 8, 13]),
        site=rng.choice(["north", "south", "west"], 120)[by_subject.ngroup()],
        end=by_subject.age.transform("max") + 0.5,
        status=np.select([died > 14, died < 2], ["died", "moved"], "censored"),
    )


FEATURES = {
    "memory": "censored",
    "language": "student",
    "mobility": "growing",
    "dependence": "gaussian",
    "falls": "binary",
    "grade": "ordinal",
}
PARTS = {"covariates": "site", "event": "end,status"}
CASES = {
    "logistic": PARTS | {"subtypes": 2, "allow": "auto"},
    "shared speed": {"shared_speed": True, "sources": "0-1", "allow": "auto"},
    "linear": PARTS | {"geometry": "linear", "left_truncated": True, "subtypes": 2},
    "shaped": PARTS | {"geometry": "shaped", "subtypes": 2},
    "learned": PARTS | {"geometry": "learned", "features": ["memory", "language", "grade"]},
    "learned mixture": {"geometry": "learned", "subtypes": 2, "features": ["mobility", "falls"]},
}


@pytest.mark.parametrize("case", CASES)
def test_every_operation_works(table, case, tmp_path):
    options = {"features": list(FEATURES), "sources": 1, "tries": 1, "allow": "none"} | CASES[case]
    outcome = {name: FEATURES[name] for name in options["features"]}
    fit = dcm.fit(table, outcome=outcome, iterations=30, quiet=True, **options)
    fit.save(tmp_path)
    model = dcm.load(tmp_path / "model.json")
    assert model.to_dict() == fit.model.to_dict()
    assert model.score(table)["log_likelihood"] == fit.summary["log_likelihood"]
    pd.testing.assert_frame_equal(model.personalize(table), fit.subjects)

    last = table.groupby("id").tail(1).head(20)
    forecasts = model.predict(table, at=last[["id", "age"]].assign(age=last.age + 3))
    assert np.isfinite(forecasts.select_dtypes("number")).all(axis=None)
    assert forecasts["median"].between(forecasts.lower, forecasts.upper).all()
    simulated = model.simulate(120)
    assert np.isfinite(model.score(simulated)["log_likelihood"])

    for name, own in forecasts.groupby("feature"):
        if name == "memory":
            assert own.upper.max() == simulated.memory.max() == 25
        if name in ("falls", "grade"):
            assert {*own.lower, *own.upper, *simulated[name]} <= set(table[name])
            np.testing.assert_allclose(own.filter(like="p_").sum(axis=1), 1)
    if "event" in CASES[case]:
        assert forecasts[["risk_died", "risk_moved"]].sum(axis=1).between(0, 1 + 1e-9).all()
    if case == "shared speed":
        own = model.to_dict()["subtypes"][0]
        assert (
            np.ptp(np.divide(own["v0"], np.multiply(own["p0"], np.subtract(1, own["p0"])))) < 1e-9
        )


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (PARTS | {"algorithm": "gibbs"}, "gibbs"),
        ({"left_truncated": True}, "--event"),
        ({"outcome": "binary"}, "binary"),
        ({"sources": 2}, "--sources"),
        ({"subtypes": 21}, "limit"),
        ({"subtype": 2}, "Did you mean subtypes"),
    ],
)
def test_a_combination_with_no_meaning_is_refused(table, options, name):
    with pytest.raises(dcm.InputError, match=name):
        dcm.fit(table, features="language,mobility", **options)


def test_shares_and_simulations_follow_a_covariate_coded_1_and_2(visits, two_subtypes):
    rng, subjects = np.random.default_rng(0), two_subtypes.subjects.set_index("id")
    sex = 1 + ((subjects.subtype == 2) & (rng.random(200) < 0.9) | (rng.random(200) < 0.03))
    table = visits.assign(sex=visits.id.map(sex))
    fit = dcm.fit(table, ranges=RANGES, covariates="sex", subtypes=2, sources=1, quiet=True)
    assert f"Subtype 2, {fit.subjects.p_subtype_2.mean():.0%} of subjects" in str(fit)
    assert "With sex=2 rather than 1" in str(fit)
    assert set(dcm.simulate(fit.model, 50).sex) == {1, 2}
