"""The mixture paper's Algorithm 1: Metropolis-Hastings within Gibbs, and a closed-form M-step.

Departures from the printed algorithm: the population's acceptance ratio weights each subject by
its membership and includes the population's prior; the statistics are averaged with the gain; and
the latent t0 is drawn given the onsets t0 + tau, which is an exact Gibbs step.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Float

from dcm.core.cohort import Cohort, take
from dcm.core.effects import Effects, Prior, to_z
from dcm.core.likelihood import Likelihood, Subtype, Temperature
from dcm.core.model import Model
from dcm.core.parameters import LEAST_NOISE, Parameters
from dcm.core.saem.schedules import Schedule
from dcm.core.saem.state import Kernel, MStep, SaemState, Trace, log_allowed
from dcm.geometry import Geometry
from dcm.outcomes import Gaussian

POPULATION_SIGMA = 0.01  # the fixed spread of population latents around their parameters
POPULATION_BLOCKS = ("level", "log_rate", "shifts", "form")
ACCEPTANCE, ADAPTATION = 0.3, 0.1  # the rate that the walks aim for, and how fast they adapt
SETTLING_SWEEPS = 200
EMPTY_SIZE = 1e-3  # keeps the log of an empty subtype's weight finite


class Statistics(NamedTuple):
    """Sufficient statistics, with each subject weighted by its membership."""

    population: Parameters  # the population latents
    size: Float[Any, " c"]
    effect_squares: Float[Any, "c 2"]  # of tau and xi
    n_observed: Float[Any, "c d"]
    residual_squares: Float[Any, "c d"]


class Latents(NamedTuple):
    population: Parameters
    effects: Float[Any, "c n m"]  # the papers': each subject has some in every subtype
    scores: Float[Any, "c v d"]  # at those effects, as of the end of an iteration
    log_data: Float[Any, "c n"]
    population_widths: Float[Any, "4 c"]  # log widths of the random walks, by block
    effect_widths: Float[Any, "blocks c n"]


@dataclass(frozen=True)
class ClosedForm(MStep):
    """Average the sufficient statistics with the gain, and maximise exactly."""

    algorithm = "gibbs"

    def init(self, model: Model) -> Statistics:
        c, d = model.parameters.n_subtypes, len(model.likelihood.outcomes)
        return Statistics(model.parameters, np.zeros(c), np.zeros((c, 2)), *np.zeros((2, c, d)))

    def update(
        self, state: SaemState, statistics: Statistics, trace: Trace, schedule: Schedule
    ) -> tuple[SaemState, Trace]:
        averaged = stochastic_approximation(state.memory, statistics, schedule.gain(state.k))
        model = state.model._replace(parameters=maximise(averaged))
        return state._replace(model=model, memory=averaged), trace


@dataclass(frozen=True)
class Gibbs(Kernel):
    """It takes one batch, since a population proposal is judged on all subjects at once."""

    algorithm = "gibbs"

    @staticmethod
    def suits(model: Model) -> bool:
        """Gaussian noise on fixed curves, with no censoring, covariates or events."""
        theta = model.parameters
        is_gaussian = set(model.likelihood.outcomes) <= {Gaussian(True), Gaussian(False)}
        return is_gaussian and not (
            theta.metric.size or theta.hazard.size or theta.mean[0, 1:].size or theta.residual.size
        )

    def default_m_step(self, model: Model) -> ClosedForm:
        return ClosedForm()

    def init(self, model: Model, batches: Cohort) -> Latents:
        if not self.suits(model) or len(batches.present) > 1:
            raise ValueError(f"Gibbs takes one batch, and {self.suits.__doc__}")
        (c, _, m), n = model.parameters.mean.shape, batches.present.shape[1]
        return Latents(
            model.parameters,
            model.parameters.mean + np.zeros((c, n, m)),
            np.zeros((c, *batches.values.shape[1:])),
            np.zeros((c, n)),
            np.full((len(POPULATION_BLOCKS), c), np.log(POPULATION_SIGMA)),
            np.full((min(m, 3), c, n), -1.0),
        )

    def simulate(
        self,
        key: Array,
        state: SaemState,
        batches: Cohort,
        schedule: Schedule,
        m_step: MStep,
        mesh: Mesh | None,
    ) -> tuple[Latents, Statistics, Trace]:
        model, cohort, keys = state.model, take(batches, 0), jax.random.split(key, 4)
        likelihood, theta, _ = model
        temperature = schedule.temperature(state.k)
        old = jax.lax.cond(
            state.k == 0,
            lambda: self.settle(keys[3], likelihood, state.chain, cohort),
            lambda: state.chain,
        )
        population = old.population._replace(
            noise=theta.noise, log_sigma=theta.log_sigma, log_weight=theta.log_weight
        )
        subtypes = likelihood.subtypes(population)
        fit = _total(likelihood, subtypes, old.scores, cohort)
        prior = _log_priors(subtypes, old.effects, cohort)
        log_weight = subtypes.log_weight + log_allowed(state.labels[0], state, schedule)
        membership = memberships(log_weight, fit, prior, temperature) * cohort.present

        new = old._replace(population=population, log_data=fit)
        new = self.sample_population(keys[0], model, new, membership, cohort)
        new = sample_means(keys[1], model, new, membership / temperature)
        new = self.sample_effects(keys[2], likelihood, new, cohort, temperature)

        subtypes = likelihood.subtypes(new.population)
        scores = _scores(likelihood, subtypes, new.effects, cohort)
        course = jax.vmap(likelihood.course)(subtypes, scores)
        means = jax.vmap(partial(likelihood.residuals.by_outcome, Gaussian.locate))(course)
        # The widths adapt by the gain too: a walk that never stopped adapting would be biased.
        widths = stochastic_approximation(state.chain[-2:], new[-2:], schedule.gain(state.k))
        return (
            new._replace(scores=scores, population_widths=widths[0], effect_widths=widths[1]),
            sufficient_statistics(new, means, membership, cohort),
            Trace(jnp.vdot(membership, fit), jnp.vdot(membership, prior)),
        )

    def settle(
        self, key: Array, likelihood: Likelihood, latents: Latents, cohort: Cohort
    ) -> Latents:
        """Let the effects find the data first, or the first M-steps would spoil a good start."""

        def sweep(index: Array, latents: Latents) -> Latents:
            own_key = jax.random.fold_in(key, index)
            return self.sample_effects(own_key, likelihood, latents, cohort, 1.0)

        subtypes = likelihood.subtypes(latents.population)
        latents = latents._replace(log_data=log_data(likelihood, subtypes, latents.effects, cohort))
        latents = jax.lax.fori_loop(0, SETTLING_SWEEPS, sweep, latents)
        return latents._replace(scores=_scores(likelihood, subtypes, latents.effects, cohort))

    def sample_population(
        self, key: Array, model: Model, latents: Latents, membership: Array, cohort: Cohort
    ) -> Latents:
        """One random-walk proposal for each block of population latents, in every subtype."""
        likelihood, theta, free = model
        for index, name in enumerate(POPULATION_BLOCKS):
            current, centre = getattr(latents.population, name), getattr(theta, name)
            if current.size == 0:
                continue
            rows, within = len(current), tuple(range(1, current.ndim))
            jumps, log_uniform = _draw(jax.random.fold_in(key, index), current.shape, (rows,))
            width = jnp.expand_dims(jnp.exp(latents.population_widths[index, :rows]), within)
            proposed = current + width * jumps * getattr(free, name)
            subtypes = likelihood.subtypes(latents.population._replace(**{name: proposed}))
            found = log_data(likelihood, subtypes, latents.effects, cohort)
            fit = (membership * (found - latents.log_data)).reshape(rows, -1).sum(1)
            squares = ((proposed - centre) ** 2 - (current - centre) ** 2).sum(within)
            accept = log_uniform < log_acceptance(fit, -squares / (2 * POPULATION_SIGMA**2))
            kept = jnp.where(jnp.expand_dims(accept, within), proposed, current)
            latents = latents._replace(
                population=latents.population._replace(**{name: kept}),
                log_data=jnp.where(accept[:, None], found, latents.log_data),
                population_widths=_adapt(latents.population_widths, index, accept),
            )
        return latents

    def sample_effects(
        self,
        key: Array,
        likelihood: Likelihood,
        latents: Latents,
        cohort: Cohort,
        temperature: Temperature,
    ) -> Latents:
        """One random-walk proposal for each subject's tau, then xi, then sources."""
        subtypes = likelihood.subtypes(latents.population)
        shape, n_blocks = latents.effects.shape, len(latents.effect_widths)
        jumps, log_uniforms = _draw(key, shape, latents.effect_widths.shape)
        blocks = np.minimum(np.arange(shape[-1]), 2)

        def update(index: Array, latents: Latents) -> Latents:
            width = jnp.exp(latents.effect_widths[index])[..., None]
            proposed = latents.effects + width * jumps * (blocks == index)
            found = log_data(likelihood, subtypes, proposed, cohort)
            after, before = (_log_priors(subtypes, x, cohort) for x in (proposed, latents.effects))
            log_alpha = log_acceptance(found - latents.log_data, after - before, temperature)
            accept = log_uniforms[index] < log_alpha
            return latents._replace(
                effects=jnp.where(accept[..., None], proposed, latents.effects),
                log_data=jnp.where(accept, found, latents.log_data),
                effect_widths=_adapt(latents.effect_widths, index, accept),
            )

        return jax.lax.fori_loop(0, n_blocks, update, latents)


def log_data(likelihood: Likelihood, subtypes: Subtype, effects: Array, cohort: Cohort) -> Array:
    """`Likelihood.log_data` (c, n), at the papers' effects."""
    return _total(likelihood, subtypes, _scores(likelihood, subtypes, effects, cohort), cohort)


def _scores(likelihood: Likelihood, subtypes: Subtype, effects: Array, cohort: Cohort) -> Array:
    """A line's scores are written as a sum, which fuses with what follows: a fifth faster."""
    z = to_z(effects, cohort.subjects.centre)[:, cohort.subject]
    if type(likelihood.geometry).score is not Geometry.score:
        return jax.vmap(likelihood.scores, (0, 0, None))(subtypes, z, cohort.offset)
    (level, *slopes), own = jnp.unstack(subtypes.rows[:, None], axis=-1), Effects.of(z)
    terms = own.stage_after(cohort.offset), *jnp.unstack(own.sources, axis=-1)
    return sum((slope * x[..., None] for slope, x in zip(slopes, terms, strict=False)), level)


def _total(likelihood: Likelihood, subtypes: Subtype, scores: Array, cohort: Cohort) -> Array:
    terms = jax.vmap(likelihood.log_terms, (0, 0, None))(subtypes, scores, cohort)
    return jax.vmap(cohort.total)(terms.sum(-1))


def memberships(
    log_weight: Array, fit: Array, regularisation: Array, temperature: Temperature
) -> Array:
    """π_i^c (c, n), at the sampled effects."""
    return jax.nn.softmax(log_weight + fit + regularisation / temperature, 0)


def log_acceptance(fit: Array, regularisation: Array, temperature: Temperature = 1.0) -> Array:
    """log alpha of a symmetric proposal, from the changes that it brings."""
    return fit + regularisation / temperature


def stochastic_approximation(old: Any, new: Any, gain: Array) -> Any:
    return jax.tree.map(lambda old, new: old + gain * (new - old), old, new)


def sample_means(key: Array, model: Model, latents: Latents, weights: Array) -> Latents:
    """Draw t0, and any other free mean of the effects, from its Gaussian conditional."""
    _, theta, free = model
    log_scale = jnp.pad(theta.log_sigma, ((0, 0), (0, theta.n_sources)))
    precision = weights.sum(1)[:, None] * jnp.exp(-2 * log_scale) + POPULATION_SIGMA**-2
    pull = (weights[..., None] * latents.effects).sum(1) * jnp.exp(-2 * log_scale)
    mean = (pull + theta.mean[:, 0] / POPULATION_SIGMA**2) / precision
    mean += jax.random.normal(key, mean.shape, jnp.float32) / jnp.sqrt(precision)
    return latents._replace(population=latents.population._replace(mean=mean[:, None] * free.mean))


def sufficient_statistics(
    latents: Latents, means: Array, membership: Array, cohort: Cohort
) -> Statistics:
    centred = (latents.effects - latents.population.mean)[..., :2]
    weights = membership[:, cohort.subject, None] * cohort.observed
    return Statistics(
        latents.population,
        membership.sum(1),
        (membership[..., None] * centred**2).sum(1),
        weights.sum(1),
        (weights * (cohort.values - means) ** 2).sum(1),
    )


def maximise(statistics: Statistics) -> Parameters:
    """The closed-form M-step. A subtype that has emptied keeps its variances."""
    population = statistics.population

    def log_root_mean(squares: Array, count: Array, old: Array) -> Array:
        shared = tuple(axis for axis, length in enumerate(old.shape) if length == 1)
        squares, count = (
            x.sum(shared, keepdims=True) for x in jnp.broadcast_arrays(squares, count)
        )
        return jnp.where(count > 1, jnp.log(squares / count + LEAST_NOISE**2) / 2, old)

    size = statistics.size
    return population._replace(
        noise=log_root_mean(
            statistics.residual_squares, statistics.n_observed, population.noise[..., 0]
        )[..., None],
        log_sigma=log_root_mean(statistics.effect_squares, size[:, None], population.log_sigma),
        log_weight=jnp.log((size + EMPTY_SIZE) / size.sum())[:, None],
    )


def _log_priors(subtypes: Subtype, effects: Array, cohort: Cohort) -> Array:
    return jax.vmap(Prior.log_prob, (0, 0, None))(subtypes.prior, effects, cohort.subjects)


def _draw(key: Array, jumps: tuple[int, ...], tests: tuple[int, ...]) -> tuple[Array, Array]:
    """Symmetric jumps, and log-uniforms to judge them by."""
    split = int(np.prod(jumps))
    uniforms = jax.random.uniform(key, (split + int(np.prod(tests)),), jnp.float32)
    return 2 * uniforms[:split].reshape(jumps) - 1, jnp.log(uniforms[split:]).reshape(tests)


def _adapt(log_widths: Array, index: Array | int, accept: Array) -> Array:
    return log_widths.at[index].add(ADAPTATION * (accept - ACCEPTANCE))
