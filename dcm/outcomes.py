"""How a curve is observed. Every method acts elementwise on arrays whose last axis is features."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc, ndtr, ndtri

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
FAR = 1e3  # a deviate or a logit that stands for infinity
LOGITS_PER_RANGE, LOGITS_PER_DEVIATE = 4.0, 1.7  # at mid-range


class Cells(NamedTuple):
    """What was measured."""

    value: Array  # on the unit scale
    side: Array | None  # +1 or -1 where the true value is only known to lie above or below


class Course(NamedTuple):
    """Where a subject's curves are at some visits, and each feature's own parameters."""

    score: Array  # in the geometry's chart: unbounded
    progress: Array  # from 0 to 1
    form: Array  # (r, d) asymptotes or thresholds
    noise: Array  # (s, d) log of the noise, then its growth
    shift: Array | None = None  # (v, d) on the unit scale, from covariates and the time since entry
    offset: Array | None = None  # the part of that shift which is made outside a transform


class Deviates(NamedTuple):
    """The standard normal deviates that give some cells: one each, or an interval."""

    value: Array  # or one end of the interval
    side: Array  # 0 for one deviate, or else the way in which the interval lies from that end
    far_end: Array
    log_slope: Array  # of one deviate, by the cell's value


@dataclass(frozen=True)
class Outcome(ABC):
    name: ClassVar[str]

    @property
    def n_form(self) -> int:
        """How many rows of `Course.form` it reads."""
        return 0

    @property
    def n_noise(self) -> int:
        return 0

    @abstractmethod
    def log_prob(self, cells: Cells, course: Course) -> Array: ...

    @abstractmethod
    def locate(self, course: Course) -> Array:
        """Where the distribution is, such as its mean."""

    def coordinates(self, cells: Cells, course: Course) -> Array:
        """What the cells inform. Several stack on a leading axis."""
        return self.locate(course)

    @abstractmethod
    def information(self, cells: Cells, course: Course) -> Array:
        """The Fisher information about each of the `coordinates`."""

    @abstractmethod
    def quantile(self, share: Array, course: Course) -> Array:
        """On the unit scale. Uniform shares give a sample."""

    def typical(self, course: Course) -> Array:
        """The noise-free curve."""
        return self.quantile(jnp.array(0.5), course)

    def log_spread(self, course: Course) -> Array:
        """The log of the noise's scale."""
        return jnp.zeros_like(course.score)


@dataclass(frozen=True)
class Gaussian(Outcome):
    """Additive noise around a curve that runs from 0 to 1, or between estimated asymptotes."""

    name = "gaussian"
    free_ends: bool = False
    growing: bool = False  # the noise changes linearly with the mean, from 0 to 1
    censored: bool = False

    @property
    def n_form(self) -> int:
        return 2 * self.free_ends

    @property
    def n_noise(self) -> int:
        return 1 + self.growing

    def locate(self, course: Course) -> Array:
        mean = course.progress
        if self.free_ends:
            mean = course.form[0] + (1 + course.form[1] - course.form[0]) * mean
        return mean if course.shift is None else mean + course.shift

    def typical(self, course: Course) -> Array:
        return self.locate(course)

    def log_spread(self, course: Course) -> Array:
        if not self.growing:
            return course.noise[0]
        late, growth = jnp.clip(self.locate(course), 0, 1), jnp.exp(course.noise[1])
        return course.noise[0] + jnp.log((1 - late) / growth + late * growth)

    def residual(self, cells: Cells, course: Course) -> Array:
        return (cells.value - self.locate(course)) * jnp.exp(-self.log_spread(course))

    def log_prob(self, cells: Cells, course: Course) -> Array:
        residual = self.residual(cells, course)
        exact = self.log_density(residual) - self.log_spread(course)
        if not self.censored or cells.side is None:
            return exact
        return jnp.where(cells.side == 0, exact, self.log_tail(cells.side * residual))

    def information(self, cells: Cells, course: Course) -> Array:
        residual = self.residual(cells, course)
        weight = self.weight(residual)
        if self.censored and cells.side is not None:
            # Close to the curvature of the tail's log: nothing is learnt far inside the tail.
            inside = jax.nn.sigmoid(1.3 * cells.side * residual + 0.55)
            weight *= jnp.where(cells.side == 0, 1, inside)
        return weight * jnp.exp(-2 * self.log_spread(course))

    def quantile(self, share: Array, course: Course) -> Array:
        return self.locate(course) + jnp.exp(self.log_spread(course)) * self.deviate(share)

    def to_normal(self, cells: Cells, course: Course) -> Deviates:
        deviate, log_slope = self.normalise(self.residual(cells, course))
        zero = jnp.zeros(cells.value.shape)
        side = zero + (cells.side if self.censored and cells.side is not None else 0)
        return Deviates(
            deviate, side, deviate + side * FAR, zero + log_slope - self.log_spread(course)
        )

    def from_normal(self, deviate: Array, course: Course) -> Array:
        return self.locate(course) + self.normal_unit(course) * deviate

    def normal_unit(self, course: Course) -> Array:
        """About how far the location is from a value whose deviate is 1."""
        return jnp.broadcast_to(jnp.exp(self.log_spread(course)), course.score.shape)

    def normalise(self, residual: Array) -> tuple[Array, Array | float]:
        return residual, 0.0

    def log_density(self, residual: Array) -> Array:
        return -0.5 * residual**2 - LOG_ROOT_TWO_PI

    def log_tail(self, residual: Array) -> Array:
        return log_normal_tail(residual)

    def weight(self, residual: Array) -> Array | float:
        return 1.0

    def deviate(self, share: Array) -> Array:
        return ndtri(share)


def log_normal_tail(x: Array) -> Array:
    """log P(X > x), with one logarithm where `log_ndtr` takes three."""
    near, far = jnp.minimum(x, 12), jnp.maximum(x, 12)
    mills = (1 - (1 - 3 / far**2) / far**2) / (far * math.sqrt(2 * math.pi))
    factor = jnp.where(x < 12, erfc(near / math.sqrt(2)) / 2, mills)
    return jnp.log(factor) - jnp.where(x < 12, 0, far**2 / 2)


@dataclass(frozen=True)
class Student(Gaussian):
    """Student's t with four degrees of freedom, whose tail and quantiles have closed forms."""

    name = "student"

    def normalise(self, residual: Array) -> tuple[Array, Array]:
        deviate = _mirrored(lambda x: jnp.exp(self.log_tail(x)), residual)
        return deviate, self.log_density(residual) - super().log_density(deviate)

    def from_normal(self, deviate: Array, course: Course) -> Array:
        tail = self.deviate(ndtr(-jnp.abs(deviate)))
        return super().from_normal(-jnp.sign(deviate) * tail, course)

    def log_density(self, residual: Array) -> Array:
        return math.log(3 / 8) - 2.5 * jnp.log(1 + residual**2 / 4)

    def log_tail(self, residual: Array) -> Array:
        root = jnp.sqrt(4 + residual**2)
        beyond = jnp.where(residual > 0, 4 / (root + jnp.abs(residual)), root - residual) / root
        return jnp.log(beyond**2 * (3 - beyond) / 4)

    def weight(self, residual: Array) -> Array:
        return 4 / (4 + residual**2)

    def deviate(self, share: Array) -> Array:
        root = jnp.sqrt(4 * share * (1 - share))
        square = jnp.maximum(jnp.cos(jnp.arccos(root) / 3) / root - 1, 0)
        return 2 * jnp.sign(share - 0.5) * jnp.sqrt(square)


@dataclass(frozen=True)
class Ordinal(Outcome):
    """Cumulative logits of the score, with thresholds centred on 0. Binary has two levels."""

    name = "ordinal"
    n_levels: int = 2

    @property
    def n_form(self) -> int:
        return self.n_levels - 2

    def thresholds(self, course: Course) -> Array:
        """(levels - 1, d), from the logs of their gaps."""
        edges = jnp.cumsum(jnp.pad(jnp.exp(course.form[: self.n_form]), ((1, 0), (0, 0))), 0)
        return edges - edges[-1] / 2

    def _level(self, cells: Cells) -> Array:
        return jnp.round(cells.value * (self.n_levels - 1)).astype(int)

    def _edges(self, level: Array, course: Course) -> tuple[Array, Array]:
        edges = jnp.pad(self.thresholds(course), ((1, 1), (0, 0)), constant_values=((-FAR, FAR),))
        feature = np.arange(edges.shape[1])
        return edges[level, feature], edges[level + 1, feature]

    def _margins(self, level: Array, course: Course) -> list[Array]:
        """How far the score is inside each of a level's thresholds, and then their gap."""
        if self.n_levels == 2:
            return [(2 * level - 1) * self.locate(course)]
        low, high = self._edges(level, course)
        return [self.locate(course) - low, high - self.locate(course), high - low]

    def _log_level(self, level: Array, course: Course) -> Array:
        margins = self._margins(level, course)
        return _log_sigmoids(margins[:2]) + sum(jnp.log(-jnp.expm1(-gap)) for gap in margins[2:])

    def log_prob(self, cells: Cells, course: Course) -> Array:
        return self._log_level(self._level(cells), course)

    def log_levels(self, course: Course) -> Array:
        """(levels, v, d)"""
        return self._log_level(jnp.arange(self.n_levels)[:, None, None], course)

    def locate(self, course: Course) -> Array:
        return (
            course.score if course.shift is None else course.score + LOGITS_PER_RANGE * course.shift
        )

    def normal_edges(self, course: Course) -> Array:
        """The normal deviates (levels + 1, v, d) that part the levels."""
        inner = _logit_to_normal(self.thresholds(course)[:, None] - self.locate(course))
        return jnp.pad(inner, ((1, 1), (0, 0), (0, 0)), constant_values=((-FAR, FAR),))

    def to_normal(self, cells: Cells, course: Course) -> Deviates:
        level = self._level(cells)
        low, high = (x - self.locate(course) for x in self._edges(level, course))
        low = jnp.where(level > 0, _logit_to_normal(low), -FAR)
        high = jnp.where(level < self.n_levels - 1, _logit_to_normal(high), FAR)
        return Deviates(low, jnp.ones(low.shape), high, jnp.zeros(low.shape))

    def from_normal(self, deviate: Array, course: Course) -> Array:
        return (deviate > self.normal_edges(course)[1:-1]).mean(0, dtype=deviate.dtype)

    def normal_unit(self, course: Course) -> Array:
        return jnp.full_like(course.score, LOGITS_PER_DEVIATE)

    def coordinates(self, cells: Cells, course: Course) -> Array:
        return jnp.stack(self._margins(self._level(cells), course))

    def information(self, cells: Cells, course: Course) -> Array:
        """The log-probability is a concave term for each margin, so this is its exact curvature."""
        odds = jnp.exp(-jnp.abs(self.coordinates(cells, course)))
        return odds / (1 + np.array([1, 1, -1])[: len(odds), None, None] * odds) ** 2

    def quantile(self, share: Array, course: Course) -> Array:
        latent = self.locate(course) + jnp.log(share / (1 - share))
        return (latent > self.thresholds(course)[:, None]).mean(0, dtype=latent.dtype)

    def typical(self, course: Course) -> Array:
        """The mean level."""
        return jax.nn.sigmoid(self.locate(course) - self.thresholds(course)[:, None]).mean(0)


def _logit_to_normal(logit: Array) -> Array:
    return _mirrored(lambda x: jax.nn.sigmoid(-jnp.minimum(x, 60)), logit)


def _mirrored(tail: Callable[[Array], Array], x: Array) -> Array:
    """The normal deviate of a symmetric law's x, from its upper tail, which keeps its digits."""
    sign = jnp.where(x < 0, -1, 1)
    return -sign * ndtri(tail(sign * x))


def _log_sigmoids(terms: list[Array]) -> Array:
    """The sum of their `log_sigmoid`, at a third of the cost."""
    odds = [jnp.exp(jnp.where(x < 0, x, -x)) for x in terms]
    return sum(jnp.where(x < 0, x, 0) for x in terms) - jnp.log(math.prod(1 + x for x in odds))
