import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline
from scipy.stats import multivariate_normal, norm

from dcm.analyses.baselines import MixedModel, Series, last_value
from dcm.analyses.scores import crps, score_forecasts, verdicts


@pytest.fixture(scope="module")
def lines():
    rng, n = np.random.default_rng(0), 150
    subject = np.repeat(np.arange(n), rng.integers(1, 7, n))
    times = np.concatenate([np.sort(rng.uniform(60, 75, k)) for k in np.bincount(subject)])
    covariates = rng.standard_normal((n, 1))
    own = rng.multivariate_normal([20, -0.5], [[4, 0.3], [0.3, 0.1]], n)[subject]
    values = own[:, 0] + own[:, 1] * (times - 68) + covariates[subject, 0]
    values += rng.standard_normal(len(times))
    return Series(subject, times, values, covariates[subject]), covariates


def test_the_mixed_model_forecasts_as_that_of_statsmodels_does(lines):
    api, (series, covariates) = pytest.importorskip("statsmodels.api"), lines

    def design(subject, times):
        return np.c_[np.ones(len(times)), times - 68, covariates[subject]]

    x = design(series.subject, series.times)
    theirs = api.MixedLM(series.values, x, series.subject, x[:, :2]).fit(reml=False)
    subject, times = np.arange(20), np.full(20, 80.0)
    found = MixedModel.fit(series).predict(series, subject, times, covariates[subject])
    for i, new in zip(subject, design(subject, times), strict=True):
        mean = new @ theirs.fe_params + new[:2] @ theirs.random_effects[i]
        variance = theirs.scale + new[:2] @ np.asarray(theirs.random_effects_cov[i]) @ new[:2]
        assert (found.mean[i], found.sd[i]) == pytest.approx((mean, np.sqrt(variance)), rel=2e-3)


def covariance(times, origin, unit, root, noise, drift, reach):
    effects = np.c_[np.ones(len(times)), (times - origin) / unit] @ root
    persisting = drift * np.exp(-np.abs(times[:, None] - times) / reach)
    return noise * (effects @ effects.T + persisting + np.eye(len(times)))


def drifting(counts):
    """With a bent mean, a covariate that changes, and some visits at the same time."""
    rng, parts = np.random.default_rng(1), []
    for i, count in enumerate(counts):
        times, dose = np.sort(rng.uniform(0, 10, count)).round(1), rng.random((count, 1))
        law = covariance(times, 5, 1, np.array([[3, 0], [0.3, 0.5]]), 0.25, 4, 1.5)
        own = np.linalg.cholesky(law) @ rng.standard_normal(count)
        parts.append((np.full(count, i), times, np.sin(times / 2) + 2 * dose[:, 0] + own, dose))
    return Series(*map(np.concatenate, zip(*parts, strict=True)))


def test_the_serial_model_is_the_dense_gaussian_of_greatest_likelihood():
    series = drifting([1, 2, 5, 9, 12] * 12)
    model = MixedModel.fit(series, serial=True)
    knots = np.quantile(series.times, np.linspace(0, 1, 5), method="nearest")
    spline = CubicSpline(knots, np.eye(5), bc_type="natural")
    settings = {k: x for k, x in model._asdict().items() if k not in ("knots", "fixed")}

    def design(times, dose):
        inside = np.clip(times, knots[0], knots[-1])
        return np.c_[spline(inside) + spline(inside, 1) * (times - inside)[:, None], dose]

    def dense(**changes):
        law = covariance(series.times, **settings | changes)
        law *= series.subject[:, None] == series.subject
        x = design(series.times, series.covariates)
        weighted = np.linalg.solve(law, x).T
        fixed = np.linalg.solve(weighted @ x, weighted @ series.values)
        return multivariate_normal(x @ fixed, law).logpdf(series.values), fixed

    best, fixed = dense()
    for name in ("root", "noise", "drift", "reach"):
        assert max(dense(**{name: settings[name] * k})[0] for k in (0.97, 1.03)) < best

    subject, times, dose = np.array([0, 4, 4, 99]), np.array([10, 10.2, 14, 3]), np.ones((4, 1))
    found = model.predict(series, subject, times, dose)
    for k, mean in enumerate(design(times, dose) @ fixed):
        own = series.take(series.subject == subject[k])
        law = covariance(np.r_[own.times, times[k]], **settings)
        gain = np.linalg.solve(law[:-1, :-1], law[-1, :-1])
        mean += gain @ (own.values - design(own.times, own.covariates) @ fixed)
        variance = law[-1, -1] - gain @ law[-1, :-1]
        assert (found.mean[k], found.sd[k] ** 2) == pytest.approx((mean, variance))
    alone = model.predict(series.take(series.subject < 0), subject[3:], times[3:], dose[3:])
    assert np.ravel(alone) == pytest.approx(np.array(found)[:, 3])


def test_the_serial_model_recovers_the_truth_from_a_sample_of_a_large_cohort():
    model = MixedModel.fit(drifting([300] + [12] * 2500), serial=True)
    found = model.noise, model.noise * model.drift, model.reach
    assert found == pytest.approx((0.25, 1, 1.5), rel=0.2)
    assert model.fixed[-1] == pytest.approx(2, abs=0.05)


def test_the_last_value_is_carried_with_the_spread_of_a_random_walk():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(4000), 5)
    walks = np.cumsum(2 * rng.standard_normal((4000, 5)), 1) + rng.standard_normal((4000, 5))
    train = Series(subject, np.tile(np.arange(5.0), 4000), walks.ravel(), np.empty((20_000, 0)))
    known = Series(
        np.array([7, 7, 9]), np.array([0.0, 1, 0]), np.array([3.0, 5, -1]), np.empty((3, 0))
    )
    found = last_value(train, known, np.array([7, 8, 9]), np.array([4.0, 4, 1]))
    assert found.mean.tolist() == [5, np.median(walks), -1]
    assert found.sd[[0, 2]] == pytest.approx(np.sqrt([2 + 4 * 3, 2 + 4]), rel=0.05)


def test_the_score_of_a_normal_law_has_its_closed_form():
    y, draws = np.array([-2.0, 0, 0.7]), norm.ppf((np.arange(1000) + 0.5) / 1000)
    exact = y * (2 * norm.cdf(y) - 1) + 2 * norm.pdf(y) - np.pi**-0.5
    assert crps(draws, y) == pytest.approx(exact, rel=1e-3)


def test_scores_count_subjects_and_name_a_loss():
    cells = pd.DataFrame({"id": [1, 1, 2, 2], "horizon": [1.0, 2, 3, 9], "feature": "x"})
    errors = {"dcm": [4, 4, 5, 5], "mixed model": [4, 4, 5, 5], "last value": [1, 1, 1, 1]}
    forecasts = pd.concat(
        [cells.assign(method=name, mean=x, median=x) for name, x in errors.items()],
        ignore_index=True,
    ).assign(observed=0.0, lower=lambda x: x["median"] - 4, upper=9.0, crps=1.0)
    scores = score_forecasts(forecasts, ["x"])
    pooled = scores[scores["horizon"] == "all"].set_index("method")
    assert pooled.loc["dcm", ["n", "mae", "coverage"]].tolist() == [4, 4.5, 0.5]
    assert pooled.loc["last value", "mae_excess"] == -3.5
    assert pooled.loc["last value", "mae_excess_se"] == pytest.approx(np.sqrt(2) / 4)
    by_horizon = scores[(scores["horizon"] != "all") & (scores["method"] == "dcm")]
    assert by_horizon["horizon"].tolist() == ["0 to 2", "2 to 3", "over 3"]
    assert by_horizon["n"].tolist() == [2, 1, 1]
    last, mixed, coverage = verdicts(scores)
    assert "LARGER for x" in last and "not clearly different" in mixed and "under 92%" in coverage
