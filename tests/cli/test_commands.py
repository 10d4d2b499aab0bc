"""The command line, as INTERFACE promises it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import submitit  # now: its import resets logging, which within a test would close the capture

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
        ("simulate results --subjects 10.6 --out new.csv", "--subjects is a whole number"),
        ("fit visits.csv --out results --seed 0.5", "--seed is a whole number"),
        ("fit visits.csv --out results --sources 1.5", "--sources"),
        ("trial results --endpoint memory --subjects 99.5", "--subjects is a whole number"),
        ("run half.toml", "--subjects is a whole number"),
        ("fit visits.csv --out --quiet", "--out"),
        ("predict results/model.json visits.csv --at at.csv --out new.csv", "stranger"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(dcm, two_subtypes, tmp_path, command, cause):
    two_subtypes.save("results")
    (tmp_path / "at.csv").write_text("id,age\nstranger,80\n")
    Path("half.toml").write_text('command="simulate"\nmodel="results"\nsubjects=10.6\nout="new"')

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    assert cause in dcm(command, status=2)
    assert files() == before


@pytest.mark.parametrize(
    "option", ["--at -2,80", "--at 80 --missing -9,-8", "--at 80 --missing ---"]
)
def test_a_value_may_start_with_a_minus(dcm, two_subtypes, option):
    two_subtypes.save("results")
    dcm(f"predict results visits.csv {option} --out -apart.csv")
    dcm(f"predict results visits.csv {'='.join(option.rsplit(maxsplit=1))} --out joined.csv")
    assert Path("-apart.csv").read_text() == Path("joined.csv").read_text()


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (MemoryError(), "Out of memory"),
        (pa.ArrowMemoryError("malloc of size 64 failed"), "Out of memory"),
        (RuntimeError("RESOURCE_EXHAUSTED: 4 bytes.\nFrames were removed."), "Out of memory"),
        (OSError(28, "No space left on device"), "No space"),
    ],
)
def test_a_failure_of_the_machine_is_one_line(dcm, monkeypatch, error, words):
    def fail(*_):
        raise error

    monkeypatch.setattr("dcm.analyses.check.read_visits", fail)
    (line,) = dcm("check visits.csv", status=1).splitlines()
    assert words in line


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("--help", "No space"),
        ("check visits.csv", "No space"),
        ("score results visits.csv", "JAX_PLATFORMS=cuda"),
        (FIT, "JAX_PLATFORMS=cuda"),
    ],
)
def test_a_full_disk_or_an_absent_gpu_is_one_line(dcm, two_subtypes, command, words):
    two_subtypes.save("results")
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-c", "import dcm.cli; dcm.cli.main()", *command.split()],
            env=os.environ | {"JAX_PLATFORMS": "cuda", "CUDA_VISIBLE_DEVICES": ""},
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert done.returncode == 1
    assert words in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs a shell")
def test_slurm_settings_reach_the_script_as_typed(dcm, tmp_path, monkeypatch):
    for name in ("sbatch", "srun"):
        Path(name).write_text("#!/bin/sh\necho Submitted batch job 7\n")
        Path(name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(submitit.SlurmJob, "result", lambda _: None)
    lines = ["module load Python/3.15+MKL", "export A=B,C"]
    settings = [*(f"setup={x}" for x in lines), "srun_args=--cpu-bind=none", "mail_type=NONE"]
    flags = [word for setting in settings for word in ("--sbatch", setting)]
    assert run(["sweep", "visits.csv", "--out=s", "--slurm=1", *flags]) == 0
    script = next(tmp_path.glob("s/slurm/7*.sh")).read_text()
    assert {*lines, "#SBATCH --mail-type=NONE"} <= set(script.splitlines())
    assert " --cpu-bind=none " in script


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
