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
from jax.scipy.linalg import block_diag, cho_factor, cho_solve
from jax.sharding import Mesh

from dcm.cohort import Packed
from dcm.model.laplace import N_GRID, climb
from dcm.model.likelihood import Likelihood, Subtype, log_normaliser, log_weight
from dcm.model.parameters import Parameters, flatten
from dcm.saem.information import eliminate
from dcm.saem.loop import Problem, SaemState, Trace
from dcm.saem.resampling import resample
from dcm.saem.schedules import Schedule
from dcm.saem.shard import over_batches

STEP = 0.65  # Gauss-Newton halves the curvature of variances, so a whole step would oscillate
LONGEST_STEP = 0.7
MOST_RETREATS = 3
LARGEST_JACOBIAN = 500  # parameters, past which it is applied without being formed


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
        chain, (score, information, trace) = self.simulate(key, subtypes, state, problem, schedule)
        score, step = self.maximise(
            state.parameters, problem.free, score, information, guard.radius
        )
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

    def maximise(
        self,
        parameters: Parameters,
        free: Parameters,
        score: Array,
        information: Array,
        radius: Array,
    ) -> tuple[Array, Array]:
        """The flattened parameters' score and step, from those of the flattened subtypes."""
        (flat, unflatten), mask = ravel_pytree(parameters), ravel_pytree(free)[0]

        def resolve(flat: Array) -> Array:
            return jax.vmap(lambda x: ravel_pytree(x)[0])(self.likelihood.subtypes(unflatten(flat)))

        score, information = pull_back(resolve, flat, score, information)
        pull, stiffness = self.likelihood.hyperprior(parameters)
        score = mask * (score + pull)
        information = information * jnp.outer(mask, mask) + jnp.diag(stiffness)
        return score, trusted_step(score, information, radius * reach(parameters))

    def move(self, parameters: Parameters, step: Parameters) -> Parameters:
        """Scores are linear in the rates, so a step that is too keeps the levels in line."""
        return jax.tree.map(jnp.add, parameters, step._replace(log_rate=jnp.log1p(step.log_rate)))

    def simulate(
        self, key: Array, subtypes: Subtype, state: SaemState, problem: Problem, schedule: Schedule
    ) -> tuple[Chain, tuple[Array, Array, Trace]]:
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
            heights += jax.vmap(log_weight, (0, None))(subtypes, batch.subjects) + log_allowed
            heights = jax.nn.logsumexp(heights + proposals.log_volume, 0)
            heights -= log_normaliser(subtypes, batch.subjects)
            trace = trace._replace(height=jnp.where(batch.present, heights, 0).sum())
            return (proposals.centre, retained), (score, information, trace)

        c = len(subtypes.log_weight)
        size = sum(x.size for x in jax.tree.leaves(subtypes)) // c
        zero = jnp.zeros((c, size)), jnp.zeros((c, size, size)), Trace(0.0, 0.0, height=0.0)
        chains, data = state.latents[:2], (problem.batches, problem.log_allowed)
        chains, totals = over_batches(visit, problem.n_batches, chains, data, zero, self.mesh)
        return Chain._make((*chains, state.latents.guard)), totals


def pull_back(
    resolve: Callable[[Array], Array], flat: Array, score: Array, information: Array
) -> tuple[Array, Array]:
    """Jᵀ g and Jᵀ H J, for g (c, s) and H (c, s, s), where J is the Jacobian of `resolve`."""
    if len(flat) < LARGEST_JACOBIAN:
        jacobian = jax.jacfwd(resolve)(flat)
        both = jnp.tensordot(jacobian, information @ jacobian, ((0, 1), (0, 1)))
        return jnp.tensordot(score, jacobian, 2), both
    (c, s), transposed = score.shape, jax.vjp(resolve, flat)[1]

    def by_rows(rows: Array) -> Array:
        return jax.lax.map(lambda row: transposed(row.reshape(c, s))[0], rows, batch_size=32)

    return transposed(score)[0], by_rows(by_rows(block_diag(*information)).T)


def reach(parameters: Parameters) -> Array:
    """The natural length of a step in each parameter. A steep curve needs long ones."""
    far = {name: 1 + jnp.abs(getattr(parameters, name)) / 2 for name in ("level", "shifts")}
    return ravel_pytree(jax.tree.map(jnp.ones_like, parameters)._replace(**far))[0]


def trusted_step(score: Array, information: Array, longest: Any = LONGEST_STEP) -> Array:
    """A scoring step that changes no parameter by more than `longest`.

    A long step is solved again with a ridge, which shortens its weakly determined part alone.
    """
    score, information = score * longest, information * jnp.outer(longest, longest)

    def solve(carry: Any) -> Any:
        attempt, ridge, _, _ = carry
        step = STEP * cho_solve(cho_factor(information + ridge * jnp.eye(len(score))), score)
        excess = jnp.maximum(1, jnp.abs(step).max())
        longer = ridge + (excess - 1) * STEP * (score @ step) / (step @ step)
        # Rounding can leave the information just short of positive definite.
        ridge = jnp.where(jnp.isnan(excess), 100 * ridge + 1e-10 * information.max(), longer)
        return attempt + 1, ridge, excess, step / excess

    def unfinished(carry: tuple[Array, ...]) -> Array:
        return (carry[0] < 4) & ~(carry[2] < 1.2)

    first = jnp.zeros((), int), jnp.zeros(()), jnp.full((), jnp.inf), score
    return longest * jax.lax.while_loop(unfinished, solve, first)[3]
