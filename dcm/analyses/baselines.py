"""The simple forecasts that a model has to beat. Each handles one feature, as a normal law."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import cholesky_banded
from scipy.linalg.lapack import dtbtrs
from scipy.optimize import minimize, nnls

N_KNOTS = 5  # at the ends and quartiles of the times: enough for a rise, a plateau and a fall
MOST_VALUES = 10_000  # settle the serial model's five variance parameters; more only cost time
# Searched are the three entries of the root and the drift's SD, over the noise; and the log range.
START, BOUNDS = (1.0, 0.0, 1.0, 0.75, 0.0), ((-1e4, 1e4),) * 4 + ((-3, 3),)


class Series(NamedTuple):
    """One feature's values, sorted by subject and time."""

    subject: np.ndarray  # (v,)
    times: np.ndarray  # (v,)
    values: np.ndarray  # (v,)
    covariates: np.ndarray  # (v, x)

    def take(self, rows: np.ndarray) -> "Series":
        return Series(*(x[rows] for x in self))

    @property
    def starts(self) -> np.ndarray:
        """Each subject's first row."""
        return np.flatnonzero(np.diff(self.subject, prepend=-1))

    def sample(self, size: int) -> "Series":
        """Whole subjects with about that many values, spread over their first times and values."""
        first = self.take(self.starts)
        chosen = first.subject[np.lexsort([first.values, first.times])]
        return self.take(np.isin(self.subject, chosen[:: -(-len(self.times) // size)]))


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
    """A mean in time and the covariates, with a correlated random intercept and slope.

    The linear model's mean is a line. The serial model's is a natural spline, and beside its noise
    is a drift: residuals whose correlation falls exponentially with the lag.
    """

    origin: float
    unit: float
    knots: np.ndarray  # of the spline, on the scaled clock; none for a line
    fixed: np.ndarray = np.empty(0)
    root: np.ndarray = np.eye(2)  # of the random effects' covariance, over the noise
    noise: float = 1.0  # a variance
    drift: float = 0.0  # its variance, over the noise
    reach: float = 1.0  # the lag at which the drift's correlation is 1/e

    @classmethod
    def fit(cls, train: Series, serial: bool = False) -> "MixedModel":
        """By maximum likelihood, with the fixed effects and the noise profiled out."""
        origin, unit = train.times.mean(), train.times.std() or 1.0
        knots = np.quantile(train.times, np.linspace(0, 1, N_KNOTS * serial), method="nearest")
        model, n = cls(origin, unit, (np.unique(knots) - origin) / unit), 5 if serial else 3
        profile = model._profile(train.sample(MOST_VALUES) if serial else train)
        found = minimize(lambda x: profile(x)[0], START[:n], bounds=BOUNDS[:n], tol=1e-10)
        return model._profile(train)(found.x)[1]

    def _profile(self, train: Series) -> Callable[[np.ndarray], tuple[float, "MixedModel"]]:
        """The deviance per value, and the best model, for the parameters that are searched."""
        centre = train.values.mean()
        columns = np.c_[self._design(train.times, train.covariates), train.values - centre]

        @lru_cache(maxsize=3)  # most steps of a gradient, and all for a line, leave the drift alone
        def sums(drift: float, reach: float) -> tuple[np.ndarray, np.ndarray, float]:
            white, sd = _innovations(train, columns, drift, reach)
            return _products(train, white), white.T @ white, np.log(sd).sum()

        def profile(x: np.ndarray) -> tuple[float, MixedModel]:
            model = self._replace(root=np.array([[x[0], 0], x[1:3]]))
            if len(x) > 3:
                model = model._replace(drift=x[3] ** 2, reach=self.unit * np.exp(x[4]))
            products, total, log_sd = sums(model.drift, model.reach)
            whitened, factor = _whiten(model.root, products)
            rest = total - np.tensordot(whitened, whitened, ((0, 1), (0, 1)))
            fixed = np.linalg.lstsq(rest[:-1, :-1], rest[:-1, -1])[0]
            squares = max(rest[-1, -1] - fixed @ rest[:-1, -1], 1e-12 * total[-1, -1], 1e-300)
            noise, fixed[0] = squares / len(columns), fixed[0] + centre
            log_sd += np.log(factor[:, [0, 1], [0, 1]]).sum()
            deviance = np.log(noise) + 2 * log_sd / len(columns)
            return deviance, model._replace(fixed=fixed, noise=noise)

        return profile

    def _design(self, times: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Its first two columns are those of the random effects."""
        clock, bends = (times - self.origin) / self.unit, np.empty((len(times), 0))
        if len(self.knots) > 2:
            spline = CubicSpline(self.knots, np.eye(len(self.knots))[:, 1:-1], bc_type="natural")
            inside = np.clip(clock, self.knots[0], self.knots[-1])
            bends = spline(inside) + spline(inside, 1) * (clock - inside)[:, None]
        return np.c_[np.ones(len(times)), clock, bends, covariates]

    def predict(
        self, known: Series, subject: np.ndarray, times: np.ndarray, covariates: np.ndarray
    ) -> Normal:
        """New observations, at or after each subject's known values."""
        seen, wanted = self._design(known.times, known.covariates), self._design(times, covariates)
        columns = np.c_[seen[:, :2], known.values - seen @ self.fixed]
        white, sd = _innovations(known, columns, self.drift, self.reach)

        # What the last known value says of each column's drift fades with the wait.
        has = np.isin(subject, known.subject)
        last = np.searchsorted(known.subject, subject[has], side="right") - 1
        kept = np.exp((known.times[last] - times[has]) / self.reach)
        carried, variance = np.zeros((len(times), 3)), np.full(len(times), 1.0 + self.drift)
        carried[has] = kept[:, None] * (columns - white / sd[:, None])[last]
        variance[has] += kept**2 * (1 - sd[last] ** -2 - self.drift)

        products = np.zeros((len(times), 2, 3))
        products[has] = _products(known, white)[np.searchsorted(known.starts, last, "right") - 1]
        whitened, factor = _whiten(self.root, products)
        exposed = (wanted[:, :2] - carried[:, :2]) @ self.root
        loadings = np.linalg.solve(factor, exposed[..., None])[..., 0]
        mean = wanted @ self.fixed + carried[:, 2] + (loadings * whitened[..., 2]).sum(1)
        return Normal(mean, np.sqrt(self.noise * (variance + (loadings**2).sum(1))))


def _innovations(
    series: Series, columns: np.ndarray, drift: float, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """The columns made white under drift and unit noise, and the SD of each row given those before.

    Taking from each row what persists of the one before leaves a tridiagonal covariance, so the
    cost is linear in the rows.
    """
    if not (drift and len(columns)):
        return columns, np.ones(len(columns))
    waits = np.diff(series.times, prepend=0)
    waits[series.starts] = np.inf
    kept = np.exp(-waits / reach)
    bands = [drift * (1 - kept**2) + 1 + kept**2, -np.roll(kept, -1)]
    factor = cholesky_banded(bands, lower=True)
    steps = columns - kept[:, None] * np.roll(columns, 1, axis=0)
    return dtbtrs(factor, steps, uplo="L")[0], factor[0]


def _products(series: Series, columns: np.ndarray) -> np.ndarray:
    """Each subject's sums (n, 2, p) of the first two columns times every column."""
    return np.add.reduceat(columns[:, :2, None] * columns[:, None], series.starts)


def _whiten(root: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The products where each subject's posterior is standard, and the factor of its precision."""
    factor = np.linalg.cholesky(np.eye(2) + root.T @ products[..., :2] @ root)
    return np.linalg.solve(factor, root.T @ products), factor
