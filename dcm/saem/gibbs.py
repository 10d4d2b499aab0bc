"""The mixture paper's Algorithm 1: Metropolis-Hastings within Gibbs, and a closed-form M-step.

Departures from the printed algorithm: the population's acceptance ratio weights each subject by
its membership and includes the population's prior; the statistics are averaged with the gain; and
the latent t0 is drawn given the onsets t0 + tau, which is an exact Gibbs step.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcm.cohort import Batch, Cohort, Packed, round_up
from dcm.model.effects import Prior, from_effects, time_warp
from dcm.model.likelihood import Likelihood, Subtype
from dcm.model.parameters import LEAST_NOISE, Parameters
from dcm.saem.loop import Problem, SaemState, Trace
from dcm.saem.schedules import Schedule

POPULATION_SIGMA = 0.01  # the fixed spread of population latents around their parameters
POPULATION_BLOCKS = ("level", "log_rate", "shifts", "form")
ACCEPTANCE = 0.3
ADAPTATION = 0.1
SETTLING_SWEEPS = 200


class Statistics(NamedTuple):
    """Sufficient statistics, with each subject weighted by its membership."""

    population: Parameters  # the population latents
    size: Any  # (c,)
    effect_squares: Any  # (c, 2) of tau and xi
    n_observed: Any  # (c, d)
    residual_squares: Any  # (c, d)


class Latents(NamedTuple):
    population: Parameters
    effects: Any  # (c, n, m) of (t0 + tau, xi, sources): each subject has some in every subtype
    log_data: Any  # (c, n) at those effects
    population_widths: Any  # (blocks, c) log widths of the random walks
    effect_widths: Any  # (blocks, c, n)
    statistics: Statistics


@dataclass(frozen=True)
class Gibbs:
    straight_within: ClassVar[float] = 0.0
    mesh: ClassVar[None] = None

    likelihood: Likelihood
    block: int = 50

    def pack(self, cohort: Cohort) -> Packed:
        """One batch, since a population proposal is judged on all subjects at once."""
        return cohort.pack((round_up(cohort.n_subjects, 8), round_up(len(cohort.times), 8)), 1)

    def latents(self, parameters: Parameters, packed: Packed) -> Latents:
        (c, _, m), n = parameters.mean.shape, packed.slots.shape[1]
        by_feature = np.zeros((c, parameters.level.shape[1]))
        return Latents(
            parameters,
            np.broadcast_to(parameters.mean, (c, n, m)),
            np.zeros((c, n)),
            np.full((len(POPULATION_BLOCKS), c), np.log(POPULATION_SIGMA)),
            np.full((min(m, 3), c, n), -1.0),
            Statistics(parameters, np.zeros(c), np.zeros((c, 2)), by_feature, by_feature),
        )

    def step(
        self, key: Array, state: SaemState, problem: Problem, schedule: Schedule
    ) -> tuple[SaemState, Trace]:
        batch = jax.tree.map(lambda x: x[0], problem.batches)
        theta = state.parameters
        temperature, gain = schedule.temperature(state.k), schedule.gain(state.k)
        keys = jax.random.split(key, 4)
        latents = jax.lax.cond(
            state.k == 0, lambda: self.settle(keys[3], state.latents, batch), lambda: state.latents
        )

        subtypes, log_data = self.likelihood.subtypes(latents.population), latents.log_data
        prior = _log_priors(subtypes, latents.effects, batch)
        log_allowed = problem.log_allowed[0] * (state.k < schedule.hold)
        log_weight = subtypes.log_weight + log_allowed
        membership = memberships(log_weight, log_data, prior, temperature) * batch.present

        latents = self.sample_population(keys[0], latents, theta, problem.free, membership, batch)
        latents = sample_means(keys[1], latents, theta, problem.free, membership / temperature)
        latents = self.sample_effects(keys[2], latents, batch, temperature)

        subtypes = self.likelihood.subtypes(latents.population)
        scores = self.scores(subtypes, latents.effects, batch)
        means = jax.vmap(self.means)(subtypes, scores)
        latents = latents._replace(
            statistics=sufficient_statistics(latents, means, membership, batch)
        )
        # The widths adapt by the gain too: a walk that never stopped adapting would be biased.
        averaged = {
            name: stochastic_approximation(
                getattr(state.latents, name), getattr(latents, name), gain
            )
            for name in ("statistics", "population_widths", "effect_widths")
        }
        theta = maximise(averaged["statistics"])
        population = latents.population._replace(
            noise=theta.noise, log_sigma=theta.log_sigma, log_weight=theta.log_weight
        )
        latents = latents._replace(
            population=population,
            log_data=self.total(self.likelihood.subtypes(population), scores, batch),
            **averaged,
        )
        trace = Trace(jnp.vdot(membership, log_data), jnp.vdot(membership, prior))
        return state._replace(parameters=theta, latents=latents), trace

    def settle(self, key: Array, latents: Latents, batch: Batch) -> Latents:
        """Let the effects find the data first, or the first M-steps would spoil a good start."""

        def sweep(index: Array, latents: Latents) -> Latents:
            return self.sample_effects(jax.random.fold_in(key, index), latents, batch, 1.0)

        subtypes = self.likelihood.subtypes(latents.population)
        latents = latents._replace(log_data=self.log_data(subtypes, latents.effects, batch))
        return jax.lax.fori_loop(0, SETTLING_SWEEPS, sweep, latents)

    def scores(self, subtypes: Subtype, effects: Array, batch: Batch) -> Array:
        """As `Likelihood.scores`, but as a sum that fuses with what follows: a fifth faster."""
        z = from_effects(effects, batch.subjects)[:, batch.subject]
        level, *slopes = jnp.unstack(subtypes.rows[:, None], axis=-1)
        terms = time_warp(z, batch.offset), *jnp.unstack(z[..., 2:], axis=-1)
        return sum((slope * x[..., None] for slope, x in zip(slopes, terms, strict=False)), level)

    def means(self, subtype: Subtype, scores: Array) -> Array:
        course = self.likelihood.course(subtype, scores)
        return self.likelihood.by_outcome(lambda outcome, x: outcome.locate(x), course)

    def total(self, subtypes: Subtype, scores: Array, batch: Batch) -> Array:
        return jax.vmap(self.likelihood.log_given_scores, (0, 0, None))(subtypes, scores, batch)

    def log_data(self, subtypes: Subtype, effects: Array, batch: Batch) -> Array:
        return self.total(subtypes, self.scores(subtypes, effects, batch), batch)

    def sample_population(
        self,
        key: Array,
        latents: Latents,
        theta: Parameters,
        free: Parameters,
        membership: Array,
        batch: Batch,
    ) -> Latents:
        """One random-walk proposal for each block of population latents, in every subtype."""
        for index, name in enumerate(POPULATION_BLOCKS):
            current, centre = getattr(latents.population, name), getattr(theta, name)
            if current.size == 0:
                continue
            rows, within = len(current), tuple(range(1, current.ndim))
            jumps, log_uniform = _draw(jax.random.fold_in(key, index), current.shape, (rows,))
            width = jnp.expand_dims(jnp.exp(latents.population_widths[index, :rows]), within)
            proposed = current + width * jumps * getattr(free, name)
            subtypes = self.likelihood.subtypes(latents.population._replace(**{name: proposed}))
            log_data = self.log_data(subtypes, latents.effects, batch)

            fit = (membership * (log_data - latents.log_data)).reshape(rows, -1).sum(1)
            strain = ((proposed - centre) ** 2 - (current - centre) ** 2).sum(within)
            accept = log_uniform < log_acceptance(fit, -strain / (2 * POPULATION_SIGMA**2))
            kept = jnp.where(jnp.expand_dims(accept, within), proposed, current)
            latents = latents._replace(
                population=latents.population._replace(**{name: kept}),
                log_data=jnp.where(accept[:, None], log_data, latents.log_data),
                population_widths=_adapt(latents.population_widths, index, accept),
            )
        return latents

    def sample_effects(
        self, key: Array, latents: Latents, batch: Batch, temperature: Array | float
    ) -> Latents:
        """One random-walk proposal for each subject's tau, then xi, then sources."""
        subtypes = self.likelihood.subtypes(latents.population)
        shape, n_blocks = latents.effects.shape, len(latents.effect_widths)
        jumps, log_uniforms = _draw(key, shape, latents.effect_widths.shape)
        blocks = np.minimum(np.arange(shape[-1]), 2)

        def update(index: Array, latents: Latents) -> Latents:
            width = jnp.exp(latents.effect_widths[index])[..., None]
            proposed = latents.effects + width * jumps * (blocks == index)
            log_data = self.log_data(subtypes, proposed, batch)
            prior = _log_priors(subtypes, proposed, batch) - _log_priors(
                subtypes, latents.effects, batch
            )
            fit = log_data - latents.log_data
            accept = log_uniforms[index] < log_acceptance(fit, prior, temperature)
            return latents._replace(
                effects=jnp.where(accept[..., None], proposed, latents.effects),
                log_data=jnp.where(accept, log_data, latents.log_data),
                effect_widths=_adapt(latents.effect_widths, index, accept),
            )

        return jax.lax.fori_loop(0, n_blocks, update, latents)


def memberships(
    log_weight: Array, fit: Array, regularisation: Array, temperature: Array | float
) -> Array:
    """π_i^c (c, n), at the sampled effects."""
    return jax.nn.softmax(log_weight + fit + regularisation / temperature, 0)


def log_acceptance(fit: Array, regularisation: Array, temperature: Array | float = 1.0) -> Array:
    """log alpha of a symmetric proposal, from the changes that it brings."""
    return fit + regularisation / temperature


def stochastic_approximation(old: Any, new: Any, gain: Array) -> Any:
    return jax.tree.map(lambda old, new: old + gain * (new - old), old, new)


def sample_means(
    key: Array, latents: Latents, theta: Parameters, free: Parameters, weights: Array
) -> Latents:
    """Draw t0, and any other free mean of the effects, from its Gaussian conditional."""
    log_scale = jnp.pad(theta.log_sigma, ((0, 0), (0, theta.n_sources)))
    precision = weights.sum(1)[:, None] * jnp.exp(-2 * log_scale) + POPULATION_SIGMA**-2
    pull = (weights[..., None] * latents.effects).sum(1) * jnp.exp(-2 * log_scale)
    mean = (pull + theta.mean[:, 0] / POPULATION_SIGMA**2) / precision
    mean += jax.random.normal(key, mean.shape, jnp.float32) / jnp.sqrt(precision)
    return latents._replace(population=latents.population._replace(mean=mean[:, None] * free.mean))


def sufficient_statistics(
    latents: Latents, means: Array, membership: Array, batch: Batch
) -> Statistics:
    centred = (latents.effects - latents.population.mean)[..., :2]
    weights = membership[:, batch.subject, None] * batch.observed
    return Statistics(
        latents.population,
        membership.sum(1),
        (membership[..., None] * centred**2).sum(1),
        weights.sum(1),
        (weights * (batch.values - means) ** 2).sum(1),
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
        log_weight=jnp.log((size + 1e-3) / size.sum())[:, None],
    )


def _log_priors(subtypes: Subtype, effects: Array, batch: Batch) -> Array:
    return jax.vmap(Prior.log_prob, (0, 0, None))(subtypes.prior, effects, batch.subjects)


def _draw(key: Array, jumps: tuple[int, ...], tests: tuple[int, ...]) -> tuple[Array, Array]:
    """Symmetric jumps, and log-uniforms to judge them by."""
    split = int(np.prod(jumps))
    uniforms = jax.random.uniform(key, (split + int(np.prod(tests)),), jnp.float32)
    return 2 * uniforms[:split].reshape(jumps) - 1, jnp.log(uniforms[split:]).reshape(tests)


def _adapt(log_widths: Array, index: Array | int, accept: Array) -> Array:
    return log_widths.at[index].add(ADAPTATION * (accept - ACCEPTANCE))
