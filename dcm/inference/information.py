"""The observed information of the marginal likelihood, by Louis's identity in moving coordinates.

With f = log p(subtype, z, y), the information is -E f″ - Var f′ over each subject's posterior.
Holding z still, the two terms all but cancel, and Monte Carlo noise swamps what is left. The
identity holds as well for a z that moves with the parameters θ. Here z follows its posterior's
centre, and xi the posterior's width too, so that little is left to cancel.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import block_diag

from dcm.cohort import Batch, Cohort
from dcm.compiler import threads
from dcm.inference.derivatives import differentiate, flatten_subtype, normalise
from dcm.inference.posterior import Posterior, infer, resolve
from dcm.model.likelihood import Likelihood, Subtype
from dcm.model.parameters import Parameters
from dcm.progress import report

N_DRAWS = 10  # in each half of a set
UNEVEN, HARDER = 2.0, 3
LEAST_MEMBERSHIP = 1e-3
SUBJECTS_PER_CHUNK = 2048


class Information(NamedTuple):
    """About all subtypes, each laid out by `flatten_subtype`."""

    score: np.ndarray
    matrix: np.ndarray
    noise: np.ndarray  # positive; the scale of the matrix's Monte Carlo error in each direction


class _Sets(NamedTuple):
    """Sets of equally likely draws, each of one subject in one subtype."""

    subject: np.ndarray
    subtype: np.ndarray
    mass: np.ndarray  # a subject's add up to 1
    effects: np.ndarray  # (sets, 2 N_DRAWS, m); the two halves are independent


class _Moments(NamedTuple):
    """Of one subtype's moving score g and curvature, weighted by each subject's mass."""

    means: np.ndarray  # (n, 2, θ) of g, from independent halves of the draws
    total: np.ndarray  # Σ E[g gᵀ + curvature]
    spread: np.ndarray  # Σ Var g


def observed_information(
    likelihood: Likelihood,
    parameters: Parameters,
    cohort: Cohort,
    shape: tuple[int, int],
    n_sets: int,
) -> Information:
    """Each subject gets at least `n_sets` sets of draws, and more if it is hard to integrate."""
    subtypes, parts = resolve(likelihood, parameters), []
    size, n = len(flatten_subtype(subtypes[0])), cohort.n_subjects
    step = max(1, SUBJECTS_PER_CHUNK // n_sets)
    for first in range(0, n, step):
        report(f"Measuring the information: {first / n:.0%}")
        chunk = cohort.take(np.arange(first, min(first + step, n)))
        sets = _sample(
            partial(infer, likelihood, parameters, shape=shape, keep_draws=True), chunk, n_sets
        )
        parts.append(_of_chunk(likelihood, subtypes, chunk, shape, sets))
        parts = [reduce(partial(jax.tree.map, np.add), parts)]
    score, matrix, spreads, sizes = parts[0]
    noise = block_diag(
        *(spreads / np.sqrt(2 * N_DRAWS * n_sets * np.maximum(sizes, 1))[:, None, None])
    )

    is_law = np.arange(len(score)) % size >= subtypes[0].rows.size + subtypes[0].noise.size
    packed = cohort.pack(shape, 1)
    for batch in map(packed.batch, range(packed.n_batches)):
        curvature, slope = normalise(subtypes, batch.subjects, batch.present)
        matrix[np.ix_(is_law, is_law)] += curvature
        score[is_law] -= slope
    return Information(score, matrix, noise)


def _of_chunk(
    likelihood: Likelihood,
    subtypes: list[Subtype],
    cohort: Cohort,
    shape: tuple[int, int],
    sets: _Sets,
) -> tuple[np.ndarray, ...]:
    """The score and information, and by subtype Σ Var g and the number of subjects."""

    def run(job: tuple[int, np.ndarray, Batch]) -> _Moments:
        c, rows, batch = job
        mass = sets.mass[rows] * batch.present
        return _moments(likelihood, subtypes[c], batch, sets.effects[rows].swapaxes(0, 1), mass)

    jobs = []
    for c in np.unique(sets.subtype):
        rows = np.flatnonzero(sets.subtype == c)
        packed = cohort.take(sets.subject[rows]).pack(shape, 1)
        jobs += [(c, rows[packed.slots[i]], packed.batch(i)) for i in range(packed.n_batches)]
    size = len(flatten_subtype(subtypes[0]))
    means = np.zeros((len(subtypes), cohort.n_subjects, 2, size))
    totals, spreads = np.zeros((2, len(subtypes), size, size))
    for (c, rows, _), moments in zip(jobs, threads().map(run, jobs), strict=True):
        np.add.at(means[c], sets.subject[rows], moments.means)
        totals[c] += moments.total
        spreads[c] += moments.spread
    first, second = means.transpose(2, 1, 0, 3).reshape(2, cohort.n_subjects, -1)
    matrix = first.T @ second - block_diag(*totals)
    sizes = np.bincount(sets.subtype, sets.mass, len(subtypes))
    return (first + second).sum(0) / 2, (matrix + matrix.T) / 2, spreads, sizes


def _sample(integrate: Callable[..., Posterior], cohort: Cohort, n_sets: int) -> _Sets:
    """Subjects whose weights are uneven are sampled again, and harder."""
    posterior = integrate(cohort, refine=n_sets > 1, least=n_sets)
    mass = posterior.membership[posterior.subject, posterior.subtype] * posterior.shares
    unevenness = np.bincount(posterior.subject, mass * (posterior.samples.weights**2).sum(1))
    sets, is_hard = _draw_sets(posterior, n_sets), unevenness > UNEVEN * np.median(unevenness)
    if not (hard := np.flatnonzero(is_hard)).size:
        return sets
    again = _draw_sets(integrate(cohort.take(hard), least=HARDER * n_sets), HARDER * n_sets)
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

    halves = []
    for half, weights in enumerate(np.split(samples.weights[rows], 2, 1)):
        weights = posterior.shares[rows, None] * weights + 1e-300
        totals = np.bincount(home, weights.sum(1))
        # The last digits of a total serve as a random start that depends on that subject alone.
        start = (1e-4 + 0.9998 * (totals * 1e4 % 1))[cell]
        wanted = cell + (np.arange(N_DRAWS)[:, None] + (turn + start) / n_sets[cell]) / N_DRAWS
        row, draw = np.divmod(
            np.searchsorted(np.cumsum(weights / totals[home, None]), wanted), weights.shape[1]
        )
        halves.append(samples.effects[rows[row], half * weights.shape[1] + draw])
    subject, subtype = cells[cell].T
    mass = membership[subject, subtype] / membership.sum(1)[subject] / n_sets[cell]
    return _Sets(subject, subtype, mass, np.concatenate(halves).swapaxes(0, 1))


def _moments(
    likelihood: Likelihood, subtype: Subtype, batch: Batch, effects: np.ndarray, mass: np.ndarray
) -> _Moments:
    """z moves by `follow` Δθ + `widen` lever Δlog sigma_xi, where the lever is xi less its mean."""
    k, lever = len(effects), effects[..., 1] - effects[..., 1].mean(0)
    found = differentiate(likelihood, subtype, batch, effects, lever, mass)
    cross, levered = found.z_theta / k
    bends = [np.einsum("kn,knij->nij", lever**power / k, found.z_z) for power in range(3)]
    covariance = _covariance(-bends[0], found.by_z)
    follow = covariance @ cross
    widen = covariance[:, 1] * np.exp(-2 * subtype.prior.log_sigma[1])
    at = found.by_theta.shape[-1] - len(found.law) + subtype.prior.mean.size + 1

    scores = found.by_theta.swapaxes(0, 1) + found.by_z.swapaxes(0, 1) @ follow
    scores[..., at] += (lever * (found.by_z * widen).sum(-1)).T + widen[:, 1:2]
    means = scores.reshape(len(mass), 2, k // 2, -1).mean(2)
    weighted = (np.sqrt(mass / k)[:, None, None] * scores).reshape(-1, scores.shape[-1])
    squares = weighted.T @ weighted

    curvature = block_diag(*found.features, found.law) / k
    moved = mass[:, None, None] * (2 * cross + bends[0] @ follow)
    curvature += np.tensordot(follow, moved, ((0, 1), (0, 1)))
    curvature[at] += 2 * np.tensordot(mass[:, None] * widen, levered + bends[1] @ follow, 2)
    curvature[at, at] += mass @ (
        np.einsum("ni,nij,nj->n", widen, bends[2], widen) - widen[:, 1] ** 2
    )
    centres = np.sqrt(mass)[:, None] * means.mean(1)
    return _Moments(mass[:, None, None] * means, squares + curvature, squares - centres.T @ centres)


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
