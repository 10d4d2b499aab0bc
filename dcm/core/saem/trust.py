"""A scoring step within a trust region, for information that is stored or only applied."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve
from jax.scipy.sparse.linalg import cg
from jaxtyping import Float

STEP = 0.65  # Gauss-Newton halves the curvature of variances, so a whole step would oscillate
MOST_PRODUCTS = 3000
MOST_SOLVES, NEAR_ENOUGH = 4, 1.2  # a step that is too long by less is simply shortened


class Matrix(NamedTuple):
    entries: Float[Array, "theta theta"]

    @property
    def diagonal(self) -> Array:
        return jnp.diagonal(self.entries)

    def solve(self, ridge: Array, gradient: Array) -> Array:
        return cho_solve(cho_factor(self.entries + jnp.diag(ridge)), gradient)


class Operator(NamedTuple):
    apply: Callable[[Array], Array]
    diagonal: Array  # roughly: it only sets the scales

    def solve(self, ridge: Array, gradient: Array) -> Array:
        scale = jax.lax.rsqrt(self.diagonal + ridge)

        def scaled(x: Array) -> Array:
            return scale * (self.apply(scale * x) + ridge * scale * x)

        tolerance = float(jnp.finfo(gradient.dtype).eps) ** 0.6
        return scale * cg(scaled, scale * gradient, tol=tolerance, maxiter=MOST_PRODUCTS)[0]


def trusted_step(gradient: Array, information: Matrix | Operator, longest: Array) -> Array:
    """A scoring step that changes no parameter by more than `longest`.

    A long step is solved again with a ridge, which shortens its weakly determined part alone.
    """

    def solve(carry: Any) -> Any:
        attempt, ridge, _, _ = carry
        step = STEP * information.solve(ridge / longest**2, gradient)
        shares = step / longest
        excess = jnp.maximum(1, jnp.abs(shares).max())
        longer = ridge + (excess - 1) * STEP * (gradient @ step) / (shares @ shares)
        # Rounding can leave the information just short of positive definite.
        rounding = 1e-10 * (information.diagonal * longest**2).max()
        ridge = jnp.where(jnp.isnan(excess), 100 * ridge + rounding, longer)
        return attempt + 1, ridge, excess, step / excess

    def unfinished(carry: tuple[Array, ...]) -> Array:
        return (carry[0] < MOST_SOLVES) & ~(carry[2] < NEAR_ENOUGH)

    first = jnp.zeros((), int), jnp.zeros(()), jnp.full((), jnp.inf), gradient
    return jax.lax.while_loop(unfinished, solve, first)[3]
