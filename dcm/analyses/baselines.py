"""The simple forecasts that a model has to beat. Each handles one feature, as a normal law."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, nnls


class Series(NamedTuple):
    """One feature's values, sorted by subject and time."""

    subject: np.ndarray  # (v,)
    times: np.ndarray  # (v,)
    values: np.ndarray  # (v,)

    def take(self, rows: np.ndarray) -> "Series":
        return Series(*(x[rows] for x in self))


class Normal(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray


def last_value(train: Series, known: Series, subject: np.ndarray, times: np.ndarray) -> Normal:
    """Carry the last value forward, or the training median for a subject who has none.

    The variance grows in line with the wait, as that of the training subjects' changes does.
    """
    first = np.searchsorted(train.subject, train.subject)
    later = first < np.arange(len(first))
    waits, changes = ((x - x[first])[later] for x in (train.times, train.values))
    spread = train.values.var()
    growth = nnls(np.c_[np.ones(len(waits)), waits], changes**2)[0] if later.any() else (spread, 0)

    mean, variance = np.full(len(times), np.median(train.values)), np.full(len(times), spread)
    seen = np.isin(subject, known.subject)
    last = known.take(np.searchsorted(known.subject, subject[seen], side="right") - 1)
    mean[seen], variance[seen] = last.values, growth[0] + growth[1] * (times[seen] - last.times)
    return Normal(mean, np.sqrt(variance))


class MixedModel(NamedTuple):
    """A line in time and the covariates, with a correlated random intercept and slope."""

    origin: float
    unit: float
    covariates: np.ndarray  # (n, x) of every subject, whether fitted or not
    fixed: np.ndarray  # (2 + x,)
    root: np.ndarray  # (2, 2) of the random effects' covariance, over the noise
    noise: float  # a variance

    @classmethod
    def fit(cls, train: Series, covariates: np.ndarray) -> "MixedModel":
        """By maximum likelihood, with the fixed effects and the noise profiled out."""
        origin, unit = train.times.mean(), train.times.std() or 1.0
        model = cls(origin, unit, covariates, np.empty(0), np.eye(2), 1.0)
        centre = train.values.mean()
        columns = np.c_[model.design(train.subject, train.times), train.values - centre]
        products = model.products(train.subject, columns)[np.unique(train.subject)]
        total = columns.T @ columns

        def profile(entries: np.ndarray) -> tuple[float, MixedModel]:
            root = np.array([[entries[0], 0], entries[1:]])
            whitened, factor = _whiten(root, products)
            rest = total - np.tensordot(whitened, whitened, ((0, 1), (0, 1)))
            fixed = np.linalg.lstsq(rest[:-1, :-1], rest[:-1, -1])[0]
            squares = max(rest[-1, -1] - fixed @ rest[:-1, -1], 1e-12 * total[-1, -1])
            noise, fixed[0] = squares / len(columns), fixed[0] + centre
            deviance = np.log(noise) + 2 * np.log(factor[:, [0, 1], [0, 1]]).sum() / len(columns)
            return deviance, model._replace(fixed=fixed, root=root, noise=noise)

        found = minimize(lambda x: profile(x)[0], [1, 0, 1], bounds=[(-1e4, 1e4)] * 3, tol=1e-10)
        return profile(found.x)[1]

    def design(self, subject: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Its first two columns are those of the random effects."""
        clock = (times - self.origin) / self.unit
        return np.c_[np.ones(len(times)), clock, self.covariates[subject]]

    def products(self, subject: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each subject's sums (n, 2, p) of the first two columns times every column."""
        sums = np.zeros((len(self.covariates), 2, columns.shape[1]))
        np.add.at(sums, subject, columns[:, :2, None] * columns[:, None])
        return sums

    def predict(self, known: Series, subject: np.ndarray, times: np.ndarray) -> Normal:
        """New observations, given each subject's known values."""
        seen, wanted = self.design(known.subject, known.times), self.design(subject, times)
        columns = np.c_[seen[:, :2], known.values - seen @ self.fixed]
        whitened, factor = _whiten(self.root, self.products(known.subject, columns)[subject])
        loadings = np.linalg.solve(factor, (wanted[:, :2] @ self.root)[..., None])[..., 0]
        mean = wanted @ self.fixed + (loadings * whitened[..., 2]).sum(1)
        return Normal(mean, np.sqrt(self.noise * (1 + (loadings**2).sum(1))))


def _whiten(root: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The products where each subject's posterior is standard, and the factor of its precision."""
    factor = np.linalg.cholesky(np.eye(2) + root.T @ products[..., :2] @ root)
    return np.linalg.solve(factor, root.T @ products), factor
