"""The filtered likelihood, against dense covariances, quadrature and its own simulations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import quad

from dcm.core.correlated import Correlated
from dcm.core.kalman import TYPICAL_PACE, Law
from dcm.core.residuals import Independent
from dcm.core.transform import transform, untransform
from dcm.inference.panel import Panel
from dcm.outcomes import Course, Gaussian, Ordinal, Student
from dcm.search.structure import ABSENT

pytestmark = pytest.mark.usefixtures("float64")
LAW = Law(
    level=0.3, drift=0.1, pace=0.4, spread=0.2, persistence=-0.3, first_drift=-0.5, first_noise=0.3
)
NOISE, ENTRY_TIMES = 0.08, (1.0, 0.3, 0.1)


def packed(counts, values, side=None, seed=0):
    subject = np.repeat(np.arange(len(counts)), counts)
    times = np.random.default_rng(seed).uniform(0.1, 1, len(subject)).cumsum()
    panel = Panel(subject, times, values, side).with_regressors(ENTRY_TIMES)
    (found,) = panel.pack((len(counts), 64 * panel.lane)).filled()
    return panel, jax.tree.map(jnp.asarray, found.batches), found.rows


def course(score, law=LAW, own=(), entry=(0, 0, 0, 0), bends=(0, 0, 0, 0)):
    form, noise = (
        np.tile(np.c_[x], score.shape[1])
        for x in (np.r_[own, entry, 0, bends], np.r_[np.log(NOISE), law])
    )
    return Course(*map(jnp.asarray, (score, special.expit(score), 1.0 * form, noise)))


def covariance(times, mean, law=LAW):
    level, drift, pace, _, persistence, first_drift, first_noise = np.exp(law)
    kept, change = np.exp(-(times - times[0]) / persistence), mean - mean[0]
    serial = np.exp(-np.abs(times[:, None] - times) / persistence)
    serial += (first_drift**2 - 1) * np.outer(kept, kept)
    white = np.diag(np.r_[first_noise**2, np.ones(len(times) - 1)])
    return (
        NOISE**2 * (level**2 + drift**2 * serial + white)
        + np.outer(change, change) * (TYPICAL_PACE * pace) ** 2
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_filter_gives_the_student_density_of_the_dense_covariance(seed):
    rng = np.random.default_rng(seed)
    counts, entry, bends = rng.integers(1, 20, 12), rng.normal(0, 0.05, 4), rng.normal(0, 0.2, 4)
    values, score = rng.uniform(0, 1, (counts.sum(), 2)), rng.normal(size=(counts.sum(), 2))
    values[rng.random(values.shape) < 0.2] = np.nan
    panel, cohort, rows = packed(counts, values, seed=seed)
    own = course(score[rows], entry=entry, bends=bends)
    found = cohort.total(Correlated((Gaussian(),) * 2, 4).log_terms(own, cohort))

    scaled, log_slope = map(np.array, transform(np.c_[bends, bends], values))
    means = special.expit(score) + (panel.regressors @ entry)[:, None]
    for i, k in np.ndindex(found.shape):
        mine = panel.subject == i
        seen, dense = ~np.isnan(values[mine, k]), covariance(panel.times[mine], means[mine, k])
        if seen.any():
            law = stats.multivariate_t(
                means[mine, k][seen], dense[seen][:, seen], 1 / LAW.heaviness
            )
            expected = law.logpdf(scaled[mine, k][seen]) + log_slope[mine, k][seen].sum()
            assert float(found[i, k]) == pytest.approx(expected, abs=1e-6)


def test_with_no_part_every_outcome_is_independent_again():
    outcomes, rng = (Gaussian(censored=True), Student(), Ordinal(4)), np.random.default_rng(0)
    values = np.c_[rng.uniform(0.2, 0.8, (30, 2)), rng.integers(4, size=30) / 3]
    side = np.c_[rng.integers(-1, 2, 30), np.zeros((30, 2), int)]
    _, cohort, rows = packed([10, 5, 15], values, side)
    own = course(rng.normal(0, 0.4, (30, 3))[rows], ABSENT, own=(0.2, -0.1))
    found, expected = (
        x.log_terms(own, cohort) for x in (Correlated(outcomes, 4), Independent(outcomes))
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_features_curvature_is_the_same_alone_as_beside_other_outcomes():
    rng = np.random.default_rng(0)
    values = np.c_[rng.integers(4, size=30) / 3, rng.uniform(0.2, 0.8, 30)]
    score = rng.normal(0, 0.4, (30, 2))

    def of_first(outcomes):
        d = len(outcomes)
        _, cohort, rows = packed([10, 5, 15], values[:, :d])
        own, ones = course(score[rows, :d], own=(0.2, -0.1)), jnp.ones((len(rows), d, 1))
        curvatures = jax.jit(Correlated(outcomes, 4).curvatures, static_argnums=0)
        return curvatures(jax.nn.sigmoid, own, cohort, ones, ones, ones[:, 0, 0]).of_rows[0]

    np.testing.assert_allclose(of_first((Ordinal(4), Gaussian())), of_first((Ordinal(4),)))


def test_matching_moments_after_a_censored_value_is_close_to_the_exact_integral():
    law = LAW._replace(spread=-8.0)
    panel, cohort, rows = packed([2], np.array([[0.55], [0.62]]), np.array([[1], [0]]))
    found = Correlated((Gaussian(censored=True),), 4).log_terms(
        course(np.zeros((len(rows), 1)), law), cohort
    )
    joint = stats.multivariate_normal([0.5, 0.5], covariance(panel.times, np.zeros(2), law))
    exact = quad(lambda y: joint.pdf([y, 0.62]), 0.55, 3)[0]
    assert float(found.sum()) == pytest.approx(np.log(exact), abs=0.03)


def test_memory_is_the_correlation_of_two_visits_to_come():
    panel, cohort, rows = packed([4], np.array([[0.4], [0.5], [np.nan], [np.nan]]))
    score = np.array([[-1.0], [-0.5], [0.5], [1.5]])
    found = Correlated((Gaussian(),), 4).predictive(course(score[rows]), cohort).memory[3, 0]
    ahead = np.linalg.inv(
        np.linalg.inv(covariance(panel.times, special.expit(score[:, 0])))[2:, 2:]
    )
    assert float(found) == pytest.approx(ahead[0, 1] / np.sqrt(ahead.diagonal().prod()))


@pytest.mark.parametrize("asymmetry", [-2.0, -0.6, 0.0, 1.0])
def test_an_asymmetric_curve_rises_through_mid_range_and_can_be_gompertzs(asymmetry):
    score, form = np.c_[-6:6:241j], np.c_[[asymmetry, 0, 0, 0, 0]]
    curve = Correlated((Gaussian(),)).course(jax.nn.sigmoid, score, form, None).progress[:, 0]
    assert (np.diff(curve) > 0).all() and curve[120] == pytest.approx(0.5)
    gompertz = 0.5 ** np.exp(-score[:, 0] / np.log(4))
    assert (np.abs(curve - gompertz).max() < 0.01) == (asymmetry == -0.6)


def test_simulated_series_have_the_dense_covariance():
    panel, cohort, rows = packed([4], np.zeros((4, 1)))
    score = np.linspace(-1, 1, len(rows))[:, None] * 40 % 2
    shares = np.random.default_rng(0).random((20_000, panel.lane, 1))
    short = jax.tree.map(
        lambda x: x[: panel.lane], cohort._replace(regressors=cohort.regressors[:1])
    )
    law, residuals = LAW._replace(spread=-0.5), Correlated((Gaussian(),), 4)
    drawn = jax.vmap(lambda x: residuals.sample(x, course(score[: panel.lane], law), short))(shares)
    expected = covariance(panel.times, special.expit(score[:4, 0]), law) / (1 - 2 * law.heaviness)
    np.testing.assert_allclose(np.cov(drawn[:, :4, 0].T), expected, rtol=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_the_transform_keeps_its_ends_and_has_its_slope_and_its_inverse(seed):
    bends, values = (
        np.random.default_rng(seed).normal(0, 0.7, (4, 3)),
        np.c_[np.r_[0, 1, -0.6:1.7:0.13]],
    )
    scaled, log_slope = transform(bends, values)
    np.testing.assert_allclose(scaled[:2], np.tile([[0], [1]], 3), atol=1e-12)
    np.testing.assert_allclose(
        (transform(bends, values + 1e-7)[0] - scaled) / 1e-7, np.exp(log_slope), 1e-4
    )
    np.testing.assert_allclose(untransform(bends, scaled), np.tile(values, 3), atol=1e-12)
