"""dcm's default forecasts on real cohorts, beside four peers.

The peers share no code with dcm, so that a fault in its own baselines cannot flatter it.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from sklearn.ensemble import HistGradientBoostingRegressor

import dcm
from experiments.output import in_processes, study

UNSEEN = ("armd", "colorectal", "lung_transplant", "ms_dti", "prothro", "scleroderma")
SMALL = "btheb"  # for --quick
FOLDS, CUTS, MOST_VISITS, Z95 = 3, (2, 4), 20, 1.959964
KEYS, TOLD = ["id", "time", "feature"], ["median", "lower", "upper"]


class Task(NamedTuple):
    """Tables of id, time and the features. A held-out subject has one id for each cut."""

    train: pd.DataFrame
    known: pd.DataFrame
    asked: pd.DataFrame  # id and time only
    features: list[str]
    ranges: dict[str, tuple[float, float]]


Method = Callable[[Task], pd.DataFrame]  # gives KEYS and TOLD


def tasks(visits: pd.DataFrame, spec: dict, seed: int) -> Iterator[tuple[Task, pd.DataFrame]]:
    """Each fold's task, and the values that followed."""
    features, logged = spec["features"], spec.get("log") or []
    visits = visits[["id", "time", *features]].dropna(subset="time")
    visits = visits.dropna(how="all", subset=features).drop_duplicates(["id", "time"])
    visits = visits.astype({"id": str, "time": float}).sort_values(["id", "time"])
    visits = visits.groupby("id").head(MOST_VISITS).copy()
    visits[logged] = np.log(visits[logged].where(visits[logged] > 0))
    ranges = {f: tuple(r) for f, r in (spec.get("ranges") or {}).items() if f not in logged}
    ids = np.random.default_rng(seed).permutation(visits.id.unique())
    for fold in range(FOLDS):
        is_held = visits.id.isin(ids[fold::FOLDS])
        held, known, later = visits[is_held], [], []
        rank, count = held.groupby("id").cumcount(), held.groupby("id").id.transform("size")
        for cut in CUTS:
            copy = held.assign(id=held.id + f"_{cut}", subject=held.id)
            known.append(copy[(rank < cut) & (count > cut)].drop(columns="subject"))
            later.append(copy[rank >= cut])
        past, future = pd.concat(known), pd.concat(later)
        seen = future.melt(["subject", "id", "time"], var_name="feature").dropna()
        measured = past.melt("id", features, "feature").dropna()[["id", "feature"]]
        task = Task(visits[~is_held], past, future[["id", "time"]], features, ranges)
        yield task, seen.merge(measured.drop_duplicates())


def dcm_default(task: Task, **options: Any) -> pd.DataFrame:
    real: dict[str, Any] = {"keep_extremes": task.features}
    fit = dcm.fit(
        task.train, features=task.features, ranges=task.ranges, quiet=True, **real, **options
    )
    return fit.model.predict(task.known, at=task.asked, **real)


def last_value(task: Task) -> pd.DataFrame:
    last = task.known.drop(columns="time").groupby("id").last().reset_index()
    told = task.asked.merge(last).melt(["id", "time"], var_name="feature", value_name="median")
    return told.assign(lower=np.nan, upper=np.nan)


def padded(visits: pd.DataFrame, *columns: str) -> list[np.ndarray]:
    """Each column as (subjects, visits), with NaN where there is no visit."""
    wide = visits.assign(rank=visits.groupby("id").cumcount()).set_index(["id", "rank"])
    return [wide[column].unstack().to_numpy(float) for column in columns]


def mixed_model(task: Task, serial: bool) -> pd.DataFrame:
    """One feature at a time, by maximum likelihood, with a random intercept and slope.

    `serial` adds a spline for the mean, and exponentially correlated residuals beside the noise:
    nlme's `corExp(nugget = TRUE)`, or lcmm's `cor = AR`.
    """
    rows = pd.concat([task.known, task.asked.assign(is_asked=True)], ignore_index=True)
    rows = rows.sort_values(["id", "time"], kind="stable")
    told = [_one_feature(task.train.dropna(subset=f), rows, f, serial) for f in task.features]
    return pd.concat(told)


def _one_feature(train: pd.DataFrame, rows: pd.DataFrame, f: str, serial: bool) -> pd.DataFrame:
    centre, spread = train[["time", f]].mean(), train[["time", f]].std()
    shares = np.linspace(0, 1, 5 if serial else 2)
    knots = np.unique((train.time.quantile(shares, "nearest") - centre.time) / spread.time)
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

    def arrays(table: pd.DataFrame) -> tuple[np.ndarray, ...]:
        t, y = ((padded(table, c)[0] - centre[c]) / spread[c] for c in ("time", f))
        t, inside = np.nan_to_num(t), np.clip(np.nan_to_num(t), knots[0], knots[-1])
        basis = spline(inside) + spline(inside, 1) * (t - inside)[..., None]
        return t, np.nan_to_num(y), ~np.isnan(y), basis

    def covariance(x: np.ndarray, t: np.ndarray) -> np.ndarray:
        effects = np.stack([x[0] + x[1] * t, x[2] * t], -1)
        lag = np.abs(t[:, :, None] - t[:, None])
        drift = serial * x[4] ** 2 * np.exp(-lag * np.exp(-x[5]))
        return effects @ effects.mT + drift + (x[3] ** 2 + 1e-6) * np.eye(t.shape[1])

    def masked(matrix: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return np.where(seen[:, :, None] & seen[:, None], matrix, np.eye(seen.shape[1]))

    t, y, seen, basis = arrays(train)
    both = np.concatenate([basis, y[..., None]], -1) * seen[..., None]

    def profile(x: np.ndarray) -> tuple[float, np.ndarray]:
        root = np.linalg.cholesky(masked(covariance(x, t), seen))
        white = np.linalg.solve(root, both).reshape(-1, both.shape[-1])
        mean = np.linalg.lstsq(white[:, :-1], white[:, -1])[0]
        squares = np.sum((white[:, -1] - white[:, :-1] @ mean) ** 2)
        return (0.5 * squares + np.log(np.diagonal(root, 0, 1, 2)).sum()) / len(t), mean

    bounds = [(-20, 20)] * 5 + [(-3, 3)]
    start = np.array([0.6, 0.05, 0.2, 0.4, 0.3, 0.0])
    x = minimize(lambda x: profile(x)[0], start, bounds=bounds, options={"ftol": 1e-6}).x
    mean = profile(x)[1]

    t, y, seen, basis = arrays(rows)
    full = covariance(x, t)
    gain = np.linalg.solve(masked(full, seen), full * seen[..., None])
    median = basis @ mean + np.einsum("nvw,nv->nw", gain, (y - basis @ mean) * seen)
    variance = np.diagonal(full, 0, 1, 2) - np.einsum("nvw,nvw->nw", gain, full)
    exists = ~np.isnan(padded(rows, "time")[0])
    median = centre[f] + spread[f] * median[exists]
    half = Z95 * spread[f] * np.sqrt(np.abs(variance[exists]))
    told = rows.assign(feature=f, median=median, lower=median - half, upper=median + half)
    return told[told.is_asked.notna()][KEYS + TOLD]


def boosting(task: Task) -> pd.DataFrame:
    """Quantile boosting of the change from the last value, on summaries of every feature."""

    def histories(visits: pd.DataFrame) -> pd.DataFrame:
        """For each visit, what is known by then."""
        groups, f = visits.groupby("id"), task.features
        last = groups[f].ffill()
        mean = visits[f].fillna(0).groupby(visits.id).cumsum()
        mean /= visits[f].notna().groupby(visits.id).cumsum()
        elapsed = visits.time - groups.time.transform("first")
        slope = (last - groups[f].transform("first")).div(elapsed.where(elapsed > 0), axis=0)
        parts = {"last": last, "mean": mean, "above": last - mean, "slope": slope}
        table = pd.concat([x.add_prefix(f"{name} ") for name, x in parts.items()], axis=1)
        return table.assign(id=visits.id, now=visits.time, rank=groups.cumcount())

    pairs = histories(task.train).merge(task.train).query("time > now and rank <= 5")
    known = task.known.reset_index(drop=True)
    asked = histories(known).groupby("id").tail(1).merge(task.asked)

    def inputs(table: pd.DataFrame) -> pd.DataFrame:
        columns = asked.columns.drop("id")
        return table[columns].assign(horizon=table.time - table.now)

    told = []
    for f in task.features:
        usable = pairs.dropna(subset=[f, f"last {f}"])
        usable = usable.sample(min(len(usable), 12_000), random_state=0)
        change, quantiles = usable[f] - usable[f"last {f}"], {}
        for name, share in zip(TOLD, (0.5, 0.025, 0.975), strict=True):
            model = HistGradientBoostingRegressor(
                loss="quantile", quantile=share, learning_rate=0.06, max_depth=3,
                min_samples_leaf=30, max_bins=63, early_stopping=False,
            )  # fmt: skip
            model.fit(inputs(usable), change)
            quantiles[name] = asked[f"last {f}"] + model.predict(inputs(asked))
        told.append(asked[["id", "time"]].assign(feature=f, **quantiles))
    return pd.concat(told)


PEERS: dict[str, Method] = {
    "last value": last_value,
    "linear mixed": partial(mixed_model, serial=False),
    "serial mixed": partial(mixed_model, serial=True),
    "boosting": boosting,
}


def forecast(
    method: Method, visits: pd.DataFrame, spec: dict, seed: int, n_folds: int
) -> pd.DataFrame:
    """The method's forecasts beside the values. Every method's are cut to the declared ranges."""
    folds = []
    for task, seen in islice(tasks(visits, spec, seed), n_folds):
        told = method(task)[KEYS + TOLD].astype({"id": str}).round({"time": 6})
        both = seen.round({"time": 6}).merge(told, on=KEYS, how="left")
        for f, ends in task.ranges.items():
            both.loc[both.feature == f, TOLD] = both[TOLD].clip(min(ends), max(ends))
        folds.append(both)
    return pd.concat(folds, ignore_index=True)


def scores(told: pd.DataFrame) -> pd.DataFrame:
    """By feature: absolute error of the median; the 95% interval's score, and its coverage."""
    outside = (told.lower - told.value).clip(lower=0) + (told.value - told.upper).clip(lower=0)
    each = {
        "error": (told.value - told["median"]).abs().fillna(np.inf),
        "interval": told.upper - told.lower + 40 * outside,
        "coverage": (outside <= 1e-9).where(outside.notna()).astype(float),
    }
    return pd.DataFrame(each).groupby(told.feature).mean()


def ratios(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """One method's scores over each peer's, and over the best peer's, by cohort and feature."""
    own, peers = table.loc[name], table.loc[list(PEERS)]
    best = peers.groupby(level=[1, 2]).min()
    result = {f"vs {peer}": own.error / table.loc[peer].error for peer in PEERS}
    result |= {"vs best": own.error / best.error, "interval": own.interval / best.interval}
    return pd.DataFrame(result).assign(coverage=own.coverage)


def overall(by_feature: pd.DataFrame) -> pd.Series:
    """Geometric means in which each cohort counts once."""
    return np.exp(np.log(by_feature).groupby(level=0).mean().mean())


def score_cohort(
    cohort: str, folder: Path, own: Method, seed: int, keep: Path | None, n_folds: int = FOLDS
) -> dict[tuple[str, str], pd.DataFrame]:
    """Scores by method and cohort."""
    visits, spec, table = pd.read_csv(folder / f"{cohort}.csv"), manifest(folder)[cohort], {}
    for name, method in (PEERS | {"dcm": own}).items():
        is_kept = name in PEERS and n_folds == FOLDS
        saved = keep / f"{cohort} {name} {seed}.csv" if keep and is_kept else None
        if saved and saved.exists():
            told = pd.read_csv(saved)
        else:
            told = forecast(method, visits, spec, seed, n_folds)
            if saved:
                saved.parent.mkdir(parents=True, exist_ok=True)
                told.to_csv(saved, index=False)
        table[name, cohort] = scores(told)
    return table


def manifest(folder: Path) -> dict[str, dict]:
    return json.loads((folder / "manifest.json").read_text())


def by_group(by_feature: pd.DataFrame) -> pd.DataFrame:
    unseen = by_feature.index.isin(UNSEEN, level=0)
    groups = {"all": by_feature, "seen": by_feature[~unseen], "unseen": by_feature[unseen]}
    return pd.DataFrame(
        {
            "cohorts": name,
            "n": len(own.index.unique(0)),
            **overall(own).to_dict(),
            "worst vs best": own["vs best"].max(),
            "least coverage": own.coverage.min(),
        }
        for name, own in groups.items()
        if len(own)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="*", help="default: all")
    parser.add_argument("--seed", type=int, default=0, help="of the folds")
    parser.add_argument("--keep", type=Path, help="save the peers' forecasts here, and reuse them")
    parser.add_argument("--jobs", type=int, default=1, help="cohorts to run at once")
    parser.add_argument("--geometry", help="of dcm's fits")
    run = study(__file__, parser)
    given, folder = run.arguments, run.shared / "cohorts"
    if not folder.is_dir():
        print(f"This study needs the public cohorts in {folder}.")
        return
    names = given.cohorts or ([SMALL] if run.quick else list(manifest(folder)))
    if set(names) - set(manifest(folder)):
        parser.error(f"the cohorts are {', '.join(manifest(folder))}")
    if given.jobs < 1:
        parser.error("--jobs is at least 1")
    options = {"geometry": given.geometry} if given.geometry else {}
    n_folds, own = 1 if run.quick else FOLDS, partial(dcm_default, **options)
    job = partial(
        score_cohort, folder=folder, own=own, seed=given.seed, keep=given.keep, n_folds=n_folds
    )
    parts = in_processes(job, names, given.jobs)
    table = pd.concat({key: x for part in parts for key, x in part.items()}).sort_index()
    by_feature = ratios(table, "dcm").rename_axis(["cohort", "feature"])
    if given.geometry:
        run = replace(run, name=f"{run.name}_{given.geometry}")
    run.write(
        "Forecasts on real cohorts",
        f"dcm has its default options{f', but the geometry {given.geometry}' * bool(options)}. In "
        f"{n_folds} of {FOLDS} folds, each held-out subject is forecast from its first {CUTS[0]} "
        f"visits, and again from its first {CUTS[1]}, up to visit {MOST_VISITS}. No method sees "
        "covariates or events. Logged features are scored on the log scale.",
        "Each `vs` column is the mean absolute error of dcm's median over that of a peer, or of "
        "the best peer for the feature. `interval` is the score of its 95% interval over the best "
        "peer's. Under 1, dcm is better. `coverage` is the share of values in that interval.",
        "## Overall",
        f"Geometric means in which each cohort counts once. {', '.join(UNSEEN[:-1])} and "
        f"{UNSEEN[-1]} were kept unseen while the parts were designed. The scales of their priors "
        "were then set with all the cohorts in view, on the folds of seed 0.",
        by_group(by_feature).round(3),
        "## By feature",
        by_feature.round(3).reset_index(),
        seeds=f"{given.seed} for the folds, and 0 for fits",
    )


if __name__ == "__main__":
    main()
