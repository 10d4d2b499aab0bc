"""The estimate's normal sampling distribution, with the gauges fixed."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import jax
import numpy as np
from jax import Array
from scipy.linalg import eigh, null_space

from dcm.core.derivatives import flatten_subtype
from dcm.core.model import Model
from dcm.core.parameters import Parameters, flatten, prior_centres, unflatten
from dcm.inference.information import observed_information
from dcm.inference.panel import Panel
from dcm.inference.posterior import resolve
from dcm.runtime.compiler import compiled

STEP = 1e-6  # of a finite difference
FEWEST_SETS, MOST_SETS, ALL_SETS = 4, 16, 32_000  # of a second measurement: each subject's, and all
# The filter makes a set ten times as dear, and some parts' parameters are always weak. So only this
# share of the standard errors must meet the tolerance.
WITH_PARTS = 0.75
LEAST_SIGNAL = 4.0  # of the information, in units of its noise's scale
PRIOR_SHARE = 1 / 32  # added to that scale, so that no direction is without one
WIDEST_DRAW = 1.0  # standard deviation of the drawn parameters, along any axis


@dataclass(frozen=True, eq=False)
class Sampling:
    """The flattened parameters vary as `root` (p, k) times k standard normal deviates."""

    parameters: Parameters
    root: np.ndarray
    vague: np.ndarray  # (k, k) the share of the deviates' precision that is not the data's
    shortfall: float  # the log-likelihood that one more Newton step would gain
    error: np.ndarray  # (k, k) a draw of the Monte Carlo error of the deviates' precision
    excess: np.ndarray  # (k, k) what the sandwich estimate adds to their covariance

    def standard_errors(self, slopes: np.ndarray) -> np.ndarray:
        """Of what has these slopes (..., k). The sandwich is noisy, so it may only widen them."""
        more = np.maximum((slopes @ self.excess * slopes).sum(-1), 0)
        return np.sqrt((slopes**2).sum(-1) + more)

    def monte_carlo_errors(self, slopes: np.ndarray) -> np.ndarray:
        """The Monte Carlo error, as a share, of the standard errors with these slopes (..., k)."""
        return np.abs((slopes @ self.error * slopes).sum(-1)) / (2 * (slopes**2).sum(-1) + 1e-20)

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


def _roughness(model: Model) -> tuple[Array, Array]:
    log_prior, metric = model.likelihood.geometry.log_prior, model.parameters.metric[0]
    return jax.grad(log_prior)(metric), jax.hessian(log_prior)(metric)


def sampling_distribution(
    model: Model,
    panel: Panel,
    shape: tuple[int, int],
    tolerance: float,
) -> Sampling:
    """The inverse of the observed information plus the priors' precision.

    The information is that about the resolved subtypes, carried to the parameters by their
    Jacobian. If its Monte Carlo error is past the `tolerance`, it is measured again with as many
    draws as that takes. A direction that stays close to its noise, or curves the wrong way, is not
    the data's. It keeps a little precision, or its error would spread to every parameter.
    """

    def resolved(moved: Parameters) -> np.ndarray:
        return np.hstack(
            [*map(flatten_subtype, resolve(model._replace(parameters=moved)).unstack())]
        )

    basis = estimable(parameters := model.parameters, model.free)
    jacobian, weak = _slopes(resolved, parameters, basis), model.hyperprior_precision
    pull, prior = weak * (flatten(prior_centres(parameters)) - flatten(parameters)), np.diag(weak)
    if parameters.metric.size:
        at = unflatten(np.arange(len(weak)), parameters).metric.ravel()
        slope, curvature = compiled(_roughness)(model)
        pull[at] += slope.ravel()
        prior[np.ix_(at, at)] -= curvature.reshape(len(at), -1)
    prior = basis.T @ prior @ basis

    def measure(n_sets: int) -> Sampling:
        gradient, *matrices = observed_information(model, panel, shape, n_sets)
        matrix, error, noise, scatter = (jacobian.T @ x @ jacobian for x in matrices)
        signal, axes = eigh(matrix, noise + PRIOR_SHARE * prior)
        scale, error = (noise @ axes * axes).sum(0), axes.T @ error @ axes
        # One entry of the error may be small by chance, but not its whole row.
        scale = np.maximum(scale, np.sqrt((error**2).mean(0)))
        floor = np.maximum(LEAST_SIGNAL * scale, np.abs(error.diagonal()))
        signal = np.where(seen := signal > floor, signal, np.maximum(floor, -signal) / LEAST_SIGNAL)
        precision = np.diag(signal) + axes.T @ prior @ axes
        gradient = ((gradient @ jacobian + pull @ basis) @ axes)[seen]
        shortfall = gradient @ np.linalg.solve(precision[seen][:, seen], gradient) / 2
        along = np.linalg.inv(np.linalg.cholesky(precision)).T
        root = basis @ axes @ along
        vague = root.T * weak @ root + along.T * (signal * ~seen) @ along
        # A model that needed parts is not exactly right either.
        excess = seen * (axes.T @ (scatter - matrix) @ axes) * seen[:, None] * bool(panel.lane)
        turned = (along.T @ x @ along for x in (error, excess))
        return Sampling(parameters, root, vague, float(shortfall), *turned)

    first = measure(1)
    worst = np.quantile(first.monte_carlo_errors(first.root), WITH_PARTS if panel.lane else 1)
    if worst <= tolerance:
        return first
    most = FEWEST_SETS if panel.lane else MOST_SETS
    wanted = min((worst / tolerance) ** 2, most, ALL_SETS / panel.n_subjects)
    return measure(max(FEWEST_SETS, int(np.ceil(wanted))))
