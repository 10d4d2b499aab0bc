"""Geodesics, parallel transport and Exp for any cometric. The only module that imports diffrax."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Cometric = Callable[[Array], Array]  # the inverse metric (d, d) at a position (d,)


class Phase(NamedTuple):
    """A point of a geodesic. The paper calls the momentum G(p) ṗ a velocity."""

    position: Any  # (d,)
    momentum: Any  # (d,)
    vectors: Any = None  # (d, q) carried along by parallel transport


Step = Callable[[Cometric, Phase, Array], Phase]


def launch(cometric: Cometric, position: Array, velocity: Array, vectors: Any = None) -> Phase:
    return Phase(position, _solve(cometric(position), velocity), vectors)


def hamiltonian(cometric: Cometric, position: Array, momentum: Array) -> Array:
    """H, the energy."""
    return (momentum[:, None] * cometric(position) * momentum).sum() / 2


def drift(cometric: Cometric, start: Phase, end: Phase) -> Array:
    """The energy's relative change. It is conserved, so this measures the integration's error."""
    before, after = (hamiltonian(cometric, *phase[:2]) + 1e-30 for phase in (start, end))
    return jnp.abs(after / before - 1)


def hamilton_equations(cometric: Cometric, phase: Phase) -> Phase:
    """The position moves at ∂H/∂momentum, and the momentum at -∂H/∂position."""
    force, velocity = jax.grad(partial(hamiltonian, cometric), (0, 1))(*phase[:2])
    return Phase(velocity, -force)


def transport_equations(cometric: Cometric, phase: Phase) -> Phase:
    """ẇ = -Γ(ṗ, w) in terms of the cometric, whose slopes give Hamilton's equations too."""
    position, momentum, vectors = phase
    slopes, matrix = jax.jacfwd(lambda p: (cometric(p),) * 2, has_aux=True)(position)
    velocity, covectors = matrix @ momentum, _solve(matrix, vectors)
    turning = jnp.einsum("ijk,j->ik", slopes, momentum)
    change = (slopes @ velocity - matrix @ turning.T) @ covectors + turning @ vectors
    return Phase(velocity, -momentum @ turning / 2, change / 2)


def _solve(matrix: Array, right: Array) -> Array:
    """Gauss-Jordan on a tiny positive definite matrix, which fuses where LAPACK would not."""
    d = len(matrix)
    rows = jnp.column_stack([matrix, right])
    for j in range(d):
        pivot = rows[j] / rows[j, j]
        rows = jnp.where(np.arange(d)[:, None] == j, pivot, rows - rows[:, j, None] * pivot)
    return rows[:, d:].reshape(right.shape)


class _Classical(diffrax.AbstractERK):
    """The Runge-Kutta scheme of order four."""

    tableau: ClassVar = diffrax.ButcherTableau(
        a_lower=(np.array([0.5]), np.array([0, 0.5]), np.array([0, 0, 1.0])),
        b_sol=np.array([1, 2, 2, 1]) / 6,
        b_error=np.zeros(4),
        c=np.array([0.5, 0.5, 1]),
    )
    interpolation_cls: ClassVar = diffrax.ThirdOrderHermitePolynomialInterpolation.from_k

    def order(self, terms: Any) -> int:
        return 4


def runge_kutta(cometric: Cometric, phase: Phase, duration: Array) -> Phase:
    """One step, with the transport equation for any vectors."""
    equations = hamilton_equations if phase.vectors is None else transport_equations
    term = diffrax.ODETerm(lambda _time, phase, _arguments: equations(cometric, phase))
    solver = _Classical(scan_kind="bounded")
    return solver.step(term, 0 * duration, duration, phase, None, None, False)[0]


def fanning(cometric: Cometric, phase: Phase, duration: Array) -> Phase:
    """One step of the fanning scheme (Louis and others, 2018), which is of order one.

    A vector is carried by the spread of two nearby geodesics. Its norm and its angle with the
    velocity are then restored.
    """
    position, momentum, vectors = phase
    nudges = duration * _solve(cometric(position), vectors).T
    momenta = momentum + jnp.vstack([0 * momentum, nudges, -nudges])
    ends = jax.vmap(lambda m: runge_kutta(cometric, Phase(position, m), duration))(momenta)
    ahead, behind = jnp.split(ends.position[1:], 2)
    end = Phase(ends.position[0], ends.momentum[0], (ahead - behind).T / (2 * duration**2))

    def decompose(phase: Phase) -> tuple[Array, ...]:
        matrix = cometric(phase.position)
        velocity = matrix @ phase.momentum
        along = phase.momentum @ phase.vectors / (phase.momentum @ velocity)
        across = phase.vectors - velocity[:, None] * along
        return velocity, along, across, (across * _solve(matrix, across)).sum(0) + 1e-30

    (_, along, _, before), (velocity, _, across, after) = decompose(phase), decompose(end)
    return end._replace(vectors=velocity[:, None] * along + across * jnp.sqrt(before / after))


def geodesic(
    cometric: Cometric, start: Phase, times: np.ndarray, step: Step = runge_kutta
) -> Phase:
    """The phase at each of `times` but the first, by one step from each to the next.

    Stepping by hand keeps both modes of differentiation, and compiles faster than `diffeqsolve`.
    """
    return jax.lax.scan(lambda x, h: (step(cometric, x, h),) * 2, start, jnp.diff(times))[1]


def exponential(cometric: Cometric, start: Phase, n_steps: int) -> Phase:
    """Exp: the phase after unit time."""
    return jax.tree.map(lambda x: x[-1], geodesic(cometric, start, np.linspace(0, 1, n_steps + 1)))
