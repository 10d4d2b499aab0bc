"""The default M-step: Fisher scoring within a trust region.

A plain M-step moves the population with the subjects' effects held still, and so takes thousands
of iterations. Here the step allows for how those effects will follow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, Int

from dcm.core.cohort import Cohort
from dcm.core.likelihood import Subtype
from dcm.core.model import Model
from dcm.core.parameters import Parameters
from dcm.core.saem.information import Information
from dcm.core.saem.schedules import Schedule
from dcm.core.saem.state import MStep, SaemState, Trace
from dcm.core.saem.trust import Matrix, trusted_step

LEAST_RADIUS, MOST_RADIUS, RADIUS_GROWTH = 0.02, 0.7, 1.25  # in each parameter's natural length
MOST_RETREATS = 3
# Laplace's approximation has no sampling noise, but a bias that grows with the cohort. A step is
# taken back if the approximation falls by more than these, at a temperature that is all but still.
FALL, FALL_PER_SUBJECT, STILL_TEMPERATURE = 4.0, 0.004, 1e-4


class TrustRegion(NamedTuple):
    """The last parameters that did no harm, and how far a step may go."""

    centre: Float[Any, " theta"]
    log_posterior: Float[Any, ""]  # there, by Laplace's approximation
    radius: Float[Any, ""]
    retreats: Int[Any, ""]  # in a row


@dataclass(frozen=True)
class Scoring(MStep):
    """With a dense information matrix."""

    algorithm = "scoring"
    straight_within = 0.3

    def init(self, model: Model) -> TrustRegion:
        centre = np.zeros(sum(x.size for x in model.parameters))  # the first step is always taken
        return TrustRegion(centre, np.array(-np.inf), np.array(MOST_RADIUS), np.array(0))

    def update(
        self, state: SaemState, statistics: Any, trace: Trace, schedule: Schedule
    ) -> tuple[SaemState, Trace]:
        """Step on, or halfway back if the last step clearly lowered the likelihood."""
        model, region, (by_subtypes, information, n_subjects) = (
            state.model,
            state.memory,
            statistics,
        )
        flat, unflatten = ravel_pytree(model.parameters)
        gradient, step = self.maximise(model, by_subtypes, information, region.radius)
        step = jnp.where(jnp.isfinite(step), step, 0)

        log_posterior = trace.log_laplace + model.log_hyperprior(model.parameters)
        has_fallen = ~(log_posterior > region.log_posterior - FALL - FALL_PER_SUBJECT * n_subjects)
        cooling = schedule.temperature(state.k) - schedule.temperature(state.k - 1)
        is_comparable = (jnp.abs(cooling) < STILL_TEMPERATURE) & (state.k > 0)
        retreat = has_fallen & is_comparable & (region.retreats < MOST_RETREATS)

        forward = move(model.parameters, unflatten(schedule.gain(state.k) * step))
        wider = jnp.minimum(RADIUS_GROWTH * region.radius, MOST_RADIUS)
        taken = jnp.abs((flat - region.centre) / natural_lengths(model.parameters)).max()
        back = region._replace(
            radius=jnp.maximum(taken / 2, LEAST_RADIUS), retreats=region.retreats + 1
        )
        moved, region, gradient, step = jax.tree.map(
            partial(jnp.where, retreat),
            ((flat + region.centre) / 2, back, 0.0, 0.0),
            (ravel_pytree(forward)[0], TrustRegion(flat, log_posterior, wider, 0), gradient, step),
        )
        model = model._replace(parameters=unflatten(moved))
        state = state._replace(model=model, memory=region, has_jumped=retreat)
        return state, trace._replace(gradient=gradient, step=step, position=moved)

    def maximise(
        self, model: Model, by_subtypes: Array, information: Any, radius: Array
    ) -> tuple[Array, Array]:
        """The flattened parameters' gradient and step, from what the E-step found of subtypes."""
        jacobian = jax.jacfwd(resolver(model))(ravel_pytree(model.parameters)[0])
        by_prior, stiffness = model.hyperprior_slopes()
        gradient = jnp.tensordot(by_subtypes, jacobian, 2) + by_prior
        information = jnp.tensordot(jacobian, information @ jacobian, ((0, 1), (0, 1)))
        matrix = Matrix(information + jnp.diag(stiffness))
        return gradient, trusted_step(gradient, matrix, radius * natural_lengths(model.parameters))

    def condense(self, information: Information, subtype: Subtype) -> Any:
        """The form in which a subtype's information is added up over batches."""
        return information.dense()

    def no_information(self, subtypes: Subtype) -> Any:
        c, size = flat_subtypes(subtypes).shape
        return jnp.zeros((c, size, size))

    def n_sweeps(self, state: SaemState, subtypes: Subtype, batches: Cohort) -> Array | None:
        """How many E-steps to average for this step. None stands for one."""
        return None


def resolver(model: Model) -> Callable[[Array], Array]:
    """From flat parameters to flat subtypes, with no slope along those that are held."""
    (held, unflatten), is_free = ravel_pytree(model.parameters), ravel_pytree(model.free)[0]
    return lambda flat: flat_subtypes(
        model.likelihood.subtypes(unflatten(jnp.where(is_free, flat, held)))
    )


def move(parameters: Parameters, step: Parameters) -> Parameters:
    """Scores are linear in the rates, so a step that is too keeps the levels in line."""
    return jax.tree.map(jnp.add, parameters, step._replace(log_rate=jnp.log1p(step.log_rate)))


def flat_subtypes(subtypes: Subtype) -> Array:
    return jax.vmap(lambda subtype: ravel_pytree(subtype)[0])(subtypes)


def natural_lengths(parameters: Parameters) -> Array:
    """Of a step in each parameter. A steep curve needs long ones."""
    far = {name: 1 + jnp.abs(getattr(parameters, name)) / 2 for name in ("level", "shifts")}
    return ravel_pytree(jax.tree.map(jnp.ones_like, parameters)._replace(**far))[0]
