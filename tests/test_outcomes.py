"""Each outcome's density, against its own samples and against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from dcm.outcomes import Cells, Course, Gaussian, Ordinal, Student

CONTINUOUS = [
    kind(free_ends, growing, True)
    for kind in (Gaussian, Student)
    for free_ends, growing in ((False, False), (True, True))
]


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def course(score=0.4):
    form, noise = jnp.array([[-0.1], [0.3], [0.2]]), jnp.array([[-2.0], [0.5]])
    return Course(jnp.full((1, 1), score), jax.nn.sigmoid(jnp.full((1, 1), score)), form, noise)


def chance(outcome, values, side=None, at=None):
    cells = Cells(jnp.asarray(values, float).reshape(-1, 1), side)
    return np.exp(outcome.log_prob(cells, at or course()))[:, 0]


@pytest.mark.parametrize("outcome", CONTINUOUS)
def test_density_integrates_to_one_and_to_its_quantiles(outcome):
    grid = 0.5 + 0.1 * np.sinh(np.linspace(-8, 8, 40_001))
    density = chance(outcome, grid)
    below = np.r_[0, np.cumsum(np.diff(grid) * (density[1:] + density[:-1]) / 2)]
    shares = np.array([0.001, 0.025, 0.3, 0.5, 0.9, 0.999])
    quantiles = outcome.quantile(jnp.asarray(shares[:, None]), course())[:, 0]
    assert below[-1] == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(np.interp(quantiles, grid, below), shares, atol=1e-6)


@pytest.mark.parametrize("outcome", CONTINUOUS)
def test_a_censored_cell_has_the_chance_of_its_tail(outcome):
    shares = np.array([1e-6, 0.025, 0.5, 0.8, 1 - 1e-6])
    bounds = outcome.quantile(jnp.asarray(shares[:, None]), course())
    np.testing.assert_allclose(chance(outcome, bounds, jnp.array([[-1]])), shares, rtol=1e-6)
    np.testing.assert_allclose(chance(outcome, bounds, jnp.array([[1]])), 1 - shares, rtol=1e-6)


@pytest.mark.parametrize(("outcome", "law"), [(Gaussian(), stats.norm), (Student(), stats.t(4))])
def test_far_tails_and_their_slopes_match_scipy(outcome, law):
    x = np.array([-300, -40, -5, 0, 3, 11.9, 12.1, 40, 300.0])
    np.testing.assert_allclose(outcome.log_tail(jnp.asarray(x)), law.logsf(x), 1e-6, 1e-12)
    slopes = jax.vmap(jax.grad(outcome.log_tail))(jnp.asarray(x))
    np.testing.assert_allclose(slopes, -np.exp(law.logpdf(x) - law.logsf(x)), 1e-5, 1e-12)


@pytest.mark.parametrize("n_levels", [2, 3, 5])
@pytest.mark.parametrize("score", [-3.0, 0.4, 40.0])
def test_levels_sum_to_one_and_match_their_samples(n_levels, score):
    outcome, levels, at = Ordinal(n_levels), np.linspace(0, 1, n_levels), course(score)
    chances = chance(outcome, levels, at=at)
    drawn = outcome.quantile(jnp.asarray((np.arange(20_000)[:, None] + 0.5) / 20_000), at)
    assert chances.sum() == pytest.approx(1)
    np.testing.assert_allclose(np.isclose(drawn, levels).mean(0), chances, atol=1e-4)
    assert outcome.typical(at).item() == pytest.approx(chances @ levels)
