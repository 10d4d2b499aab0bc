"""The observed information of the marginal likelihood, by Louis's identity in moving coordinates.

With f = log p(subtype, z, y), the information is -E f″ - Var f′ over each subject's posterior.
Holding z still, the two terms all but cancel, and Monte Carlo noise swamps what is left. The
identity holds as well for a z that moves with the parameters θ. Here z follows its posterior's
centre, and xi the posterior's width too, so that little is left to cancel. Most of the remaining
noise is linear in f's slope in z, whose mean is zero, so that slope serves as a control variate.

Every subject has two independent halves of draws, whose disagreement measures the error.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import block_diag

from dcm.core.cohort import Cohort
from dcm.core.derivatives import Derivatives, differentiate, flatten_subtype, normalise, slopes_in_z
from dcm.core.effects import XI
from dcm.core.likelihood import Likelihood, Subtype
from dcm.core.model import Model
from dcm.inference.panel import Panel
from dcm.inference.posterior import Posterior, infer, resolve, systematic
from dcm.runtime.compiler import compiled
from dcm.runtime.progress import report
from dcm.runtime.threads import threads

SPARE_DRAWS = 6  # in each half of a set, besides two for each effect
RIDGE = 0.01  # in the regression on the control variates
UNEVEN, HARDER = 2.0, 3  # weights this much less even than the median get this many times the draws
LEAST_MEMBERSHIP = 1e-3  # of a subtype that is worth sampling
SUBJECTS_PER_CHUNK = 2048


class Information(NamedTuple):
    """About all subtypes, each laid out by `flatten_subtype`."""

    gradient: np.ndarray
    matrix: np.ndarray
    error: np.ndarray  # half the gap between the halves: a draw of the matrix's Monte Carlo error
    noise: np.ndarray  # positive; the least scale of that error in each direction
    scatter: np.ndarray  # of the subjects' gradients, which is the matrix if the model is right


class _Sets(NamedTuple):
    """Sets of equally likely draws, each of one subject in one subtype."""

    subject: np.ndarray
    subtype: np.ndarray
    mass: np.ndarray  # a subject's add up to 1
    effects: np.ndarray  # (sets, 2, draws, m) in two independent halves


class _Half(NamedTuple):
    """One half of the draws of a batch."""

    found: Derivatives
    xi_gap: np.ndarray  # (draws, n) xi less its mean in the other half
    weights: np.ndarray  # (draws, n) of the second derivatives

    def curvature_in_z(self, power: int) -> np.ndarray:
        """The mean (n, m, m) of f's curvature in z, times a power of the xi_gap."""
        return np.einsum("kn,knij->nij", self.xi_gap**power * self.weights, self.found.z_z)


class _Moments(NamedTuple):
    """Of one subtype's moving gradient g, from one half of the draws. Sums weight sets by mass."""

    means: np.ndarray  # (sets, θ) of g, times the mass
    squares: np.ndarray  # Σ E g E gᵀ
    spread: np.ndarray  # Σ Var g
    curvature: np.ndarray  # Σ E f″


def observed_information(
    model: Model,
    panel: Panel,
    shape: tuple[int, int],
    n_sets: int,
) -> Information:
    """Each subject gets at least `n_sets` sets of draws, and more if it is hard to integrate."""
    subtypes, parts = (stacked := resolve(model)).unstack(), []
    size, n = len(flatten_subtype(subtypes[0])), panel.n_subjects
    integrate = partial(infer, model, shape=shape, keep_draws=True, subtypes=stacked)
    step = max(1, SUBJECTS_PER_CHUNK // n_sets)
    for first in range(0, n, step):
        report(f"Measuring the information: {first / n:.0%}")
        chunk = panel.take(np.arange(first, min(first + step, n)))
        sets = _sample(integrate, chunk, n_sets)
        parts.append(_of_chunk(model.likelihood, subtypes, chunk, shape, sets))
        parts = [reduce(partial(jax.tree.map, np.add), parts)]
    gradient, matrix, error, products, spreads, sizes = parts[0]
    scatter = products - np.outer(gradient, gradient) / n
    n_draws = sets.effects[0, ..., 0].size * n_sets * np.maximum(sizes, 1)
    noise = block_diag(*(spreads / np.sqrt(n_draws)[:, None, None]))

    is_law = np.arange(len(gradient)) % size >= subtypes[0].rows.size + subtypes[0].noise.size
    for batch, *_ in panel.pack(shape).filled():
        curvature, slope = compiled(normalise)(subtypes, batch.subjects, batch.present)
        matrix[np.ix_(is_law, is_law)] += curvature
        gradient[is_law] -= slope
    return Information(gradient, matrix, error, noise, scatter)


def _of_chunk(
    likelihood: Likelihood,
    subtypes: list[Subtype],
    panel: Panel,
    shape: tuple[int, int],
    sets: _Sets,
) -> tuple[np.ndarray, ...]:
    """The gradient, the information, its error and Σ g gᵀ; each subtype's Σ Var g and size."""

    def run(job: tuple[int, np.ndarray, Cohort]) -> _Moments:
        c, rows, batch = job
        mass = sets.mass[rows] * batch.present
        effects = np.moveaxis(sets.effects[rows], 0, 2)
        xi_gaps = effects[..., XI] - effects[::-1, ..., XI].mean(1, keepdims=True)
        halves = [
            _half(likelihood, subtypes[c], batch, effects[h], xi_gaps[h], mass) for h in (0, 1)
        ]
        # The identity needs a motion that does not depend on the draws that it is tried at.
        found = (_moments(subtypes[c], own, other, mass) for own, other in (halves, halves[::-1]))
        return jax.tree.map(lambda *x: np.stack(x), *found)

    jobs = []
    for c in np.unique(sets.subtype):
        rows = np.flatnonzero(sets.subtype == c)
        packed = panel.take(sets.subject[rows]).pack(shape)
        jobs += [(c, rows[slots], batch) for batch, slots, _ in packed.filled()]
    size = len(flatten_subtype(subtypes[0]))
    means = np.zeros((len(subtypes), panel.n_subjects, 2, size))
    squares, spreads, curvatures = np.zeros((3, len(subtypes), 2, size, size))
    for (c, rows, _), moments in zip(jobs, threads().map(run, jobs), strict=True):
        np.add.at(means[c], sets.subject[rows], moments.means.swapaxes(0, 1))
        squares[c] += moments.squares
        spreads[c] += moments.spread
        curvatures[c] += moments.curvature
    first, second = means.transpose(2, 1, 0, 3).reshape(2, panel.n_subjects, -1)
    products = first.T @ second
    matrix = products - block_diag(*(squares + spreads + curvatures).mean(1))
    error = block_diag(*np.diff(spreads + curvatures, axis=1)[:, 0]) / 2
    sizes = np.bincount(sets.subtype, sets.mass, len(subtypes))
    symmetric = ((x + x.T) / 2 for x in (matrix, error, products))
    return (first + second).sum(0) / 2, *symmetric, spreads.mean(1), sizes


def _sample(integrate: Callable[..., Posterior], panel: Panel, n_sets: int) -> _Sets:
    """Subjects whose weights are uneven are sampled again, and harder."""
    posterior = integrate(panel, refine=n_sets > 1, least=n_sets)
    mass = posterior.membership[posterior.subject, posterior.subtype] * posterior.shares
    unevenness = np.bincount(posterior.subject, mass * (posterior.samples.weights**2).sum(1))
    sets, is_hard = _draw_sets(posterior, n_sets), unevenness > UNEVEN * np.median(unevenness)
    if not (hard := np.flatnonzero(is_hard)).size:
        return sets
    again = _draw_sets(integrate(panel.take(hard), least=HARDER * n_sets), HARDER * n_sets)
    kept, again = ~is_hard[sets.subject], again._replace(subject=hard[again.subject])
    return jax.tree.map(lambda x, y: np.concatenate([x[kept], y]), sets, again)


def _draw_sets(posterior: Posterior, least: int) -> _Sets:
    """Pool the replicates of each subject in each likely subtype, and resample them into sets."""
    membership, samples = posterior.membership, posterior.samples
    membership = membership * (membership > LEAST_MEMBERSHIP)
    rows = np.lexsort((posterior.subtype, posterior.subject))
    rows = rows[membership[posterior.subject, posterior.subtype][rows] > 0]
    keys = np.c_[posterior.subject, posterior.subtype][rows]
    cells, home = np.unique(keys, axis=0, return_inverse=True)
    n_sets = np.ceil(least * np.sqrt(membership[*cells.T])).astype(int)
    cell = np.repeat(np.arange(len(cells)), n_sets)
    turn = np.arange(len(cell)) - np.searchsorted(cell, cell)

    halves, k = [], SPARE_DRAWS + 2 * samples.effects.shape[-1]
    # In the lattice's own order the draws would not be independent, as `_balancing` takes them.
    columns = np.arange(samples.weights.shape[1]).reshape(2, -1)
    for half in np.random.default_rng(0).permutation(columns, 1):
        weights = posterior.shares[rows, None] * samples.weights[np.ix_(rows, half)] + 1e-300
        totals = np.bincount(home, weights.sum(1))
        # The last digits of a total serve as a random start that depends on that subject alone.
        start = (1e-4 + 0.9998 * (totals * 1e4 % 1))[cell]
        row, draw = systematic(weights / totals[home, None], cell, k, (turn + start) / n_sets[cell])
        halves.append(samples.effects[rows[row], half[draw]])
    subject, subtype = cells[cell].T
    mass = membership[subject, subtype] / membership.sum(1)[subject] / n_sets[cell]
    return _Sets(subject, subtype, mass, np.stack(halves, 1))


def _half(
    likelihood: Likelihood,
    subtype: Subtype,
    batch: Cohort,
    effects: np.ndarray,
    xi_gap: np.ndarray,
    mass: np.ndarray,
) -> _Half:
    weights = _balancing(compiled(slopes_in_z)(likelihood, subtype, batch, effects))
    found = compiled(differentiate)(likelihood, subtype, batch, effects, xi_gap, weights, mass)
    return _Half(found, xi_gap, weights)


def _balancing(slopes: np.ndarray) -> np.ndarray:
    """Weights (draws, n) whose mean of any term is less its regression on `slopes` (draws, n, m).

    Each draw is corrected by the regression of the others, since its own would bring a bias.
    """
    k, n, m = slopes.shape
    design = np.concatenate([np.ones((n, k, 1)), slopes.swapaxes(0, 1)], -1)
    gram = design.mT @ design
    # A slight ridge, for draws that repeat each other.
    gram[:, 1:, 1:] += RIDGE * gram[:, 1:, 1:] * (1 + np.eye(m) / 10) + 1e-9 * np.eye(m)
    fit = np.linalg.solve(gram, design.mT)
    hat, intercept = design @ fit, fit[:, 0]
    leverage = hat.diagonal(0, 1, 2)
    own = (leverage - intercept) / (1 - leverage) / k
    return (intercept + own - (hat @ own[..., None])[..., 0]).T


def _moments(subtype: Subtype, half: _Half, guide: _Half, mass: np.ndarray) -> _Moments:
    """z moves by `follow` Δθ + `widen` xi_gap Δlog sigma_xi, which the other half sets."""
    found, xi_gap, k = half.found, half.xi_gap, len(half.xi_gap)
    covariance = _covariance(-guide.curvature_in_z(0), guide.found.by_z)
    follow = covariance @ guide.found.z_theta[0]
    widen = covariance[:, XI] * np.exp(-2 * subtype.prior.log_sigma[XI])
    at = found.by_theta.shape[-1] - len(found.law) + subtype.prior.mean.size + XI

    gradients = found.by_theta.swapaxes(0, 1) + found.by_z.swapaxes(0, 1) @ follow
    stretch = xi_gap * (found.by_z * widen).sum(-1)
    gradients[..., at] += stretch.T + widen[:, XI, None]
    means, root = gradients.mean(1), np.sqrt(mass)[:, None]
    gaps = (root[..., None] * (gradients - means[:, None])).reshape(-1, gradients.shape[-1])

    (cross, by_gap), curvature = found.z_theta, block_diag(*found.features, found.law)
    moved = mass[:, None, None] * (2 * cross + half.curvature_in_z(0) @ follow)
    curvature += np.tensordot(follow, moved, ((0, 1), (0, 1)))
    curvature[at] += 2 * np.tensordot(
        mass[:, None] * widen, by_gap + half.curvature_in_z(1) @ follow, 2
    )
    # The xi_gap grows exponentially: where the prior alone sets xi, every draw then adds exactly 0.
    growth = widen[:, XI] * (half.weights * stretch).sum(0)
    curvature[at, at] += mass @ (
        np.einsum("ni,nij,nj->n", widen, half.curvature_in_z(2), widen) + growth
    )
    centres = root * means
    return _Moments(root * centres, centres.T @ centres, gaps.T @ gaps / k, curvature)


def _covariance(curvature: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The inverse of each subject's mean curvature in z, which equals its slopes' mean square.

    Poor draws can leave the curvature far too flat or indefinite. The squares then take over.
    """
    squares = np.einsum("kni,knj->nij", slopes, slopes) / len(slopes)
    ridge = 1e-6 * np.abs(curvature) + 1e-3
    root = np.linalg.inv(np.linalg.cholesky(squares + ridge * np.eye(slopes.shape[-1])))
    ratios, axes = np.linalg.eigh(root @ curvature @ root.mT)
    axes = root.mT @ axes
    return axes / np.maximum(ratios, 1 - 4 * ratios.clip(0))[:, None] @ axes.mT
