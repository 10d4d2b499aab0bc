"""Whether a mixture's components are distinct groups, or pieces of one.

As a cohort grows, BIC finds components in any misfit. Those only tile a continuum. So two count as
distinct if there is a valley of density between them, as Hennig (2010) proposes.
"""

import numpy as np
from scipy.special import ndtri

FEWEST_MEMBERS = 10


def distances(membership: np.ndarray, n_values: np.ndarray) -> np.ndarray:
    """(c, c) in standard deviations, between two normal laws that are as hard to tell apart.

    Only the better observed half of the subjects count: few visits hide any valley.
    """
    seen = membership[n_values >= np.median(n_values)] + 1e-12
    shares = seen / seen.sum(0)
    overlap = np.minimum(shares[:, :, None], shares[:, None]).sum(0) / 2
    return -2 * ndtri(overlap.clip(max=0.5))


def has_valley(distance: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Whether two unit normal laws so far apart, mixed at these odds, have two modes."""
    root = np.sqrt(np.maximum(distance**2 - 4, 0))
    return np.abs(np.log(odds)) < distance * root / 2 - 2 * np.arcsinh(root / 2)


def separated(membership: np.ndarray, n_values: np.ndarray) -> np.ndarray:
    """(c, c) which pairs of components are distinct."""
    sizes = membership.sum(0) + 1e-9
    is_large = np.minimum.outer(sizes, sizes) >= FEWEST_MEMBERS
    return is_large & has_valley(distances(membership, n_values), sizes[:, None] / sizes)
