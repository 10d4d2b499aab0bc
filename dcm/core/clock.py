"""Time to disease time, and back. Both functions take NumPy and JAX arrays alike."""

from typing import Any


def disease_time(stage: Any, xi: Any, elapsed: Any) -> Any:
    """The time warp ψ, some time after it stood at `stage`. It runs at dψ/dt = exp(xi).

    It is 0 at the subject's onset t0 + tau, which gives the papers' exp(xi) (t - t0 - tau).
    """
    return stage + xi.__array_namespace__().exp(xi) * elapsed


def time_until(stage: Any, xi: Any, target: Any) -> Any:
    """How long ψ takes from `stage` to `target`: the inverse of `disease_time`."""
    return (target - stage) * xi.__array_namespace__().exp(-xi)
