"""The default algorithm: importance resampling, and a Fisher-scoring M-step.

A plain M-step moves the population with the subjects' effects held still, and so takes thousands
of iterations. Here the step allows for how those effects will follow.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve

from dcm.cohort import Packed
from dcm.model.laplace import N_GRID, find_modes
from dcm.model.likelihood import Likelihood, Subtype
from dcm.model.parameters import Parameters
from dcm.saem.information import eliminate
from dcm.saem.loop import Problem, SaemState, Trace
from dcm.saem.resampling import resample
from dcm.saem.schedules import Schedule

STEP = 0.65  # Gauss-Newton halves the curvature of variances, so a whole step would oscillate
LONGEST_STEP = 0.7


class Chain(NamedTuple):
    modes: Any  # (batches, c, n, m)
    retained: Any  # (batches, n, m) in standardised form, so that it follows the mode


@dataclass(frozen=True)
class Scoring:
    likelihood: Likelihood
    block: int = 5

    def latents(self, parameters: Parameters, packed: Packed) -> Chain:
        (capacity, n), m = packed.slots.shape, 2 + parameters.n_sources
        return Chain(np.zeros((capacity, parameters.n_subtypes, n, m)), np.zeros((capacity, n, m)))

    def step(
        self, key: Array, state: SaemState, problem: Problem, schedule: Schedule
    ) -> tuple[SaemState, Trace]:
        flat, unflatten = ravel_pytree(state.parameters)

        def resolve(flat: Array) -> tuple[Array, Subtype]:
            subtypes = self.likelihood.subtypes(unflatten(flat))
            return jax.vmap(lambda x: ravel_pytree(x)[0])(subtypes), subtypes

        jacobian, subtypes = jax.jacfwd(resolve, has_aux=True)(flat)
        chain, (score, information, trace) = self.simulate(key, subtypes, state, problem, schedule)

        free = ravel_pytree(problem.free)[0]
        jacobian *= free
        score = jnp.tensordot(score, jacobian, 2)
        score += free * jax.grad(lambda x: self.likelihood.log_hyperprior(unflatten(x)))(flat)
        information = jnp.tensordot(jacobian, information @ jacobian, ((0, 1), (0, 1)))
        information += jnp.diag(self.likelihood.hyperprior_precision(state.parameters))
        if size := state.parameters.metric.size:
            at = slice(first := sum(x.size for x in state.parameters[:3]), first + size)
            bend = jax.hessian(self.likelihood.geometry.log_prior)(state.parameters.metric[0])
            information = information.at[at, at].add(-bend.reshape(size, size))
        step = trusted_step(score, information)
        moved = flat + schedule.gain(state.k) * jnp.where(jnp.isfinite(step), step, 0)
        state = state._replace(parameters=unflatten(moved), latents=chain)
        return state, trace._replace(score=score, step=step)

    def simulate(
        self, key: Array, subtypes: Subtype, state: SaemState, problem: Problem, schedule: Schedule
    ) -> tuple[Chain, tuple[Array, Array, Trace]]:
        """Move every subject's chain, and add up each subtype's score and information."""
        temperature = schedule.temperature(state.k)
        n_grid, n_steps = jnp.where(state.k == 0, N_GRID, 0), jnp.where(state.k == 0, 6, 2)

        def visit(index: Array, carry: Any) -> Any:
            chains, totals = carry
            chain, batch, log_allowed = jax.tree.map(
                lambda x: x[index], (chains, problem.batches, problem.log_allowed)
            )
            proposals = jax.vmap(
                lambda subtype, start: find_modes(
                    self.likelihood, subtype, start, batch, temperature, n_grid, n_steps
                )
            )(subtypes, chain.modes)
            retained, scores, trace = resample(
                jax.random.fold_in(key, index),
                self.likelihood,
                subtypes,
                proposals,
                chain.retained,
                log_allowed * (state.k < schedule.hold),
                batch,
                temperature,
            )
            score, information = jax.vmap(
                partial(eliminate, self.likelihood, batch=batch, temperature=temperature)
            )(subtypes, proposals, scores)
            chain = Chain(proposals.centre, retained)
            return (
                jax.tree.map(lambda stack, x: stack.at[index].set(x), chains, chain),
                jax.tree.map(jnp.add, totals, (score, information, trace)),
            )

        c = len(subtypes.log_weight)
        size = sum(x.size for x in jax.tree.leaves(subtypes)) // c
        zero = jnp.zeros((c, size)), jnp.zeros((c, size, size)), Trace(0.0, 0.0)
        return jax.lax.fori_loop(0, problem.n_batches, visit, (state.latents, zero))


def trusted_step(score: Array, information: Array) -> Array:
    """A scoring step that changes no parameter by more than `LONGEST_STEP`.

    A long step is solved again with a ridge, which shortens its weakly determined part alone.
    """

    def solve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        attempt, ridge, _, _ = carry
        step = STEP * cho_solve(cho_factor(information + ridge * jnp.eye(len(score))), score)
        excess = jnp.maximum(1, jnp.abs(step).max() / LONGEST_STEP)
        longer = ridge + (excess - 1) * STEP * (score @ step) / (step @ step)
        # Rounding can leave the information just short of positive definite.
        ridge = jnp.where(jnp.isnan(excess), 100 * ridge + 1e-10 * information.max(), longer)
        return attempt + 1, ridge, excess, step / excess

    def unfinished(carry: tuple[Array, ...]) -> Array:
        return (carry[0] < 4) & ~(carry[2] < 1.2)

    first = jnp.zeros((), int), jnp.zeros(()), jnp.full((), jnp.inf), score
    return jax.lax.while_loop(unfinished, solve, first)[3]
