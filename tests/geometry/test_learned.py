"""The tabulated Exp-parallel curves."""

import jax
import numpy as np
import pytest

from dcm.core.parameters import Parameters
from dcm.geometry import Learned
from dcm.runtime.compiler import compiled
from experiments.metric_direct import draw_curves

GEOMETRY = Learned(n_features=2, delta=0.5, kernel="paper")
RNG = np.random.default_rng(0)
STAGES, SOURCES = RNG.uniform(-3, 3, 40), np.r_[[[0.0]], RNG.uniform(-2, 2, (39, 1))]
METRIC = GEOMETRY.start_metric(2)
METRIC[GEOMETRY.n_settings :] = RNG.normal(0, 0.4, 27)
POINT = np.array([0.1, -0.3]), np.array([0.6, 0.4]), np.array([[0.3], [-0.1]]), METRIC
DIRECTION = jax.tree.map(lambda x: RNG.normal(size=x.shape), POINT)
DIRECTION[3][: GEOMETRY.n_settings] = 0


@compiled
def curves_and_change(point):
    def curves(*point):
        read = jax.vmap(jax.vmap(GEOMETRY.score, (0, None, None)), (None, 0, 0))
        return GEOMETRY.link(read(GEOMETRY.reference(*point), STAGES, SOURCES))

    return jax.jvp(curves, point, DIRECTION)


def test_the_table_agrees_with_an_exp_for_every_visit():
    level, rate, shifts, metric = (x[None] for x in POINT)
    parameters = Parameters(level, np.log(rate), shifts, metric, *[None] * 6)
    direct = draw_curves(GEOMETRY, parameters, STAGES, SOURCES, 200)
    assert np.ptp(direct) > 0.5
    assert np.abs(curves_and_change(POINT)[0] - direct).max() < 5e-4


def test_derivatives_match_finite_differences():
    ahead, behind = (
        curves_and_change(jax.tree.map(lambda x, dx, h=h: x + h * dx, POINT, DIRECTION))[0]
        for h in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(curves_and_change(POINT)[1], (ahead - behind) / 2e-6, atol=1e-7)


def test_shifts_along_the_velocity_are_removed():
    level, rate, shifts, metric = POINT
    moved = curves_and_change((level, rate, shifts + 0.7 * rate[:, None], metric))[0]
    np.testing.assert_allclose(moved, curves_and_change(POINT)[0], atol=1e-12)


@pytest.mark.parametrize("field", [1, 2])
def test_a_failed_integration_gives_no_curve(field):
    point = tuple(x * (300 if k == field else 1) for k, x in enumerate(POINT))
    assert np.isnan(curves_and_change(point)[0]).all()
