import json

import numpy as np
import pandas as pd
import pytest

import dcm
from dcm.analyses.backtest import FILES
from dcm.analyses.folds import assign_folds, is_later, read_held_out, read_training
from dcm.cli import run
from dcm.options.reading import Reading
from dcm.tables import read_visits

PREDICTED = ["mean", "median", "lower", "upper"]


@pytest.fixture(scope="module")
def result(mixed):
    return dcm.backtest(mixed[0], folds=2, **mixed[1])


def first_fold(result, table):
    """Its rows, and which rows are among their subject's first two."""
    ids = result.folds.loc[result.folds["fold"] == 1, "id"]
    return table["id"].isin(ids), table.groupby("id").cumcount() < 2


def test_every_later_value_is_forecast_by_every_method(result, mixed):
    n_later = (mixed[0].groupby("id").cumcount() >= 2).sum()
    assert result.forecasts.groupby(["feature", "method"]).size().tolist() == [n_later] * 12
    assert not (result.forecasts.isna().any(axis=None) or result.scores.isna().any(axis=None))
    memory = result.scores.query("feature == 'memory' and horizon == 'all'").set_index("method")
    assert memory.loc["dcm", "mae"] < memory.loc["last value", "mae"]
    assert memory.loc["dcm", "coverage"] > 0.85


def test_forecasts_are_those_of_a_fit_to_the_other_folds(result, mixed):
    table, options = mixed
    held_out, is_first = first_fold(result, table)
    model = dcm.fit(table[~held_out], **options).model
    known = table[held_out & is_first].drop(columns=["end", "died"])
    expected = model.predict(known, table.loc[held_out & ~is_first, ["id", "age"]])
    found = result.forecasts.query("fold == 1 and method == 'dcm'")
    assert found[PREDICTED].to_numpy() == pytest.approx(expected[PREDICTED].to_numpy(), rel=1e-4)
    carried = result.forecasts.query("fold == 1 and method == 'last value' and feature == 'marker'")
    last = known.groupby("id")["marker"].last()[carried["id"]]
    assert carried["median"].to_numpy() == pytest.approx(last.to_numpy())


def test_nothing_after_the_first_visits_reaches_a_forecast(result, mixed):
    table, options = mixed[0].copy(), mixed[1]
    held_out, is_first = first_fold(result, table)
    table.loc[held_out & ~is_first, "marker"] *= 3
    table.loc[held_out & ~is_first, "memory"] //= 2
    table.loc[held_out, "died"] = 1 - table["died"]
    table.loc[held_out, "end"] += 1
    before, after = (
        x.forecasts.query("fold == 1") for x in (result, dcm.backtest(table, folds=2, **options))
    )
    assert (before["observed"] != after["observed"]).any()
    assert after[PREDICTED].to_numpy() == pytest.approx(before[PREDICTED].to_numpy(), rel=1e-4)


def test_folds_depend_on_neither_ids_nor_row_order(visits):
    def folds(table, seed=0):
        found = read_visits(table, Reading())
        return pd.Series(assign_folds(found, is_later(found, 2), 5, seed), found.ids)

    renamed = visits.assign(id=visits["id"].str[::-1]).sample(frac=1, random_state=0)
    expected = folds(visits)
    assert folds(renamed)[expected.index.str[::-1]].tolist() == expected.tolist()
    assert (folds(visits, seed=1) != expected).any()
    assert np.ptp(expected[visits.groupby("id").size() > 2].value_counts()) <= 1


def test_what_a_training_fold_lacks_does_not_stop_it(mixed):
    table = mixed[0].copy()
    odd = table["id"] == table["id"].iloc[0]
    table.loc[odd, ["grade", "site", "died", "marker"]] = 3, "east", 2, 1e4
    table.loc[odd, "end"] = table.loc[odd, "age"].min()
    table = table.assign(rare=odd.astype(int), twin=odd.astype(int))
    reading = Reading(
        features="grade,marker,rare", covariates="twin", event="end,died", keep_extremes="marker"
    )
    for covariate in ("twin", "site"):
        whole = read_visits(table, Reading(**vars(reading) | {"covariates": covariate}))
        train = read_training(whole.take(np.arange(1, 90)), reading).schema
        assert train.names == ["grade", "marker"] and train.features[1].worst < 100
        assert len(train.terms) == (covariate == "site")
        held_out = read_held_out(whole.take(np.arange(1)), train)
        assert (held_out.values[:, 0] == 1).all() and held_out.events[0, 1] == 0


def test_the_command_writes_what_python_returns(result, mixed, tmp_path, capsys):
    mixed[0].to_csv(tmp_path / "visits.csv", index=False)
    flags = "--folds 2 --log marker --covariates site --event end,died --sources 1 --quiet"
    command = ["backtest", str(tmp_path / "visits.csv"), "--out", str(tmp_path / "out")]
    command += ["--allow", "none"]
    assert run([*command, *flags.split(), "--range", "memory=28:0", "--iterations", "30"]) == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == set(FILES)
    scores = pd.read_csv(tmp_path / "out/scores.csv")
    assert scores["mae"].to_numpy() == pytest.approx(result.scores["mae"].to_numpy(), rel=1e-4)
    verdicts = json.loads((tmp_path / "out/backtest.json").read_text())["verdicts"]
    assert verdicts[0] in capsys.readouterr().out


def test_another_method_can_be_scored_on_the_same_values(result):
    ours = result.forecasts.query("method == 'dcm'")
    oracle = ours.assign(method="oracle", median=ours["observed"])
    scores = result.with_forecasts(pd.concat([ours, oracle], ignore_index=True)).scores
    own, other = (scores[scores["method"] == name] for name in ("dcm", "oracle"))
    assert other["mae_excess"].to_numpy() == pytest.approx(-own["mae"].to_numpy())


def test_errors_are_drawn_by_horizon(result):
    lines = dcm.figures.errors(result, "marker").lines
    expected = result.scores.query("feature == 'marker' and horizon != 'all' and method == 'dcm'")
    assert lines[0].axes._repr_png_().startswith(b"\x89PNG")  # for a notebook
    assert len(lines) == 4 and lines[0].get_ydata().tolist() == expected["mae"].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "--folds is a whole"),
        ({"first": 50}, "Lower --first"),
        ({"first": 0}, "from 1"),
    ],
)
def test_impossible_settings_are_refused(visits, options, message):
    with pytest.raises(dcm.InputError, match=message):
        dcm.backtest(visits, **options)
