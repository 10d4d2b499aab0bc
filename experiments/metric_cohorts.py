"""The simulated cohorts of the metric paper, and their oracle. It uses none of dcm's inference."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import map_coordinates
from scipy.special import expit

import dcm
from experiments.metric_direct import draw_curves

# Values (..., d) at stages (...) in years and sources (..., q).
Surface = Callable[[np.ndarray, np.ndarray], np.ndarray]
T0, SIGMA_TAU, SIGMA_XI, NOISE = 70.0, 15.0, 0.5, 0.02
FIT = {
    "allow": "none",
    "ranges": (0, 1),
    "outcome": "gaussian",
    "single_noise": True,
    "quiet": True,
}
PAPER = {"geometry": "learned", "kernel": "paper", "delta": 0.2}
ENGINEERING_SEED = 99


class Cohort(NamedTuple):
    visits: pd.DataFrame
    effects: np.ndarray  # (n, 2 + q) tau, xi and the sources


def shapes(stage: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """A logistic curve from 0.15 to 0.85, and a sum of two. The source moves them apart in time."""
    u, v = stage + 4 * sources[..., 0], stage - 4 * sources[..., 0]
    steps = expit((v + 15) / 4) + expit((v - 15) / 4)
    return np.stack([0.15 + 0.7 * expit(u / 8), 0.05 + 0.45 * steps], -1)


def three_shapes(stage: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Those two, and a nearly straight curve that a second source moves."""
    third = expit((stage + 8 * sources[..., 1]) / 25)
    return np.concatenate([shapes(stage, sources), third[..., None]], -1)


def simulate(
    surface: Surface,
    seed: int,
    subjects: int = 200,
    visits: int = 2000,
    sources: int = 1,
    noise: float = NOISE,
) -> Cohort:
    """Visits span five years. The paper gives no law for ages: mid-follow-up is N(70, 5²)."""
    rng = np.random.default_rng(seed)
    effects = rng.standard_normal((subjects, 2 + sources)) * [SIGMA_TAU, SIGMA_XI, *[1] * sources]
    counts = 2 + rng.multinomial(visits - 2 * subjects, np.full(subjects, 1 / subjects))
    who = np.repeat(np.arange(subjects), counts)
    offsets = np.concatenate([np.linspace(-2.5, 2.5, count) for count in counts])
    age = rng.normal(T0, 5, subjects)[who] + offsets
    values = surface(np.exp(effects[who, 1]) * (age - T0 - effects[who, 0]), effects[who, 2:])
    table = pd.DataFrame(values + noise * rng.standard_normal(values.shape)).add_prefix("y")
    table.insert(0, "age", age)
    table.insert(0, "id", [f"S{i:05d}" for i in who])
    return Cohort(table, effects)


def oracle(surface: Surface, visits: pd.DataFrame) -> pd.DataFrame:
    """Posterior means and log-likelihoods under the truth with one source, by quadrature.

    The grid is in the stage at mid-follow-up, xi and the source. Each pass narrows it to the box
    that holds the posterior.
    """
    rows = []
    for _, own in visits.groupby("id"):
        age, values = own.age.to_numpy(), own.iloc[:, 2:].to_numpy()
        box = np.array([[-5, 5], [-2.5, 2.5], [-4.5, 4.5]])
        for sizes in ((81, 7, 19), (31, 15, 21), (31, 15, 21)):
            axes = [np.linspace(box[j, 0], box[j, 1], size) for j, size in enumerate(sizes)]
            bent, xi, source = points = np.reshape(np.meshgrid(*axes), (3, -1))
            stage = 5 * np.sinh(bent)
            tau = age.mean() - T0 - stage * np.exp(-xi)
            stages = stage[:, None] + np.exp(xi)[:, None] * (age - age.mean())
            fitted = surface(stages, np.broadcast_to(source[:, None, None], (*stages.shape, 1)))
            squares = (((fitted - values) / NOISE) ** 2).sum((1, 2))
            squares += (tau / SIGMA_TAU) ** 2 + (xi / SIGMA_XI) ** 2 + source**2
            log_density = -squares / 2 - xi + np.log(5 * np.cosh(bent))
            gaps = np.ptp(box, axis=1) / (np.array(sizes) - 1)
            kept = points[:, log_density > log_density.max() - 12]
            box = np.c_[kept.min(1) - gaps, kept.max(1) + gaps]
        total = np.logaddexp.reduce(log_density)
        scales = np.r_[SIGMA_TAU, SIGMA_XI, 1, np.full(values.size, NOISE)] * np.sqrt(2 * np.pi)
        means = np.exp(log_density - total) @ np.c_[tau, xi]
        rows.append([*means, total + np.log(gaps).sum() - np.log(scales).sum()])
    return pd.DataFrame(rows, columns=["tau", "xi", "log_likelihood"])


def engineered(iterations: int | None = None) -> Surface:
    """The Exp-parallel curves of the paper's kernel, fitted to noisy copies of `shapes`.

    They are drawn by one Exp for each point of a fine grid, and not from the fit's table.
    """
    visits = simulate(shapes, ENGINEERING_SEED, noise=0.005).visits
    fitted = dcm.fit(visits, sources=1, iterations=iterations, **PAPER, **FIT).model.fitted
    bent, sources = np.linspace(-5, 5, 501), np.linspace(-5, 5, 51)
    stages = np.repeat(5 * np.sinh(bent), len(sources)) / fitted.record.unit
    points = stages, np.tile(sources, len(bent))[:, None]
    values = draw_curves(fitted.likelihood.geometry, fitted.parameters, *points, 400)
    tables = values.T.reshape(-1, len(bent), len(sources))

    def surface(stage: np.ndarray, sources: np.ndarray) -> np.ndarray:
        at = [50 * (np.arcsinh(stage / 5) + 5), 5 * (sources[..., 0] + 5)]
        return np.stack([map_coordinates(x, at, order=1, mode="nearest") for x in tables], -1)

    return surface
