"""What dcm assumes of JAX: that a saved program loads, and which calls may share one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dcm import cache
from dcm.compiler import program, using


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Begins another run of the command, on the same folder."""
    # What JAX's own cache has loaded cannot be saved again, so it must keep nothing from here.
    least = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e9)
    yield lambda: monkeypatch.setattr(cache, "current", cache.Cache(tmp_path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", least)


def test_each_kind_of_call_has_its_own_program_which_a_later_run_loads(restart):
    matrix, traced = np.array([[2.0, 1], [1, 3]]), []

    for _ in range(2):
        restart()

        @program("power")
        def invert(power, matrix):
            traced.append(power)
            return jnp.linalg.inv(matrix) ** power

        for power, size, precision in [(1, 2, 64), (2, 2, 64), (1, 1, 64), (1, 2, 32)]:
            with using(precision=precision):
                found = invert(power, matrix[:size, :size])
            assert found.dtype == f"float{precision}"
            np.testing.assert_allclose(found, np.linalg.inv(matrix[:size, :size]) ** power, 1e-6)
        assert len(traced) == 4
