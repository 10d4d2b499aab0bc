"""The observed information of the marginal likelihood, by Louis's identity in moving coordinates.

With f = log p(subtype, z, y), the information is -E f″ - Var f′ over each subject's posterior.
Holding z still, the two terms all but cancel, and Monte Carlo noise swamps what is left. The
identity holds as well for a z that moves with the parameters θ. Here z follows its posterior's
centre, and xi the posterior's width too, so that little is left to cancel.
"""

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

N_DRAWS = 12  # from each half of a replicate
LEAST_MEMBERSHIP = 1e-3
SUBJECTS_PER_CHUNK = 2048


class Information(NamedTuple):
    """About all subtypes, each laid out by `flatten_subtype`."""

    score: np.ndarray
    matrix: np.ndarray
    noise: np.ndarray  # positive; the scale of the matrix's Monte Carlo error in each direction


class _Moments(NamedTuple):
    """Of one subtype's moving score g and curvature, weighted by each subject's mass."""

    means: np.ndarray  # (2, n, θ) of g, from independent halves of the draws
    total: np.ndarray  # Σ E[g gᵀ + curvature]
    spread: np.ndarray  # Σ Var g


def observed_information(
    likelihood: Likelihood,
    parameters: Parameters,
    cohort: Cohort,
    shape: tuple[int, int],
    replicates: int,
) -> Information:
    subtypes, parts = resolve(likelihood, parameters), []
    size, n = len(flatten_subtype(subtypes[0])), cohort.n_subjects
    step = max(1, SUBJECTS_PER_CHUNK // replicates)
    for first in range(0, n, step):
        report(f"Measuring the information: {first / n:.0%}")
        chunk = cohort.take(np.arange(first, min(first + step, n)))
        options = {"refine": replicates > 1, "least": replicates, "keep_draws": True}
        posterior = infer(likelihood, parameters, chunk, shape, **options)  # type: ignore[arg-type]
        parts.append(_of_chunk(likelihood, subtypes, chunk, shape, posterior))
        parts = [reduce(partial(jax.tree.map, np.add), parts)]
    score, matrix, spreads, counts = parts[0]
    noise = block_diag(*(spreads / np.sqrt(2 * N_DRAWS * np.maximum(counts, 1))[:, None, None]))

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
    posterior: Posterior,
) -> tuple[np.ndarray, ...]:
    """The score and information, and by subtype Σ Var g and the number of replicates."""
    membership = posterior.membership[posterior.subject, posterior.subtype]
    used = membership > LEAST_MEMBERSHIP
    mass = used * membership * posterior.shares
    mass /= np.bincount(posterior.subject, mass)[posterior.subject]
    draws, variances = _draws(cohort, posterior)

    def run(job: tuple[int, np.ndarray, Batch]) -> _Moments:
        c, rows, batch = job
        own = draws[:, rows], variances[rows], mass[rows] * batch.present
        return _moments(likelihood, subtypes[c], batch, *own)

    jobs = []
    for c in np.unique(posterior.subtype[used]):
        rows = np.flatnonzero(used & (posterior.subtype == c))
        packed = cohort.take(posterior.subject[rows]).pack(shape, 1)
        jobs += [(c, rows[packed.slots[i]], packed.batch(i)) for i in range(packed.n_batches)]
    size = len(flatten_subtype(subtypes[0]))
    means = np.zeros((2, cohort.n_subjects, len(subtypes), size))
    totals, spreads = np.zeros((2, len(subtypes), size, size))
    for (c, rows, _), moments in zip(jobs, threads().map(run, jobs), strict=True):
        np.add.at(means, (slice(None), posterior.subject[rows], c), moments.means)
        totals[c] += moments.total
        spreads[c] += moments.spread
    first, second = means.reshape(2, cohort.n_subjects, -1)
    matrix = _symmetric(first.T @ second - block_diag(*totals))
    counts = np.bincount(posterior.subtype, used * membership, len(subtypes))
    return (first + second).sum(0) / 2, matrix, spreads, counts


def _draws(cohort: Cohort, posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """Equally likely z (2 N_DRAWS, replicates, m) from independent halves, and their variances."""
    weights, n = posterior.samples.weights, len(posterior.subject)
    halves = weights.reshape(2 * n, -1) + 1e-300
    totals = np.cumsum(halves / halves.sum(1, keepdims=True))
    # Each half's heaviest weight serves as a random start that depends on that subject alone.
    start = 1e-4 + 0.9998 * (halves.max(1, keepdims=True) * 1e4 % 1)
    chosen = np.searchsorted(
        totals, np.arange(2 * n)[:, None] + (np.arange(N_DRAWS) + start) / N_DRAWS
    )
    effects = posterior.samples.effects.reshape(weights.size, -1)[chosen.reshape(n, -1).T]
    subjects = jax.tree.map(lambda x: x[posterior.subject], cohort.subjects)
    z = effects.copy()
    z[..., 0] = np.exp(effects[..., 1]) * (subjects.centre - effects[..., 0])
    return z, z.var(0) + 1e-12


def _moments(
    likelihood: Likelihood,
    subtype: Subtype,
    batch: Batch,
    z: np.ndarray,
    variances: np.ndarray,
    mass: np.ndarray,
) -> _Moments:
    """z moves by `follow` Δθ + `widen` lever Δlog sigma_xi, where the lever is xi less its mean."""
    k, lever = len(z), z[..., 1] - z[..., 1].mean(0)
    found = differentiate(likelihood, subtype, batch, z, lever, mass)
    cross, levered = found.z_theta / k
    bends = [np.einsum("kn,knij->nij", lever**power / k, found.z_z) for power in range(3)]
    covariance = _covariance(-bends[0], variances)
    follow = covariance @ cross
    widen = covariance[:, 1] * np.exp(-2 * subtype.prior.log_sigma[1])
    at = found.by_theta.shape[-1] - len(found.law) + subtype.prior.mean.size + 1

    scores = found.by_theta.swapaxes(0, 1) + found.by_z.swapaxes(0, 1) @ follow
    scores[..., at] += (lever * (found.by_z * widen).sum(-1)).T + widen[:, 1:2]
    means = scores.reshape(len(mass), 2, k // 2, -1).mean(2).swapaxes(0, 1)
    weighted = (np.sqrt(mass / k)[:, None, None] * scores).reshape(-1, scores.shape[-1])
    squares = weighted.T @ weighted

    curvature = block_diag(*found.features, found.law) / k
    moved = mass[:, None, None] * (2 * cross + bends[0] @ follow)
    curvature += np.tensordot(follow, moved, ((0, 1), (0, 1)))
    curvature[at] += 2 * np.tensordot(mass[:, None] * widen, levered + bends[1] @ follow, 2)
    curvature[at, at] += mass @ (
        np.einsum("ni,nij,nj->n", widen, bends[2], widen) - widen[:, 1] ** 2
    )
    centres = np.sqrt(mass)[:, None] * means.mean(0)
    return _Moments(mass[:, None] * means, squares + curvature, squares - centres.T @ centres)


def _covariance(curvature: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The inverse of each mean curvature, which a few draws can leave too flat or indefinite."""
    scale = np.sqrt(variances[:, :, None] * variances[:, None])
    values, vectors = np.linalg.eigh(curvature * scale)
    return scale * (vectors / np.maximum(values, 0.25)[:, None] @ vectors.mT)


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.T) / 2
