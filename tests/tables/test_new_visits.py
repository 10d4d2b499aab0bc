"""Tables that are read for a fitted model, and tables that we write."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables import Feature, Schema, read_new_visits, read_times, to_csv


@pytest.fixture
def schema(cohort, read):
    return read(cohort, missing=-4).schema


def test_columns_are_read_by_name(cohort, schema, save, assert_holds):
    shuffled = cohort.iloc[::-1, ::-1].rename(columns=str.upper).assign(other=1)
    assert_holds(read_new_visits(save(shuffled), schema, Reading()), cohort)


def test_one_visit_with_a_blank_column_and_a_remembered_code(schema, save):
    visits = read_new_visits(save("id,age,speech,gait,memory\nP,70,0.4,,-4"), schema, Reading())
    np.testing.assert_allclose(schema.from_unit(visits.values), [[np.nan, np.nan, 0.4]])


def test_an_imported_model_needs_only_names(cohort):
    schema = Schema(id="ID", time="TIME", features=(Feature("speech", 0, 1),))
    visits = read_new_visits(cohort, schema, Reading())
    np.testing.assert_array_equal(visits.values[:, 0], cohort.speech)
    assert visits.notes == ("Took age for the model's TIME.",)


def test_a_schema_is_plain_json(schema):
    assert json.loads(json.dumps(asdict(schema), allow_nan=False))["missing"] == ["-4"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.rename(columns={"gait": "walk"}), "needs gait.*does not know walk"),
        (lambda f: f.assign(gait=30 * (1 - f.gait)), "gait is .* outside the model's range"),
        (lambda f: f[:1].assign(gait=55), "gait is 55 on row 0"),
        (lambda f: f[:1].assign(gait=-1), "-1 looks like a code"),
        (lambda f: f.assign(age=f.age * 12), "the same unit and origin"),
        (lambda f: f.assign(age=f.index % 5), "the same unit and origin"),
    ],
)
def test_other_scales_are_refused(change, message, cohort, schema):
    with pytest.raises(InputError, match=message):
        read_new_visits(change(cohort), schema, Reading())


def test_scores_divided_by_their_maximum_are_refused(cohort, read):
    schema = read(cohort.assign(gait=30 * (1 - cohort.gait)), ranges={"gait": (30, 0)}).schema
    with pytest.raises(InputError, match="on the model's scale"):
        read_new_visits(cohort[:5], schema, Reading())


def test_kept_extremes_need_not_be_declared_again(cohort, read, assert_holds):
    cohort.loc[3, "gait"] = 99
    schema = read(cohort, keep_extremes="gait").schema
    assert_holds(read_new_visits(cohort, schema, Reading()), cohort)


def test_forecast_times_keep_their_order(schema, save):
    at = read_times(save("Age;ID\n80,5;S2\n75;S1\n80,5;S2\n"), schema, Reading())
    assert (list(at.ids), list(at.times)) == (["S2", "S1", "S2"], [80.5, 75, 80.5])
    with pytest.raises(InputError, match="age is missing on line 3"):
        read_times(save("id,age\nS1,80\nS2,\n"), schema, Reading())
    with pytest.raises(InputError, match="the same unit"):
        read_times(save("id,age\nS1,29000\n"), schema, Reading())


def test_a_forecast_may_reach_far_past_a_short_follow_up(cohort, read):
    schema = read(cohort.assign(age=cohort.index % 5 / 2)).schema  # two years since entry
    near, far = (pd.DataFrame({"id": ["S1"], "age": [time]}) for time in (3, 10))
    assert not read_times(near, schema, Reading()).notes
    assert "far from the fitted visits" in read_times(far, schema, Reading()).notes[0]
    with pytest.raises(InputError, match="the same unit"):
        read_times(far.assign(age=36), schema, Reading())


@pytest.mark.parametrize("time", [3, 12 * 65, 2030])
def test_years_ahead_months_and_calendar_years_are_not_ages(schema, time):
    with pytest.raises(InputError, match="the same unit"):
        read_times(pd.DataFrame({"id": ["S1"], "age": [time]}), schema, Reading())


def test_an_estimated_range_is_no_subjects_value(draw, read):
    """Of 101 values, the 1% quantile is the second."""
    table = draw(n_subjects=21)[:101]
    table["gait"] += np.random.default_rng(0).uniform(0, 1e-3, 101)
    gait = read(table).schema.features[0]
    assert not np.isclose(table.gait.to_numpy()[:, None], [gait.best, gait.worst], 1e-9, 0).any()


def test_formulas_stay_text_and_read_back(cohort, save, read):
    odd = {"S1": "=1+1", "S2": "-7", "S3": "@A", "S4": "'+B", "S5": "'C"}
    frame = cohort.assign(id=cohort.id.replace(odd)).rename(columns={"gait": "+gait"})
    text = to_csv(frame)
    cells = [cell for line in text.splitlines() for cell in line.split(",")]
    assert not [cell for cell in cells if cell[0] in "=+-@"]
    visits = read(save(text))
    assert set(visits.ids) == set(frame.id)
    assert visits.schema.names[0] == "+gait"


def test_numbers_are_written_untouched():
    frame = pd.DataFrame({"id": [-1, 2], "feature": ["-a", "b"], "mean": [-0.1, 1 / 3]})
    assert to_csv(frame) == "id,feature,mean\n-1,'-a,-0.1\n2,b,0.3333333333333333\n"


@pytest.mark.parametrize(
    ("scale", "ranges", "patient"),
    [
        (lambda x: np.exp(4 * x - 1).round(1), None, [22, 28]),
        (lambda x: np.exp(4 * x - 1).round(1), None, [45, 60]),
        (lambda x: (30 - 7 * x).round(), {"gait": (30, 0)}, [20, 15]),
        (lambda x: (30 - 7 * x).round(), None, [15, 9]),
    ],
)
def test_a_patient_beyond_the_cohort(scale, ranges, patient, cohort, read):
    schema = read(cohort.assign(gait=scale(cohort.gait)), ranges=ranges).schema
    visits = read_new_visits(cohort[:2].assign(gait=patient), schema, Reading())
    np.testing.assert_allclose(schema.from_unit(visits.values)[:, 0], patient)


def test_kilograms_are_not_grams(cohort, read):
    schema = read(cohort.assign(gait=3000 + 1000 * cohort.gait)).schema
    with pytest.raises(InputError, match="on the model's scale"):
        read_new_visits(cohort[:1].assign(gait=3.4), schema, Reading())
