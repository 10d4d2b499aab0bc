"""Covariates that change from visit to visit, and interactions."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dcm.analyses.folds import read_held_out, read_training
from dcm.analyses.simulate import draw_covariates
from dcm.options.reading import Reading
from dcm.tables import digest, read_new_visits, to_frame

OWN = ["dose", "rater", "male", "school", "site"]
ALL = "rater,site + dose*male"


@pytest.fixture
def study(cohort):
    """Everyone starts with no dose, and with the same rater."""
    who, visit = np.divmod(cohort.index, 5)
    return cohort.assign(
        dose=1.0 * (visit > who % 5),
        rater=np.where(visit > 1 + who % 4, "Bo", "Al"),
        male=who // 3 % 2,
        school=8.0 + who % 7,
        site=np.array(["a", "a", "b", "c"])[who % 4],
    )


def given(visits, name):
    j = [term.name for term in visits.schema.terms].index(name)
    return (
        visits.terms_by_visit[:, j] * visits.schema.terms[j].scale + visits.schema.terms[j].centre
    )


def test_each_visit_has_its_terms_and_each_subject_counts_once(study, read):
    study = study.drop(index=[3, 4, 9, 14])
    visits = read(study, covariates="dose,rater,male")
    assert_allclose(given(visits, "dose"), study.dose, atol=1e-12)
    assert_allclose(given(visits, "rater=Bo"), study.rater == "Bo", atol=1e-12)
    assert_allclose(visits.covariates, visits.varying[~study.id.duplicated()])
    assert_allclose(
        pd.DataFrame(visits.varying).groupby(visits.subject).mean().mean(), 0, atol=1e-9
    )
    assert visits.schema.terms[0].lower_code == 0
    fixed = read(study, covariates="male")
    assert fixed.varying is None and fixed.schema.terms == visits.schema.terms[2:]


@pytest.mark.parametrize("form", ["shuffled", "long", "changes only", "written back"])
def test_layouts(form, study, read, save):
    expected, sparse = read(study, covariates=ALL), study.copy()
    sparse[OWN] = study[OWN].where(study[OWN] != study.groupby("id")[OWN].shift())
    frame = {
        "shuffled": study.sample(frac=1, random_state=0),
        "long": study.melt(["id", "age", *OWN]),
        "changes only": sparse[::-1].drop(columns="school"),
        "written back": to_frame(expected),
    }[form]
    assert_allclose(read(save(frame), covariates=ALL).varying, expected.varying)


def test_blanks_and_rare_levels(study, read):
    study.loc[:9, "dose"] = [np.nan, 2, np.nan, 1, np.nan, *[np.nan] * 5]
    study.loc[3, ["gait", "memory", "speech"]] = np.nan
    study.loc[[1, 2, 4], "rater"] = "Cy"
    visits = read(study, covariates="dose,rater")
    assert_allclose(given(visits, "dose")[:4], [2, 2, 2, 1])
    assert np.argwhere(visits.imputed).tolist() == [[1, 0]] and not visits.varying[4:9, 0].any()
    assert to_frame(visits).rater[:4].tolist() == ["Al", "Al", "Al", "Bo"]
    assert "Cy" not in f"{visits.schema} {visits.notes}"


def test_rows_at_one_time_keep_their_own_values(study, read, refusal):
    frame = pd.concat([study, study[:1].assign(dose=1.0), study[5:6].assign(dose=1.0, gait=0.01)])
    one, other = (read(x, covariates="dose") for x in (frame, frame[::-1]))
    assert len(one.times) == 202 and digest(one) == digest(other)
    assert to_frame(one).query("gait == 0.01").dose.tolist() == [1]
    assert "differs between" in refusal(frame.melt(["id", "age", *OWN]), covariates="dose")
    study.loc[4, "dose"], before = 0, read(study, covariates="dose")
    assert digest(read_new_visits(study, before.schema, Reading())) != digest(before)


def test_what_adds_nothing(study, read, refusal):
    study = study.assign(mg=50 * study.dose, few=study.dose * (study.index < 10))
    assert "dose and mg are collinear" in refusal(study, covariates="dose,mg")
    visits = read(study, covariates="few*male")
    assert [term.name for term in visits.schema.terms] == ["male"] and visits.varying is None
    nested = read(study.assign(wife=(1 - study.male) * (study.site == "a")), covariates="wife*male")
    assert len(nested.schema.terms) == 2 and "Left out wife:male" in str(nested.notes)


def test_parts_later_tables_and_folds(study, read):
    visits, mask = read(study, covariates=ALL), study.index % 5 > 1
    later = read_new_visits(study[mask], visits.schema, Reading())
    for name in ("varying", "covariates"):
        assert_allclose(getattr(visits.keep(mask), name), getattr(later, name))
    assert_allclose(visits.take([2, 0]).varying, visits.varying[np.r_[10:15, :5]])
    train = read_training(visits.take(np.arange(30)), Reading())
    assert train.schema.terms == read(study[:150], covariates=ALL).schema.terms
    assert_allclose(read_held_out(visits.take([1]), train.schema).varying, train.varying[5:10])
    fixed = read(study, covariates="school").schema
    study.loc[4, "school"] += 1
    assert_allclose(given(read_new_visits(study[:5], fixed, Reading()), "school"), [8, 8, 8, 8, 9])


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("school*male", "school,male,school:male"),
        ("School:male", "school,male,school:male"),
        ("male,school*male,male:school", "male,school,school:male"),
        ("site*male + school", "site=b,site=c,male,school,site=b:male,site=c:male"),
        ("a*b + c", "a*b + c"),
        ("`a*b + c`:male", "a*b + c,male,a*b + c:male"),
    ],
)
def test_formulas(formula, names, study, read):
    terms = read(study.assign(**{"a*b + c": study.school}), covariates=formula).schema.terms
    assert [term.name for term in terms] == names.split(",")


def test_an_interaction_is_the_product_of_its_centred_factors(study, read):
    visits = read(study, covariates="school*male")
    school, male = (study[x] - study[x].mean() for x in ("school", "male"))
    assert_allclose(given(visits, "school:male"), school * male)
    assert_allclose(
        [visits.covariates[:, 2].mean(), visits.covariates[:, 2].std()], [0, 1], atol=1e-9
    )
    terms = visits.schema.terms
    assert json.loads(json.dumps(asdict(terms[2])))["factors"] == [0, 1]
    drawn = draw_covariates(np.random.default_rng(0), terms, 9) * [x.scale for x in terms]
    assert_allclose(drawn[:, 2] + terms[2].centre, drawn[:, 0] * drawn[:, 1])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("log(school)*male", "no function or number such as log(school)"),
        ("{school + 1}", "no function"),
        ("school*", "neither a column nor a formula"),
        ("log(school,2)", "no such column"),
        ("gait ~ school*male", "neither a column nor a formula"),
        (".*male", "neither a column nor a formula"),
        ("shool*male", "Did you mean school?"),
        ("age*male", "age names the visits' ids or times"),
    ],
)
def test_faulty_formulas(formula, message, study, refusal):
    assert message in refusal(study, covariates=formula)
