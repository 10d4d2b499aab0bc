"""How and where the core is compiled and run, without touching the caller's JAX settings."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from threading import RLock, current_thread, main_thread
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dcm.errors import InputError
from dcm.runtime import cache
from dcm.runtime.threads import threads

# Compilation outweighs the run on most cohorts.
CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "tree_reduction_rewriter",  # it keeps long sums from being fused
}


class Hardware(NamedTuple):
    platform: str | None = None  # JAX's default
    precision: int = 64


_hardware = ContextVar("hardware", default=Hardware())  # noqa: B039
_turns, _foreseen = count(), set[str]()


@contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Change fields of `Hardware` for the programs run within the block."""
    token = _hardware.set(_hardware.get()._replace(**settings))
    try:
        with jax.enable_x64(_hardware.get().precision == 64):
            yield
    finally:
        _hardware.reset(token)


def devices() -> list[Any]:
    """Those of every host."""
    try:
        return jax.devices(_hardware.get().platform)
    except RuntimeError:
        raise InputError(
            f"Found no {_hardware.get().platform}. Install the cuda extra, or leave out --device."
        ) from None


def is_cpu() -> bool:
    return bool(devices()[0].platform == "cpu")


def next_device() -> Any:
    """This host's accelerators take independent work in turn."""
    local = jax.local_devices(backend=_hardware.get().platform)
    return local[0 if is_cpu() else next(_turns) % len(local)]


def make_mesh() -> Mesh | None:
    """Fits that run side by side on threads stay whole, as their collectives could deadlock."""
    is_shared = len(devices()) > 1 and current_thread() is main_thread()
    return Mesh(np.array(devices()), ("batches",)) if is_shared else None


def to_devices[T](batches: T, mesh: Mesh | None) -> T:
    """Split the leading axis of every array among the mesh's devices, once for all runs."""
    if mesh is None:
        return jax.device_put(batches, next_device())
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), batches
    )


# Traces share JAX's memoised derivative rules, which two threads must not fill at once.
_tracing = RLock()


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A top-level function of pytrees, compiled at dcm's precision. It returns NumPy."""

    @functools.wraps(function)
    def traced(*arguments: Any) -> Any:
        with _tracing:
            return function(*arguments)

    @functools.cache
    def jitted(on_cpu: bool) -> Any:
        return jax.jit(traced, compiler_options=CPU_OPTIONS if on_cpu else None)

    def call(*arguments: Any) -> Any:
        if cache.current is None or len(jax.devices()) > 1 or not is_cpu():
            return jitted(is_cpu())(*arguments)
        lowered = functools.partial(jitted(True).lower, *arguments)
        program = cache.current.get(_signature(function, arguments), lambda: lowered().compile())
        return program(*arguments)

    def run(*arguments: Any) -> Any:
        with (
            jax.enable_x64(_hardware.get().precision == 64),
            jax.default_matmul_precision("highest"),
            jax.default_device(next_device()),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.default_prng_impl("threefry2x32"),
            jax.legacy_prng_key("allow"),
            jax.threefry_partitionable(True),
        ):
            return jax.device_get(call(*arguments))

    return run


def compile_ahead(function: Callable[..., Any], *arguments: Any) -> None:
    """Run it once on a spare core, so that it is compiled by the time that it is needed."""
    if (signature := _signature(function, arguments)) not in _foreseen:
        _foreseen.add(signature)
        threads().submit(compiled(function), *arguments)


def _signature(function: Callable[..., Any], arguments: Any) -> str:
    leaves, tree = jax.tree.flatten(arguments)
    types = [str(jax.typeof(leaf)) for leaf in leaves]
    return repr(
        (function.__module__, function.__qualname__, tree, types, _hardware.get().precision)
    )
