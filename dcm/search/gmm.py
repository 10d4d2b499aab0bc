"""Small Gaussian mixtures, to group subjects by their effects."""

import numpy as np

N_ITERATIONS = 40
N_SEEDINGS = 24
MOST_POINTS = 2000
RIDGE = 0.01


def cluster(rng: np.random.Generator, points: np.ndarray, n_groups: int) -> np.ndarray:
    """Labels for (n, m) standardised points, by EM from k-means++ seeds."""
    fitted, ridge = rng.permutation(points)[:MOST_POINTS], RIDGE * np.eye(points.shape[1])
    means, sizes, covariances = _seeds(rng, fitted, n_groups), np.ones((n_groups, 1)), 30 * ridge

    def log_shares(points: np.ndarray) -> np.ndarray:
        roots = np.linalg.cholesky(np.linalg.inv(covariances))
        log_norms = np.log(sizes) + np.c_[np.linalg.slogdet(roots)[1]]
        return log_norms - 0.5 * (((points - means[:, None]) @ roots) ** 2).sum(-1)

    for _ in range(N_ITERATIONS):
        shares, sizes, means = _share_out(log_shares(fitted), fitted)
        away = fitted - means[:, None]
        covariances = (away * shares[..., None]).mT @ away / sizes[..., None] + ridge
    return log_shares(points).argmax(0)


def cluster_alike(rng: np.random.Generator, points: np.ndarray, n_groups: int) -> np.ndarray:
    """The same for groups of one size and one covariance, from the best of many seedings.

    Where groups overlap, this parts them by their means. A free mixture often prefers a core and
    a halo.
    """
    fitted, ridge = rng.permutation(points)[:MOST_POINTS], RIDGE * np.eye(points.shape[1])
    means = np.stack([_seeds(rng, fitted, n_groups) for _ in range(N_SEEDINGS)])
    precision, squares = np.linalg.inv(30 * ridge), fitted.T @ fitted

    def log_shares(points: np.ndarray) -> np.ndarray:
        """(seedings, groups, n), less what the groups have in common."""
        slopes = means @ precision
        return slopes @ points.T - 0.5 * (slopes * means).sum(-1, keepdims=True)

    for _ in range(N_ITERATIONS):
        _, sizes, means = _share_out(log_shares(fitted), fitted)
        precision = np.linalg.inv((squares - (sizes * means).mT @ means) / len(fitted) + ridge)
    common = len(fitted) * np.linalg.slogdet(precision)[1] - (precision * squares).sum((1, 2))
    log_likelihoods = np.logaddexp.reduce(log_shares(fitted), 1).sum(1) + common / 2
    means, precision = means[log_likelihoods.argmax()], precision[log_likelihoods.argmax()]
    return log_shares(points).argmax(0)


def log_fit(points: np.ndarray, labels: np.ndarray) -> float:
    """The log-likelihood of groups that each have their own normal law, less a constant."""
    total, ridge = 0.0, RIDGE * np.eye(points.shape[1])
    for own in (points[labels == label] for label in np.unique(labels)):
        away = own - own.mean(0)
        spread = np.linalg.slogdet(away.T @ away / len(own) + ridge)[1]
        total += len(own) * (np.log(len(own) / len(points)) - spread / 2)
    return total


def _share_out(log_shares: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each group's share of each point, its size and its mean."""
    shares = np.exp(log_shares - log_shares.max(-2, keepdims=True))
    shares = shares / shares.sum(-2, keepdims=True) + 1e-9
    sizes = shares.sum(-1, keepdims=True)
    return shares, sizes, shares @ points / sizes


def _seeds(rng: np.random.Generator, points: np.ndarray, n_groups: int) -> np.ndarray:
    means = rng.choice(points)[None]
    for _ in range(n_groups - 1):
        distance = ((points[:, None] - means) ** 2).sum(-1).min(1) + 1e-12
        means = np.vstack([means, rng.choice(points, p=distance / distance.sum())])
    return means
