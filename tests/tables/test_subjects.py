"""Covariates, events, and parts of a cohort."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from dcm.analyses.folds import read_held_out, read_training
from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables import Event, Term, read_new_visits, to_frame

BOTH = {"covariates": "site,school,male", "event": "end,status"}


@pytest.fixture
def study(cohort):
    who = cohort.index // 5
    return cohort.assign(
        site=np.array(["Lyon", "Paris", "Paris", "Nice"])[who % 4],
        school=8.0 + who % 7,
        male=who // 3 % 2,
        end=cohort.groupby("id").age.transform("max") + 0.5,
        status=who % 3,
    )


def changed(frame, column, rows, value):
    frame = frame.astype({column: object})
    frame.loc[rows, column] = value
    return frame


def assert_same(visits, expected, tolerance=1e-9):
    assert list(visits.ids) == list(expected.ids)
    for name in ("subject", "times", "values", "log_jacobian", "covariates", "events", "side"):
        if getattr(expected, name) is not None:
            found, wanted = getattr(visits, name), getattr(expected, name)
            np.testing.assert_allclose(found, wanted, atol=tolerance, err_msg=name)


def test_terms_and_events(study, read):
    visits, each = read(study, **BOTH), study[::5]
    assert visits.schema.names == ["gait", "memory", "speech"]
    lyon, nice, school, male = visits.schema.terms
    assert (lyon, nice) == tuple(Term("site", x, "Paris", 0.25, 1) for x in ("Lyon", "Nice"))
    assert (school.centre, male.level) == (pytest.approx(each.school.mean()), None)
    np.testing.assert_allclose(visits.covariates[:4, 0], [0.75, -0.25, -0.25, -0.25])
    np.testing.assert_allclose(visits.covariates[:, 2] * school.scale + school.centre, each.school)
    np.testing.assert_allclose(visits.covariates[:, 2:].std(axis=0), 1)
    np.testing.assert_allclose(visits.events, each[["end", "status"]])
    assert visits.schema.event == Event("end", "status", ("1", "2"))
    assert json.loads(json.dumps(asdict(visits.schema)))["terms"][0]["level"] == "Lyon"


def test_neither_by_default(cohort, read):
    visits = read(cohort)
    assert (visits.covariates.shape, visits.events, visits.side) == ((40, 0), None, None)


@pytest.mark.parametrize("form", ["shuffled", "long", "once", "untidy", "extra subject"])
def test_layouts(form, study, read, save):
    own = ["site", "school", "male", "end", "status"]
    once = study.copy()
    once.loc[study.index % 5 != 2, own] = np.nan
    frame = {
        "shuffled": study.sample(frac=1, random_state=0),
        "long": study.melt(["id", "age", *own]),
        "once": once,
        "untidy": changed(changed(study, "site", [5, 6], " paris "), "status", [5], "1.0"),
        "extra subject": pd.concat([pd.DataFrame({"id": ["S0"], "age": [70.0]}), study]),
    }[form]
    assert_same(read(save(frame), **BOTH), read(study, **BOTH))


@pytest.mark.parametrize(
    "levels", [pd.Categorical([1.0, 2.0, 2.0]), np.array([True, False, False]), ["<6", "≥6", "≥6"]]
)
def test_levels_match_between_a_frame_and_a_file(levels, study, read, save):
    study["group"] = pd.Series(levels).iloc[study.index // 5 % 3].array
    visits = read(study, covariates="group")
    assert [term.scale for term in visits.schema.terms] == [1]
    assert_same(read_new_visits(save(study), visits.schema, Reading()), visits)


@pytest.mark.parametrize(
    ("column", "rows", "value", "message"),
    [
        ("status", [6], 2, "on rows 5, 6, 7, 8 and 9 (subject S2): it is '1' and '2'"),
        ("site", slice(None), "NA", "site is empty"),
        ("site", slice(None), "Lyon", "site is constant"),
        ("school", slice(None), 3, "school is constant"),
        ("school", slice(5, 9), 999, "999 looks like a code"),
        ("school", slice(5, 9), "many", "school is 'many'"),
        ("end", slice(5, None), None, "end is missing for most subjects with an event"),
        ("end", slice(5, 9), 7500, "end puts the event or censoring at age 7500"),
        ("status", slice(5, 9), -9, "status is -9 on rows 5"),
        ("status", slice(None), "alive", "needs at least 3 events"),
    ],
)
def test_faulty_cells(column, rows, value, message, study, refusal):
    assert message in refusal(changed(study, column, rows, value), **BOTH)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": "site,school,months"}, "school and months are collinear"),
        ({"covariates": "name"}, "name has 40 levels"),
        ({"covariates": "id"}, "id names the visits' ids or times"),
        ({"covariates": "male", "features": "gait,male"}, "both --features and --covariates"),
        ({"covariates": "end", "event": "end,status"}, "both --covariates and --event"),
        ({"event": "end"}, "--event takes two columns"),
        ({"event": "status,end"}, "names the time and then the status"),
        ({"event": "months,status"}, "in the unit and from the origin of age"),
    ],
)
def test_faulty_options(options, message, study, refusal):
    study = study.assign(months=12 * (study.school - 8), name=study.id + "x")
    assert message in refusal(study, **options)


@pytest.mark.parametrize("words", [("Alive.", "dead"), (False, True), ("no", "yes"), (None, "x")])
def test_statuses(words, study, read, save):
    died = (study.status > 0).astype(int)
    frame = study.assign(status=np.array(words, object)[died])
    for data in (frame, save(frame)):
        np.testing.assert_array_equal(read(data, event="end,status").events[:, 1], died[::5])


def test_only_censoring_is_moved_to_the_last_visit(study, read):
    study.loc[:9, "end"] -= 2
    visits = read(study, event="end,status")
    assert visits.events[:2].tolist() == [[study.age[4], 0], [study.end[5], 1]]
    assert any("before the last visit of subject S1" in note for note in visits.notes)


@pytest.mark.parametrize("clock", ["entry", "dates"])
def test_events_follow_the_visits_clock(clock, study, read, save):
    entry = study.groupby("id").age.transform("min")
    frame = study.drop(columns="age")
    if clock == "entry":
        days = {"day": (study.age - entry) * 365.25, "end": (study.end - entry) * 365.25}
        frame, options = frame.assign(entry=entry, **days), {"entry_age": "entry"}
    else:
        born = pd.Timestamp("1940-05-17")
        date, end = (born + pd.to_timedelta(x * 365.25, "D") for x in (study.age, study.end))
        frame, options = frame.assign(dob=born, date=date.dt.round("D"), end=end.dt.round("D")), {}
    visits = read(save(frame), **BOTH, **options)
    assert_same(visits, read(study, **BOTH), tolerance=0.002)
    for later in (save(frame), to_frame(visits)):
        assert_same(read_new_visits(later, visits.schema, Reading()), visits)


def test_an_event_in_years_beside_visits_in_days(study, refusal):
    entry = study.groupby("id").age.transform("min")
    frame = study.assign(age=(study.age - entry) * 365.25, end=study.end - entry)
    assert "in the unit and from the origin" in refusal(frame, event="end,status")


def test_new_subjects_with_no_event_columns(study, read):
    fitted = read(study, **BOTH)
    visits = read_new_visits(study[5:8].drop(columns=["end", "status"]), fitted.schema, Reading())
    assert visits.events.tolist() == [[study.age[7], 0]]
    np.testing.assert_allclose(visits.covariates, fitted.covariates[[1]])


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("site", "Lille", "site is 'Lille' on rows 0, .* only knows Paris, Lyon and Nice"),
        ("site", None, "needs the covariate site"),
        ("school", 144, "school is 144 .* Check its unit"),
        ("male", 2, "male is 2 .* coding"),
        ("status", 3, "status is '3' .* only knows 0"),
        ("status", None, "needs both end and status"),
        ("end", 27_000, "end puts the event"),
    ],
)
def test_faulty_new_subjects(column, value, message, study, read):
    later = study[:5].drop(columns=column) if value is None else study[:5].assign(**{column: value})
    with pytest.raises(InputError, match=message):
        read_new_visits(later, read(study, **BOTH).schema, Reading())


@pytest.fixture
def mixed(study):
    study = study.assign(gait=study.gait.clip(upper=0.6), sign=1 * (study.memory > 0.5))
    return changed(study, "speech", [7, 31], "<0.2")


def test_a_frame_reads_back(mixed, read, save):
    options = {**BOTH, "log": "speech", "ranges": {"memory": (0, 1)}}
    visits = read(mixed, **options)
    frame = to_frame(visits)
    for name in ("id", "age", "gait", "memory", "speech", "sign", "site", "school", "male", "end"):
        assert frame[name].tolist() == mixed[name].tolist(), name
    for data in (frame, save(frame)):
        assert_same(read(data, **options), visits)


def test_parts_equal_the_same_rows_read_anew(mixed, read):
    visits = read(mixed, **BOTH, log="speech")
    mask = (mixed.index % 5 < 3) & (mixed.id != "S3").to_numpy()
    assert_same(visits.keep(mask), read_new_visits(mixed[mask], visits.schema, Reading()))
    two = read_new_visits(mixed[mixed.id.isin(["S2", "S7"])], visits.schema, Reading())
    assert_same(visits.take(np.array([1, 6])), two)
    assert_same(visits.take(np.isin(np.arange(40), [1, 6])), two)
    assert_same(visits.take(np.array([6, 1])).take(np.array([1, 0])), two)


@pytest.mark.parametrize(
    ("column", "statuses", "censored"),
    [
        ("CNSR", (1, 0), None),
        ("status", ("0:LIVING", "1:DECEASED"), None),
        ("status", ("1 Alive", "2 Dead"), None),
        ("status", ("Lost to follow-up", "dead"), None),
        ("status", (1, 2), 1),
        ("status", ("ongoing", "relapsed"), "Ongoing"),
        ("censored", (1, 0), 1),
        ("cens", (0, 1), 0),
        ("alive", ("yes", "no"), "yes"),
    ],
)
def test_which_status_is_censored(column, statuses, censored, study, read, refusal, save):
    died = (study.index // 5 % 4 == 0).astype(int)
    frame = study.drop(columns="status").assign(**{column: np.array(statuses)[died]})
    if censored is not None:
        assert "--censored STATUS" in refusal(frame, event=["end", column])
    visits = read(save(frame), event=["end", column], censored=censored)
    np.testing.assert_array_equal(visits.events[:, 1], died[::5])
    for later in (frame, to_frame(visits)):
        assert_same(read_new_visits(later, visits.schema, Reading()), visits)
    assert_same(read_training(visits, Reading()), visits)
    assert not read_held_out(visits, visits.schema).events[:, 1].any()


def test_a_cohort_in_which_all_had_an_event(study, read, refusal):
    frame = changed(study.assign(status=1 + study.status % 2), "status", slice(0, 4), None)
    assert "marks no subject as censored" in refusal(frame, event="end,status")
    assert read(frame, event="end,status", censored=0).events[1:, 1].all()


@pytest.mark.parametrize("column", ["site", "school", "male", "end", "status"])
def test_an_incomplete_subject_stops_no_one(column, study, read):
    frame = changed(study, column, slice(5, 9), None)
    visits = read(frame, **BOTH)
    assert len(visits.ids) == 40
    assert any("subject S2" in note for note in visits.notes)
    own = [term.column == column for term in visits.schema.terms]
    assert not visits.covariates[1, own].any()
    np.testing.assert_allclose(visits.covariates.mean(axis=0), 0, atol=1e-12)
    assert visits.events[1].tolist() == ([study.end[5], 1] if any(own) else [study.age[9], 0])
    assert_same(read(to_frame(visits), **BOTH), visits)
    assert_same(read_new_visits(frame[5:10], visits.schema, Reading()), visits.take([1]))


@pytest.mark.parametrize("column", ["site", "status"])
def test_a_model_holds_no_rare_label(column, study, read):
    frame = changed(study, column, slice(5, 9), "one of a kind")
    visits = read(frame, **BOTH)
    assert "one of a kind" not in f"{asdict(visits.schema)} {visits.notes}"
    assert_same(
        visits, read(changed(study, column, slice(5, 9), None if column == "site" else 0), **BOTH)
    )
    assert_same(read_new_visits(frame, visits.schema, Reading()), visits)


@pytest.mark.parametrize("values", [(0, 1), ("no", "yes")])
def test_a_covariate_that_marks_one_subject_is_left_out(values, study, read):
    frame = study.assign(carrier=np.array(values)[1 * (study.id == "S2")])
    assert read(frame, covariates="carrier,male").schema.covariates == ["male"]
