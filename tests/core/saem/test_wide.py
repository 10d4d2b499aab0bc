"""The M-step for many features, against the dense one."""

import jax
import numpy as np
import pytest

import dcm
from dcm.analyses.demo import RANGES
from dcm.core.saem.trust import Matrix, Operator, trusted_step


def test_it_reaches_the_same_maximum_about_as_soon(visits):
    options = {"ranges": RANGES, "sources": 1, "subtypes": 2, "share": "noise", "tries": 1}
    dense = dcm.fit(visits, **options).summary
    wide = dcm.fit(visits, m_step=dcm.core.WideScoring(), **options).summary
    assert wide["converged"]
    assert wide["log_likelihood"] != dense["log_likelihood"]
    assert wide["log_likelihood"] == pytest.approx(dense["log_likelihood"], abs=1)
    assert wide["n_iterations"] <= 2 * dense["n_iterations"]


@pytest.mark.parametrize("longest", [0.05, 1e4])
def test_an_applied_information_gives_the_step_of_a_stored_one(longest):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(40, 30)) * np.logspace(-2, 2, 30)
    entries, score, longest = root.T @ root, rng.normal(size=30), np.full(30, longest)
    with jax.enable_x64(True):
        applied = trusted_step(score, Operator(lambda x: entries @ x, entries.diagonal()), longest)
        np.testing.assert_allclose(applied, trusted_step(score, Matrix(entries), longest), 1e-5)
