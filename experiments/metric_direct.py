"""The paper's method as printed: an Exp for every visit, random walks, and line-search descent.

It is the baseline of the benchmark, and it draws the engineered truth without dcm's table.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dcm.cohort import Packed
from dcm.geometry import Learned, hamiltonian
from dcm.geometry.parallels import exponential
from dcm.geometry.surface import LAST_STAGE
from dcm.model.effects import Prior, time_warp, to_effects
from dcm.model.likelihood import log_latent
from dcm.model.parameters import Parameters
from dcm.runtime.compiler import program
from dcm.saem.loop import Problem, SaemState, Trace
from dcm.saem.schedules import Schedule

DESCENDED = ("level", "log_rate", "shifts", "metric")
SEARCH = optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20, 1e-4, 0.5))


def curves(
    geometry: Learned, parameters: Parameters, stages: Array, sources: Array, n_steps: int
) -> Array:
    """Values (v, d) under the paper's kernel. The visits share the main geodesic."""
    metric, rate = parameters.metric[0], jnp.exp(parameters.log_rate[0])
    level, velocity, (scale, offset) = geometry.anchor(parameters.level[0], rate, metric)
    entries, shifts = geometry.unpack(metric)[0], parameters.shifts[0]
    cometric = partial(geometry.grid.cometric, entries)
    momentum = hamiltonian.launch(cometric, level, velocity).momentum
    shifts -= velocity[:, None] * (momentum @ shifts) / (momentum @ velocity)
    times = np.sinh(np.linspace(0, np.arcsinh(2 * LAST_STAGE), n_steps + 1))

    def follow(momentum: Array) -> Array:
        path = hamiltonian.geodesic(cometric, hamiltonian.Phase(level, momentum, shifts), times)
        return jnp.concatenate([path.position[..., None], path.vectors], -1)

    past, future = jax.vmap(follow)(jnp.stack([-momentum, momentum]))
    frames = jnp.concatenate([past[::-1], jnp.c_[level, shifts][None], future])
    at = jnp.vectorize(jnp.interp, signature="(v),(k),(k)->(v)")(
        scale * stages + offset, np.r_[-times[:0:-1], times], jnp.moveaxis(frames, 0, -1)
    )
    shoot = jax.vmap(partial(exponential, geometry.grid, entries))
    return geometry.link(shoot(at[:, 0].T, (at[:, 1:] * sources.T).sum(1).T)[0])


draw_curves = program("geometry", "n_steps")(curves)


class Walk(NamedTuple):
    z: Any  # (n, m)
    widths: Any  # (m, n) of the proposals
    search: Any


@dataclass(frozen=True)
class Direct:
    """An algorithm for dcm's SAEM loop: one subtype, one noise, no gaps, and a single batch."""

    straight_within: ClassVar[float] = 0.0

    geometry: Learned
    block: int = 5
    mesh: None = None

    def latents(self, parameters: Parameters, packed: Packed) -> Walk:
        n, m = packed.slots.shape[1], 2 + parameters.n_sources
        with jax.enable_x64(True):
            search = jax.device_get(SEARCH.init(jax.tree.map(jnp.asarray, _descended(parameters))))
        return Walk(np.zeros((n, m)), np.full((m, n), 0.3), search)

    def step(
        self, key: Array, state: SaemState, problem: Problem, schedule: Schedule
    ) -> tuple[SaemState, Trace]:
        parameters, (z, widths, search) = state.parameters, state.latents
        batch = jax.tree.map(lambda x: x[0], problem.batches)
        prior = Prior(parameters.mean[0], parameters.log_sigma[0], parameters.hazard[0])
        precision, n = jnp.exp(-2 * parameters.noise[0, 0, 0]), batch.present.sum()

        def squares(own: Parameters, z: Array) -> Array:
            stages = time_warp(z[batch.subject], batch.offset)
            fitted = curves(self.geometry, own, stages, z[batch.subject, 2:], 24)
            return batch.total((batch.observed * (fitted - batch.values) ** 2).sum(1))

        def walk(carry: Any, move: Any) -> Any:
            (z, height), (jump, uniform) = carry, move
            new = log_latent(prior, z + jump, batch.subjects, 1.0)
            new -= precision * squares(parameters, z + jump) / 2
            taken = jnp.log(uniform) < new - height
            return (z + taken[:, None] * jump, jnp.where(taken, new, height)), taken

        # The first move is null, and only finds the height.
        noise_key, uniform_key = jax.random.split(key)
        jumps = widths * jax.random.normal(noise_key, widths.shape)
        jumps = jnp.pad(jumps[..., None] * jnp.eye(len(widths))[:, None], ((1, 0), (0, 0), (0, 0)))
        moves = jumps, jax.random.uniform(uniform_key, jumps.shape[:2])
        (z, _), taken = jax.lax.scan(walk, (z, jnp.full(len(z), -jnp.inf)), moves)
        widths *= jnp.exp(0.3 * (taken[1:] - 0.4))

        def loss(fields: dict[str, Array]) -> tuple[Array, Array]:
            total = squares(parameters._replace(**fields), z).sum()
            return precision * total / 2 - self.geometry.log_prior(fields["metric"][0]), total

        fields = _descended(parameters)
        (value, total), slope = jax.value_and_grad(loss, has_aux=True)(fields)
        update, search = SEARCH.update(
            slope, search, fields, value=value, grad=slope, value_fn=lambda x: loss(x)[0]
        )
        effects = to_effects(z, batch.subjects)[:, :2]
        centre = jnp.array([1, 0]) * (batch.present @ effects) / n
        parameters = parameters._replace(
            **optax.apply_updates(fields, update),
            noise=jnp.log(total / batch.observed.sum()).reshape(1, 1, 1) / 2,
            mean=parameters.mean.at[0, 0, 0].set(centre[0]),
            log_sigma=jnp.log(batch.present @ (effects - centre) ** 2 / n)[None] / 2,
        )
        moved = state._replace(parameters=parameters, latents=Walk(z, widths, search))
        return moved, Trace(-value, None)


def _descended(parameters: Parameters) -> dict[str, Any]:
    return {name: getattr(parameters, name) for name in DESCENDED}
