"""Levels, bounds and censored cells."""

from types import SimpleNamespace

import numpy as np
import pytest

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables import describe, read_new_visits, to_frame


@pytest.fixture
def clinic(cohort):
    return cohort.assign(
        gait=(cohort.gait > 0.5).astype(float),
        memory=(30 - 40 * (cohort.memory - 0.5)).clip(upper=30).round(1),
        stage=np.array([6, 4, 1.5, 1])[np.digitize(cohort.speech, [0.3, 0.5, 0.7])],
    )


def with_cells(frame, column, cells):
    frame = frame.astype({column: object})
    frame.loc[list(cells), column] = list(cells.values())
    return frame


def test_defaults(clinic, read):
    visits = read(clinic)
    gait, memory, speech, stage = visits.schema.features
    assert describe(visits).outcome.tolist() == ["binary", "censored", "gaussian", "ordinal"]
    assert (gait.levels, stage.levels) == ((0, 1), (6, 4, 1.5, 1))
    assert (memory.floor, memory.ceiling, speech.bounds) == (None, 30, [])
    np.testing.assert_array_equal(visits.side[:, 1], -1 * (clinic.memory == 30))
    np.testing.assert_array_equal(stage.from_unit(visits.values[:, 3]), clinic.stage)
    assert sorted(set(visits.values[:, 3])) == [0, 1 / 3, 2 / 3, 1]
    assert stage.from_unit(0.5) == pytest.approx(2.75)
    assert any("stage as ordinal; memory as censored. --outcome" in n for n in visits.notes)


def test_only_exact_continuous_cells_have_a_jacobian(clinic, read):
    visits = read(clinic, features="gait,stage,memory", ranges={"memory": (30, 0)})
    exact = np.bincount(visits.subject, clinic.memory < 30)
    np.testing.assert_allclose(visits.log_jacobian, -np.log(30) * exact)


@pytest.mark.parametrize(("factor", "offset"), [(-1, 0), (1e-3, 7), (-250, 1e4)])
def test_bounds_do_not_depend_on_units(factor, offset, clinic, read):
    visits, other = read(clinic), read(clinic.assign(memory=clinic.memory * factor + offset))
    np.testing.assert_allclose(other.values, visits.values, atol=1e-9)
    np.testing.assert_array_equal(other.side, visits.side)


def test_tails_of_a_coarse_score_are_no_bounds(draw, read):
    cohort = draw(n_subjects=200)
    score = np.random.default_rng(0).binomial(10, 0.5, len(cohort))
    assert read(cohort.assign(score=score)).side is None


def test_a_few_stray_values_are_no_levels(cohort, read):
    cohort["rare"] = 0.0
    cohort.loc[[4, 9, 14, 19], "rare"] = [0.5, 0.7, 1.1, 1.3]
    rare = read(cohort).schema.features[-1]
    assert (rare.outcome, rare.floor, rare.levels) == ("censored", 0, ())


def test_named_outcomes(clinic, read):
    own = SimpleNamespace(name="laplace")
    visits = read(clinic, outcome={"": "gaussian", "GAIT": own, "speech": "Student"})
    assert describe(visits).outcome.tolist() == ["laplace", "gaussian", "student", "gaussian"]
    assert all(f.asked and not f.levels and not f.bounds for f in visits.schema.features)
    assert visits.side is None


def test_a_range_gives_levels_their_direction(clinic, read):
    assert read(clinic, ranges={"gait": (1, 0)}).schema.features[0].levels == (1, 0)


def test_censoring_at_declared_ends(cohort, read):
    visits = read(cohort, features="speech", outcome="censored", ranges=(0.2, 0.8))
    expected = 1 * (cohort.speech >= 0.8) - (cohort.speech <= 0.2)
    np.testing.assert_array_equal(visits.side[:, 0], expected)
    np.testing.assert_allclose(to_frame(visits).speech, cohort.speech.clip(0.2, 0.8))
    again = read_new_visits(cohort, visits.schema, Reading())
    np.testing.assert_array_equal(again.side, visits.side)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": {"stage": "binary"}}, "stage has 4 distinct values"),
        ({"outcome": {"speech": "ordinal"}}, "takes at most 40"),
        ({"outcome": {"smooth": "censored"}}, "smooth has no ties"),
        ({"outcome": {"stag": "ordinal"}}, "Did you mean stage?"),
        ({"outcome": "poisson"}, "not 'poisson'"),
        ({"log": "stage"}, "stage is ordinal, so --log has no meaning"),
    ],
)
def test_meaningless_options(options, message, clinic, refusal):
    clinic["smooth"] = np.random.default_rng(0).normal(size=len(clinic))
    assert message in refusal(clinic, **options)


def test_a_level_cannot_be_censored(clinic, refusal):
    assert "censored cell, as on row 3" in refusal(with_cells(clinic, "stage", {3: "<4"}))


@pytest.mark.parametrize("form", ["plain", "shuffled", "long", "commas"])
def test_censored_cells(form, cohort, read, save):
    cohort["memory"] = (1 - cohort.memory).round(3)
    frame = with_cells(cohort, "gait", {3: "<0.1", 8: ">= 0.9"})
    frame = with_cells(frame, "memory", {5: "≤0.2"})
    text = {
        "plain": frame,
        "shuffled": frame.sample(frac=1, random_state=0),
        "long": frame.melt(["id", "age"]),
        "commas": frame.to_csv(index=False, sep=";").replace(".", ","),
    }[form]
    visits = read(save(text))
    expected = np.zeros((len(frame), 3))
    expected[[3, 8, 5], [0, 0, 1]] = -1, 1, 1
    for result in (visits, read_new_visits(save(text), visits.schema, Reading())):
        np.testing.assert_array_equal(result.side, expected)
        assert to_frame(result).gait[[3, 8]].tolist() == ["<0.1", ">0.9"]
    assert form != "plain" or (
        "Read 1 cell of memory as censored below 0.2: line 7 (subject S2)." in visits.notes
    )


def test_a_censored_cell_is_no_copy_of_its_limit(cohort, read):
    frame = cohort.iloc[[0, 0, *range(len(cohort))]].reset_index(drop=True)
    visits = read(with_cells(frame, "gait", {0: "<0.1", 1: 0.1, 2: "<0.1"}))
    assert len(visits.times) == len(cohort) + 1
    assert visits.side[:3, 0].tolist() == [-1, 0, 0]


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("stage", 7, "stage is 7 on row 2 .* only knows the levels"),
        ("gait", 0.5, "gait is 0.5 on row 2 .* only knows the levels 0 and 1"),
        ("stage", 3.2, "stage is 3.2 on row 2 .* only knows the levels 1, 1.5, 4 and 6"),
        ("gait", "<1", "gait is binary"),
        ("memory", 32, "memory is 32 on row 2 .* ceiling of 30"),
    ],
)
def test_new_values_that_the_model_cannot_take(column, cell, message, clinic, read):
    with pytest.raises(InputError, match=message):
        read_new_visits(with_cells(clinic, column, {2: cell}), read(clinic).schema, Reading())


def test_a_level_that_the_fit_never_saw_counts_as_the_nearest(clinic, read):
    schema, later = read(clinic).schema, clinic.head(4)
    visits = read_new_visits(later.assign(stage=[1, 3, 6, 5.5]), schema, Reading())
    assert to_frame(visits).stage.tolist() == [1, 4, 6, 6]
    assert "stage is 3 and 5.5 on rows 1 and 3" in visits.notes[0]
    with pytest.raises(InputError, match=r"stage is 10\.5"):
        read_new_visits(later.assign(stage=[1, 4, 6, 10.5]), schema, Reading())


def test_yes_and_no_are_a_binary_feature_and_other_words_need_recoding(cohort, read, refusal):
    words = cohort.assign(gait=np.where(cohort.gait > 0.3, "Yes", "no"))
    assert (to_frame(read(words, features="gait")).gait == (cohort.gait > 0.3)).all()
    assert "Recode its levels" in refusal(words.replace("Yes", "mild"), features="gait")


def test_a_kept_value_past_a_bound_is_censored_at_it(clinic, read):
    later = with_cells(clinic.head(3), "memory", {2: 32})
    visits = read_new_visits(later, read(clinic).schema, Reading(keep_extremes="memory"))
    assert (to_frame(visits).memory[2], visits.side[2, 1]) == (30, -1)


@pytest.mark.parametrize(
    ("seen", "ranges", "levels"),
    [
        ([0, 1, 3], (0, 4), (0, 1, 2, 3, 4)),
        ([4, 3, 1], (4, 0), (4, 3, 2, 1, 0)),
        ([0, 1], (0, 3), (0, 1, 2, 3)),
        ([0, 25, 75], (0, 100), (0, 25, 50, 75, 100)),
        ([0, 0.5, 1, 2], (0, 3), (0, 0.5, 1, 2, 3)),
        ([0, 0.25, 0.75], (0, 1), (0, 0.25, 0.5, 0.75, 1)),
        ([1, 2, 3, 5], None, (1, 2, 3, 5)),
        ([30, 29, 28, 27, 26, 25, 24], (30, 0), ()),
        ([30, 29, 28, 27, 26, 25, 24], None, ()),
        ([0, 1, 2, 3], (0, 30), ()),
    ],
)
def test_the_scale_decides_the_levels(seen, ranges, levels, cohort, read):
    cohort["gait"] = np.array(seen)[(cohort.gait.rank() - 1).astype(int) * len(seen) // 200]
    assert read(cohort, features="gait", ranges=ranges).schema.features[0].levels == levels


@pytest.mark.parametrize("ranges", [None, {"gait": (0, 300)}])
def test_a_time_limit_is_a_ceiling(ranges, cohort, read):
    cohort["gait"] = (45 + 120 * cohort.gait).round()
    cohort.loc[slowest := cohort.gait.nlargest(4).index, "gait"] = 300
    visits = read(cohort, ranges=ranges)
    assert visits.schema.features[0].ceiling == 300
    assert set(np.flatnonzero(visits.side[:, 0])) == set(slowest)
    np.testing.assert_array_equal(
        read_new_visits(cohort, visits.schema, Reading()).side, visits.side
    )


def test_one_subjects_value_is_no_level_or_bound(cohort, read):
    cohort["stage"] = (3 * cohort.gait).round()
    cohort.loc[:4, ["stage", "speech"]] = 1.37, 0.9995
    *_, speech, stage = read(cohort).schema.features
    assert (speech.ceiling, stage.levels) == (None, ())
