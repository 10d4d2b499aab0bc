"""The Exp-parallel curves of a `Riemannian` geometry, and their derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dcm.geometry import hamiltonian
from dcm.geometry.hamiltonian import Phase
from dcm.geometry.surface import Surface

STEPS_PER_NODE = 2
TRANSPORTS = {"ode": hamiltonian.runge_kutta, "fanning": hamiltonian.fanning}


def frames(
    geometry: Any, entries: Array, level: Array, velocity: Array, shifts: Array
) -> tuple[Array, Array]:
    """At a `Surface`'s stages, the main geodesic beside its space shifts (k, d, 1 + q); and drift.

    The shifts are first made orthogonal to the velocity, in the metric.
    """
    stages = Surface(*shifts.shape).stages(STEPS_PER_NODE)
    momentum = hamiltonian.launch(partial(geometry.cometric, entries), level, velocity).momentum
    shifts -= velocity[:, None] * (momentum @ shifts) / (momentum @ velocity)

    @_with_dense_jacobian
    def follow(entries: Array, *state: Array) -> tuple[Array, Array]:
        cometric, start = partial(geometry.cometric, entries), Phase(*state)
        path = hamiltonian.geodesic(cometric, start, stages, TRANSPORTS[geometry.transport])
        path = jax.tree.map(lambda x: x[STEPS_PER_NODE - 1 :: STEPS_PER_NODE], path)
        drift = jax.vmap(partial(hamiltonian.drift, cometric, start))(path).max()
        return jnp.concatenate([path.position[..., None], path.vectors], -1), drift

    both = jnp.stack([-momentum, momentum])
    (past, future), drifts = jax.vmap(follow, (None, None, 0, None))(entries, level, both, shifts)
    return jnp.concatenate([past[::-1], jnp.c_[level, shifts][None], future]), drifts.max()


def exponential(
    geometry: Any, entries: Array, position: Array, vector: Array
) -> tuple[Array, Array]:
    """Exp, and the drift of its energy."""
    cometric = partial(geometry.cometric, entries)
    start = hamiltonian.launch(cometric, position, vector)
    end = hamiltonian.exponential(cometric, start, geometry.n_exp_steps)
    return end.position, hamiltonian.drift(cometric, start, end)


@partial(jax.jit, static_argnums=0)  # traced once for all the programs that use it
def tabulate(
    geometry: Any, entries: Array, level: Array, velocity: Array, shifts: Array
) -> tuple[Array, Array]:
    """The points (k, j, d) at a `Surface`'s nodes, and the worst drift on the way to any."""
    found, drift = frames(geometry, entries, level, velocity, shifts)
    vectors = Surface(*shifts.shape).sources @ found[..., 1:].mT
    shoot = jax.vmap(_with_dense_jacobian(partial(exponential, geometry)), (None, None, 0))
    points, drifts = jax.vmap(shoot, (None, 0, 0))(entries, found[..., 0], vectors)
    return points, jnp.maximum(drift, drifts.max())


def _with_dense_jacobian(function: Callable[..., Any]) -> Callable[..., Any]:
    """Differentiate a function's few outputs in reverse, once, whatever the number of tangents.

    Its second result is a check, with no derivative.
    """

    def jvp(primals: Any, tangents: Any) -> Any:
        def twice(*arguments: Array) -> Any:
            results = function(*arguments)
            return results[0], results

        jacobians, results = jax.jacrev(twice, tuple(range(len(primals))), has_aux=True)(*primals)
        change = sum(jnp.tensordot(j, t, t.ndim) for j, t in zip(jacobians, tangents, strict=True))
        return results, (change, jnp.zeros_like(results[1]))

    wrapped = jax.custom_jvp(lambda *arguments: function(*arguments))
    wrapped.defjvp(jvp)
    return wrapped
