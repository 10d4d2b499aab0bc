"""Ages, dates and times since entry, when fitting and with a fitted model."""

import numpy as np
import pandas as pd
import pytest

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables import read_new_visits, read_times

HALF_A_DAY = 0.5 / 365.25


def dated(cohort, form=None):
    birth = pd.Timestamp("1940-01-01") + pd.to_timedelta(cohort.index // 5 * 17, "D")
    visit = birth + pd.to_timedelta((cohort.age.to_numpy() * 365.25).round(), "D")
    if form:
        birth, visit = birth.strftime(form), visit.strftime(form)
    return cohort.drop(columns="age").assign(dob=birth, visit_date=visit)


def since_entry(cohort):
    entry = cohort.groupby("id").age.transform("first")
    return cohort.assign(age=entry, time=(cohort.age - entry) * 12)


@pytest.mark.parametrize(
    "form", [None, "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d%b%Y", "%B %d, %Y"]
)
def test_dates(form, cohort, save, read, assert_holds):
    assert_holds(read(save(dated(cohort, form))), cohort, HALF_A_DAY + 1e-12)
    assert_holds(read(dated(cohort, form)), cohort, HALF_A_DAY + 1e-12)


def test_dates_that_need_their_form(cohort, save, read, refusal, assert_holds):
    early = dated(cohort, "03/%m/%Y")
    assert "--date-format %d/%m/%Y or --date-format %m/%d/%Y" in refusal(early)
    assert_holds(read(early, date_format="%d/%m/%Y"), cohort, 31 / 365)
    path = save(dated(cohort, "%Y%m%d"))
    assert "--date-format" in refusal(path)
    assert_holds(read(path, date_format="%Y%m%d"), cohort, HALF_A_DAY + 1e-12)
    assert "four digits" in refusal(dated(cohort, "%d/%m/%y"), date_format="%d/%m/%y")


def test_birth_dates_are_needed_once_and_must_agree(cohort, read, refusal, assert_holds):
    frame = dated(cohort)
    assert "--birth-date" in refusal(frame.drop(columns="dob"))
    once = frame.assign(dob=frame.dob.mask(frame.id.duplicated()))
    assert_holds(read(once), cohort, HALF_A_DAY + 1e-12)
    frame.loc[6, "dob"] = pd.Timestamp("1950-01-01")
    assert "dob changes within a subject, on rows 5, 6, 7, 8 and 9" in refusal(frame)


def test_time_since_entry(cohort, read, refusal, assert_holds):
    frame = since_entry(cohort)
    assert "--entry-age age" in refusal(frame)
    assert "--time-unit" in refusal(frame, entry_age="age")
    assert_holds(read(frame, entry_age="age", time_unit="months"), cohort)
    assert_holds(read(frame.rename(columns={"time": "month"}), entry_age="age"), cohort)


def test_a_model_remembers_how_ages_were_made(cohort, read, assert_holds):
    frame = since_entry(cohort)
    visits = read(frame, entry_age="age", time_unit="months")
    schema = visits.schema
    assert_holds(read_new_visits(frame, schema, Reading()), cohort)
    simulated = cohort.rename(columns={"age": schema.time})
    assert_holds(read_new_visits(simulated, schema, Reading()), cohort)
    with pytest.raises(InputError, match="age is not given"):
        read_new_visits(frame.drop(columns="age"), schema, Reading())

    at = read_times(pd.DataFrame({"id": ["S2", "S1"], "time": [24, 6]}), schema, Reading(), visits)
    np.testing.assert_allclose(at.times, [cohort.age[5] + 2, cohort.age[0] + 0.5])
    assert (list(at.ids), list(at.given)) == (["S2", "S1"], [24, 6])


def test_forecast_dates_use_the_visits_birth_dates(cohort, save, read):
    visits = read(dated(cohort))
    at = read_times(save("id,visit_date\nS1,2020-01-01\n"), visits.schema, Reading(), visits)
    assert list(at.times) == [80.0]


def test_a_missing_code_is_not_applied_to_a_plausible_age(cohort, read):
    cohort.loc[[4, 9], "age"] = 88, -9
    times = read(cohort, missing=[88, -9]).times
    assert (len(times), times[4]) == (199, 88)


def test_rows_without_a_time_are_reported(cohort, save, read, assert_holds):
    cohort.loc[6, "age"] = np.nan
    visits = read(save(cohort))
    assert_holds(visits, cohort.dropna())
    assert "Left out 1 row with no age: line 8 (subject S2)." in visits.notes


@pytest.mark.parametrize("age", [707.6, 7.07, -70.7, 0, 2019])
def test_mistyped_ages(age, cohort, save, read, refusal):
    cohort.loc[6, "age"] = age
    assert f"age is {age} on line 8 (subject S2)" in refusal(save(cohort))
    assert age in read(cohort, keep_extremes="age").times


def test_many_ages_of_zero(cohort, read, refusal):
    cohort.loc[::10, "age"] = 0
    assert "age is 0 on rows 0, 10, 20" in refusal(cohort)
    assert len(read(cohort, missing=0).times) == 180


def test_one_site_in_another_unit(cohort, refusal):
    cohort.loc[:49, "age"] *= 12
    assert "far from the other visits" in refusal(cohort)


def test_uneven_schedules_and_young_subjects_are_real(cohort, read, assert_holds):
    weeks = cohort.assign(age=np.tile([0, 1, 2, 4, 52], 40) + cohort.gait / 2)
    assert_holds(read(weeks), weeks)
    cohort.loc[:4, "age"] -= 55
    assert_holds(read(cohort), cohort)
