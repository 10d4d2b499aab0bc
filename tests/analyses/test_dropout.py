"""Who leaves a cohort, and forecasts for those who stay."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import dcm
from dcm.inference.panel import Panel
from dcm.search.dropout import fit_dropout

SINGLE = {"ranges": (30, 0), "outcome": "gaussian", "sources": 0, "quiet": True}


def thinned(visits, log_odds, seed=0):
    """Each visit is the last with those odds."""
    leaves = visits.assign(x=np.random.default_rng(seed).random(len(visits)) < expit(log_odds))
    return visits[leaves.groupby("id").x.cumsum() == leaves.x]


def steady_panel(seed, slopes, n=1500):
    """Subjects whose values never change, in a study that ends at the sixth visit."""
    rng = np.random.default_rng(seed)
    values = rng.normal(0.5, 0.2, (n, len(slopes)))
    counts = np.minimum(rng.geometric(expit(-2 + (values - 0.5) @ slopes)), 6)
    subject = np.repeat(np.arange(n), counts)
    return Panel(subject, np.concatenate([np.arange(k) for k in counts]) / 2, values[subject])


@pytest.mark.parametrize("seed", range(3))
def test_the_hazard_is_recovered_in_spite_of_the_studys_end(seed):
    log_rate, *slopes = fit_dropout(steady_panel(seed, [3.0, 0.0, -2.0]), 0.007)
    np.testing.assert_allclose(slopes, [3, 0, -2], atol=0.6)
    assert np.exp(log_rate + 0.5 * sum(slopes)) == pytest.approx(expit(-2), rel=0.25)


def test_leaving_at_random_is_found_as_seldom_as_the_level_says():
    found = [bool(fit_dropout(steady_panel(seed, [0.0, 0.0], 300), 0.1)) for seed in range(200)]
    assert 0.03 < np.mean(found) < 0.15


def test_forecasts_are_right_for_those_who_stay(one_feature):
    everyone = one_feature().simulate(3000, 1, visits=9, interval=1)
    visits = thinned(everyone, 2 - 0.25 * everyone.score)
    fit = dcm.fit(visits, **SINGLE)
    assert fit.summary["allowed"] == ["dropout"] and "worse values leave sooner" in str(fit)
    rank = visits.groupby("id").cumcount()
    first, late = visits[rank == 0], visits[rank == 6]

    def bias(model):
        return np.mean(late.score.to_numpy() - model.predict(first, late[["id", "age"]])["mean"])

    ignoring = dcm.Model(replace(fit.model.record, dropout=()))
    assert bias(ignoring) > 1 and abs(bias(fit.model)) < bias(ignoring) / 3
