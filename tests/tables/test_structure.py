"""A table that could be read in two ways is read rightly, or refused with the remedy."""

import numpy as np
import pandas as pd
import pytest

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables import read_new_visits, read_times, to_frame

SCORES = ["gait", "memory", "speech"]


def entry_age(cohort):
    return cohort.groupby("id").age.transform("first")


def widened(cohort, label):
    wide = cohort.assign(visit=cohort.index % 5).pivot(index="id", columns="visit")
    wide.columns = [label(name, visit) for name, visit in wide.columns]
    return wide.reset_index()


@pytest.mark.parametrize(
    "label",
    [
        lambda name, k: f"{name}_v{k + 1}",
        lambda name, k: f"{name}{k}",
        lambda name, k: f"{name}V{k}",
        lambda name, k: f"{name}.{k}" if k else name,
        lambda name, k: f"{name} visit {k}",
        lambda name, k: f"T{k}_{name}",
        lambda name, k: f"{name}_m{12 * k}" if k else f"{name}_bl",
        lambda name, k: f"{name}_{k}y",
    ],
)
def test_one_row_per_subject(label, cohort, save, read, assert_holds):
    cohort = cohort.drop(index=[4, 8, 9])
    wide = widened(cohort, label).assign(apoe4=np.arange(40) % 2, ab40=1.5, ab42=2.5)
    visits = read(save(wide), covariates="apoe4")
    assert_holds(visits, cohort)
    assert_holds(read_new_visits(save(wide[:1]), visits.schema, Reading()), cohort[:4])
    assert_holds(read_new_visits(cohort.assign(apoe4=1), visits.schema, Reading()), cohort)


def test_a_wide_tables_cells_are_cited_by_their_line(cohort, save, refusal):
    wide = widened(cohort, "{}_{}".format)
    wide.loc[2, "gait_3"] = 999
    assert "in gait on line 4." in refusal(save(wide))


def test_times_in_the_names_of_columns(cohort, read, refusal, assert_holds):
    months = cohort.assign(age=cohort.index % 5 * 6)
    wide = widened(cohort.drop(columns="age"), lambda name, k: f"{name}_m{6 * k}")
    assert_holds(read(wide), months)
    wide["age"] = 70.5
    assert_holds(read(wide, entry_age="age"), cohort.assign(age=70.5 + months.age / 12))

    bare = widened(cohort.drop(columns="age"), lambda name, k: f"{name}_{6 * k}")
    assert "--wide" in refusal(bare)
    visits = read(bare, wide=True)
    assert_holds(visits, months)
    for later in (bare, to_frame(visits)):
        assert_holds(read_new_visits(later, visits.schema, Reading()), months)


@pytest.mark.parametrize("name", ["analyte", "test"])
@pytest.mark.parametrize("lag", [0, 0.01, 0.25])
def test_measurements_on_different_days(name, lag, cohort, read):
    scaled = cohort.assign(gait=30 * cohort.gait, memory=100 * cohort.memory)
    long = scaled.melt(["id", "age"], var_name=name)
    long["age"] += lag * (long.index // 200)
    found = to_frame(read(long.sample(frac=1, random_state=0)))
    for score in SCORES:
        np.testing.assert_allclose(found[score].dropna(), scaled[score])


def test_an_adam_table(cohort, read, refusal, assert_holds):
    cohort["age"] = ((cohort.age - entry_age(cohort)) * 365).round() + 1
    adam = cohort.melt(["id", "age"], var_name="PARAMCD", value_name="AVAL")
    adam = adam.rename(columns={"id": "USUBJID", "age": "ADY"})
    base = adam.groupby(["USUBJID", "PARAMCD"]).AVAL.transform("first")
    adam = adam.assign(PARAM=adam.PARAMCD + " total", PARAMN=adam.index // 200, AGE=70)
    adam = adam.assign(AVISITN=adam.index % 5, BASE=base, CHG=adam.AVAL - base)
    assert_holds(read(adam, time="ADY"), cohort)
    assert read(adam, time="ADY", features="speech,gait").schema.names == ["speech", "gait"]
    assert "--long PARAMCD,AVAL" in refusal(adam, time="ADY", features="AVAL")
    coded = adam.drop(columns=["PARAM", "PARAMCD"])
    assert read(coded, time="ADY").schema.names == ["0", "1", "2"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("since_entry", [False, True])
@pytest.mark.parametrize(
    ("name", "sites", "n_reused"),
    [("site", "AB", 20), ("source", "AB", 20), ("hosp", (1, 2), 20), ("centre", (1, 2), 3)],
)
def test_ids_reused_at_two_sites(name, sites, n_reused, since_entry, seed, draw, read, refusal):
    cohort = draw(seed)
    who = cohort.index // 5
    cohort["age"] -= since_entry * entry_age(cohort)
    frame = cohort.assign(id=np.where(who < 20 + n_reused, who % 20, who))
    frame[name] = np.array([*sites])[who // 20]
    for options in ({}, {"features": SCORES}):
        assert f"--id {name},id" in refusal(frame.sample(frac=1, random_state=0), **options)
    visits = read(frame, id=f"{name},id")
    assert (len(visits.ids), visits.schema.names) == (40, SCORES)
    for later in (frame, to_frame(visits)):
        assert list(read_new_visits(later, visits.schema, Reading()).ids) == list(visits.ids)
    assert len(read(frame, ignore=name).ids) == 40 - n_reused


@pytest.mark.parametrize("seed", range(10))
def test_other_columns_that_change_split_nothing(seed, draw, read, assert_holds):
    cohort, rng = draw(seed), np.random.default_rng(seed)
    frame = cohort.assign(
        rater=rng.choice(["Ann", "Bo"], 200),
        diagnosis=np.array(["CN", "MCI", "AD"])[np.digitize(cohort.memory, [0.3, 0.6])],
        site=np.where(cohort.index % 20 > 17, "Lyon", "Nice"),
        label=[f"V{k % 5}" for k in range(200)],
    )
    assert_holds(read(frame), cohort)


@pytest.mark.parametrize(
    ("name", "per_year"), [("month", 12), ("weeks", 365.25 / 7), ("ADY", 365.25), ("fu_mo", 12)]
)
@pytest.mark.parametrize("interval", [0.25, 1])
def test_a_finer_clock_beside_whole_years(name, per_year, interval, cohort, read, refusal):
    years = (cohort.age - entry_age(cohort)) * interval
    frame = cohort.assign(age=(entry_age(cohort) + years) // 1, **{name: years * per_year})
    visits = read(frame.sample(frac=1, random_state=0))
    assert visits.schema.names == SCORES
    elapsed = visits.times.reshape(40, 5) - visits.times[::5, None]
    np.testing.assert_allclose(elapsed.ravel(), years, atol=1e-9)
    assert np.abs(visits.times - frame.age - 0.5).max() <= 0.5 + 1e-9
    np.testing.assert_allclose(read_new_visits(frame, visits.schema, Reading()).times, visits.times)
    assert read_new_visits(frame[4:5], visits.schema, Reading()).times == frame.age[4]
    at = pd.DataFrame({"id": ["S1"], "age": [80.5]})
    assert read_times(at, visits.schema, Reading(), visits).times == 80.5
    assert read(frame, time="age", features=SCORES).times.tolist() == frame.age.tolist()
    assert f"--time {name}" in refusal(frame.assign(end=99, died=0), event="end,died")


def test_a_finer_clock_of_unknown_unit_is_refused(cohort, refusal):
    frame = cohort.assign(
        age=entry_age(cohort) // 1 + cohort.index % 5 // 3, visit=cohort.index % 5 + 2
    )
    assert "Choose with --time visit or --time age" in refusal(frame)


def redcap(cohort, seed):
    rng, first = np.random.default_rng(seed), ~cohort.id.duplicated()
    born = pd.Timestamp("1940-01-20") + pd.to_timedelta(cohort.index // 5 * 17, "D")
    dates = born + pd.to_timedelta((cohort.age.to_numpy() * 365.25).round(), "D")
    return cohort.rename(columns={"id": "record_id"}).assign(
        age=(cohort.age // 1).where(first),
        dob=born.strftime("%d/%m/%Y").where(first),
        seen_on=dates.strftime("%d/%m/%Y"),
        sex=pd.Series(rng.integers(2, size=200)).where(first),
        school=pd.Series(rng.normal(12, 3, 200)).where(first),
        form_status=rng.choice([0, 2], 200, p=[0.1, 0.9]),
        tester=rng.integers(1, 5, 200),
        meds___1=rng.integers(2, size=200),
        order=cohort.index % 5 + 1 + (cohort.index % 7 == 6) * (cohort.index % 5 == 4),
        change=cohort.gait - cohort.groupby("id").gait.transform("first"),
    )


@pytest.mark.parametrize("seed", range(8))
def test_only_measurements_are_features(seed, draw, save, read):
    try:
        assert read(save(redcap(draw(seed), seed))).schema.names == SCORES
    except InputError as error:
        assert "Name the measurements with --features" in str(error)


def test_ages_on_first_rows_come_from_the_dates(cohort, save, read):
    frame = redcap(cohort, 0)
    np.testing.assert_allclose(read(save(frame), features=SCORES).times, cohort.age, atol=0.002)
    undated = frame.drop(columns="dob")
    visits = read(undated, features=SCORES)
    expected = cohort.age - entry_age(cohort) % 1
    np.testing.assert_allclose(visits.times, expected, atol=0.003)
    np.testing.assert_array_equal(
        read_new_visits(undated, visits.schema, Reading()).times, visits.times
    )


def test_times_follow_the_visits_order_of_day_and_month(cohort, read):
    visits = read(redcap(cohort, 0), features=SCORES)

    def ages(*dates):
        at = pd.DataFrame({"record_id": "S1", "seen_on": dates})
        return read_times(at, visits.schema, Reading(), visits).times.tolist()

    assert ages("01/06/2021", "01/12/2021") == ages("2021-06-01", "2021-12-01")
    with pytest.raises(InputError, match="'12/25/2021' on row 2, which is not a date in %d/%m/%Y"):
        ages("01/06/2021", "01/12/2021", "12/25/2021")


@pytest.mark.parametrize("row", [4, 190])
def test_thousands_are_doubted_wherever_they_stand(row, cohort, save, read, refusal):
    frame = cohort[["id"]].assign(month=cohort.index % 5, volume=(900 + 99 * cohort.gait) // 1)
    frame["volume"] = frame.volume.astype(int).astype(str).mask(frame.index == row, "1.012")
    path = save(frame.to_csv(index=False, sep=";"))
    assert f"'1.012' on line {row + 2}" in refusal(path)
    assert to_frame(read(path, decimal=",", keep_extremes="volume")).volume[row] == 1012


def test_ids_that_differ_only_in_case(cohort, read, refusal):
    cohort.loc[4, "id"] = "s1"
    assert "differ only in letter case" in refusal(cohort)
    assert len(read(cohort, keep_extremes="id").ids) == 41
