"""The estimate's normal sampling distribution, with the gauges fixed."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import jax
import numpy as np
from jax import Array
from scipy.linalg import eigh, null_space

from dcm.cohort import Cohort
from dcm.compiler import program
from dcm.geometry import Geometry
from dcm.inference.derivatives import flatten_subtype
from dcm.inference.information import observed_information
from dcm.inference.posterior import resolve
from dcm.model.likelihood import Likelihood
from dcm.model.parameters import Parameters, flatten, unflatten

STEP = 1e-6
SETS_OF_DRAWS, PRECISE_SETS = (1, 4), (16,)
LEAST_SIGNAL, AMPLE_SIGNAL = 4.0, 32.0  # of the information, in units of its noise's scale
WIDEST_DRAW = 1.0


@dataclass(frozen=True, eq=False)
class Sampling:
    """The flattened parameters vary as `root` (p, k) times k standard normal deviates."""

    parameters: Parameters
    root: np.ndarray
    vague: np.ndarray  # (k, k) the share of the deviates' precision that is not the data's
    shortfall: float  # the log-likelihood that one more Newton step would gain

    def slopes(self, function: Callable[[Parameters], np.ndarray]) -> np.ndarray:
        """The derivatives (..., k) of a function by the deviates."""
        return _slopes(function, self.parameters, self.root)

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Parameters]:
        """In mirrored pairs. Where the data say little, draws stay within a curve's reach."""
        axes, lengths, _ = np.linalg.svd(self.root, full_matrices=False)
        half = rng.standard_normal(((n_draws + 1) // 2, len(lengths)))
        deviates = np.stack([half, -half], 1).reshape(-1, len(lengths))[:n_draws]
        moves = deviates * np.minimum(lengths, WIDEST_DRAW) @ axes.T
        return [unflatten(flatten(self.parameters) + move, self.parameters) for move in moves]


def _slopes(
    function: Callable[[Parameters], np.ndarray], parameters: Parameters, directions: np.ndarray
) -> np.ndarray:
    """By differences, which reuse the compiled programs and serve any geometry."""
    flat, centre = flatten(parameters), function(parameters)
    steps = STEP / np.linalg.norm(directions, axis=0)
    moved = [function(unflatten(flat + move, parameters)) for move in (directions * steps).T]
    return (np.stack(moved, -1) - centre[..., None]) / steps


def estimable(parameters: Parameters, free: Parameters) -> np.ndarray:
    """An orthonormal basis (p, k) of the free moves, less those that change no likelihood.

    A move may not shift along the velocity, turn the sources, or add to every subtype's odds.
    """
    index = unflatten(np.arange(len(is_free := flatten(free) > 0)), parameters)
    gauges = [(column, 1.0) for column in index.log_weight.T]
    for at, shifts, rate in zip(index.shifts, parameters.shifts, parameters.log_rate, strict=True):
        gauges += [(column, np.exp(rate)) for column in at.T]
        pairs = map(list, combinations(range(parameters.n_sources), 2))
        gauges += [(at[:, pair], shifts[:, pair[::-1]] * [1, -1]) for pair in pairs]
    rows = np.zeros((len(gauges), len(is_free)))
    for row, (at, values) in zip(rows, gauges, strict=True):
        row[at] = values
    return np.eye(len(is_free))[:, is_free] @ null_space(rows[:, is_free])


@program("geometry")
def _roughness(geometry: Geometry, metric: Array) -> tuple[Array, Array]:
    return jax.grad(geometry.log_prior)(metric), jax.hessian(geometry.log_prior)(metric)


def sampling_distribution(
    likelihood: Likelihood,
    parameters: Parameters,
    free: Parameters,
    cohort: Cohort,
    shape: tuple[int, int],
    precise: bool,
) -> Sampling:
    """The inverse of the observed information plus the priors' precision.

    The information is that about the resolved subtypes, carried to the parameters by their
    Jacobian. It is measured again with more draws while any direction is close to its noise;
    one that stays there counts as having no information.
    """

    def resolved(moved: Parameters) -> np.ndarray:
        return np.concatenate(list(map(flatten_subtype, resolve(likelihood, moved))))

    basis = estimable(parameters, free)
    jacobian, weak = (
        _slopes(resolved, parameters, basis),
        likelihood.hyperprior_precision(parameters),
    )
    pull, prior = -weak * flatten(parameters), np.diag(weak)
    if parameters.metric.size:
        at = unflatten(np.arange(len(weak)), parameters).metric.ravel()
        slope, curvature = _roughness(likelihood.geometry, parameters.metric[0])
        pull[at] += slope.ravel()
        prior[np.ix_(at, at)] -= curvature.reshape(len(at), -1)
    prior = basis.T @ prior @ basis

    for n_sets in PRECISE_SETS if precise else SETS_OF_DRAWS:
        found = observed_information(likelihood, parameters, cohort, shape, n_sets)
        matrix, noise = (jacobian.T @ x @ jacobian for x in (found.matrix, found.noise))
        signal, axes = eigh(matrix, noise + prior / AMPLE_SIGNAL)
        blur, known = ((x @ axes * axes).sum(0) for x in (noise, prior))
        if (np.maximum(signal, 0) + known > AMPLE_SIGNAL * blur).all():
            break
    signal *= signal > LEAST_SIGNAL * blur
    precision = np.diag(signal) + axes.T @ prior @ axes
    root = basis @ axes @ np.linalg.inv(np.linalg.cholesky(precision)).T
    score, seen = (found.score @ jacobian + pull @ basis) @ axes, signal > 0
    shortfall = score[seen] @ np.linalg.solve(precision[seen][:, seen], score[seen]) / 2
    return Sampling(parameters, root, root.T * weak @ root, float(shortfall))
