"""The default kernel and M-step, against quadrature and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from dcm.cohort import Cohort
from dcm.geometry import Logistic
from dcm.model.laplace import cholesky, climb
from dcm.model.likelihood import Likelihood
from dcm.model.parameters import Parameters, flatten, unflatten
from dcm.outcomes import Gaussian
from dcm.saem.loop import Problem, SaemState, run
from dcm.saem.resampling import resample
from dcm.saem.schedules import Schedule
from dcm.saem.scoring import Scoring
from dcm.saem.trust import STEP, Matrix, trusted_step

LIKELIHOOD = Likelihood(Logistic(), (Gaussian(), Gaussian()))
TIMES, VALUES = np.array([-0.4, 0.6]), np.array([[0.15, 0.4], [0.7, 0.5]])
COPIES = 512
COHORT = Cohort(np.arange(2 * COPIES) // 2, np.tile(TIMES, COPIES), np.tile(VALUES, (COPIES, 1)))
PARAMETERS = Parameters(
    level=np.array([[0, -0.3], [-0.5, 0.2]]),
    log_rate=np.array([[0.3, 0], [0, -0.4]]),
    shifts=np.array([[[0.5], [-0.2]], [[0.1], [0.6]]]),
    metric=np.zeros((1, 2, 0)),
    form=np.zeros((1, 2, 0)),
    noise=np.log([[[0.1], [0.15]], [[0.2], [0.1]]]),
    mean=np.array([[[0.3, 0, 0]], [[-0.5, 0, 0]]]),
    log_sigma=np.log([[1, 0.5], [0.7, 0.3]]),
    hazard=np.zeros((2, 0, 5)),
    log_weight=np.array([[0.2], [0]]),
)


def joint(parameters):
    """p(y, subtype, effects) on a grid, from equation 1 of the mixture paper."""
    grid = np.linspace(-5, 5, 61)
    a, b, s = np.meshgrid(grid, grid, grid, indexing="ij", sparse=True)
    found = []
    for c, weight in enumerate(special.softmax(parameters.log_weight[:, 0])):
        rate, shift = np.exp(parameters.log_rate[c]), parameters.shifts[c, :, 0]
        shift = shift - rate * (rate @ shift) / (rate @ rate)
        sigma, terms = np.exp(parameters.log_sigma[c]), weight / 6**3
        onset, pace = parameters.mean[c, 0, 0] + sigma[0] * a, np.exp(sigma[1] * b)
        for j, k in np.ndindex(2, 2):
            score = parameters.level[c, k] + rate[k] * pace * (TIMES[j] - onset) + shift[k] * s
            noise = np.exp(parameters.noise[c, k, 0])
            terms = terms * stats.norm.pdf(VALUES[j, k], special.expit(score), noise)
        found.append(terms * stats.norm.pdf(a) * stats.norm.pdf(b) * stats.norm.pdf(s))
    return np.array(found)


def test_the_chain_settles_on_the_posterior_of_the_subtype():
    batch, truth = COHORT.pack().batch(0), joint(PARAMETERS).sum((1, 2, 3))

    @jax.jit
    def memberships(key, batch):
        subtypes, start = LIKELIHOOD.subtypes(PARAMETERS), jnp.zeros((COPIES, 3))
        modes = jax.vmap(lambda one: climb(LIKELIHOOD, one, start, batch, 1.0, 0, 8).proposal)(
            subtypes
        )
        # A poor proposal for one subtype, which only a true transition corrects for.
        modes = modes._replace(centre=modes.centre.at[0, :, 0].add(0.6))

        def step(retained, key):
            allowed = jnp.zeros((2, COPIES))
            retained, scores, _ = resample(
                key, LIKELIHOOD, subtypes, modes, retained, allowed, batch, 1.0
            )
            return retained, scores.membership[0].mean()

        return jax.lax.scan(step, start, jax.random.split(key, 60))[1]

    with jax.enable_x64(True):
        found = np.asarray(memberships(jax.random.key(0), batch))
    assert found[20:].mean() == pytest.approx(truth[0] / truth.sum(), abs=0.01)


def test_the_score_is_the_gradient_of_the_marginal_likelihood():
    packed, algorithm = COHORT.pack(), Scoring(LIKELIHOOD, block=60)
    free = jax.tree.map(np.ones_like, PARAMETERS)
    free.mean[..., 1:] = 0
    latents = algorithm.latents(PARAMETERS, packed)
    state = SaemState(PARAMETERS, latents, np.zeros(2, np.uint32), np.array(0))
    problem = Problem(packed.batches, packed.n_batches, free, np.zeros(latents.modes.shape[:3]))
    _, trace = run(algorithm, state, problem, Schedule(burn_in=-(2**30)))

    def log_likelihood(step):
        return np.log(joint(unflatten(flatten(PARAMETERS) + step, PARAMETERS)).sum())

    steps = np.diag(1e-4 * flatten(free))
    gradient = [(log_likelihood(step) - log_likelihood(-step)) / 2e-4 for step in steps]
    np.testing.assert_allclose(trace.score[10:].mean(0) / COPIES, gradient, atol=0.012)


def test_a_long_step_is_cut_where_it_is_weakly_determined():
    with jax.enable_x64(True):
        step = trusted_step(
            jnp.array([100.0, 1.0]), Matrix(jnp.diag(jnp.array([1000.0, 0.01]))), jnp.full(2, 0.5)
        )
    assert step[0] == pytest.approx(STEP * 0.1, rel=0.01)
    assert 0.25 < step[1] <= 0.5


def test_cholesky_matches_lapack():
    roots = np.random.default_rng(0).normal(size=(4, 5, 7))
    with jax.enable_x64(True):
        lower, inverse = map(np.asarray, cholesky(jnp.asarray(roots @ roots.mT)))
    np.testing.assert_allclose(lower, np.linalg.cholesky(roots @ roots.mT), atol=1e-12)
    np.testing.assert_allclose(inverse, np.linalg.inv(lower), atol=1e-12)
