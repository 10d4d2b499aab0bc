"""The default kernel, M-step and importance sampler, against quadrature and closed forms."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from dcm.core import LaplaceKernel, MetricScoring, Model, Resampling, Saem, Scoring, Sinc, run
from dcm.core.laplace import cholesky, find_modes
from dcm.core.likelihood import Likelihood
from dcm.core.parameters import Parameters, flatten, unflatten
from dcm.core.residuals import Independent
from dcm.core.saem.trust import STEP, Matrix, trusted_step
from dcm.geometry import Logistic
from dcm.inference.panel import Panel
from dcm.inference.posterior import infer
from dcm.outcomes import Gaussian
from dcm.runtime.compiler import compiled

LIKELIHOOD = Likelihood(Logistic(), Independent((Gaussian(), Gaussian())))
TIMES, VALUES = np.array([-0.4, 0.6]), np.array([[0.15, 0.4], [0.7, 0.5]])
COPIES, SEED = 512, 0
COHORT = Panel(np.arange(2 * COPIES) // 2, np.tile(TIMES, COPIES), np.tile(VALUES, (COPIES, 1)))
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
FROZEN = Saem(schedule=Sinc(burn_in=-(2**30)))  # a gain of nearly zero
GRID = np.linspace(-7, 7, 71)


def curves(parameters, c, a=0, b=0, s=0):
    """(..., visits, features) at standardised effects, by equation 1 of the mixture paper."""
    a, b, s = (np.expand_dims(x, (-2, -1)) for x in (a, b, s))
    rate, shift = np.exp(parameters.log_rate[c]), parameters.shifts[c, :, 0]
    shift = shift - rate * (rate @ shift) / (rate @ rate)
    sigma = np.exp(parameters.log_sigma[c])
    stage = np.exp(sigma[1] * b) * (TIMES[:, None] - parameters.mean[c, 0, 0] - sigma[0] * a)
    return special.expit(parameters.level[c] + rate * stage + shift * s)


def log_terms(parameters):
    """log p(y | effects) and log p(effects), for each subtype on a grid."""
    axes = np.meshgrid(GRID, GRID, GRID, indexing="ij", sparse=True)
    noises = enumerate(np.exp(parameters.noise[..., 0]))
    fit = [stats.norm.logpdf(VALUES, curves(parameters, c, *axes), noise) for c, noise in noises]
    prior = sum(map(stats.norm.logpdf, axes)) - parameters.log_sigma.sum(1)[:, None, None, None]
    return np.sum(fit, (-2, -1)), prior


def joint(parameters, temperature=1.0):
    """The mass of p(y, subtype, effects) in each cell of the grid."""
    fit, prior = log_terms(parameters)
    cell = np.exp(parameters.log_sigma.sum(1)) * (GRID[1] - GRID[0]) ** 3
    weight = special.softmax(parameters.log_weight[:, 0]) * cell
    return weight[:, None, None, None] * np.exp(fit + prior / temperature)


def free(*fields):
    """These fields, or all."""
    mask = Parameters._make(
        np.full_like(x, not fields or name in fields, bool)
        for name, x in PARAMETERS._asdict().items()
    )
    mask.mean[..., 1:] = 0
    return mask


@pytest.fixture(scope="module")
def gradient():
    """Of one subject's marginal log-likelihood."""

    def log_likelihood(step):
        return np.log(joint(unflatten(flatten(PARAMETERS) + step, PARAMETERS)).sum())

    centre = log_likelihood(0)
    return [(log_likelihood(step) - centre) / 1e-6 for step in np.diag(1e-6 * flatten(free()))]


def begin(parameters, mask, values=VALUES):
    cohort = replace(COHORT, values=np.tile(values, (COPIES, 1))).whole()
    key = np.array([0, SEED], np.uint32)
    return FROZEN.init(key, Model(LIKELIHOOD, parameters, mask), cohort), cohort


@compiled
def frozen_run(state, cohort):
    return run(FROZEN, state, cohort, 60)


@dataclass(frozen=True)
class Walk(LaplaceKernel):
    def move(self, key, log_density, position):
        jump, test = jax.random.split(key)
        proposed = position + 0.8 * jax.random.normal(jump, position.shape)
        gain = log_density(proposed) - log_density(position)
        accept = jnp.log(jax.random.uniform(test, gain.shape)) < gain
        return jnp.where(accept[:, None], proposed, position)


@compiled
def chain(saem, cohort, temperature):
    """The mean membership, fit and regularisation at each transition."""
    subtypes, start = LIKELIHOOD.subtypes(PARAMETERS), jnp.zeros((COPIES, 3))
    modes = jax.vmap(lambda one: find_modes(LIKELIHOOD, one, start, cohort, 1.0, 0, 8))(
        subtypes
    ).proposal
    # A poor proposal for one subtype, which only a true transition corrects for.
    modes = modes._replace(centre=modes.centre.at[0, :, 0].add(0.6))

    def step(position, key):
        allowed = jnp.zeros((2, COPIES))
        position, gradients, trace = saem.kernel.transition(
            key, LIKELIHOOD, subtypes, modes, position, allowed, cohort, temperature
        )
        totals = gradients.membership[0].sum(), trace.log_data, trace.log_prior
        return position, jnp.stack(totals) / COPIES

    return jax.lax.scan(step, start, jax.random.split(jax.random.key(SEED), 600))[1]


@pytest.mark.parametrize(
    ("kernel", "temperature"),
    [
        (Resampling(), 1.0),
        (Resampling(stretch=0.9), 1.0),
        (Resampling(stretch=0.9), 2.0),
        (Walk(), 1.0),
    ],
)
def test_the_chain_settles_on_the_posterior_with_only_its_prior_tempered(kernel, temperature):
    chances = joint(PARAMETERS, temperature)
    chances /= chances.sum()
    share, *means = chain(Saem(kernel), COHORT.whole(), temperature)[100:].mean(0)
    assert share == pytest.approx(chances[0].sum(), abs=0.01)
    assert means == pytest.approx([np.vdot(chances, x) for x in log_terms(PARAMETERS)], abs=0.04)


def test_the_score_is_the_gradient_of_the_marginal_likelihood(gradient):
    _, trace = frozen_run(*begin(PARAMETERS, free()))
    np.testing.assert_allclose(trace.gradient[10:].mean(0) / COPIES, gradient, atol=0.012)


def test_repeated_e_steps_are_averaged(gradient):
    @compiled
    def score(state, cohort):
        arguments = cohort.batches, FROZEN.schedule, MetricScoring(), None
        _, (*found, n_subjects), _ = Resampling().simulate(state.key, state, *arguments)
        return Scoring().maximise(state.model, *found, 1.0)[0] / n_subjects

    state, cohort = begin(PARAMETERS, free())
    state, _ = frozen_run(state, cohort)
    np.testing.assert_allclose(score(state, cohort), gradient, atol=0.06)


# Spreads so small that the curves are linear in the effects: a linear mixed model, twice over.
NARROW = PARAMETERS.pick(np.array([0, 0]))._replace(
    shifts=PARAMETERS.shifts[[0, 0]] / 20,
    noise=np.full((2, 2, 1), np.log(0.004)),
    log_sigma=np.log([[0.03, 0.02]] * 2),
    log_weight=np.array([[1.0], [0]]),
)


@pytest.mark.parametrize(
    ("fields", "noise"),
    [(["level"], 0.004), (["log_rate", "mean"], 0.004), (["level"], 0.03), (["mean"], 0.03)],
)
def test_the_step_heads_for_the_generalised_least_squares_estimate(fields, noise):
    """Values on the curve of other parameters give that estimate, whatever the covariance.

    The rates also scale the covariance, so their maximum is near it only where the noise is small.
    """
    parameters = NARROW._replace(noise=np.full((2, 2, 1), np.log(noise)))
    miss = 0.02 * flatten(free(*fields))
    values = curves(unflatten(flatten(parameters) + miss, parameters), 0)
    _, trace = frozen_run(*begin(parameters, free(*fields), values))
    np.testing.assert_allclose(trace.step - STEP * miss, 0, atol=0.001)


def test_control_variates_make_a_linear_models_score_all_but_exact():
    """The score of the shifts and spreads is quadratic in z, so mirrored draws would not do."""
    mask = free("shifts", "log_sigma")
    _, trace = frozen_run(*begin(NARROW, mask, curves(NARROW, 0)))
    scores = trace.gradient[10:, flatten(mask) > 0]
    assert (scores.std(0) < 0.005 * np.abs(scores.mean(0))).all()


def test_the_noise_steps_towards_the_mean_square_of_the_residuals():
    parameters = NARROW._replace(noise=np.full((2, 2, 1), np.log(0.2)))
    residuals = np.array([[0.22, -0.18], [-0.22, 0.18]])
    start = begin(parameters, free("noise"), curves(parameters, 0) + residuals)
    step = unflatten(frozen_run(*start)[1].step.mean(0), parameters)
    expected = STEP * ((residuals**2).mean(0) / 0.2**2 - 1)
    np.testing.assert_allclose(step.noise[..., 0], [expected] * 2, atol=0.005)


def test_a_step_that_lowered_the_likelihood_is_taken_halfway_back():
    state, cohort = begin(PARAMETERS, free())
    state, _ = frozen_run(state, cohort)
    worse = PARAMETERS._replace(noise=PARAMETERS.noise + 1)
    _, trace = frozen_run(state._replace(model=state.model._replace(parameters=worse)), cohort)
    halfway = (flatten(PARAMETERS) + flatten(worse)) / 2
    np.testing.assert_allclose(trace.position[0], halfway, atol=1e-4)


def test_where_the_data_say_nothing_a_step_heads_for_the_priors_centre():
    start = begin(NARROW, free("level"), np.full((2, 2), np.nan))
    step = unflatten(frozen_run(*start)[1].step.mean(0), NARROW)
    np.testing.assert_allclose(step.level, -STEP * NARROW.level, atol=1e-4)


def near_copies(parameters):
    """The posterior of subjects who differ by just enough to get draws of their own."""
    values = COHORT.values.copy()
    values[::2, 0] += 6e-6 * (np.arange(COPIES) - COPIES / 2)
    values[1::2] += 1e-5 * SEED
    cohort = replace(COHORT, values=values)
    return infer(Model(LIKELIHOOD, parameters, None), cohort, refine=False, keep_draws=True)


@pytest.mark.parametrize("subtypes", [[0], [0, 0], [0, 1]])
def test_importance_sampling_is_unbiased_and_knows_its_error(subtypes):
    parameters = PARAMETERS.pick(np.array(subtypes))
    posterior, order = near_copies(parameters), np.arange(COPIES)
    found = posterior.log_likelihood
    errors = found - np.polynomial.Polynomial.fit(order, found, 1)(order)
    assert found.mean() == pytest.approx(np.log(joint(parameters).sum()), abs=0.002)
    assert posterior.variance.mean() == pytest.approx(errors.var(), rel=0.35)


def test_the_effects_moments_and_draws_follow_the_posterior():
    chances, posterior = joint(PARAMETERS), near_copies(PARAMETERS)
    subtypes, draws = posterior.resample(200)
    assert (subtypes == 0).mean() == pytest.approx(chances[0].sum() / chances.sum(), abs=0.005)
    for c, j in np.ndindex(2, 3):
        values = PARAMETERS.mean[c, 0, j] + np.exp(np.r_[PARAMETERS.log_sigma[c], 0][j]) * GRID
        marginal = chances[c].sum(tuple({0, 1, 2} - {j})) / chances[c].sum()
        mean = marginal @ values
        sd, own = np.sqrt(marginal @ (values - mean) ** 2), draws[subtypes == c][:, j]
        found = posterior.mean[:, c, j].mean(), posterior.sd[:, c, j].mean()
        assert (*found, own.mean(), own.std()) == pytest.approx((mean, sd) * 2, abs=0.03 * sd)


def test_a_long_step_is_cut_where_it_is_weakly_determined():
    with jax.enable_x64(True):
        step = trusted_step(
            jnp.array([100.0, 1.0]), Matrix(jnp.diag(jnp.array([1000.0, 0.01]))), jnp.full(2, 0.5)
        )
    step = np.asarray(step)
    assert step[0] == pytest.approx(STEP * 0.1, rel=0.01)
    assert 0.25 < step[1] <= 0.5


def test_cholesky_matches_lapack():
    roots = np.random.default_rng(0).normal(size=(4, 5, 7))
    with jax.enable_x64(True):
        lower, inverse = map(np.asarray, cholesky(jnp.asarray(roots @ roots.mT)))
    np.testing.assert_allclose(lower, np.linalg.cholesky(roots @ roots.mT), atol=1e-12)
    np.testing.assert_allclose(inverse, np.linalg.inv(lower), atol=1e-12)
