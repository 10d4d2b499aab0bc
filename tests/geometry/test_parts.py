"""The grid, the warp, the table and the descent, each against an independent answer."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad

from dcm.core.saem.descent import descend
from dcm.geometry import Learned
from dcm.geometry.learned import Grid
from dcm.geometry.surface import Surface
from dcm.geometry.warp import Warp

pytestmark = pytest.mark.usefixtures("float64")


def test_the_papers_kernel_is_its_formula():
    entries, value = np.random.default_rng(0).normal(size=(3, 36)), np.array([0.3, 0.85])
    expected = np.zeros((2, 2))
    for (a, b, u), centre in zip(entries.T, product(np.linspace(0, 1, 6), repeat=2), strict=True):
        factor = np.array([[np.exp(a), u * np.exp(b)], [0, np.exp(b)]])
        expected += factor.T @ factor * np.exp(-np.sum((value - centre) ** 2) / 0.2**2)
    found = jax.jit(Grid(2, 0.2, "paper").cometric)(entries, 4 * (value - 0.5))
    np.testing.assert_allclose(found, expected)


def test_a_warp_integrates_its_slope():
    warp, logs = Warp(7), np.random.default_rng(0).normal(size=7)
    own, evaluate = warp.coefficients(logs)[0], jax.jit(jax.value_and_grad(warp, (0, 1)))
    for x in (-6.0, -1.3, 0.4, 5.0):
        value, (by_coefficients, slope) = evaluate(own, x)
        integral = quad(np.interp, 0, x, (warp.knots, np.exp(logs)), points=warp.knots)[0]
        assert value == pytest.approx(integral)
        assert slope == pytest.approx(np.interp(x, warp.knots, np.exp(logs)))
        np.testing.assert_allclose(
            by_coefficients, [evaluate(e, x)[0] for e in np.eye(7)], atol=1e-12
        )


def test_the_link_is_nearly_linear_over_the_range_and_bounded():
    geometry, values = Learned(margin=0.25), np.linspace(0, 1, 9)
    scores = geometry.chart(values)
    np.testing.assert_allclose(geometry.link(scores), values, atol=1e-12)
    np.testing.assert_allclose(scores, 4 * (values - 0.5), atol=0.02)
    slopes = (geometry.link(scores + 1e-6) - geometry.link(scores - 1e-6)) / 2e-6
    np.testing.assert_allclose(geometry.slope(scores), slopes, rtol=1e-6)
    np.testing.assert_allclose(geometry.link(np.array([-1e9, 1e9])), [-0.25, 1.25])


def tabulated(surface, function):
    stages = np.r_[-surface.stages()[:0:-1], surface.stages()]
    row = surface.coefficients(function(stages[:, None], surface.sources)[..., None])[0]
    return jax.jit(jax.vmap(lambda *point: surface.read(row, *point)))


def test_the_table_follows_a_surface_and_ignores_an_idle_source():
    def function(stage, sources):
        return np.tanh(stage + 0.2 * sources[..., 0])

    rng = np.random.default_rng(0)
    stages, sources = rng.uniform(-5, 5, 500), rng.uniform(-2.5, 2.5, (500, 2))
    found = tabulated(Surface(3, 1), function)(stages, sources[:, :1])
    assert np.abs(found - function(stages, sources)).max() < 0.01
    np.testing.assert_allclose(
        tabulated(Surface(3, 2), function)(stages, sources), found, atol=1e-12
    )


def test_the_table_goes_on_past_its_edges():
    def function(stage, sources):
        return 1 + np.arcsinh(stage) - 2 * sources[..., 0]

    stages, sources = np.array([-1e4, -6, 0.3, 4.9, 80]), np.array([[9.0], [0], [-20], [3], [1]])
    np.testing.assert_allclose(
        tabulated(Surface(2, 1), function)(stages, sources), function(stages, sources)
    )


@jax.jit
def descended(wall):
    """A parabolic valley with its bottom at (1, 1), and NaN past the wall."""

    def loss(x):
        return (
            500 * (x[1] - x[0] ** 2) ** 2 + (x[0] - 1) ** 2 - 1 + jnp.where(x[0] > wall, jnp.nan, 0)
        )

    return descend(
        loss, jnp.array([-2.0, 0]), jnp.array([1.0, 0]), lambda g: g / jnp.array([1e5, 1e3])
    )


def test_descent_follows_a_curved_valley_and_never_takes_a_failed_point():
    step, is_blocked = descended(9.0)
    assert step[0] > 0.9 and abs(step[1] - step[0] ** 2) < 0.01 and not is_blocked
    step, is_blocked = descended(0.5)
    assert 0 < step[0] <= 0.5 and not is_blocked
    step, is_blocked = descended(0.0)
    assert not step.any() and is_blocked
