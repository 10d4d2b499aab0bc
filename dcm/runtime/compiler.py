"""How dcm's programs are compiled and run, without touching the caller's JAX settings."""

import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import count
from typing import Any, NamedTuple

import jax

from dcm.errors import InputError
from dcm.runtime import cache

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
_turns = count()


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


def program(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Jit a top-level function. It runs in float64 unless told otherwise, and returns NumPy.

    The `static` arguments come first, and their `repr` must tell them apart.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def jitted(on_cpu: bool) -> Any:
            options = CPU_OPTIONS if on_cpu else None
            return jax.jit(function, static_argnames=static, compiler_options=options)

        @functools.wraps(function)
        def run(*args: Any) -> Any:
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
                if cache.current is None or len(jax.devices()) > 1 or not is_cpu():
                    return jax.device_get(jitted(is_cpu())(*args))
                leaves, tree = jax.tree.flatten(traced := args[len(static) :])
                types = [str(jax.typeof(leaf)) for leaf in leaves], _hardware.get().precision
                name = function.__module__, function.__name__
                signature = repr((name, args[: len(static)], tree, types))
                compiled = cache.current.get(signature, lambda: jitted(True).lower(*args).compile())
                return jax.device_get(compiled(*traced))

        return run

    return decorate


class _Pool(ThreadPoolExecutor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(copy_context().run, function, *args, **kwargs)


def n_cores() -> int:
    """Those that this process may use, up to where threads would queue for Python's lock."""
    return min(getattr(os, "process_cpu_count", os.cpu_count)() or 1, 8)


@functools.cache
def threads() -> ThreadPoolExecutor:
    """For independent calls of programs, each too small to fill the cores by itself."""
    return _Pool(max(2, n_cores()), "dcm")
