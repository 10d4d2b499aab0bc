"""The paper's kernels and M-step, against densities written out here in NumPy."""

from operator import attrgetter

import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit, softmax
from scipy.stats import norm

from dcm.core import Gibbs, Model, Saem, Sinc
from dcm.core.effects import to_z
from dcm.core.likelihood import Likelihood
from dcm.core.parameters import Parameters, flatten
from dcm.core.residuals import Independent
from dcm.core.saem import gibbs
from dcm.core.saem.gibbs import ACCEPTANCE, POPULATION_SIGMA, maximise, sample_means
from dcm.geometry import Logistic
from dcm.inference.panel import Panel
from dcm.outcomes import Gaussian
from dcm.runtime.compiler import compiled

GIBBS, LIKELIHOOD = Gibbs(), Likelihood(Logistic(), Independent((Gaussian(),)))
TIMES, VALUES = np.array([-0.5, 0.2, 1.0]), np.array([0.35, 0.42, 0.8])
SIGMA = np.array([0.6, 0.4])
N_CHAINS, N_SWEEPS = 4096, 30
KEY = np.array([0, 1], np.uint32)


def parameters(noise, t0=(0.1,), weights=(1.0,)):
    c = len(t0)
    return Parameters(
        level=np.full((c, 1), -0.5),
        log_rate=np.full((c, 1), 0.2),
        shifts=np.zeros((c, 1, 0)),
        metric=np.zeros((1, 1, 0)),
        form=np.zeros((1, 1, 0)),
        noise=np.full((c, 1, 1), np.log(noise)),
        mean=np.c_[t0, np.zeros(c)][:, None],
        log_sigma=np.log([SIGMA] * c),
        hazard=np.zeros((c, 0, 4)),
        log_weight=np.log(weights)[:, None],
    )


def model(theta):
    free = jax.tree.map(lambda x: np.ones(x.shape, bool), theta)
    free.mean[..., 1:] = False
    return Model(LIKELIHOOD, theta, free)


def start(theta, cohort):
    return GIBBS.init(model(theta), cohort.batches)


def copies(n):
    """A batch of n subjects who have the same visits."""
    cohort = Panel(np.repeat(np.arange(n), 3), np.tile(TIMES, n), np.tile(VALUES, n)[:, None])
    return cohort.whole()


def curve(effects, level=-0.5, log_rate=0.2):
    return expit(level + np.exp(log_rate + effects[..., 1:]) * (TIMES - effects[..., :1]))


def log_data(effects, noise, *population):
    return norm.logpdf(VALUES, curve(effects, *population), noise).sum(-1)


def log_prior(effects, t0=0.1):
    return norm.logpdf(effects, [t0, 0], SIGMA).sum(-1)


def square(centre, reach):
    axes = np.linspace(np.subtract(centre, reach), np.add(centre, reach), 301).T
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)


def exact_draws(grid, log_density):
    return np.random.default_rng(0).choice(grid, N_CHAINS, p=softmax(log_density))


def assert_follow(draws, grid, log_density):
    """First and second moments, to four standard errors."""
    chances = softmax(log_density)
    mean = chances @ grid

    def moments(x):
        x = x - mean
        return np.c_[x, x**2, x.prod(1)]

    expected = chances @ moments(grid)
    error = np.sqrt(chances @ (moments(grid) - expected) ** 2 / len(draws))
    assert (np.abs(moments(draws).mean(0) - expected) < 4 * error).all()


@compiled
def sweep_effects(latents, batch, temperature):
    subtypes = LIKELIHOOD.subtypes(latents.population)
    latents = latents._replace(
        log_data=gibbs.log_data(LIKELIHOOD, subtypes, latents.effects, batch)
    )

    def sweep(k, old):
        new = GIBBS.sample_effects(jax.random.fold_in(KEY, k), LIKELIHOOD, old, batch, temperature)
        return new._replace(effect_widths=old.effect_widths)

    return jax.lax.fori_loop(0, N_SWEEPS, sweep, latents).effects[0]


@pytest.mark.parametrize("temperature", [1.0, 3.0])
def test_the_walk_on_effects_keeps_the_posterior_with_only_its_prior_tempered(temperature):
    grid, packed = square([0, 0], [4, 4]), copies(N_CHAINS)
    log_density = log_data(grid, 0.1) + log_prior(grid) / temperature
    before = exact_draws(grid, log_density)
    latents = start(parameters(0.1), packed)._replace(effects=before[None])
    after = sweep_effects(latents, packed, temperature)
    assert np.corrcoef(before[:, 0], after[:, 0])[0, 1] < 0.3
    assert_follow(after, grid, log_density)
    with pytest.raises(AssertionError):
        assert_follow(after, grid, (log_data(grid, 0.1) + log_prior(grid)) / 3)


def test_the_walk_on_the_population_keeps_its_posterior_under_soft_memberships():
    theta, packed, rng = parameters(0.02), copies(8), np.random.default_rng(1)
    effects, membership = rng.normal([-0.3, 0], 0.1, (8, 2)), rng.random(8)
    grid = square([-0.5, 0.2], [0.08, 0.08])
    log_density = norm.logpdf(grid, [-0.5, 0.2], POPULATION_SIGMA).sum(1)
    log_density += log_data(effects, 0.02, *grid.T[..., None, None]) @ membership
    before = exact_draws(grid, log_density)

    @compiled
    def chains(latents, batch, starts):
        def sweep(old, key):
            new = GIBBS.sample_population(key, model(theta), old, membership[None], batch)
            return new._replace(population_widths=old.population_widths), None

        def chain(key, point):
            own = latents.population._replace(level=point[None, :1], log_rate=point[None, 1:])
            fit = gibbs.log_data(LIKELIHOOD, LIKELIHOOD.subtypes(own), latents.effects, batch)
            first = latents._replace(population=own, log_data=fit)
            last = jax.lax.scan(sweep, first, jax.random.split(key, N_SWEEPS))[0].population
            return last.level[0, 0], last.log_rate[0, 0]

        return jax.vmap(chain)(jax.random.split(KEY, N_CHAINS), starts)

    latents = start(theta, packed)._replace(effects=effects[None])
    after = np.transpose(chains(latents, packed, before))
    assert np.corrcoef(before[:, 0], after[:, 0])[0, 1] < 0.3
    assert_follow(after, grid, log_density)


def test_t0_is_drawn_from_its_conditional():
    theta, rng = parameters(0.1, (0.1, 0.5), (0.5, 0.5)), np.random.default_rng(2)
    effects, weights = rng.normal(0.2, 0.6, (2, N_CHAINS, 2)), rng.random((2, N_CHAINS))
    latents = start(theta, copies(N_CHAINS))._replace(effects=effects)

    @compiled
    def draws():
        return jax.vmap(
            lambda key: sample_means(key, model(theta), latents, weights).population.mean
        )(jax.random.split(KEY, N_CHAINS))[:, :, 0]

    grid = square([0.12, 0.4], [0.06, 0.06])
    log_density = norm.logpdf(grid, [0.1, 0.5], POPULATION_SIGMA).sum(1)
    for c in range(2):
        values, where = np.unique(grid[:, c], return_inverse=True)
        log_density += (norm.logpdf(effects[c, :, 0], values[:, None], 0.6) @ weights[c])[where]
    drawn = draws()
    assert_follow(drawn[..., 0], grid, log_density)
    assert not drawn[..., 1].any()


@pytest.mark.parametrize("n_noises", [2, 1])
def test_the_m_step_maximises_the_weighted_complete_likelihood(n_noises):
    theta, rng, packed = (
        parameters(0.1, (0.1, 0.5), (0.5, 0.5)),
        np.random.default_rng(3),
        copies(8),
    )
    theta = theta._replace(noise=theta.noise[:n_noises])
    effects, membership = rng.normal(0, 0.5, (2, 8, 2)), rng.dirichlet([1, 2], 8).T
    latents = start(theta, packed)._replace(effects=effects)
    means = curve(effects).reshape(2, -1, 1)
    found = compiled(
        lambda: maximise(gibbs.sufficient_statistics(latents, means, membership, packed))
    )()

    def best_log_scale(deviations, weights):
        return minimize_scalar(lambda x: -(weights * norm.logpdf(deviations, 0, np.exp(x))).sum()).x

    residuals = (VALUES - curve(effects)).reshape(n_noises, -1, 3)
    noises = map(best_log_scale, residuals, membership.reshape(n_noises, -1, 1))
    assert found.noise.ravel() == pytest.approx(list(noises), abs=1e-5)
    for c, j in np.ndindex(2, 2):
        expected = best_log_scale(effects[c, :, j] - theta.mean[c, 0, j], membership[c])
        assert found.log_sigma[c, j] == pytest.approx(expected, abs=1e-5)
    assert np.exp(found.log_weight[:, 0]) == pytest.approx(membership.mean(1), abs=1e-3)
    assert (found.level == theta.level).all()


def one_step(theta, effects, schedule, labels=None):
    """Eight subjects' state before and after the second iteration, and its trace."""
    saem, cohort = Saem(GIBBS, schedule), copies(8)
    state = saem.init(KEY, model(theta), cohort, labels)
    chain = state.chain._replace(effects=effects, scores=logit(curve(effects)).reshape(2, -1, 1))
    state = state._replace(chain=chain, k=np.array(1))
    return state, *compiled(Saem.step)(saem, state, cohort)


def test_memberships_temper_only_the_prior():
    theta = parameters(0.1, (0.1, 0.5), (0.3, 0.7))
    effects = np.random.default_rng(4).normal(0, 0.5, (2, 8, 2))
    _, state, trace = one_step(theta, effects, Sinc(amplitude=np.pi, period=4.0))  # so T = 3

    fit, prior = log_data(effects, 0.1), np.stack(list(map(log_prior, effects, (0.1, 0.5))))
    membership = softmax(theta.log_weight + fit + prior / 3, 0)
    assert state.memory.size == pytest.approx(membership.sum(1))
    assert trace.log_data == pytest.approx((membership * fit).sum())
    assert trace.log_prior == pytest.approx((membership * prior).sum())

    after = state.chain.population
    population = (x.reshape(2, 1, 1) for x in (after.level, after.log_rate))
    cached = expit(state.chain.scores).reshape(2, 8, 3)
    assert cached == pytest.approx(curve(state.chain.effects, *population))


def test_statistics_and_widths_move_by_the_gain():
    theta = parameters(0.1, (0.1, 0.5), (0.3, 0.7))
    effects, late = np.random.default_rng(4).normal(0, 0.5, (2, 8, 2)), Sinc(burn_in=-10)
    before, whole, _ = one_step(theta, effects, Sinc())
    _, damped, _ = one_step(theta, effects, late)
    for part in map(attrgetter, ["memory", "chain.population_widths", "chain.effect_widths"]):
        old, new, found = (flatten(part(x)) for x in (before, whole, damped))
        assert (new != old).any()
        assert found == pytest.approx(old + compiled(Sinc.gain)(late, 1) * (new - old))


def test_t0_follows_the_subjects_held_in_its_subtype_under_the_tempered_prior():
    theta = parameters(0.1, (0.1, 0.5), (0.3, 0.7))._replace(log_sigma=np.log([[0.01, 0.4]] * 2))
    effects = np.broadcast_to([0.6, 0], (2, 8, 2))
    schedule = Sinc(hold=2, amplitude=np.pi, period=4.0)  # at a temperature of 3
    _, after, _ = one_step(theta, effects, schedule, np.zeros(8, int))
    pulled = np.average([0.6, 0.1], weights=[8 / 0.01**2 / 3, POPULATION_SIGMA**-2])
    assert after.memory.size == pytest.approx([8, 0])
    t0 = after.chain.population.mean[:, 0, 0]
    assert t0 == pytest.approx([pulled, 0.5], abs=5 * POPULATION_SIGMA)


def test_the_walks_adapt_to_their_acceptance_rate():
    @compiled
    def moves(latents, batch):
        def sweep(old, key):
            new = GIBBS.sample_effects(key, LIKELIHOOD, old, batch, 1.0)
            return new, (new.effects != old.effects).mean((0, 1))

        fit = gibbs.log_data(
            LIKELIHOOD, LIKELIHOOD.subtypes(latents.population), latents.effects, batch
        )
        return jax.lax.scan(sweep, latents._replace(log_data=fit), jax.random.split(KEY, 500))[1]

    packed = copies(64)
    rates = moves(start(parameters(0.1), packed), packed)
    assert rates[:5].mean() > 2 * ACCEPTANCE
    assert rates[300:].mean(0) == pytest.approx(ACCEPTANCE, abs=0.02)


def test_the_temperature_follows_the_papers_formula():
    k, temperature = np.arange(1, 400), compiled(Sinc.temperature)
    kappa = 0.7 + 2 * np.pi * k / 25
    found = temperature(Sinc(amplitude=1.5, phase=0.7, period=25.0), k)
    assert found == pytest.approx(1 + 1.5 * np.sin(kappa) / kappa)
    assert temperature(Sinc(amplitude=1.0), 0 * k) == pytest.approx(2)
    assert (temperature(Sinc(), k) == 1).all()
    assert temperature(Sinc(amplitude=4.6, period=300.0), k).min() > 0


def test_the_gain_is_whole_during_burn_in_and_then_meets_the_robbins_monro_conditions():
    gain = compiled(Sinc.gain)(Sinc(burn_in=10), np.arange(10_000))
    assert (gain[:10] == 1).all()
    assert (np.diff(gain[9:]) < 0).all()
    assert 0.5 < np.log(gain[999] / gain[9999]) / np.log(10) <= 1


def test_the_sampler_sees_the_one_likelihood(pair, cohort):
    fitted = pair.model.fitted
    likelihood, batch = fitted.likelihood, fitted.panel(pair.model.read(cohort)).whole()
    effects = np.random.default_rng(5).normal(0, 0.5, (2, len(batch.present), 3))

    @compiled
    def both(theta, effects, batch):
        subtypes, z = likelihood.subtypes(theta), to_z(effects, batch.subjects.centre)
        expected = jax.vmap(likelihood.log_data, (0, 0, None))(subtypes, z, batch)
        return gibbs.log_data(likelihood, subtypes, effects, batch), expected

    np.testing.assert_allclose(*both(fitted.parameters, effects, batch))
