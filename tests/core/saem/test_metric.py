"""The M-step of a learned metric, where the likelihood is a known quadratic in the rows."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.optimize import least_squares

from dcm.core import Model
from dcm.core.likelihood import Likelihood
from dcm.core.parameters import Parameters
from dcm.core.residuals import Independent
from dcm.core.saem.metric import PARSIMONY, MetricScoring
from dcm.core.saem.scoring import move
from dcm.geometry import Shaped
from dcm.outcomes import Gaussian
from dcm.runtime.compiler import compiled


@dataclass(frozen=True)
class Fragile(Shaped):
    """Its trial steps fail at high levels, as an integration might."""

    is_trial: bool = False

    @property
    def strict(self):
        return Fragile(is_trial=True)

    def reference(self, level, *others):
        failed = self.is_trial & (level > 3).any()
        return super().reference(level, *others) + jnp.where(failed, jnp.nan, 0)


GEOMETRY, PRECISION = Fragile(), 60.0
LIKELIHOOD = Likelihood(GEOMETRY, Independent((Gaussian(),)))
START = Parameters(
    level=np.zeros((1, 1)),
    log_rate=np.zeros((1, 1)),
    shifts=np.zeros((1, 1, 0)),
    metric=GEOMETRY.start_metric(1)[None],
    form=np.zeros((1, 1, 0)),
    noise=np.zeros((1, 1, 1)),
    mean=np.zeros((1, 1, 2)),
    log_sigma=np.zeros((1, 2)),
    hazard=np.zeros((1, 0, 4)),
    log_weight=np.zeros((1, 1)),
)


def coefficients(log_slopes):
    return np.diff(np.exp(log_slopes), prepend=0)


TARGET = coefficients(0.8 * np.sin(1.5 * GEOMETRY.warp.knots))


@compiled
def iterate(parameters):
    """One iteration, with data that measure the warp's coefficients and a level of 0."""

    def log_likelihood(flat):
        return -PRECISION * jnp.sum((flat[:17] - np.r_[0, 1, TARGET]) ** 2) / 2

    flat = ravel_pytree(LIKELIHOOD.subtypes(parameters))[0]
    by_rows, of_rows = jax.grad(log_likelihood)(flat), -jax.hessian(log_likelihood)(flat)
    free = jax.tree.map(lambda x: np.ones(x.shape, bool), START)
    free.metric[0, 0] = 0
    model = Model(LIKELIHOOD, parameters, free)
    score, step = MetricScoring().maximise(model, by_rows[None], of_rows[None], 0.7)
    return move(parameters, ravel_pytree(parameters)[1](step)), score


def test_the_metric_maximises_its_posterior_and_the_smoothness_its_evidence():
    parameters = START
    for _ in range(100):
        parameters, score = iterate(parameters)
    log_smoothness, found = parameters.metric[0, 0], parameters.metric[0, 1:]

    def prior(log_smoothness):
        return np.exp(log_smoothness) * GEOMETRY.warp.penalty + np.eye(15) / 10**2

    def residuals(values):
        misfit = PRECISION**0.5 * (coefficients(values) - TARGET)
        return np.r_[misfit, np.linalg.cholesky(prior(log_smoothness)).T @ values]

    best = least_squares(residuals, np.zeros(15))
    assert np.ptp(best.x) > 0.5 and np.abs(score).max() < 0.01
    np.testing.assert_allclose(found, best.x, atol=1e-3)

    def log_occam(log_smoothness):
        """Twice the log of the posterior's volume over the prior's."""
        data, own = best.jac[:15].T @ best.jac[:15], prior(log_smoothness)
        return np.linalg.slogdet(own)[1] - np.linalg.slogdet(data + own)[1]

    effective = (log_occam(log_smoothness + 1e-5) - log_occam(log_smoothness - 1e-5)) / 2e-5
    roughness = np.exp(log_smoothness) * found @ GEOMETRY.warp.penalty @ found
    assert roughness == pytest.approx(effective * (1 + PARSIMONY / (1 + effective)), rel=0.01)


def test_a_fit_that_failed_integrations_hold_back_has_no_score():
    moved, score = iterate(START._replace(level=np.full((1, 1), 9.0)))
    assert moved.level == 9
    assert np.isnan(score).all()
