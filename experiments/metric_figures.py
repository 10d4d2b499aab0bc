"""The main curve and its parallels, as the metric paper draws them."""

from typing import Any

import numpy as np

import dcm

SHIFTS = (-2, -1, 1, 2)


def parallels(model: dcm.Model, times: np.ndarray) -> list[np.ndarray]:
    """Curves (t, d): the main one, then those shifted along the first source."""
    first = np.eye(model.n_sources)[0]
    return [model.trajectory(times, sources=size * first).to_numpy() for size in (0, *SHIFTS)]


def draw(axes: Any, xs: list[np.ndarray], ys: list[np.ndarray], colour: str) -> None:
    """The first curve is plain, and the last has crosses."""
    styles = ["-", *[":"] * (len(ys) - 2), ":x"]
    for x, y, style in zip(xs, ys, styles, strict=True):
        axes.plot(x, y, style, color=colour, lw=2 if style == "-" else 1, markevery=10, ms=4)
