"""Population parameters, in the unconstrained form in which they are estimated."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

LEAST_NOISE = 1e-5  # on the unit scale


class Parameters(NamedTuple):
    """Each field has a leading axis of subtypes. Where it has length 1, subtypes share the field.

    Likewise, `log_noise` has one column when all features share the papers' single sigma.
    """

    level: Any  # (c, d) chart coordinates of p0
    log_rate: Any  # (c, d) log of the chart coordinates of v0
    shifts: Any  # (c, d, q) chart coordinates of the mixing matrix, before projection
    ends: Any  # (1, d, 2) how far the asymptotes are from 0 and 1; None if all are declared
    log_noise: Any  # (c, d)
    mean: Any  # (c, m) means of (t0 + tau, xi, sources); usually only t0 is free
    log_sigma: Any  # (c, 2) of tau and xi
    log_weight: Any  # (c,) up to a constant

    @property
    def n_subtypes(self) -> int:
        return len(self.log_weight)

    @property
    def n_sources(self) -> int:
        return self.shifts.shape[-1]

    def pick(self, subtypes: np.ndarray) -> "Parameters":
        """These subtypes, reordered or repeated, with nothing shared but the asymptotes."""
        picked = jax.tree.map(lambda x: x[subtypes % len(x)], self._replace(ends=None))
        return picked._replace(ends=self.ends)


# Standard deviations of a centred Gaussian prior. Only that of the asymptotes informs a fit; the
# others keep a parameter finite when the data say nothing about it.
PRIOR_SCALES = Parameters(
    level=20.0,
    log_rate=5.0,
    shifts=10.0,
    ends=0.5,
    log_noise=10.0,
    mean=30.0,
    log_sigma=5.0,
    log_weight=5.0,
)


def log_hyperprior(parameters: Parameters) -> Array:
    squares = [
        jnp.sum((value / scale) ** 2)
        for value, scale in zip(parameters, PRIOR_SCALES, strict=True)
        if value is not None
    ]
    return -0.5 * sum(squares, jnp.sum((LEAST_NOISE * jnp.exp(-parameters.log_noise)) ** 2))


def hyperprior_curvature(parameters: Parameters) -> np.ndarray:
    """The Gaussian prior's precision for each of the flattened parameters."""
    pairs = zip(parameters, PRIOR_SCALES, strict=True)
    return np.concatenate([np.full(x.size, scale**-2) for x, scale in pairs if x is not None])
