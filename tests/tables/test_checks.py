"""What is refused, left out or noted in a cohort, and what must be let through."""

import numpy as np
import pandas as pd
import pytest

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables import describe
from dcm.tables.wording import listed


def test_a_clean_cohort_has_no_notes(cohort, read):
    assert read(cohort, ranges=(0, 1)).notes == ()


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    ("top", "code"),
    [(30, -1), (30, -4), (30, 88), (30, 99), (70, 99), (100, -9), (100, 999), (3, 9), (1, 9)],
)
def test_missing_codes(top, code, declared, cohort, save, read, refusal, assert_holds):
    options = {"ranges": {"gait": (0, top)}} if declared else {}
    cohort["gait"] = (cohort.gait * top).round()
    cohort.loc[[3, 50, 120], "gait"] = code
    message = refusal(save(cohort), **options)
    assert (
        f"{code} looks like a code for a missing value, in gait on lines 5, 52 and 122" in message
    )
    assert_holds(read(cohort, keep_extremes="gait", **options), cohort)
    blank = cohort.assign(gait=cohort.gait.replace(code, np.nan))
    for missing in (code, [str(code)], [f"gait={code}"]):
        assert_holds(read(cohort, missing=missing, **options), blank)


def test_any_pile_far_from_the_rest_is_a_code(cohort, refusal):
    cohort.loc[:120, "gait"] = 555
    assert "555 looks like a code" in refusal(cohort)


def test_fractions_among_percentages_are_refused(cohort, refusal):
    cohort.loc[50:, "gait"] *= 100
    assert "Give all in one unit" in refusal(cohort)


def test_a_code_for_one_column_spares_the_others(cohort, read):
    assert not np.isnan(read(cohort, missing=f"memory={cohort.gait[0]}").values[0, 0])


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("value", [75.5, 7.55, -7.55])
def test_wild_values(value, declared, cohort, save, refusal):
    cohort.loc[6, "gait"] = value
    message = refusal(save(cohort), ranges=(0, 1) if declared else None)
    assert f"gait is {value} on line 8 (subject S2)" in message
    assert "--keep-extremes gait" in message


@pytest.mark.parametrize("seed", range(10))
def test_real_distributions_are_accepted(seed, draw, read, assert_holds):
    cohort, rng = draw(seed), np.random.default_rng(seed)
    cohort = cohort.assign(
        skewed=rng.lognormal(cohort.gait, 1).round(1),
        centred=(4 * cohort.gait).round() - 2,
        negated=-(30 * cohort.gait).round(),
        rare=np.arange(200) == 4,
        nine=(9 * cohort.memory).round(),
        percent=(100 * cohort.memory).round(),
        mostly_zero=rng.exponential(5, 200).round(1) * (cohort.gait > 0.5),
    )
    assert_holds(read(cohort), cohort)


def test_declared_ranges_are_checked(cohort, read, refusal):
    percent = cohort.assign(gait=cohort.gait * 100)
    assert "outside its declared range (0 to 1)" in refusal(percent, ranges=(0, 1))
    (note,) = read(cohort, ranges={None: (0, 1), "GAIT": (1, 0)}).notes
    assert "did you mean --range gait=0:1" in note
    assert "declared range is 0 to 100" in refusal(cohort, ranges={"gait": (0, 100)})
    assert "Did you mean gait?" in refusal(cohort, ranges={"gate": (0, 1)})


@pytest.mark.parametrize(("factor", "offset"), [(100, 0), (-30, 30), (-1e-6, 0), (1, 1e4)])
def test_units_offsets_and_signs_do_not_matter(factor, offset, cohort, read):
    cohort["speech"] = cohort.speech.mask(cohort.id.duplicated())  # has no trend of its own
    cohort.loc[1, "age"] = cohort.age[0]  # a repeat, whose order must not change
    other = cohort.assign(age=cohort.age * 365.25)
    other[["gait", "speech"]] = other[["gait", "speech"]] * factor + offset
    expected, visits = read(cohort), read(other.sample(frac=1, random_state=0))
    assert all(feature.worst > feature.best for feature in expected.schema.features)
    np.testing.assert_allclose(visits.values, expected.values, atol=1e-9)
    shift = visits.log_jacobian - expected.log_jacobian
    np.testing.assert_allclose(shift, -6 * np.log(abs(factor)), atol=1e-9)


def test_row_order_changes_no_bit(cohort, read):
    frame = pd.concat([cohort, cohort[:9], cohort[5:20].assign(gait=0.5)])
    one, other = read(frame), read(frame.sample(frac=1, random_state=1))
    assert one.schema == other.schema
    for name in ("ids", "subject", "times", "values", "log_jacobian"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name))


def test_direction_is_within_subjects(cohort, read):
    # Older subjects score higher, though each one falls.
    cohort["gait"] = cohort.groupby("id").age.transform("mean") - 5 * cohort.gait
    assert describe(read(cohort)).direction.tolist() == ["falls", "rises", "rises"]


def test_large_cohorts_get_the_same_answers(draw, read):
    cohort = draw(0, 9000)
    late = cohort.index >= 40_000
    cohort = cohort.assign(gait=-cohort.gait, speech=-cohort.speech.where(late))
    cohort["sex"] = (cohort.index // 5 % 2).where(late)
    assert describe(read(cohort)).direction.tolist() == ["falls", "rises", "falls"]


def test_log_scale(cohort, read, refusal, assert_holds):
    cohort = cohort[["id", "age"]].assign(bili=np.exp(4 * cohort.gait))
    visits = read(cohort, log="bili", ranges=(1, np.exp(4)))
    assert_holds(visits, cohort)
    np.testing.assert_allclose(visits.values[:, 0], np.log(cohort.bili) / 4)
    np.testing.assert_allclose(visits.log_jacobian[0], -np.log(4 * cohort.bili[:5]).sum())
    assert "above 0" in refusal(cohort, log="bili", ranges=(0, 50))
    cohort.loc[6, "bili"] = 0
    assert "bili is 0 on row 6" in refusal(cohort, log="bili")


def test_default_features(cohort, read, refusal, assert_holds):
    padded = cohort.assign(
        n=np.random.default_rng(0).permutation(200),
        site="Lyon",
        blank=np.nan,
        same=3,
        sex=cohort.index // 5 % 2,
        visit=cohort.index % 5,
        followup=((cohort.age - cohort.groupby("id").age.transform("first")) * 365).round(),
    )
    visits = read(padded, ranges=(0, 1))
    assert_holds(visits, cohort)
    assert visits.notes == (
        "Left out n as row numbers.",
        "Left out site as text.",
        "Left out blank as empty.",
        "Left out same as constant.",
        "Left out sex as the same at all of a subject's visits.",
        "Left out visit as another id, time or visit number.",
        "Left out followup as another measure of time.",
    )
    assert read(padded, features="Speech, gait").schema.names == ["speech", "gait"]
    assert "blank is empty" in refusal(padded, features=["gait", "blank"])
    assert "same is constant" in refusal(padded, features="same")
    assert "gait twice" in refusal(padded, features="gait,GAIT")


def test_duplicates_and_empty_subjects(cohort, save, read):
    text = cohort.to_csv(index=False)
    text += f"{text.splitlines()[1]}\nS2,{cohort.age[5]},0.5,0.5,0.5\nS41,70,,,\n"
    visits = read(save(text), ranges=(0, 1))
    assert (len(visits.ids), len(visits.times)) == (40, 201)
    notes = " ".join(visits.notes)
    assert "Dropped 1 exact duplicate row: line 202 (subject S1)" in notes
    assert f"age {cohort.age[5]} on lines 7 and 203 (subject S2)" in notes
    assert "1 subject with no usable visit: S41" in notes


def test_too_little_to_fit(cohort, refusal):
    assert "Too few subjects: 2" in refusal(cohort[:10])
    assert "No subject has two visits" in refusal(cohort[::5])


def test_ceilings_and_missing_shares(cohort, read):
    cohort.loc[:49, "gait"], cohort.loc[:19, "speech"] = 1, np.nan
    visits = read(cohort, ranges={"gait": (0, 1)})
    assert "25% of gait values are at the ceiling (1)." in visits.notes
    assert "20 missing values: 20 in speech." in visits.notes
    table = describe(visits).set_index("feature")
    assert table.loc["gait", ["range", "at_best", "at_worst"]].tolist() == ["declared", 0, 0.25]
    assert table.loc["speech", "range"] == "estimated"
    assert table.loc["speech", "missing"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"id": 3}, "--id"),
        ({"features": [1]}, "--features"),
        ({"ranges": (1, 1)}, "--range"),
        ({"ranges": {"gait": "0:1"}}, "--range"),
        ({"ranges": (0, np.inf)}, "--range"),
        ({"missing": [None]}, "--missing"),
        ({"decimal": ";"}, "--decimal"),
        ({"time_unit": "hours"}, "--time-unit"),
        ({"long": "name"}, "--long"),
        ({"keep_extremes": True}, "--keep-extremes"),
    ],
)
def test_wrong_options(options, flag):
    with pytest.raises(InputError, match=flag):
        Reading(**options)


@pytest.mark.parametrize("ranges", [None, {"gait": (0, 100)}])
@pytest.mark.parametrize("rows", [[7], [5], [9], [7, 52, 123]])
def test_stray_values_are_judged_against_the_subjects_own(
    rows, ranges, cohort, read, refusal, save
):
    cohort["gait"] = (20 + 30 * cohort.gait).round(1)
    cohort.loc[rows, "gait"] += 24
    message = refusal(save(cohort), ranges=ranges)
    assert f"{listed(row + 2 for row in rows)} (subject" in message
    assert "far from the subject's other visits" in message
    for options in ({"keep_extremes": "gait"}, {"outcome": "student"}):
        assert len(read(cohort, ranges=ranges, **options).times) == 200
