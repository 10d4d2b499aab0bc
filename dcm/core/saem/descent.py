"""Descent of a loss whose valley is narrow and curved."""

__lazy_modules__ = ["optax"]  # other geometries need not wait for it

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

LEAPS = (1.0, 0.35, 0.0)  # shares of the Newton step, tried in turn
N_SEARCHES, N_HALVINGS = 3, 4
ENOUGH = 0.4  # of the fall that the Newton step promises


class Point(NamedTuple):
    step: Array
    value: Array
    slope: Array


def descend(
    loss: Callable[[Array], Array],
    slope: Array,
    newton: Array,
    precondition: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """The best step from zero, where the loss is 0; and whether only NaN lay ahead.

    Backtracking along a straight line would stay within the valley's width. So this leaps out of
    the valley, and returns to its floor by line searches. A point with a NaN loss is never taken.
    """
    searcher = optax.scale_by_backtracking_linesearch(
        N_HALVINGS, decrease_factor=0.3, store_grad=True
    )

    def search(leap: Array, i: Array, carry: tuple[Point, Array]) -> tuple[Point, Array]:
        (step, value, slope), is_blocked = carry
        direction = jnp.where(i == 0, leap * newton, -precondition(slope))
        update, found = searcher.update(
            direction, searcher.init(step), step, value=value, grad=slope, value_fn=loss
        )
        new = Point(step + update, found.value, found.grad)
        return _lower(new, carry[0]), is_blocked & ((i == 0) | jnp.isnan(found.value))

    def attempt(carry: tuple[Array, Point, Array]) -> tuple[Array, Point, Array]:
        k, best, _ = carry
        first = origin._replace(value=jnp.array(1e30)), jnp.array(True)  # any finite leap will do
        found, is_blocked = jax.lax.fori_loop(
            0, 1 + N_SEARCHES, partial(search, jnp.array(LEAPS)[k]), first
        )
        return k + 1, _lower(found, best), is_blocked

    def is_short(carry: tuple[Array, Point, Array]) -> Array:
        return (carry[0] < len(LEAPS)) & (carry[1].value >= ENOUGH * slope @ newton / 2)

    origin = Point(jnp.zeros_like(slope), jnp.zeros(()), slope)
    _, best, is_blocked = jax.lax.while_loop(
        is_short, attempt, (jnp.array(0), origin, jnp.array(False))
    )
    return best.step, is_blocked & (best.value == 0)


def _lower(new: Point, old: Point) -> Point:
    return jax.tree.map(partial(jnp.where, new.value < old.value), new, old)
