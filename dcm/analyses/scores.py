"""How good forecasts were: by feature, horizon and method, and in a sentence."""

import numpy as np
import pandas as pd

from dcm.tables.wording import listed, number

MODEL, MIXED_MODEL, SERIAL_MIXED, LAST_VALUE = "dcm", "mixed model", "serial mixed", "last value"
BASELINES = {
    LAST_VALUE: "the last value",
    MIXED_MODEL: "a linear mixed model",
    SERIAL_MIXED: "a serial mixed model",
}
EVERY_HORIZON = "all"
N_HORIZONS = 3


def crps(draws: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score, E|X - y| - E|X - X′| / 2, of sorted draws."""
    shares = (np.arange(draws.shape[-1]) + 0.5) / draws.shape[-1]
    gaps = draws - observed[..., None]
    return 2 * (gaps * ((gaps > 0) - shares)).mean(-1)


def score_forecasts(forecasts: pd.DataFrame, features: list[str]) -> pd.DataFrame:
    """Every method must have forecast the same cells, in the same order."""
    observed, method = forecasts["observed"], forecasts["method"]
    error, slack = (forecasts["median"] - observed).abs(), 1e-9 * observed.abs().max()
    position = forecasts.groupby("method").cumcount()
    cells = pd.DataFrame(
        {
            "feature": pd.Categorical(forecasts["feature"], features),
            "horizon": _horizons(forecasts["horizon"].to_numpy()),
            "method": pd.Categorical(method, method.unique()),
            "id": forecasts["id"],
            "mae": error,
            "rmse": (forecasts["mean"] - observed) ** 2,
            "coverage": observed.between(forecasts["lower"] - slack, forecasts["upper"] + slack),
            "width": forecasts["upper"] - forecasts["lower"],
            "crps": forecasts["crps"],
            "mae_excess": error - error[method == MODEL].to_numpy()[position],
        }
    )
    pooled = cells.copy()
    pooled.loc[:, "horizon"] = EVERY_HORIZON
    cells, keys = pd.concat([pooled, cells], ignore_index=True), ["feature", "horizon", "method"]
    groups = cells.drop(columns="id").groupby(keys)
    table = groups.mean().assign(rmse=lambda x: np.sqrt(x["rmse"]))
    table.insert(0, "n", groups.size())
    # A subject's errors go together, so the standard error counts subjects and not values.
    cells["mae_excess"] -= groups["mae_excess"].transform("mean")
    by_subject = cells.groupby([*keys, "id"])["mae_excess"].sum()
    table["mae_excess_se"] = np.sqrt((by_subject**2).groupby(keys).sum()) / table["n"]
    return table.reset_index().astype(dict.fromkeys(keys, str))


def _horizons(waits: np.ndarray) -> "pd.Categorical[str]":
    """Spans with round ends that hold about as many values each."""
    ends = {float(f"{x:.2g}") for x in np.quantile(waits, np.arange(1, N_HORIZONS) / N_HORIZONS)}
    edges = sorted(ends)
    labels = [f"{number(a)} to {number(b)}" for a, b in zip([0, *edges], edges, strict=False)]
    names = pd.Index([EVERY_HORIZON, *labels, f"over {number(edges[-1])}"])
    return pd.Categorical.from_codes(1 + np.searchsorted(edges, waits * (1 - 1e-9)), names)


def verdicts(scores: pd.DataFrame) -> list[str]:
    """A difference counts when it is over two standard errors."""
    overall, sentences = scores[scores["horizon"] == EVERY_HORIZON], []
    for method, name in BASELINES.items():
        if (rows := overall[overall["method"] == method]).empty:
            continue
        sign = np.sign(rows["mae_excess"]) * (rows["mae_excess"].abs() > 2 * rows["mae_excess_se"])
        parts = [
            f"{word} for {listed(rows['feature'][sign == side])}"
            for side, word in ((1, "smaller"), (0, "not clearly different"), (-1, "LARGER"))
            if (sign == side).any()
        ]
        sentences.append(f"Against {name}, the error is {'; '.join(parts)}.")
    ours = overall[overall["method"] == MODEL]
    covered = np.average(ours["coverage"], weights=ours["n"])
    narrow = ours["feature"][ours["coverage"] < 0.92]
    doubt = f", but under 92% of those of {listed(narrow)}" if len(narrow) else ""
    return [*sentences, f"The 95% intervals held {covered:.1%} of the values{doubt}."]
