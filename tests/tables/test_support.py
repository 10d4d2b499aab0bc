"""The values that a feature can take."""

import numpy as np
import pytest

from dcm.options.reading import Reading
from dcm.tables import Feature, read_new_visits

GRID = np.r_[-1e6, np.linspace(-40, 40, 801), 1e6]


@pytest.mark.parametrize(
    ("change", "ranges", "ends"),
    [
        (lambda x: 30 * x, (30, 0), (0, 30)),
        (lambda x: 40 * x - 5, (0, 20), (-1e6, 1e6)),
        (lambda x: 40 * x - 5, None, (-1e6, 1e6)),
        (lambda x: (30 * x).round(), (-0.5, 30.5), (0, 30)),
        (lambda x: (30 * x).round() + 1, None, (1, 1e6)),
        (lambda x: x - x.min(), None, (0, 1e6)),
        (lambda x: x.min() - x, None, (-1e6, 0)),
    ],
)
def test_ends_of_the_support(change, ranges, ends, cohort, read):
    values = change(cohort.gait)
    options = {"features": "gait", "ranges": ranges, "outcome": "gaussian"}
    (feature,) = read(cohort.assign(gait=values), **options).schema.features
    possible = feature.possible(GRID)
    assert (possible[0], possible[-1]) == ends
    assert (np.diff(possible) >= 0).all()
    assert (possible % 1 == 0).all() == (values % 1 == 0).all()
    np.testing.assert_array_equal(feature.possible(values), values)
    assert np.isnan([feature.possible(np.nan), feature.bounded(np.nan)]).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sign_is_kept_strictly(sign, cohort, read):
    feature = read(cohort.assign(gait=sign * (24 + 6 * cohort.gait))).schema.features[0]
    assert (sign * feature.possible(GRID) > 0).all()
    assert (np.diff(feature.possible(GRID)) > 0).all()
    assert feature.possible(sign * 1.5) == sign * 1.5


def test_an_older_model_has_only_its_floor_and_ceiling():
    feature = Feature("score", 30, 0, ceiling=30)
    assert feature.possible([-2.5, 3.3, 31]).tolist() == [-2.5, 3.3, 30]


@pytest.mark.parametrize("n_rows", [5, 15])
def test_a_subject_with_no_value_can_be_kept(n_rows, cohort, read):
    schema, later = read(cohort).schema, cohort[:n_rows].copy()
    later.loc[:4, schema.names] = np.nan
    visits = read_new_visits(later, schema, Reading(), keep_empty=True)
    assert visits.times.tolist() == later.age[4:].tolist()
    assert np.isnan(visits.values).all(axis=1).tolist() == [True] + [False] * (n_rows - 5)
    assert "No values for S1: forecast from the population." in visits.notes


def test_a_subject_with_no_time_can_be_kept(cohort, read):
    schema, later = read(cohort).schema, cohort[:10].copy()
    later.loc[:4, "age"] = np.nan
    visits = read_new_visits(later, schema, Reading(), keep_empty=True)
    assert visits.times.tolist() == [schema.first_time, *later.age[5:]]
    assert np.isnan(visits.values).all(axis=1).tolist() == [True] + [False] * 5
