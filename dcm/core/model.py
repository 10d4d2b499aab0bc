"""A model as a pytree, its joint density, and the weak prior of its parameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from dcm.core.cohort import Cohort
from dcm.core.effects import Effects
from dcm.core.likelihood import Likelihood, Subtype, Temperature, log_normaliser
from dcm.core.parameters import Parameters, flatten, log_barrier, prior_centres, prior_scales


class Model(NamedTuple):
    """Its only floating-point leaves are the parameters, which are unconstrained."""

    likelihood: Likelihood  # static
    parameters: Parameters
    free: Parameters  # True where SAEM estimates a parameter

    @property
    def subtypes(self) -> Subtype:
        return self.likelihood.subtypes(self.parameters)

    @property
    def hyperprior_precision(self) -> np.ndarray:
        return flatten(prior_scales(self.parameters, self.likelihood.residuals.has_ends)) ** -2

    def log_hyperprior(self, parameters: Parameters) -> Array:
        flat = jnp.concatenate([x.ravel() for x in parameters]) - flatten(prior_centres(parameters))
        roughness = self.likelihood.geometry.log_prior(parameters.metric[0])
        return -0.5 * self.hyperprior_precision @ flat**2 + log_barrier(parameters) + roughness

    def hyperprior_slopes(self) -> tuple[Array, Array]:
        """Its gradient by the free parameters, and its curvature but for the geometry's part."""
        gradient, barrier = (
            ravel_pytree(jax.grad(log_density)(self.parameters))[0]
            for log_density in (self.log_hyperprior, log_barrier)
        )
        return ravel_pytree(self.free)[0] * gradient, 2 * barrier + self.hyperprior_precision


def log_joint(
    model: Model, cohort: Cohort, effects: Effects, temperature: Temperature = 1.0
) -> Float[Array, "c n"]:
    """log p(subtype, effects, values, event) of each subject in each subtype; 0 for padding.

    The temperature divides the log-prior of the effects.
    """
    subtypes, each = model.subtypes, jax.vmap(model.likelihood.log_joint, (0, None, None, None))
    joint = each(subtypes, effects.z, cohort, temperature)
    return jnp.where(cohort.present, joint - log_normaliser(subtypes, cohort.subjects), 0)
