"""The integrators against closed forms, and their orders."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, logit

from dcm.geometry import hamiltonian
from dcm.geometry.hamiltonian import fanning, geodesic, launch, runge_kutta
from dcm.geometry.learned import Grid

pytestmark = pytest.mark.usefixtures("float64")
GRID = Grid(2, 0.5, "log")
ENTRIES = np.random.default_rng(0).normal(0, 0.5, (3, 9))


def logistic(position):
    return jnp.diag((position * (1 - position)) ** 2)


def sphere(position):
    """In colatitude and longitude."""
    return jnp.diag(jnp.array([1, jnp.sin(position[0]) ** -2]))


def embed(position, vector):
    (sin, sin_lon), (cos, cos_lon) = np.sin(position), np.cos(position)
    basis = np.array([[cos * cos_lon, -sin * sin_lon], [cos * sin_lon, sin * cos_lon], [-sin, 0]])
    return np.array([sin * cos_lon, sin * sin_lon, cos]), basis @ vector


def end_of(cometric, start, duration, n_steps, step=runge_kutta):
    path = geodesic(cometric, start, np.linspace(0, duration, n_steps + 1), step)
    return jax.tree.map(lambda x: np.array(x[-1]), path)


def test_the_logistic_cometric_gives_the_closed_form_parallels():
    p0, v0, w = np.array([0.2, 0.6]), np.array([0.05, 0.03]), np.array([0.1, -0.2])
    times = np.linspace(0, 12, 61)

    @jax.jit
    def parallel():
        path = geodesic(logistic, launch(logistic, p0, v0, w[:, None]), times)
        starts = jax.vmap(partial(launch, logistic))(path.position, path.vectors[..., 0])
        return jax.vmap(partial(hamiltonian.exponential, logistic, n_steps=20))(starts).position

    expected = expit(logit(p0) + (v0 * times[1:, None] + w) / (p0 * (1 - p0)))
    assert np.abs(parallel() - expected).max() < 1e-6


@pytest.mark.parametrize(("step", "order", "bound"), [(runge_kutta, 4, 1e-6), (fanning, 1, 1e-2)])
def test_a_sphere_has_great_circles_and_their_transport(step, order, bound):
    # In two dimensions, the norm and the angle that fanning restores would settle the vector. So
    # the sphere is crossed with a line, along which the vector also points.
    def cometric(position):
        return jax.scipy.linalg.block_diag(sphere(position), 1)

    position, velocity, vector = np.array([[1.0, 0.3, 0], [0.4, 0.9, 0], [0.5, -0.7, 0.6]])
    (point, tangent), carried = (
        embed(position[:2], velocity[:2]),
        embed(position[:2], vector[:2])[1],
    )
    angle, heading = 1.5 * np.linalg.norm(tangent), tangent / np.linalg.norm(tangent)
    turn = (np.cos(angle) - 1) * heading - np.sin(angle) * point
    errors = []
    for n_steps in (20, 40):
        end = end_of(
            cometric, launch(cometric, position, velocity, vector[:, None]), 1.5, n_steps, step
        )
        arrived, transported = embed(end.position[:2], end.vectors[:2, 0])
        assert np.abs(arrived - np.cos(angle) * point - np.sin(angle) * heading).max() < 1e-6
        errors.append(np.linalg.norm(transported - carried - (carried @ heading) * turn))
    assert errors[1] < bound
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.3)


@pytest.mark.parametrize("step", [runge_kutta, fanning])
def test_energy_norms_and_angles_are_conserved_to_fourth_order(step):
    cometric = partial(GRID.cometric, ENTRIES)

    def products(phase):
        matrix = np.array(cometric(phase.position))
        vectors = np.c_[matrix @ phase.momentum, phase.vectors]
        return vectors.T @ np.linalg.solve(matrix, vectors)

    start = launch(
        cometric, np.array([-1.0, -0.5]), np.array([1.0, 0.6]), np.array([[0.3], [-0.8]])
    )
    coarse, fine = (
        np.abs(products(end_of(cometric, start, 2, n, step)) - products(start)) for n in (16, 32)
    )
    assert fine.max() < 1e-5
    assert np.log2(coarse.max() / fine.max()) > 3.7
