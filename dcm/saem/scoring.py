"""The default algorithm: importance resampling, and a Fisher-scoring M-step.

A plain M-step moves the population with the subjects' effects held still, and so takes thousands
of iterations. Here the step allows for how those effects will follow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh

from dcm.cohort import Packed
from dcm.model.laplace import N_GRID, climb
from dcm.model.likelihood import Likelihood, Subtype, log_normaliser, log_weight
from dcm.model.parameters import Parameters, flatten
from dcm.saem.information import Information, eliminate
from dcm.saem.loop import Problem, SaemState, Trace
from dcm.saem.resampling import resample
from dcm.saem.schedules import Schedule
from dcm.saem.shard import over_batches
from dcm.saem.trust import Matrix, trusted_step

LONGEST_STEP = 0.7
MOST_RETREATS = 3


class Guard(NamedTuple):
    """The last parameters that did no harm, and how far a step may go."""

    anchor: Any
    height: Any
    radius: Any
    retreats: Any  # in a row


class Chain(NamedTuple):
    modes: Any  # (batches, c, n, m)
    retained: Any  # (batches, n, m) in standardised form, so that it follows the mode
    guard: Guard


@dataclass(frozen=True)
class Scoring:
    straight_within: ClassVar[float] = 0.3

    likelihood: Likelihood
    block: int = 5
    stretch: float = 0.0  # of the proposals' tails
    mesh: Mesh | None = None  # of devices that share out the batches

    def latents(self, parameters: Parameters, packed: Packed) -> Chain:
        (capacity, n), m = packed.slots.shape, 2 + parameters.n_sources
        guard = Guard(flatten(parameters), np.array(-np.inf), np.array(LONGEST_STEP), np.array(0))
        modes = np.zeros((capacity, parameters.n_subtypes, n, m))
        return Chain(modes, np.zeros((capacity, n, m)), guard)

    def step(
        self, key: Array, state: SaemState, problem: Problem, schedule: Schedule
    ) -> tuple[SaemState, Trace]:
        """Step on, or halfway back if the last step clearly lowered the likelihood."""
        flat, unflatten = ravel_pytree(state.parameters)
        subtypes, guard = self.likelihood.subtypes(state.parameters), state.latents.guard
        chain, (*found, trace) = self.simulate(key, subtypes, state, problem, schedule)
        score, step = self.maximise(state.parameters, problem.free, found, guard.radius)
        step = jnp.where(jnp.isfinite(step), step, 0)

        # Laplace's approximation has no sampling noise, but a bias that grows with the cohort.
        height = trace.height + self.likelihood.log_hyperprior(state.parameters)
        has_fallen = ~(height > guard.height - 4 - 0.004 * problem.batches.present.sum())
        is_comparable = schedule.temperature(state.k) == schedule.temperature(state.k - 1)
        retreat = has_fallen & is_comparable & (guard.retreats < MOST_RETREATS)
        taken = jnp.abs((flat - guard.anchor) / reach(state.parameters)).max()
        forward = self.move(state.parameters, unflatten(schedule.gain(state.k) * step))
        onward = Guard(flat, height, jnp.minimum(1.25 * guard.radius, LONGEST_STEP), 0)
        back = guard._replace(radius=jnp.maximum(taken / 2, 0.02), retreats=guard.retreats + 1)
        moved, guard, score, step = jax.tree.map(
            partial(jnp.where, retreat),
            ((flat + guard.anchor) / 2, back, 0.0, 0.0),
            (ravel_pytree(forward)[0], onward, score, step),
        )
        state = state._replace(parameters=unflatten(moved), latents=chain._replace(guard=guard))
        return state, trace._replace(score=score, step=step, position=moved)

    def condense(self, information: Information, subtype: Subtype) -> Any:
        """The form in which a subtype's information is added up over batches."""
        return information.dense()

    def no_information(self, subtypes: Subtype) -> Any:
        c, size = flat_subtypes(subtypes).shape
        return jnp.zeros((c, size, size))

    def maximise(self, theta: Parameters, free: Parameters, found: Any, radius: Array) -> Any:
        """The flattened parameters' score and step, from the subtypes' score and information."""
        flat, (score, information) = ravel_pytree(theta)[0], found
        jacobian = jax.jacfwd(self.resolver(theta, free))(flat)
        pull, stiffness = self.likelihood.hyperprior(theta)
        score = jnp.tensordot(score, jacobian, 2) + ravel_pytree(free)[0] * pull
        information = jnp.tensordot(jacobian, information @ jacobian, ((0, 1), (0, 1)))
        matrix = Matrix(information + jnp.diag(stiffness))
        return score, trusted_step(score, matrix, radius * reach(theta))

    def resolver(self, theta: Parameters, free: Parameters) -> Callable[[Array], Array]:
        """From flat parameters to flat subtypes, with no slope along those that are held."""
        (held, unflatten), is_free = ravel_pytree(theta), ravel_pytree(free)[0] > 0
        return lambda flat: flat_subtypes(
            self.likelihood.subtypes(unflatten(jnp.where(is_free, flat, held)))
        )

    def move(self, parameters: Parameters, step: Parameters) -> Parameters:
        """Scores are linear in the rates, so a step that is too keeps the levels in line."""
        return jax.tree.map(jnp.add, parameters, step._replace(log_rate=jnp.log1p(step.log_rate)))

    def simulate(
        self, key: Array, subtypes: Subtype, state: SaemState, problem: Problem, schedule: Schedule
    ) -> tuple[Chain, tuple[Array, Any, Trace]]:
        """Move every subject's chain, and add up each subtype's score and information."""
        temperature = schedule.temperature(state.k)
        is_lost = (state.k == 0) | (state.latents.guard.retreats > 0)
        n_grid, n_steps = jnp.where(is_lost, N_GRID, 0), jnp.where(is_lost, 6, 2)

        def visit(number: Array, chain: Any, data: Any) -> Any:
            (modes, retained), (batch, log_allowed) = chain, data
            log_allowed *= state.k < schedule.hold
            heights, proposals, _ = jax.vmap(
                lambda subtype, start: climb(
                    self.likelihood, subtype, start, batch, temperature, n_grid, n_steps
                )
            )(subtypes, modes)
            retained, scores, trace = resample(
                jax.random.fold_in(key, number),
                self.likelihood,
                subtypes,
                proposals,
                retained,
                log_allowed,
                batch,
                temperature,
                self.stretch,
            )
            score, information = jax.vmap(
                partial(eliminate, self.likelihood, batch=batch, temperature=temperature)
            )(subtypes, proposals, scores)
            information = jax.vmap(self.condense)(information, subtypes)
            heights += jax.vmap(log_weight, (0, None))(subtypes, batch.subjects) + log_allowed
            heights = jax.nn.logsumexp(heights + proposals.log_volume, 0)
            heights -= log_normaliser(subtypes, batch.subjects)
            trace = trace._replace(height=jnp.where(batch.present, heights, 0).sum())
            return (proposals.centre, retained), (score, information, trace)

        no_score = jnp.zeros_like(flat_subtypes(subtypes))
        zero = no_score, self.no_information(subtypes), Trace(0.0, 0.0, height=0.0)
        chains, data = state.latents[:2], (problem.batches, problem.log_allowed)
        chains, totals = over_batches(visit, problem.n_batches, chains, data, zero, self.mesh)
        return Chain._make((*chains, state.latents.guard)), totals


def flat_subtypes(subtypes: Subtype) -> Array:
    return jax.vmap(lambda subtype: ravel_pytree(subtype)[0])(subtypes)


def reach(parameters: Parameters) -> Array:
    """The natural length of a step in each parameter. A steep curve needs long ones."""
    far = {name: 1 + jnp.abs(getattr(parameters, name)) / 2 for name in ("level", "shifts")}
    return ravel_pytree(jax.tree.map(jnp.ones_like, parameters)._replace(**far))[0]
