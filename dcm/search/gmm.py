"""A small Gaussian mixture, to group subjects by their effects."""

import numpy as np

N_ITERATIONS = 40
N_SEEDINGS = 4
MOST_POINTS = 2000


def cluster(
    rng: np.random.Generator, points: np.ndarray, n_groups: int, alike: bool = False
) -> np.ndarray:
    """Labels for (n, m) standardised points: the best of several runs of EM.

    Groups that are `alike` have one size and one covariance. Where groups overlap, that keeps
    them apart by their means, whereas a free mixture often prefers a core and a halo.
    """
    fitted = points[rng.permutation(len(points))[:MOST_POINTS]]
    means = np.stack([_seeds(rng, fitted, n_groups) for _ in range(N_SEEDINGS if alike else 1)])
    ridge = 0.01 * np.eye(points.shape[1])
    sizes, covariances = np.ones((*means.shape[:2], 1)), 30 * ridge

    def log_shares(points: np.ndarray) -> np.ndarray:
        """(runs, groups, n)"""
        roots = np.linalg.cholesky(np.linalg.inv(covariances))
        log_norms = np.log(sizes) * (not alike) + np.linalg.slogdet(roots)[1][..., None]
        return log_norms - 0.5 * (((points - means[:, :, None]) @ roots) ** 2).sum(-1)

    for _ in range(N_ITERATIONS):
        shares = log_shares(fitted)
        shares = np.exp(shares - shares.max(1, keepdims=True))
        shares = shares / shares.sum(1, keepdims=True) + 1e-9
        sizes = shares.sum(2, keepdims=True)
        means = shares @ fitted / sizes
        away = fitted - means[:, :, None]
        scatter = (away * shares[..., None]).mT @ away
        pooled = scatter.sum(1, keepdims=True) / len(fitted)
        covariances = ridge + (pooled if alike else scatter / sizes[..., None])
    shares = log_shares(points)
    return shares[np.logaddexp.reduce(shares, 1).sum(1).argmax()].argmax(0)


def _seeds(rng: np.random.Generator, points: np.ndarray, n_groups: int) -> np.ndarray:
    """k-means++"""
    means = rng.choice(points)[None]
    for _ in range(n_groups - 1):
        distance = ((points[:, None] - means) ** 2).sum(-1).min(1) + 1e-12
        means = np.vstack([means, rng.choice(points, p=distance / distance.sum())])
    return means
