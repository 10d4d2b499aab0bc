"""What dcm assumes of JAX: saved programs load, and a caller's settings stay outside."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dcm.runtime import cache
from dcm.runtime.compiler import compiled, using


@jax.tree_util.register_static
@dataclass(frozen=True)
class Power:
    value: int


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

        @compiled
        def invert(power, matrix):
            traced.append(power)
            return jnp.linalg.inv(matrix) ** power.value

        for power, size, precision in [(1, 2, 64), (2, 2, 64), (1, 1, 64), (1, 2, 32)]:
            with using(precision=precision):
                found = invert(Power(power), matrix[:size, :size])
            assert found.dtype == f"float{precision}"
            np.testing.assert_allclose(found, np.linalg.inv(matrix[:size, :size]) ** power, 1e-6)
        assert len(traced) == 4


def test_a_callers_jax_settings_change_no_result():
    def draw():
        @compiled
        def shifted(key, counts):
            return jax.random.uniform(jax.random.fold_in(key, 1), (2, 3)) + counts

        return shifted(np.zeros(2, np.uint32), np.arange(3))

    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.default_prng_impl("rbg"),
        jax.legacy_prng_key("error"),
        jax.threefry_partitionable(False),
    ):
        found = draw()
    np.testing.assert_array_equal(found, draw())
