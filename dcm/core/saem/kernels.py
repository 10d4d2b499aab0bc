"""Kernels that move each subject's effects around its mode, for the scoring M-steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Float

from dcm.core.cohort import Cohort, take
from dcm.core.effects import STAGE, XI, Prior, from_z
from dcm.core.laplace import N_GRID, Proposal, find_modes, log_deviates, to_deviates
from dcm.core.likelihood import Likelihood, Subtype, Temperature, log_normaliser, log_weight
from dcm.core.model import Model
from dcm.core.saem.information import Gradients, eliminate
from dcm.core.saem.metric import MetricScoring
from dcm.core.saem.schedules import Schedule
from dcm.core.saem.scoring import Scoring, flat_subtypes
from dcm.core.saem.state import Kernel, SaemState, Trace, log_allowed
from dcm.core.saem.wide import WideScoring
from dcm.geometry import Smoothed

MANY_PARAMETERS = 600  # past which a dense information costs more than the E-step
TRACKING_STEPS, SEARCHING_STEPS = 2, 6  # towards a mode that has moved a little, or is unknown
ENTRY_POINTS = 128  # for left truncation: enough for a gradient
LEAST_UNIFORM = 1e-7  # of single precision, which halves the cost of drawing


class Chain(NamedTuple):
    modes: Float[Any, "batches c n m"]
    position: Float[Any, "batches n m"]  # as deviates, so that it follows the mode


@dataclass(frozen=True)
class LaplaceKernel(Kernel):
    """A kernel on deviates, in which each subject's Laplace approximation is standard normal.

    Every subtype places the same deviates, so the subtype is summed out of their density. A
    transition is `move`, then a draw among the `candidates` by their importance weights. Both
    leave the position as it is here, and a subclass overrides either.
    """

    algorithm = "scoring"

    def move(
        self, key: Array, log_density: Callable[[Array], Array], position: Float[Array, "n m"]
    ) -> Float[Array, "n m"]:
        """Any transition that keeps `log_density`, which maps (n, m) to (n,), invariant."""
        return position

    def candidates(
        self, key: Array, position: Float[Array, "n m"]
    ) -> tuple[Float[Array, "k n m"], Float[Array, "k n"], Float[Array, " n"]]:
        """Exchangeable deviates, their log-density, and uniforms with which to choose one."""
        return position[None], jnp.zeros((1, len(position))), jnp.zeros(len(position))

    def place(self, deviates: Array) -> tuple[Array, Array | float]:
        """Deviates with their tails reshaped, and the log of that map's Jacobian."""
        return deviates, 0.0

    def default_m_step(self, model: Model) -> Scoring:
        if isinstance(model.likelihood.geometry, Smoothed):
            return MetricScoring()
        return WideScoring() if sum(x.size for x in model.free) > MANY_PARAMETERS else Scoring()

    def init(self, model: Model, batches: Cohort) -> Chain:
        (capacity, n), (c, _, m) = batches.present.shape, model.parameters.mean.shape
        return Chain(np.zeros((capacity, c, n, m)), np.zeros((capacity, n, m)))

    def simulate(
        self,
        key: Array,
        state: SaemState,
        batches: Cohort,
        schedule: Schedule,
        m_step: Scoring,
        mesh: Mesh | None,
    ) -> tuple[Chain, Any, Trace]:
        """Move every subject, and add up each subtype's gradient and information, and a count."""
        likelihood, subtypes = state.model.likelihood, state.model.subtypes
        temperature = schedule.temperature(state.k)
        n_grid = jnp.where(state.has_jumped, N_GRID, 0)
        n_steps = jnp.where(state.has_jumped, SEARCHING_STEPS, TRACKING_STEPS)

        def visit(key: Array, chain: Chain, batch: Cohort, labels: Array) -> Any:
            allowed = log_allowed(labels, state, schedule)
            log_peaks, proposals, _ = jax.vmap(
                lambda one, start: find_modes(
                    likelihood, one, start, batch, temperature, n_grid, n_steps
                )
            )(subtypes, chain.modes)
            position, gradients, trace = self.transition(
                key, likelihood, subtypes, proposals, chain.position, allowed, batch, temperature
            )
            gradient, information = jax.vmap(
                partial(eliminate, likelihood, cohort=batch, temperature=temperature)
            )(subtypes, proposals, gradients)
            log_peaks += jax.vmap(log_weight, (0, None))(subtypes, batch.subjects) + allowed
            each = jax.nn.logsumexp(log_peaks + proposals.log_volume, 0)
            each -= log_normaliser(subtypes, batch.subjects, ENTRY_POINTS)
            trace = trace._replace(log_laplace=jnp.where(batch.present, each, 0).sum())
            information = jax.vmap(m_step.condense)(information, subtypes)
            statistics = gradient, information, batch.present.sum(dtype=float)
            return Chain(proposals.centre, position), (statistics, trace)

        no_gradient = jnp.zeros_like(flat_subtypes(subtypes))
        zero = (no_gradient, m_step.no_information(subtypes), 0.0), Trace(0.0, 0.0, 0.0)
        sweep = partial(_over_batches, visit, batches, state.labels, zero, mesh)
        if (n := m_step.n_sweeps(state, subtypes, batches)) is None:
            chain, (statistics, trace) = sweep(key, state.chain)
            return chain, statistics, trace

        def repeat(i: Array, carry: Any) -> Any:
            chain, totals = sweep(jax.random.fold_in(key, i), carry[0])
            return chain, jax.tree.map(lambda mean, x: mean + x / n, carry[1], totals)

        chain, means = jax.lax.fori_loop(0, n, repeat, (state.chain, zero))
        return chain, *means

    def transition(
        self,
        key: Array,
        likelihood: Likelihood,
        subtypes: Subtype,
        proposals: Proposal,
        position: Float[Array, "n m"],
        allowed: Float[Array, "c n"],
        cohort: Cohort,
        temperature: Temperature,
    ) -> tuple[Float[Array, "n m"], Gradients, Trace]:
        """The next position, and averages over the weighted candidates."""
        subjects = cohort.subjects

        def locate(deviates: Array) -> tuple[Array, Array]:
            """z (c, k, n, m), and what turns its log-density into that of the deviates."""
            placed, log_jacobian = self.place(deviates)
            draws = jax.vmap(Proposal.place, (0, None))(proposals, placed)
            return draws, log_jacobian + (proposals.log_volume + allowed)[:, None]

        def log_joints(subtypes: Subtype, draws: Array) -> tuple[Array, Array]:
            by_draw = jax.vmap(likelihood.log_joint, (None, 0, None, None))
            joint = jax.vmap(by_draw, (0, 0, None, None))(subtypes, draws, cohort, temperature)
            return joint - log_normaliser(subtypes, subjects, ENTRY_POINTS), joint

        def log_density(position: Array) -> Array:
            draws, log_volume = locate(position[None])
            return jax.nn.logsumexp(log_joints(subtypes, draws)[1] + log_volume, (0, 1))

        position = self.move(jax.random.fold_in(key, 1), log_density, position)
        deviates, log_proposal, uniform = self.candidates(key, position)
        draws, log_volume = locate(deviates)
        _, pull_back, log_joint = jax.vjp(log_joints, subtypes, draws, has_aux=True)
        weights = jax.nn.softmax(log_joint + log_volume - log_proposal, (0, 1)) * cohort.present
        by_subtype, by_draw = pull_back(weights)
        chosen = (jnp.cumsum(weights.sum(0), 0)[:-1] < uniform).sum(0)
        position = jnp.take_along_axis(deviates, chosen[None, :, None], 0)[0]

        membership, away = weights.sum(1), draws - proposals.centre[:, None]
        stein = (by_draw[..., None] * away[..., None, :]).sum(1)
        stein += membership[..., None, None] * jnp.eye(position.shape[1])
        effects = from_z(draws, subjects.centre)
        prior = jax.vmap(Prior.log_prob, (0, 0, None))(subtypes.prior, effects, subjects)
        chances = jax.vmap(log_weight, (0, None))(subtypes, subjects)
        data = log_joint - chances[:, None] - prior / temperature + draws[..., XI]
        trace = Trace(jnp.vdot(weights, data), jnp.vdot(weights, prior))
        return position, Gradients(by_subtype, by_draw.sum(1), stein, membership), trace


@dataclass(frozen=True)
class Resampling(LaplaceKernel):
    """Iterated importance resampling among the position, fresh draws and their mirror images."""

    n_fresh: int = 3
    scale: float = 0.65  # of their logistic law, which is then a little wider than a normal one
    stretch: float = 0.0  # gives the stage heavier tails

    def candidates(self, key: Array, position: Array) -> tuple[Array, Array, Array]:
        shape = self.n_fresh, *position.shape[::-1]
        size = math.prod(shape[:2]) + 1, len(position)
        uniforms = jax.random.uniform(key, size, jnp.float32, LEAST_UNIFORM).astype(float)
        fresh = to_deviates(uniforms[1:].reshape(shape).mT, self.scale)
        deviates = jnp.concatenate([position[None], fresh])
        deviates = jnp.concatenate([deviates, -deviates])
        return deviates, log_deviates(deviates, self.scale), uniforms[0]

    def place(self, deviates: Array) -> tuple[Array, Array | float]:
        if not self.stretch:
            return deviates, 0.0
        angle = self.stretch * deviates[..., STAGE]
        return deviates.at[..., STAGE].set(jnp.sinh(angle) / self.stretch), jnp.log(jnp.cosh(angle))


def _over_batches(
    visit: Callable[..., Any],
    batches: Cohort,
    labels: Array,
    zero: Any,
    mesh: Mesh | None,
    key: Array,
    chains: Chain,
) -> tuple[Chain, Any]:
    """Update each batch's chain by `visit`, and add up what else it gives. Spare ones are skipped.

    Batch b is on device b mod D of a mesh, and has the draws there that it would have alone.
    """

    def sweep(chains: Chain, batches: Cohort, labels: Array) -> tuple[Chain, Any]:
        device, n_devices = (jax.lax.axis_index(mesh.axis_names), mesh.size) if mesh else (0, 1)

        def step(index: Array, carry: Any) -> Any:
            chains, totals = carry
            own_key = jax.random.fold_in(key, index * n_devices + device)
            chain, terms = visit(own_key, *take((chains, batches, labels), index))
            chains = jax.tree.map(lambda stack, x: stack.at[index].set(x), chains, chain)
            return chains, jax.tree.map(jnp.add, totals, terms)

        chains, totals = jax.lax.fori_loop(0, batches.present[:, 0].sum(), step, (chains, zero))
        return chains, jax.lax.psum(totals, mesh.axis_names) if mesh else totals

    if mesh is None:
        return sweep(chains, batches, labels)
    shared, whole = PartitionSpec(mesh.axis_names), PartitionSpec()
    return jax.shard_map(
        sweep, mesh=mesh, in_specs=shared, out_specs=(shared, whole), check_vma=False
    )(chains, batches, labels)
