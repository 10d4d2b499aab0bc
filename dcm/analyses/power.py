"""The power of a two-arm trial that compares weighted means of one summary per subject."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

MOST_DRAWN = 500  # subjects in an arm; the sums over further ones are drawn from their normal law
GROWTH = 1.03


class Summaries(NamedTuple):
    """Of a pool of subjects. A weight of 0 stands for one who cannot be analysed."""

    value: np.ndarray
    weight: np.ndarray

    def take(self, subjects: np.ndarray) -> "Summaries":
        return Summaries(self.value[subjects], self.weight[subjects])

    @property
    def mean(self) -> float:
        return float(np.average(self.value, weights=self.weight))


def changes(values: np.ndarray, attended: np.ndarray) -> Summaries:
    """From the first visit to the last, of values (n, visits)."""
    return Summaries(values[:, -1] - values[:, 0], 1.0 * attended[:, -1])


def slopes(values: np.ndarray, attended: np.ndarray, times: np.ndarray) -> Summaries:
    """Each subject's least-squares change over the whole trial, weighted by its precision.

    The precision is that under a mixed model with random slopes, and depends only on the number
    of visits attended. Its two variances are the pool's.
    """
    counts, times = attended.sum(1), times / times[-1]

    def centred(x: np.ndarray) -> np.ndarray:
        return attended * (x - (attended * x).sum(1, keepdims=True) / counts[:, None])

    spans, residuals, used = (centred(times) ** 2).sum(1), centred(values), counts > 1
    spans = np.where(used, spans, 1)
    slope = (centred(times) * residuals).sum(1) / spans
    freedom = np.maximum(counts - 2, 0).sum()
    noise = ((residuals - slope[:, None] * centred(times)) ** 2).sum() / max(freedom, 1)
    whole = counts == counts.max()
    between = max(slope[whole].var() - noise / spans[whole][0], 0)
    weight = used / (between + noise / spans + 1e-100)
    return Summaries(slope, weight / max(weight.max(), 1e-300))


def arm_sizes(most: int) -> np.ndarray:
    steps = np.arange(np.log(3), np.log(most), np.log(GROWTH))
    return np.unique(np.r_[np.exp(steps).round().astype(int), most])


def rejections(
    rng: np.random.Generator,
    control: Summaries,
    treated: Summaries,
    sizes: np.ndarray,
    n_trials: int,
    alpha: float,
) -> Iterator[np.ndarray]:
    """At each size of an arm, the share of trials that reject with the treatment and without.

    Trials grow by drawing subjects from the pools, so that one pass serves every size.
    """
    terms = [_terms(arm, control.mean) for arm in (control, treated, control)]
    laws = [(x.mean(0), _root(np.cov(x.T))) for x in terms]
    sums = np.zeros((3, n_trials, terms[0].shape[1]))
    for size, added in zip(sizes, np.diff(sizes, prepend=0), strict=True):
        for total, pool, (mean, root) in zip(sums, terms, laws, strict=True):
            if size <= MOST_DRAWN:
                total += pool.take(rng.integers(len(pool), size=(added, n_trials)), 0).sum(0)
            else:
                total += added * mean + np.sqrt(added) * rng.standard_normal(total.shape) @ root
        yield (_p_values(sums) < alpha).mean(1)


def _terms(arm: Summaries, centre: float) -> np.ndarray:
    """What a subject adds to the sums from which an arm's mean and its variance follow."""
    x, w = arm.value - centre, arm.weight
    return np.c_[w, w * x, w**2, w**2 * x, (w * x) ** 2]


def _root(covariance: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(np.maximum(values, 0))).T


def _p_values(sums: np.ndarray) -> np.ndarray:
    """Welch's test of each later arm against the first, with sandwich variances."""
    w, wx, ww, wwx, wwxx = np.moveaxis(sums, -1, 0)
    with np.errstate(all="ignore"):  # an arm too small to test gives NaN, which never rejects
        mean, freedom = wx / w, w**2 / ww - 1
        variance = (wwxx - 2 * mean * wwx + mean**2 * ww) / (w**2 - ww)
        both, spread = variance[0] + variance[1:], variance**2 / freedom
        statistic = np.abs(mean[1:] - mean[0]) / np.sqrt(both)
        return 2 * stdtr(both**2 / (spread[0] + spread[1:]), -statistic)
