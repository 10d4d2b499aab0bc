"""Which parameters are shared and which are free, and their one canonical form."""

from dataclasses import dataclass

import jax
import numpy as np

from dcm.core import Model, Parameters
from dcm.core.correlated import N_ENTRY, Correlated
from dcm.core.effects import XI
from dcm.core.kalman import Law
from dcm.core.likelihood import Likelihood
from dcm.geometry.product import Logistic, orthogonal
from dcm.outcomes import Ordinal

TRAJECTORY = ("level", "log_rate", "shifts")
# The part to which each parameter of the residuals belongs, and its value without that part.
PART_OF = Law("level", "drift", "paces", "spread", "drift", "entry", "entry")
ABSENT = np.array(Law(-12.0, -12.0, -12.0, -8.0, 0.0, 0.0, 0.0))


@dataclass(frozen=True, eq=False)
class Structure:
    likelihood: Likelihood
    free_ends: np.ndarray  # (d, 2) whether each asymptote is estimated
    share: tuple[str, ...] = ()  # between subtypes: noise, trajectory
    single_noise: bool = False
    shared_speed: bool = False
    parts: frozenset[str] = frozenset()  # those in use, of a model with correlated residuals
    # (x,) False for a covariate that starts alike in everyone, and so says nothing of the effects
    informative: np.ndarray | bool = True

    def free(self, parameters: Parameters, n_sources: int) -> Parameters:
        """True for what is estimated. Sources past the first `n_sources` stay idle."""
        free = jax.tree.map(lambda x: np.ones(x.shape, bool), parameters.with_sources(n_sources))
        free = free.with_sources(parameters.n_sources)
        free.mean[:, 0, XI:] &= self._offsets(parameters.n_subtypes)[:, None]
        free.mean[:] &= np.c_[self.informative]
        free.log_weight[:] &= self.informative
        free.metric[..., : self.likelihood.geometry.n_settings] = 0
        outcomes, has_ends = self.likelihood.outcomes, self.likelihood.residuals.has_ends
        free.form[0] = np.arange(free.form.shape[2]) < np.c_[[o.n_form for o in outcomes]]
        if has_ends.any():
            free.form[0, has_ends, :2] = self.free_ends[has_ends]
        noisy = np.arange(free.noise.shape[2]) < np.c_[[o.n_noise for o in outcomes]]
        free.noise[:] = noisy.any(0) if self.single_noise else noisy
        if isinstance(residuals := self.likelihood.residuals, Correlated):
            law, is_gaussian = Law._make(free.residual[0].T), residuals.is_gaussian
            free.residual[:] = np.isin(PART_OF, list(self.parts))
            law.first_drift[:] &= "drift" in self.parts
            for gaussian_only in (law.pace, law.spread, law.first_drift, law.first_noise):
                gaussian_only[:] &= is_gaussian
            free.transform[0] = is_gaussian[:, None] & ("transform" in self.parts)
            # Other geometries are straight by choice, or learn their own shape.
            may_bend = "shape" in self.parts and type(self.likelihood.geometry) is Logistic
            free.asymmetry[0, :, 0] = [may_bend and not isinstance(o, Ordinal) for o in outcomes]
            free.skew[:] = "skew" in self.parts
            free.regression[..., -N_ENTRY:] = "entry" in self.parts
        return free

    def model(self, parameters: Parameters, n_sources: int) -> Model:
        return Model(self.likelihood, parameters, self.free(parameters, n_sources))

    def _offsets(self, n_subtypes: int) -> np.ndarray:
        """Subtypes on one trajectory differ by the means of xi and the sources, as in Leaspy."""
        return (np.arange(n_subtypes) > 0) & ("trajectory" in self.share)

    def constrain(self, parameters: Parameters, n_sources: int) -> Parameters:
        """Pool what is shared, and zero what is not estimated."""
        pooled = {
            name: getattr(parameters, name).mean(0, keepdims=True)
            for name in ("noise",) * ("noise" in self.share)
            + TRAJECTORY * ("trajectory" in self.share)
        }
        parameters = parameters._replace(**pooled)
        for name, single in (("noise", self.single_noise), ("log_rate", self.shared_speed)):
            if single:
                mean = getattr(parameters, name).mean(1, keepdims=True)
                parameters = parameters._replace(**{name: mean})
        free = self.free(parameters, n_sources)
        residual = np.where(free.residual, parameters.residual, ABSENT[: free.residual.shape[2]])
        held = {"metric": parameters.metric, "residual": residual}
        return jax.tree.map(np.multiply, parameters, free)._replace(**held)


def count_parameters(free: Parameters, n_sources: int) -> int:
    """Less the shifts along the velocity, the sources' rotations, and the weights' sum."""
    gauges = len(free.shifts) * n_sources * (n_sources + 1) // 2 + int(free.log_weight[0].sum())
    return int(sum(x.sum() for x in free)) - gauges


def effective_shifts(parameters: Parameters, is_flat: bool) -> np.ndarray:
    """A flat geometry ignores their part along the velocity."""
    if not is_flat:
        return parameters.shifts
    rates = np.broadcast_to(np.exp(parameters.log_rate), parameters.shifts.shape[:2])
    return np.stack(list(map(orthogonal, parameters.shifts, rates)))


def canonical(parameters: Parameters, is_flat: bool) -> Parameters:
    """The same model, with sources by falling strength and each one's largest loading positive."""
    shifts, d = effective_shifts(parameters, is_flat), parameters.level.shape[1]
    rotation = np.linalg.svd(shifts, full_matrices=False)[2].mT
    turned = shifts @ rotation
    if turned.size:
        # Rounding must not choose between two loadings of one size.
        largest = (np.abs(turned) * (1 + 1e-6 * np.arange(d))[:, None]).argmax(1, keepdims=True)
        rotation = rotation * np.where(np.take_along_axis(turned, largest, 1) < 0, -1, 1)
    return rotate(parameters._replace(shifts=shifts), rotation)


def rotate(parameters: Parameters, rotation: np.ndarray) -> Parameters:
    """Turn the sources by (c, q, q), which changes no likelihood."""

    def turn(x: np.ndarray, kept: int) -> np.ndarray:
        return np.concatenate([x[..., :kept], x[..., kept:] @ rotation], -1)

    return parameters._replace(
        shifts=turn(parameters.shifts, 0),
        mean=turn(parameters.mean, 2),
        hazard=turn(parameters.hazard, 4),
    )
