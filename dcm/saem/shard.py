"""Share the batches of subjects among devices, on one host or several.

Batch b goes to device b mod D, and keeps its own random draws there.
"""

from collections.abc import Callable
from threading import current_thread, main_thread
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from dcm.cohort import Packed
from dcm.runtime.compiler import devices, next_device

AXIS = "subjects"


def make_mesh() -> Mesh | None:
    """Fits that run side by side on threads stay whole, as their collectives could deadlock."""
    is_shared = len(devices()) > 1 and current_thread() is main_thread()
    return Mesh(np.array(devices()), (AXIS,)) if is_shared else None


def deal(packed: Packed, mesh: Mesh | None) -> Packed:
    """Put each batch on its device, once for all runs."""
    if mesh is None:
        return packed._replace(batches=jax.device_put(packed.batches, next_device()))
    capacity = len(packed.slots)
    order = np.arange(capacity + -capacity % mesh.size).reshape(-1, mesh.size).T.ravel()

    def place(x: np.ndarray) -> Array:
        dealt = np.concatenate([x, np.zeros((mesh.size, *x.shape[1:]), x.dtype)])[order]
        return jax.make_array_from_callback(
            dealt.shape, NamedSharding(mesh, P(AXIS)), lambda index: dealt[index]
        )

    slots = np.where(order[:, None] < capacity, packed.slots[order % capacity], -1)
    return Packed(jax.tree.map(place, packed.batches), packed.n_batches, slots)


def on_every_host(results: Any, mesh: Mesh | None) -> Any:
    return jax.lax.with_sharding_constraint(results, NamedSharding(mesh, P())) if mesh else results


def over_batches(
    visit: Callable[[Array, Any, Any], tuple[Any, Any]],
    n_batches: Array,
    chains: Any,
    data: Any,
    zero: Any,
    mesh: Mesh | None,
) -> tuple[Any, Any]:
    """Update each batch's chain by `visit(number, chain, data)`, and add up what else it gives."""
    n_devices = mesh.size if mesh else 1

    def sweep(chains: Any, data: Any) -> tuple[Any, Any]:
        device = jax.lax.axis_index(AXIS) if mesh else 0

        def step(index: Array, carry: Any) -> Any:
            chains, totals = carry
            own = jax.tree.map(lambda x: x[index], (chains, data))
            chain, terms = visit(index * n_devices + device, *own)
            chains = jax.tree.map(lambda stack, x: stack.at[index].set(x), chains, chain)
            return chains, jax.tree.map(jnp.add, totals, terms)

        count = (n_batches - device + n_devices - 1) // n_devices
        chains, totals = jax.lax.fori_loop(0, count, step, (chains, zero))
        return chains, jax.lax.psum(totals, AXIS) if mesh else totals

    if mesh is None:
        return sweep(chains, data)
    return jax.shard_map(
        sweep, mesh=mesh, in_specs=P(AXIS), out_specs=(P(AXIS), P()), check_vma=False
    )(chains, data)
