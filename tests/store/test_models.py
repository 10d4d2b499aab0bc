"""Saved models: ours, damaged ones, and Leaspy's."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dcm

LEASPY = json.loads(Path(__file__).with_name("leaspy_named.json").read_text())


@pytest.fixture
def saved(two_subtypes, tmp_path):
    two_subtypes.model.save(tmp_path / "model.json")
    return tmp_path / "model.json"


def test_a_reloaded_model_predicts_the_same(two_subtypes, saved, visits):
    at = pd.DataFrame({"id": ["S002", "S001"], "age": [80, 75.5]})
    assert dcm.load(saved).predict(visits, at).equals(two_subtypes.model.predict(visits, at))


def test_a_model_names_no_subject(saved, visits):
    text = saved.read_text()
    assert not any(name in text for name in visits.id.unique())


def test_reformatting_is_no_edit(two_subtypes, saved):
    document = json.loads(saved.read_text().replace("30.0,", "30,"))
    saved.write_text(json.dumps(document, indent=4, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert dcm.load(saved).to_dict() == two_subtypes.model.to_dict()


@pytest.mark.parametrize(
    ("edit", "field"),
    [
        (lambda x: x["parameters"]["level"]["values"].reverse(), "parameters.level was edited"),
        (lambda x: x["parameters"].pop("noise"), "parameters.noise is missing"),
        (lambda x: x["schema"]["features"][0].update(best=31), "schema.features was edited"),
        (lambda x: x.update(unit="__import__('os')"), "unit was edited"),
        (lambda x: x.update(format_version=99), "format_version is 99"),
        (lambda x: x.pop("format_version"), "format_version is missing"),
        (lambda x: x.pop("checksums"), "checksums is missing"),
    ],
)
def test_an_edited_model_is_refused_by_field(saved, edit, field):
    edit(document := json.loads(saved.read_text()))
    saved.write_text(json.dumps(document))
    with pytest.raises(dcm.InputError, match=field):
        dcm.load(saved)


def test_a_model_cut_anywhere_is_refused(saved):
    text = saved.read_text().strip()
    for end in range(0, len(text), 97):
        saved.write_text(text[:end])
        with pytest.raises(dcm.InputError, match="not a whole model"):
            dcm.load(saved)


def test_the_papers_parameters_load_as_the_same_model(two_subtypes, visits):
    score = dcm.load(two_subtypes.model.to_dict()).score(visits)["log_likelihood"]
    assert score == pytest.approx(two_subtypes.summary["log_likelihood"], abs=0.6)


@pytest.mark.parametrize("name", ["logistic_sources", "linear_sources", "logistic_univariate"])
def test_leaspys_models_give_leaspys_values(shared, name):
    model = dcm.load(shared / f"data/leaspy/{name}.json")
    t0 = model.to_dict()["subtypes"][0]["t0"]
    for (tau, xi), rows in pd.read_csv(shared / f"data/leaspy/{name}_expected.csv").groupby(
        ["tau", "xi"]
    ):
        sources = rows.filter(like="sources_").iloc[0].tolist()
        found = model.trajectory(rows.age, tau=tau - t0, xi=xi, sources=sources)
        np.testing.assert_allclose(found, rows[model.features], atol=1e-5)


@pytest.mark.parametrize("noise", [{"y": "gaussian-diagonal"}, "gaussian-diagonal", None])
def test_a_leaspy_model_needs_no_known_name_and_no_mixing_matrix(noise):
    saved = dict(LEASPY["parameters"])
    mixing = np.transpose(saved.pop("mixing_matrix"))
    model = dcm.load(LEASPY | {"obs_models": noise, "parameters": saved}).to_dict()
    np.testing.assert_allclose(model["subtypes"][0]["mixing_matrix"], mixing)
    np.testing.assert_allclose(model["subtypes"][0]["p0"], [0.5, 0.4])


@pytest.mark.parametrize("name", ["logistic_sources", "linear_sources"])
def test_betas_give_leaspys_mixing_matrix(shared, name):
    document = json.loads((shared / f"data/leaspy/{name}.json").read_text())
    mixing = np.transpose(document["parameters"].pop("mixing_matrix"))
    found = dcm.load(document | {"name": "logistic"}).to_dict()["subtypes"][0]["mixing_matrix"]
    np.testing.assert_allclose(found, mixing, atol=1e-6)


@pytest.mark.parametrize(
    ("more", "noise", "words"),
    [
        ({"log_rho_mean": [1]}, "gaussian-scalar", "'joint'"),
        ({"probs": [0.5, 0.5]}, "gaussian-scalar", "'mixture'"),
        ({"deltas_mean": [1]}, "gaussian-scalar", "'shared_speed_logistic'"),
        ({"gamma_mean": [1]}, "gaussian-scalar", "gamma_mean"),
        ({}, "bernoulli", "bernoulli"),
        ({}, {"y": "gaussian-scalar", "event": "weibull-right-censored"}, "weibull"),
    ],
)
def test_another_kind_of_leaspy_model_is_refused_under_any_name(more, noise, words):
    changes = {"name": "logistic", "obs_models": noise, "parameters": LEASPY["parameters"] | more}
    with pytest.raises(dcm.InputError, match=words):
        dcm.load(LEASPY | changes)


def test_a_leaspy_model_reads_time_and_not_the_age_at_entry(shared):
    table = pd.read_csv(shared / "data/leaspy/alzheimer.csv").head(40)
    table["AGE"] = table.groupby("ID").TIME.transform("first")
    model = dcm.load(shared / "data/leaspy/logistic_univariate.json")
    np.testing.assert_array_equal(model.read(table).times, table.TIME)
