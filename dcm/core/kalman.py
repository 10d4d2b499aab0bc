"""A Kalman filter along each subject's visits, for each feature by itself.

A residual r, in units of the noise, is spread · (level + drift + loading · pace + noise). The
level and the pace last for life, and the drift is an Ornstein-Uhlenbeck process. The square of the
spread is inverse gamma, so a residual given the earlier ones has a Student-t law. Where only an
interval of r is known, the filter matches moments.

Visits lie in lanes, which are filtered side by side. No subject is split between two.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jaxtyping import Bool, Float

from dcm.outcomes import LOG_ROOT_TWO_PI, log_normal_tail

IS_DRIFT = np.c_[[0.0, 1, 0]]  # among the states: level, drift and pace
FEWEST_DEGREES = 3  # of freedom, with which a residual still has a variance
TYPICAL_PACE, TYPICAL_SPREAD = 0.3, 0.3  # the standard deviations that a parameter of 0 stands for


class Law(NamedTuple):
    """The logs of each feature's parameters. The first three are relative to the noise."""

    level: Float[Any, " d"]
    drift: Float[Any, " d"]
    pace: Float[Any, " d"]  # of the factor on a subject's change since entry, over TYPICAL_PACE
    spread: Float[Any, " d"]  # of the log of a subject's scale, roughly, over TYPICAL_SPREAD
    persistence: Float[Any, " d"]  # the drift's time constant
    first_drift: Float[Any, " d"]  # factors at the first visit
    first_noise: Float[Any, " d"]

    @property
    def log_scale_variance(self) -> Any:
        return TYPICAL_SPREAD**2 * np.e ** (2 * self.spread)

    @property
    def heaviness(self) -> Array:
        """One over the degrees of freedom."""
        return 1 / (FEWEST_DEGREES + 1 / (2 * self.log_scale_variance))


class Series(NamedTuple):
    """What the filter reads at each visit."""

    is_first: Bool[Any, "*v 1"]
    gap: Float[Any, "*v 1"]  # the time since the visit before
    loading: Float[Any, "*v d"]  # of the pace
    observed: Bool[Any, "*v d"]
    residual: Float[Any, "*v d"]  # or the end of its interval
    side: Float[Any, "*v d"] | None  # 0 if exact, or else the way in which the interval lies
    far_end: Float[Any, "*v d"] | None  # None if every interval is a tail


class Predictive(NamedTuple):
    """The Student-t law of a residual, given the subject's earlier ones."""

    mean: Float[Any, "*v d"]
    scale: Float[Any, "*v d"]
    heaviness: Float[Any, "*v d"]
    memory: Float[Any, "*v d"]  # its correlation with the last residual, if that was not seen

    def log_density(self, residual: Array) -> Array:
        eta, square = self.heaviness, ((residual - self.mean) / self.scale) ** 2
        constant = eta**3 / 24 - eta**5 / 20 - eta / 4 - LOG_ROOT_TWO_PI  # Stirling's series
        return constant - jnp.log(self.scale) - (1 + eta) / (2 * eta) * jnp.log1p(eta * square)

    def to_normal(self, residual: Array) -> Array:
        """The normal deviate with the same tail, by Wallace's (1959) approximation."""
        eta, t = self.heaviness, (residual - self.mean) / self.scale
        x = eta * t**2 + 1e-12
        return t * jnp.sqrt(jnp.log1p(x) / x) * (8 + eta) / (8 + 3 * eta)

    def quantile(self, share: Array) -> Array:
        eta = self.heaviness
        deviate = ndtri(share) * (8 + 3 * eta) / (8 + eta)
        x = eta * deviate**2 + 1e-12
        return self.mean + self.scale * deviate * jnp.sqrt(jnp.expm1(x) / x)


class Filtered(NamedTuple):
    predictive: Predictive
    variance: Float[Any, "v d"]  # of the residual, if the spread is 1
    surprise: Float[Any, "v d"]  # its distance from the predictive mean, or the mean of that
    weight: Float[Any, "v d"]  # 1 for an exact residual, less for an interval, 0 for none
    log_chance: Float[Any, "v d"] | None  # of an interval
    innovations: Float[Any, "v d k"] | None  # the columns, less what the filter predicts of them


def run_filter(
    law: Law,
    series: Series,
    n_lanes: int,
    shares: Array | None = None,
    columns: Array | None = None,
) -> Filtered:
    """Given `shares`, each residual is drawn as that quantile of its law, and not read.

    Any `columns` (v, d, k) go through the same gains, which whitens a Jacobian.
    """
    shape = series.residual.shape
    kept = jnp.exp(-series.gap * jnp.exp(-law.persistence))
    inputs = jax.tree.map(lambda x: jnp.broadcast_to(x, shape), (series, kept, shares))
    # One long axis of lanes and features vectorises better than two short ones.
    law = Law._make(jnp.tile(x, n_lanes) for x in law)
    eta, drift, first_noise = law.heaviness, jnp.exp(2 * law.drift), jnp.exp(2 * law.first_noise)
    log_first = jnp.stack([law.level, law.drift + law.first_drift, law.pace + np.log(TYPICAL_PACE)])
    first = np.eye(3)[..., None] * jnp.exp(2 * log_first)

    @jax.checkpoint
    def step(state: Any, inputs: Any) -> Any:
        (mean, covariance, squares, count, followed, last), ((at, kept, share), column) = (
            state,
            inputs,
        )
        decay = jnp.where(at.is_first, 0, 1 + IS_DRIFT * (kept - 1))
        renewed = IS_DRIFT[:, None] * IS_DRIFT * drift * (1 - kept**2)
        covariance = jnp.where(at.is_first, first, decay[:, None] * decay * covariance + renewed)
        mean, squares, count = decay * mean, decay[0] * squares, decay[0] * count

        def read(states: Array) -> Array:
            return states[..., 0, :] + states[..., 1, :] + at.loading * states[..., 2, :]

        cross = read(covariance)
        variance = read(cross) + jnp.where(at.is_first, first_noise, 1)
        scale = jnp.sqrt(variance * (1 + eta * squares) / (1 + eta * count))
        inverse_sd = jax.lax.rsqrt(variance)
        memory = read(decay * last) * inverse_sd
        predictive = Predictive(read(mean), scale, eta / (1 + eta * count), memory)

        surprise = (at.residual if share is None else predictive.quantile(share)) - predictive.mean
        is_exact, weight, log_chance = at.observed, 1.0 * at.observed, None
        if at.side is not None:
            is_exact &= at.side == 0
            ends = jax.tree.map(
                lambda x: at.side * predictive.to_normal(x), (at.residual, at.far_end)
            )
            log_chance, middle, narrowing = truncate(*ends)
            surprise = jnp.where(is_exact, surprise, at.side * scale * middle)
            weight *= jnp.where(is_exact, 1, narrowing)
        gain = cross / variance
        if column is not None:
            column -= read(followed := decay * followed)
            followed += weight * gain * column[:, None]
        state = (
            mean + gain * at.observed * surprise,
            covariance - weight * gain[:, None] * cross,
            squares + is_exact * surprise**2 / variance,
            count + is_exact,
            followed,
            cross * inverse_sd,
        )
        return state, Filtered(predictive, variance, surprise, weight, log_chance, column)

    def to_steps(x: Array) -> Array:
        """From (v, d, ...) to (steps, ..., lanes d)."""
        x = jnp.moveaxis(x.reshape(n_lanes, -1, *x.shape[1:]), (0, 2), (-2, -1))
        return x.reshape(*x.shape[:-2], -1)

    def to_visits(x: Array) -> Array:
        x = jnp.moveaxis(x.reshape(*x.shape[:-1], n_lanes, -1), (-2, -1), (0, 2))
        return x.reshape(-1, *x.shape[2:])

    followed = jax.tree.map(lambda x: jnp.zeros((x.shape[2], *log_first.shape)), columns)
    start = *(jnp.zeros(x.shape) for x in (log_first, first, eta, eta)), followed, 0 * log_first
    found = jax.lax.scan(step, start, jax.tree.map(to_steps, (inputs, columns)))
    return jax.tree.map(to_visits, found[1])


def truncate(low: Array, high: Array | None) -> tuple[Array, Array, Array]:
    """Of a standard normal in an interval: its log-chance, its mean, and 1 less its variance."""
    if high is None:
        log_chance = log_normal_tail(low)
        mean = jnp.exp(-(low**2) / 2 - LOG_ROOT_TWO_PI - log_chance)
        return log_chance, mean, jnp.clip(mean * (mean - low), 0, 1)
    side = jnp.where(low + high > 0, 1, -1)  # tails are accurate on the right
    ends = jnp.where(side > 0, jnp.stack([low, high]), -jnp.stack([high, low]))
    near, far = log_normal_tail(ends)
    log_chance = near + jnp.log(-jnp.expm1(jnp.minimum(far - near, -1e-12)))
    densities = jnp.exp(-(ends**2) / 2 - LOG_ROOT_TWO_PI - log_chance)
    mean = densities[0] - densities[1]
    narrowing = mean**2 + ends[1] * densities[1] - ends[0] * densities[0]
    return log_chance, side * mean, jnp.clip(narrowing, 0, 1)
