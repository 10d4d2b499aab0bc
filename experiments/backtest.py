"""Forecasts for held-out subjects of two real cohorts, against three baselines and Leaspy."""

import argparse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import dcm
from experiments import outside
from experiments.output import Study, study

MODEL = "dcm"
FIRST, LEASPY_SOURCES = 2, 2
PAQUID = {"MMSE": (30, 0), "BVRT": (15, 0), "IST": (40, 0)}
PBC_DIRECTIONS = {"bili": 1, "albumin": -1, "protime": 1, "platelet": -1}


class Cohort(NamedTuple):
    table: pd.DataFrame  # the id, the time and the features
    options: dict[str, Any]
    events: pd.DataFrame | None = None  # by row, the time and status of what ends the visits


def cohorts(run: Study) -> dict[str, Cohort]:
    if run.quick:
        return {"Simulated": Cohort(dcm.demo_visits(60), {"sources": 1, "folds": 2})}
    paquid, pbc = (pd.read_csv(run.shared / f"data/{name}.csv") for name in ("paquid", "pbcseq"))
    pbc[["years", "end"]] = pbc[["time", "futime"]] / 365.25
    markers, logged = pbc[["id", "years", *PBC_DIRECTIONS]], {"log": ["bili", "protime"]}
    return {
        "PAQUID": Cohort(paquid[["id", "age", *PAQUID]].dropna(thresh=3), {"ranges": PAQUID}),
        "pbcseq": Cohort(markers, logged, pbc[["end", "status"]]),
    }


def leaspy_medians(
    table: pd.DataFrame, options: dict[str, Any], folds: pd.DataFrame, iterations: int
) -> pd.Series:
    """By id, time and feature. Leaspy needs features that rise on 0-1."""
    table, logged, parts = table.set_index(list(table)[:2]).sort_index(), options.get("log", []), []
    table[logged] = np.log(table[logged])
    fold = table.index.get_level_values(0).map(dict(folds.to_numpy()))
    is_first = table.groupby(level=0).cumcount() < FIRST
    for k in fold.unique():
        train, future = table[fold != k], table[(fold == k) & ~is_first]
        ranges = options.get("ranges") or {
            name: (train[name].min(), train[name].max())[::way]
            for name, way in PBC_DIRECTIONS.items()
        }
        best, worst = np.array([ranges[name] for name in table]).T
        unit = ((table - best) / (worst - best)).clip(0, 1)
        ids, times = (future.index.get_level_values(level) for level in (0, 1))
        at = {str(name): own.tolist() for name, own in times.groupby(ids).items()}
        known = unit[is_first & unit.index.isin(ids, level=0)].reset_index()
        job = {"sources": LEASPY_SOURCES, "iterations": iterations, "at": at}
        found = outside.leaspy(unit[fold != k].reset_index(), known, **job)["forecasts"]
        values = best + (worst - best) * np.concatenate([found[str(x)] for x in ids.unique()])
        parts.append(pd.DataFrame(values, future.index, table.columns))
    medians = pd.concat(parts)
    medians[logged] = np.exp(medians[logged])
    return pd.Series(medians.stack())


def compare(cohort: Cohort, iterations: int | None) -> tuple[dcm.Backtest, list[dcm.Backtest]]:
    """Scores where there is a last value to carry forward. `iterations` are Leaspy's."""
    table, options, events = cohort
    settings: dict[str, Any] = options | {"first": FIRST, "time": table.columns[1], "quiet": True}
    settings["allow"] = "none"  # the model that Leaspy has
    results = [dcm.backtest(table, **settings)]
    parts = [results[0].forecasts]
    if events is not None:
        joint = dcm.backtest(table.join(events), event=list(events.columns), **settings)
        results.append(joint)
        assert joint.folds.equals(results[0].folds)
        parts.append(joint.forecasts.query("method == @MODEL").assign(method="dcm with --event"))
    if iterations:
        ours = parts[0].query("method == @MODEL")
        medians = leaspy_medians(table, options, results[0].folds, iterations)
        point = medians[pd.MultiIndex.from_frame(ours[["id", "time", "feature"]])].to_numpy()
        parts.append(ours.assign(method="Leaspy", mean=point, median=point))
    forecasts = pd.concat(parts, ignore_index=True).query("seen_before")
    return results[0].with_forecasts(forecasts), results


def tables(scores: pd.DataFrame) -> list[pd.DataFrame]:
    def shown(values: pd.Series, form: str = "{:#.3g}") -> pd.Series:
        return values.map(form.format, na_action="ignore")

    scores = scores.copy()
    scores.loc[scores["method"] == "Leaspy", ["crps", "coverage"]] = np.nan  # it has no intervals
    excess = shown(scores["mae_excess"], "{:+.2g}") + shown(scores["mae_excess_se"], " ± {:.2g}")
    table = scores[["feature", "horizon", "method", "n"]].assign(
        MAE=shown(scores["mae"]),
        **{"MAE minus dcm's ± SE": excess.where(scores["method"] != MODEL)},
        RMSE=shown(scores["rmse"]),
        CRPS=shown(scores["crps"]),
        coverage=shown(scores["coverage"], "{:.1%}"),
    )
    is_pooled = table["horizon"] == "all"
    by_horizon = table[~is_pooled].pivot_table(
        "MAE", ["feature", "horizon"], "method", "first", sort=False
    )
    return [table[is_pooled].drop(columns="horizon"), by_horizon.reset_index()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=4000, help="of each of Leaspy's fits")
    run = study(__file__, parser)
    iterations, with_leaspy = run.arguments.iterations, outside.has_leaspy() and not run.quick
    blocks: list[str | pd.DataFrame] = [
        f"`dcm.backtest` forecasts each held-out subject's later visits from the first {FIRST}. "
        "All methods share the folds, and are scored on the values of features that those visits "
        "measured. MAE is that of the median and RMSE that of the mean; coverage is that of 95% "
        "intervals for a new observation. Standard errors treat subjects as the units."
    ]
    if with_leaspy:
        blocks.append(
            f"Leaspy 2.1.0 fits its logistic model with {LEASPY_SOURCES} sources and a noise for "
            f"each feature, in {iterations:,} iterations (its default is 10,000), and personalises "
            "with `scipy_minimize`. It gets the same ranges and logarithms; with no range, the "
            "training fold's extremes are 0 and 1. It gives no intervals."
        )
    for name, cohort in cohorts(run).items():
        together, results = compare(cohort, iterations if with_leaspy else None)
        (pooled, by_horizon), summary = tables(together.scores), together.summary
        converged = [fold["converged"] for result in results for fold in result.summary["folds"]]
        blocks += [
            f"## {name}",
            f"{summary['n_subjects']} subjects were forecast in {len(summary['folds'])} folds, on "
            f"the clock `{cohort.table.columns[1]}`, with the defaults and `{cohort.options}`. "
            f"{sum(converged)} of dcm's {len(converged)} fits converged. "
            + " ".join(summary["verdicts"]),
            pooled,
            "MAE by years since the last known visit:",
            by_horizon,
        ]
    run.write("Forecasts for held-out subjects", *blocks, seeds="0, for the folds and every fit")


if __name__ == "__main__":
    main()
