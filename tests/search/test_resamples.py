"""A small cohort's forecasts carry the uncertainty of its parameters."""

from dataclasses import replace

import numpy as np
import pytest

import dcm
from dcm.analyses.uncertainty import sampling_of
from dcm.core.parameters import flatten

SINGLE = {"ranges": (30, 0), "outcome": "gaussian", "sources": 0, "quiet": True}


def test_resamples_spread_as_the_standard_errors_say(two_subtypes, visits):
    fitted, resamples = two_subtypes.model.fitted, np.array(two_subtypes.model.record.resamples)
    errors = np.linalg.norm(sampling_of(fitted, two_subtypes.model.read(visits)).root, axis=1)
    spreads = np.sqrt(((resamples - flatten(fitted.parameters)) ** 2).mean(0))
    assert np.median(spreads[errors > 0] / errors[errors > 0]) == pytest.approx(1, abs=0.3)


def test_they_widen_a_small_cohorts_forecasts_and_do_not_move_them(one_feature, tmp_path):
    small, large = (dcm.fit(one_feature().simulate(n, 1), **SINGLE).model for n in (15, 500))
    assert large.record.resamples == ()
    small.save(tmp_path / "model.json")
    new = one_feature().simulate(40, 2)
    found, certain = (
        x.predict(new, [82])
        for x in (dcm.load(tmp_path / "model.json"), dcm.Model(replace(small.record, resamples=())))
    )
    width = (certain.upper - certain.lower).mean()
    assert 1.005 < (found.upper - found.lower).mean() / width < 1.5
    assert (found["mean"] - certain["mean"]).abs().mean() < 0.02 * width


def test_a_rare_groups_effect_is_not_estimated_from_half_of_it(one_feature):
    visits = one_feature().simulate(60, 1)
    number = visits.id.factorize()[0]
    visits = visits.assign(rare=1 * (number < 3), common=number % 2)
    fitted = dcm.fit(visits, covariates="rare,common", **SINGLE).model.fitted
    moves = np.ptp([x.parameters.mean[0, 1:, 0] for x in fitted.resamples], axis=0)
    assert moves[0] == 0 < moves[1]
