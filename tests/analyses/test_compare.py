import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

import dcm
from dcm.analyses.compare import paired
from dcm.analyses.folds import assign_folds, is_later
from dcm.cli import run


@pytest.fixture(scope="module")
def table(cohort, options):
    return dcm.compare(cohort, subtypes="1-2", **options)


def test_bic_and_held_out_likelihood_find_two_subtypes(table, single, pair):
    assert table["subtypes"].tolist() == [1, 2]
    assert table["bic"].tolist() == pytest.approx([x.summary["bic"] for x in (single, pair)], abs=3)
    assert table["held_out_loss"][0] > 4 * table["held_out_loss_se"][0] > 0
    assert table["held_out_loss"][1] == 0
    # As in Akaike's criterion, the true model flatters itself by about its number of parameters.
    optimism = table["log_likelihood"][1] - table["held_out"][1]
    assert 0.5 < optimism / pair.summary["n_parameters"] < 2


def test_the_held_out_likelihood_is_that_of_fitting_and_scoring_each_fold(table, cohort, options):
    visits = dcm.fit(cohort, **options).model.read(cohort)
    folds = pd.Series(assign_folds(visits, is_later(visits, 1), 5, 0), visits.ids)
    masks = [cohort["id"].map(folds) == fold for fold in range(5)]
    scores = [dcm.fit(cohort[~out], **options).model.score(cohort[out]) for out in masks]
    assert table["held_out"][0] == pytest.approx(sum(x["log_likelihood"] for x in scores), abs=1)


def test_ids_and_row_order_do_not_matter(table, cohort, options):
    shuffled = cohort.assign(id=cohort["id"].str[::-1]).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(dcm.compare(shuffled, subtypes="1-2", **options), table)


def test_an_automatic_search_stops_at_one_group(one_group, options):
    table = dcm.compare(one_group, subtypes="auto", folds=0, tries=1, **options)
    assert table["subtypes"].tolist() == [1, 2]
    assert table["bic"].idxmin() == 0
    assert "held_out" not in table


def test_the_standard_error_is_that_of_a_paired_t_test():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 10, 50) + rng.normal([[0], [1]], 1, (2, 50))
    found = paired(scores)
    ratio = found["held_out_loss"][0] / found["held_out_loss_se"][0]
    assert ratio == pytest.approx(ttest_rel(scores[1], scores[0]).statistic)


def test_the_command_tells_the_true_geometry_from_a_wrong_one(one_group, flags, tmp_path, capsys):
    one_group.to_csv(data := tmp_path / "visits.csv", index=False)
    more = ["--geometry=linear,logistic", "--subtypes=1", f"--out={tmp_path / 'table.csv'}"]
    assert run(["compare", str(data), *more, *flags]) == 0
    table = pd.read_csv(tmp_path / "table.csv", index_col="geometry")
    assert table["held_out_loss"]["linear"] > 4 * table["held_out_loss_se"]["linear"]
    assert table["bic"].idxmin() == "logistic"
    assert "held_out_loss_se" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"folds": 1}, "--folds"),
        ({"geometry": "logistic,round"}, "round"),
        ({"geometry": []}, "--geometry"),
        ({"labels": "id"}, "Leave out --labels"),
        ({"start": "model.json"}, "--start"),
        ({"folds": 50}, "fewer --folds"),
    ],
)
def test_bad_requests_are_refused(cohort, options, more, words):
    with pytest.raises(dcm.InputError, match=words):
        dcm.compare(cohort[:200], **options, **more)
