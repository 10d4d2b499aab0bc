"""How dcm's programs are compiled and run, without touching the caller's JAX settings."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

# Compilation outweighs the run on most cohorts; these options cut it to a third.
CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
}


def program(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Jit a top-level function. It runs in float64 and returns NumPy arrays."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def jitted() -> Callable[..., Any]:
            options = CPU_OPTIONS if jax.default_backend() == "cpu" else None
            return jax.jit(function, static_argnames=static, compiler_options=options)

        @functools.wraps(function)
        def run(*args: Any) -> Any:
            with jax.enable_x64(True):
                return jax.device_get(jitted()(*args))

        return run

    return decorate


@functools.cache
def threads() -> ThreadPoolExecutor:
    """For independent calls of programs, each too small to fill the cores by itself."""
    return ThreadPoolExecutor(min(8, max(2, os.cpu_count() or 1)), "dcm")
