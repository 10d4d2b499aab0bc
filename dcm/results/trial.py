"""Simulated trials of a treatment that slows the disease clock, for each way of enrolling."""

from typing import Any

import numpy as np
import pandas as pd

from dcm.errors import InputError
from dcm.inference.curves import evaluate, observe, place
from dcm.inference.power import Summaries, arm_sizes, changes, rejections, slopes
from dcm.options.protocol import MOST_SUBJECTS, Protocol
from dcm.results.fitted import Fitted
from dcm.results.screening import Pool, screen, within_bounds
from dcm.runtime.progress import note, report

FEWEST_ANALYSED = 100
AMPLE_POWER = 0.995  # where a power curve ends
SUBJECTS_PER_PIECE = 1024


def simulate_trials(fitted: Fitted, protocol: Protocol) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One row for each way of enrolling, and the power of each at every size."""
    rng = np.random.default_rng(protocol.seed)
    endpoint = [fitted.schema.names.index(name) for name in protocol.endpoint]
    pool, rows, curves = screen(rng, fitted, protocol, endpoint), [], []
    values, attended = _follow(rng, fitted, protocol, pool, endpoint)
    for name, enrolled in _strategies(pool, protocol.enrich).items():
        report(f"Simulating trials: {name}")
        needed = attended[:, enrolled, -1 if protocol.analysis == "change" else 1]
        if needed.sum(1).min() < FEWEST_ANALYSED:
            note([f"Too few simulated subjects can be analysed when enrolling {name}."])
            continue
        control, treated = _summarise(protocol, values[:, enrolled], attended[:, enrolled])
        curve = _power_curve(rng, protocol, control, treated)
        curve.insert(1, "screened", np.ceil(curve.subjects * pool.screened / enrolled.sum()))
        curve.insert(0, "enrol", name)
        curves.append(curve.astype({"screened": int}))
        completed = values[0, enrolled][attended[0, enrolled, -1]]
        rows.append(
            _chosen(curves[-1], protocol)
            | {"placebo_change": control.mean, "treated_change": treated.mean}
            | {"change_sd": _spread(control), "completers": len(completed) / enrolled.sum()}
        )
    if not rows:
        raise InputError("Almost no one stays in the trial. Use a shorter --duration.")
    return pd.DataFrame(rows), pd.concat(curves, ignore_index=True)


def _strategies(pool: Pool, share: float) -> dict[str, np.ndarray]:
    """Who is enrolled. Each rule sees the screening visits alone."""
    n, c = pool.membership.shape
    found = {"everyone eligible": np.full(n, True)}
    if share < 1:
        fastest = pool.foreseen >= np.quantile(pool.foreseen, 1 - share)
        found[f"predicted fastest {share:.0%}"] = fastest
    for j in range(c) if c > 1 else ():
        found[f"predicted subtype {j + 1}"] = pool.membership.argmax(1) == j
    return found


def _follow(
    rng: np.random.Generator, fitted: Fitted, protocol: Protocol, pool: Pool, endpoint: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's endpoint and attendance (2, n, visits), on placebo and on the treatment.

    The two share their noise, which makes the pools' difference precise. A trial uses only one.
    """
    people, n = pool.people, len(pool.start)
    schedule = np.array(protocol.schedule) / fitted.record.unit
    times = pool.start[:, None] + np.array([1, 1 - protocol.slowing])[:, None, None] * schedule
    stays = rng.random((n, 1)) <= (1 - protocol.dropout) ** (schedule / schedule[-1])
    attended = np.stack([stays, stays])
    if people.event_time is not None and fitted.record.design.terminal:
        attended[..., 1:] &= times[..., 1:] <= people.event_time[:, None]

    values = np.empty(times.shape)
    for rows in np.array_split(np.arange(n), 1 + n // SUBJECTS_PER_PIECE):
        shares = rng.uniform(1e-12, 1, (times[0, rows].size, len(fitted.schema.features)))
        for arm, own in zip(values, times, strict=True):
            points = place(people.subtype[rows, None], people.effects[rows, None], own[rows])
            seen = evaluate(observe, fitted.likelihood, fitted.subtypes, points, shares)
            arm[rows] = _endpoint(fitted, seen, endpoint).reshape(len(rows), -1)
    return values, attended


def _endpoint(fitted: Fitted, values: np.ndarray, endpoint: list[int]) -> np.ndarray:
    """One feature in its own units or their log, or the mean of several on the unit scale."""
    values, feature = (
        within_bounds(fitted, values)[:, endpoint],
        fitted.schema.features[endpoint[0]],
    )
    return values.mean(1) if len(endpoint) > 1 else feature.transform(feature.from_unit(values))


def _summarise(protocol: Protocol, values: np.ndarray, attended: np.ndarray) -> list[Summaries]:
    """The arms are pooled, as a blinded analysis would pool them to choose its weights."""
    both = np.concatenate(values), np.concatenate(attended)
    is_change = protocol.analysis == "change"
    pooled = changes(*both) if is_change else slopes(*both, np.array(protocol.schedule))
    return list(map(pooled.take, np.arange(len(pooled.value)).reshape(2, -1)))


def _spread(arm: Summaries) -> float:
    return float(np.sqrt(Summaries((arm.value - arm.mean) ** 2, arm.weight).mean))


def _power_curve(
    rng: np.random.Generator, protocol: Protocol, control: Summaries, treated: Summaries
) -> pd.DataFrame:
    asked, rows = (protocol.subjects or 6) // 2, []
    most = min(MOST_SUBJECTS, 2 * (protocol.subjects or MOST_SUBJECTS))
    sizes = np.union1d(arm_sizes(most // 2), [asked])
    rates = rejections(rng, control, treated, sizes, protocol.trials, protocol.alpha)
    for size, (power, false_positives) in zip(sizes, rates, strict=True):
        rows.append((2 * size, power, false_positives))
        if power >= AMPLE_POWER and size >= asked:
            break
    return pd.DataFrame(rows, columns=["subjects", "power", "false_positives"])


def _chosen(curve: pd.DataFrame, protocol: Protocol) -> dict[Any, Any]:
    """The size that was asked for, or else the least that has the power, or else the largest."""
    is_met = (
        curve.subjects == protocol.subjects if protocol.subjects else curve.power >= protocol.power
    )
    return curve.iloc[is_met.argmax() if is_met.any() else -1].to_dict()
