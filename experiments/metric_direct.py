"""The paper's method as printed: an Exp for every visit, random walks, and line-search descent.

It is the baseline of the benchmark, and it draws the engineered truth without dcm's table.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dcm import core
from dcm.core import Parameters, SaemState, Trace
from dcm.core.cohort import take
from dcm.core.effects import Effects, Prior, from_z
from dcm.core.likelihood import log_latent
from dcm.geometry import Learned, hamiltonian
from dcm.geometry.parallels import exponential
from dcm.geometry.surface import LAST_STAGE
from dcm.runtime.compiler import compiled

DESCENDED = ("level", "log_rate", "shifts", "metric")
SEARCH = optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20, 1e-4, 0.5))


def curves(
    geometry: Learned, parameters: Parameters, stages: Array, sources: Array, n_steps: int
) -> Array:
    """Values (v, d) under the paper's kernel. The visits share the main geodesic."""
    metric, rate = parameters.metric[0], jnp.exp(parameters.log_rate[0])
    level, velocity, (scale, offset) = geometry.anchor(parameters.level[0], rate, metric)
    entries, shifts = geometry.coefficients(metric), parameters.shifts[0]
    cometric = partial(geometry.cometric, entries)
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
    shoot = jax.vmap(partial(exponential, geometry, entries))
    return geometry.link(shoot(at[:, 0].T, (at[:, 1:] * sources.T).sum(1).T)[0])


def draw_curves(
    geometry: Any, parameters: Parameters, stages: Any, sources: Any, n_steps: int
) -> np.ndarray:
    return compiled(partial(curves, geometry, n_steps=n_steps))(parameters, stages, sources)


def _squares(model: core.Model, parameters: Parameters, z: Array, cohort: core.Cohort) -> Array:
    geometry, effects = model.likelihood.geometry, Effects.of(z[cohort.subject])
    assert isinstance(geometry, Learned)
    fitted = curves(geometry, parameters, effects.stage_after(cohort.offset), effects.sources, 24)
    return cohort.total((cohort.observed * (fitted - cohort.values) ** 2).sum(1))


class Walk(NamedTuple):
    z: Any  # (n, m)
    widths: Any  # (m, n) of the proposals


@dataclass(frozen=True)
class Direct(core.Kernel):
    """For one subtype, one noise, no gaps, and a single batch."""

    algorithm = "direct"

    def default_m_step(self, model: core.Model) -> "Descent":
        return Descent()

    def init(self, model: core.Model, batches: core.Cohort) -> Walk:
        n, m = batches.present.shape[1], 2 + model.parameters.n_sources
        return Walk(np.zeros((n, m)), np.full((m, n), 0.3))

    def simulate(self, key: Array, state: SaemState, batches: core.Cohort, *_: Any) -> Any:  # type: ignore[override]
        parameters, (z, widths), batch = state.model.parameters, state.chain, take(batches, 0)
        prior = Prior(parameters.mean[0], parameters.log_sigma[0], parameters.hazard[0])
        precision = jnp.exp(-2 * parameters.noise[0, 0, 0])

        def walk(carry: Any, move: Any) -> Any:
            (z, log_density), (jump, uniform) = carry, move
            new = log_latent(prior, z + jump, batch.subjects, 1.0)
            new -= precision * _squares(state.model, parameters, z + jump, batch) / 2
            taken = jnp.log(uniform) < new - log_density
            return (z + taken[:, None] * jump, jnp.where(taken, new, log_density)), taken

        # The first move is null, and only finds the log_density.
        noise_key, uniform_key = jax.random.split(key)
        jumps = widths * jax.random.normal(noise_key, widths.shape)
        jumps = jnp.pad(jumps[..., None] * jnp.eye(len(widths))[:, None], ((1, 0), (0, 0), (0, 0)))
        moves: Any = jumps, jax.random.uniform(uniform_key, jumps.shape[:2])
        start: Any = z, jnp.full(len(z), -jnp.inf)
        (z, _), taken = jax.lax.scan(walk, start, moves)
        widths *= jnp.exp(0.3 * (taken[1:] - 0.4))
        return Walk(z, widths), (z, batch), Trace(0.0, 0.0)


@dataclass(frozen=True)
class Descent(core.MStep):
    algorithm = "direct"

    def init(self, model: core.Model) -> Any:
        return compiled(SEARCH.init)(_descended(model.parameters))

    def update(self, state: SaemState, statistics: Any, trace: Trace, schedule: Any) -> Any:
        model, (z, batch) = state.model, statistics
        parameters, log_prior = model.parameters, model.likelihood.geometry.log_prior
        precision, n = jnp.exp(-2 * parameters.noise[0, 0, 0]), batch.present.sum()

        def loss(fields: dict[str, Array]) -> tuple[Array, Array]:
            total = _squares(model, parameters._replace(**fields), z, batch).sum()
            return precision * total / 2 - log_prior(fields["metric"][0]), total

        fields = _descended(parameters)
        (value, total), slope = jax.value_and_grad(loss, has_aux=True)(fields)
        update, search = SEARCH.update(
            slope, state.memory, fields, value=value, grad=slope, value_fn=lambda x: loss(x)[0]
        )
        effects = from_z(z, batch.subjects.centre)[:, :2]
        centre = jnp.array([1, 0]) * (batch.present @ effects) / n
        parameters = parameters._replace(
            **optax.apply_updates(fields, update),
            noise=jnp.log(total / batch.observed.sum()).reshape(1, 1, 1) / 2,
            mean=parameters.mean.at[0, 0, 0].set(centre[0]),
            log_sigma=jnp.log(batch.present @ (effects - centre) ** 2 / n)[None] / 2,
        )
        moved = state._replace(model=model._replace(parameters=parameters), memory=search)
        return moved, trace._replace(log_data=-value)


def _descended(parameters: Parameters) -> dict[str, Any]:
    return {name: getattr(parameters, name) for name in DESCENDED}
