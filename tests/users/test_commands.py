"""The command line, as INTERFACE promises it."""

import json
import subprocess
import sys

import pandas as pd
import pytest

from dcm import Fitting, InputError
from dcm.cli import run
from dcm.cli.app import COMMANDS, app
from dcm.runtime import progress

RANGES = "--range memory=30:0 --range language=40:0 --range mobility=100:0 --range dependence=0:20"
FIT = f"fit visits.csv {RANGES} --sources 1 --subtypes 2 --out results"


@pytest.fixture
def dcm(visits, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    visits.to_csv("visits.csv", index=False)

    def call(command, status=0):
        assert run(command.split()) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return call


def test_a_study_on_the_command_line_equals_that_in_python(dcm, two_subtypes, tmp_path):
    assert "Subtype 2" in dcm(FIT)
    names = {path.name for path in (tmp_path / "results").iterdir()}
    assert names == {"model.json", "subjects.csv", "summary.json"}
    summary = json.loads((tmp_path / "results/summary.json").read_text())
    assert summary["log_likelihood"] == two_subtypes.summary["log_likelihood"]
    assert json.loads(dcm("show results/model.json --json")) == two_subtypes.model.to_dict()
    score = json.loads(dcm("score results/model.json visits.csv"))
    assert score == {name: summary[name] for name in ("log_likelihood", "log_likelihood_se")}

    dcm("personalize results/model.json visits.csv --out again.csv")
    assert (tmp_path / "again.csv").read_text() == (tmp_path / "results/subjects.csv").read_text()
    (tmp_path / "at.csv").write_text("id,age\nS002,80\nS001,75\n")
    dcm("predict results/model.json visits.csv --at at.csv --out forecasts.csv")
    assert pd.read_csv("forecasts.csv").id.tolist() == ["S002"] * 4 + ["S001"] * 4
    dcm("predict results/model.json visits.csv --at 75,80 --out all.csv")
    everyone = pd.read_csv("all.csv").set_index(["id", "time", "feature"])
    asked = pd.read_csv("forecasts.csv").set_index(["id", "time", "feature"])
    assert len(everyone) == 200 * 2 * 4
    pd.testing.assert_frame_equal(everyone.loc[asked.index], asked, rtol=0.02)
    dcm("simulate results/model.json --subjects 30 --out new.csv --seed 3")
    assert "30 subjects" in dcm("check new.csv")


def test_a_toml_file_describes_a_run(dcm, two_subtypes, tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/run.toml").write_text(
        'data = "../visits.csv"\nout = "made"\nsources = 1\nsubtypes = 2\nquiet = true\n[ranges]\n'
        "memory = [30, 0]\nlanguage = [40, 0]\nmobility = [100, 0]\ndependence = [0, 20]\n"
    )
    dcm("run jobs/run.toml")
    summary = json.loads((tmp_path / "jobs/made/summary.json").read_text())
    assert summary["log_likelihood"] == two_subtypes.summary["log_likelihood"]
    assert summary["data_sha256"] == two_subtypes.summary["data_sha256"]
    assert summary["settings"]["ranges"]["memory"] == [30, 0]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit absent.csv --out results", "absent.csv"),
        ("fit visits.csv --out results --features memory,gait", "gait"),
        ("fit visits.csv --out results --range memory=30", "BEST:WORST"),
        ("fit visits.csv --out results --subtypes two", "--subtypes"),
        ("fit visits.csv --out results --seed -1", "--seed"),
        ("fit visits.csv --out results --geometry round", "logistic, linear"),
        ("fit visits.csv --out results --sauces 2", "--sauces"),
        ("fit visits.csv --out visits.csv", "is a file"),
        ("fit visits.csv", "--out is required"),
        ("show visits.csv", "not a whole model"),
        ("personalize results/model.json visits.csv --out visits.csv", "one of the input files"),
        ("personalize results visits.csv --out results/model.json", "one of the input files"),
        ("simulate results/model.json --subjects 99999999999 --out new.csv", "--subjects"),
        ("predict results/model.json visits.csv --at at.csv --out new.csv", "stranger"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(dcm, two_subtypes, tmp_path, command, cause):
    two_subtypes.save("results")
    (tmp_path / "at.csv").write_text("id,age\nstranger,80\n")

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    assert cause in dcm(command, status=2)
    assert files() == before


def test_formulas_stay_text_and_read_back(dcm, visits, two_subtypes, tmp_path):
    two_subtypes.save("results")
    visits.replace({"S001": "=1+1"}).to_csv("odd.csv", index=False)
    dcm("personalize results/model.json odd.csv --out subjects.csv")
    assert (tmp_path / "subjects.csv").read_text().splitlines()[1].startswith("'=1+1,")
    (tmp_path / "at.csv").write_text("id,age\n'=1+1,80\n")
    dcm("predict results/model.json odd.csv --at at.csv --out forecasts.csv")


@pytest.mark.parametrize("command", ["--help", "check visits.csv", f"{FIT} --sources 9"])
def test_help_and_refusals_do_not_import_jax(dcm, command):
    code = "import sys, dcm.cli; dcm.cli.run(sys.argv[1:]); assert 'jax' not in sys.modules"
    arguments = command.replace("--sources 1", "").split()
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_has_its_help(name):
    flags = [x for x in app[name].assemble_argument_collection(parse_docstring=True) if x.show]
    assert flags and [flag.name for flag in flags if not flag.parameter.help] == []


def test_the_callers_jax_settings_are_left_alone(two_subtypes):
    import jax.numpy as jnp

    assert jnp.zeros(1).dtype == "float32"


def test_the_demo_spares_the_results_of_a_real_fit(dcm, two_subtypes):
    two_subtypes.save("results")
    assert "no demo wrote" in dcm("demo --out results", status=2)


def test_too_many_shaped_curves_are_refused():
    Fitting(geometry="shaped", subtypes=2).check_size(1000, 150)
    for subtypes in (2, "auto"):
        with pytest.raises(InputError, match="there would be 302"):
            Fitting(geometry="shaped", subtypes=subtypes).check_size(1000, 151)


def test_a_log_of_progress_does_not_repeat_itself(capsys, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    with progress.watch():
        progress._current.get().due = 0
        for activity in "aab":
            progress.report(activity)
    assert [line[-1] for line in capsys.readouterr().err.splitlines()] == ["a", "b"]
