"""A small Gaussian mixture, to group subjects by their effects."""

import numpy as np

N_ITERATIONS = 40
MOST_POINTS = 5000


def cluster(rng: np.random.Generator, points: np.ndarray, n_groups: int) -> np.ndarray:
    """Labels for (n, m) standardised points, by EM from k-means++ seeds."""
    fitted = points[rng.permutation(len(points))[:MOST_POINTS]]
    means = fitted[:1]
    for _ in range(n_groups - 1):
        distance = ((fitted[:, None] - means) ** 2).sum(-1).min(1) + 1e-12
        means = np.vstack([means, rng.choice(fitted, p=distance / distance.sum())])
    ridge = 0.01 * np.eye(points.shape[1])
    sizes, covariances = np.ones(n_groups), np.stack([30 * ridge] * n_groups)

    def log_shares(points: np.ndarray) -> np.ndarray:
        roots = np.linalg.cholesky(np.linalg.inv(covariances))
        log_norms = np.log(sizes) + np.linalg.slogdet(roots)[1]
        return log_norms[:, None] - 0.5 * (((points - means[:, None]) @ roots) ** 2).sum(-1)

    for _ in range(N_ITERATIONS):
        shares = log_shares(fitted)
        shares = np.exp(shares - shares.max(0))
        shares = shares / shares.sum(0) + 1e-9
        sizes = shares.sum(1)
        means = shares @ fitted / sizes[:, None]
        away = fitted - means[:, None]
        covariances = (away * shares[..., None]).mT @ away / sizes[:, None, None] + ridge
    return log_shares(points).argmax(0)
