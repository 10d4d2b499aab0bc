"""Population parameters, in the unconstrained form in which they are estimated."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Shaped

from dcm.core.kalman import Law
from dcm.core.transform import PRIOR_SCALES

LEAST_NOISE = 1e-4  # on the unit scale
LEAST_SIGMA = 0.005  # of xi, and of tau in standardised time
NOTHING = np.zeros((1, 1, 0))
# To all subtypes.
COMMON = ("metric", "form", "regression", "transform", "residual", "skew", "asymmetry")
# Priors of the parts that real cohorts need. These inform a fit, as cohorts are often small.
ENTRY_SCALE = 0.07  # on the unit scale: about a third of a feature's standard deviation
RESIDUAL_CENTRES = Law(0.0, 0.4, 0.0, 0.0, 0.7, 0.0, 0.0)
RESIDUAL_SCALES = Law(1.0, 1.0, 0.7, 0.5, 1.0, 0.4, 0.25)
SKEW_SCALE, ASYMMETRY_SCALE = 0.4, 0.5
# The parts can stand in for a flat curve, and a step in a curve for them. These keep it plain.
LEVEL_SCALE, TYPICAL_LOG_RATE, LOG_RATE_SCALE = 2.0, -1.0, 0.7
TYPICAL_SIGMA_XI, SIGMA_XI_SCALE = 0.3, 0.25  # as a drift and a wide range of paces look alike


class Parameters(NamedTuple):
    """Each field has a leading axis of subtypes. Where it has length 1, subtypes share the field.

    Likewise, features share `noise` (the papers' single sigma) or `log_rate` (a shared speed)
    where the second axis has length 1.
    """

    level: Shaped[Any, "#c d"]  # chart coordinates of p0
    log_rate: Shaped[Any, "#c #d"]  # log of the chart coordinates of v0
    shifts: Shaped[Any, "#c d q"]  # chart coordinates of the mixing matrix, before projection
    metric: Shaped[Any, "1 ..."]  # whatever the geometry learns
    form: Shaped[Any, "1 d r"]  # asymptotes' offsets from 0 and 1, or logs of the thresholds' gaps
    noise: Shaped[Any, "#c #d s"]  # log of the noise, then its growth
    mean: Shaped[Any, "c x 2+q"]  # of the papers' effects; the constant's row is usually (t0, 0...)
    log_sigma: Shaped[Any, "c 2"]  # of tau and xi
    hazard: Shaped[Any, "c e 4+q"]  # as in `dcm.core.events`
    log_weight: Shaped[Any, "c x"]  # up to a row that all subtypes have in common
    regression: Shaped[Any, "1 #d k"] = NOTHING  # each regressor's effect on each feature's level
    transform: Shaped[Any, "1 #d t"] = NOTHING  # as in `dcm.core.transform`
    residual: Shaped[Any, "1 #d u"] = NOTHING  # a `dcm.core.kalman.Law`
    skew: Shaped[Any, "1 1 k"] = NOTHING  # of tau and xi
    asymmetry: Shaped[Any, "1 #d 1"] = NOTHING  # of each curve about mid-range

    @property
    def n_subtypes(self) -> int:
        return len(self.log_weight)

    @property
    def n_sources(self) -> int:
        return self.shifts.shape[-1]

    def pick(self, subtypes: np.ndarray) -> "Parameters":
        """These subtypes, reordered or repeated, with nothing shared that could differ."""
        picked = jax.tree.map(lambda x: x[subtypes % len(x)], self)
        return picked._replace(**{name: getattr(self, name) for name in COMMON})

    def reorder(self, order: np.ndarray) -> "Parameters":
        return jax.tree.map(lambda x: x[order] if len(x) > 1 else x, self)

    def with_sources(self, n_sources: int) -> "Parameters":
        """The first sources, and as many idle ones as it takes."""

        def resize(x: np.ndarray) -> np.ndarray:
            size = x.shape[-1] + n_sources - self.n_sources
            return np.concatenate([x, np.zeros((*x.shape[:-1], n_sources), x.dtype)], -1)[
                ..., :size
            ]

        return self._replace(
            shifts=resize(self.shifts), mean=resize(self.mean), hazard=resize(self.hazard)
        )


def prior_scales(parameters: Parameters, has_ends: np.ndarray) -> Parameters:
    """Standard deviations of a Gaussian prior.

    Those of the asymptotes, the hazard's bend and the parts inform a fit. The others only keep a
    parameter finite when the data say nothing about it.
    """
    k, has_parts = parameters.regression.shape[2], bool(parameters.residual.size)
    scales = Parameters(
        level=LEVEL_SCALE if has_parts else 50.0,
        log_rate=LOG_RATE_SCALE if has_parts else 5.0,
        shifts=10.0,
        metric=10.0,
        form=np.where(has_ends, 0.5, 3.0)[:, None],
        noise=np.array([10.0, 3.0])[: parameters.noise.shape[-1]],
        mean=np.r_[30.0, np.full(parameters.mean.shape[1] - 1, 10.0)][:, None],
        log_sigma=np.array([5.0, SIGMA_XI_SCALE if has_parts else 5.0]),
        hazard=np.r_[20.0, 3.0, 1.0, np.full(1 + parameters.n_sources, 5.0)],
        log_weight=5.0,
        regression=np.where(np.arange(k) < parameters.mean.shape[1] - 1, 1.0, ENTRY_SCALE),
        transform=PRIOR_SCALES[: parameters.transform.shape[2]],
        residual=np.array(RESIDUAL_SCALES[: parameters.residual.shape[2]]),
        skew=SKEW_SCALE,
        asymmetry=ASYMMETRY_SCALE,
    )
    return jax.tree.map(lambda scale, x: np.broadcast_to(scale, x.shape), scales, parameters)


def prior_centres(parameters: Parameters) -> Parameters:
    centres = jax.tree.map(lambda x: np.zeros(x.shape), parameters)
    if parameters.residual.size:
        centres.log_sigma[:, 1], centres.log_rate[:] = np.log(TYPICAL_SIGMA_XI), TYPICAL_LOG_RATE
        centres.residual[:] = RESIDUAL_CENTRES
    return centres


def log_barrier(parameters: Parameters) -> Array:
    """Keeps spreads off zero, where the likelihood can be unbounded and the effects degenerate."""
    noise = LEAST_NOISE * jnp.exp(-parameters.noise[..., 0])
    sigma = LEAST_SIGMA * jnp.exp(-parameters.log_sigma)
    return -0.5 * (jnp.sum(noise**2) + jnp.sum(sigma**2))


def flatten(tree: Any) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)])


def unflatten(flat: np.ndarray, like: Parameters) -> Parameters:
    parts = np.split(flat, np.cumsum([x.size for x in like])[:-1])
    return Parameters._make(part.reshape(x.shape) for part, x in zip(parts, like, strict=True))
