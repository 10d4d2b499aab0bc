import os
import signal
import subprocess
import sys
import time

import jax
import pandas as pd
import pytest

import dcm
from dcm.analyses import sweep as sweeping
from dcm.cli import run
from dcm.runtime import threads

GRID = {"subtypes": [1, 2]}


@pytest.fixture(scope="module")
def table(cohort, options):
    return dcm.sweep(cohort, GRID, seeds=2, **options)


@pytest.fixture
def fits(monkeypatch):
    """The tasks that are fitted during the test."""
    tasks, fit_task = [], sweeping.fit_task
    monkeypatch.setattr(sweeping, "fit_task", lambda task: tasks.append(task) or fit_task(task))
    return tasks


def assert_holds(folder, table):
    pd.testing.assert_frame_equal(pd.read_csv(folder / "sweep.csv"), table)


def test_each_row_is_the_fit_with_those_settings(table, single, pair):
    assert table[["subtypes", "seed"]].to_numpy().tolist() == [[1, 0], [1, 1], [2, 0], [2, 1]]
    assert table["bic"][::2].tolist() == [single.summary["bic"], pair.summary["bic"]]
    assert table["bic"].is_unique


def test_cells_of_one_shape_compile_once_between_them(cohort, options, monkeypatch):
    monkeypatch.setattr(threads, "n_cores", lambda: 4)
    compiled = []

    def listen(event, seconds, **about):
        if event.endswith("backend_compile_duration") and "run" in about["fun_name"]:
            compiled.append(about)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:  # no other test has this shape
        dcm.sweep(cohort, {"amplitude": [0, 1]}, seeds=2, shared_speed=True, **options)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiled) == 1


def test_slices_add_up_to_the_whole_and_nothing_is_fitted_twice(table, file, flags, fits):
    out = file.parent / "sweep"
    command = ["sweep", str(file), f"--out={out}", "--grid", "subtypes=1,2", *flags]
    assert run([*command, "--seeds=1"]) == 0
    assert run([*command, "--seeds=2", "--part=2/3"]) == 0
    assert len(pd.read_csv(out / "sweep.csv")) == 3
    for part in ("1/3", "3/3", "1/1"):
        assert run([*command, "--seeds=2", f"--part={part}"]) == 0
    assert len(fits) == 4
    assert_holds(out, table)
    next((out / "cells").iterdir()).write_text("{")
    assert run([*command, "--seeds=2"]) == 0
    assert len(fits) == 5
    assert_holds(out, table)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_sweep_resumes(table, file, flags, fits):
    out = file.parent / "sweep"
    command = ["sweep", str(file), f"--out={out}", "--grid=subtypes=1,2", "--seeds=2", *flags]
    program = [sys.executable, "-c", "from dcm.cli import main; main()"]
    environment = os.environ | {"XDG_CACHE_HOME": str(file.parent)}
    with subprocess.Popen([*program, *command], env=environment) as process:
        while process.poll() is None and not list(out.glob("cells/*.json")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    saved = len(list(out.glob("cells/*.json")))
    assert run(command) == 0
    assert 0 < len(fits) == 4 - saved
    assert_holds(out, table)


def test_a_folder_of_other_data_or_settings_is_refused(cohort, options, tmp_path):
    dcm.sweep(cohort, out=tmp_path, **options)
    before = (tmp_path / "sweep.csv").read_text()
    changed = cohort.assign(memory=cohort["memory"] + 0.01 * (cohort.index == 5))
    for visits, more in ((changed, {}), (cohort, {"single_noise": True}), (cohort, {"seed": 1})):
        with pytest.raises(dcm.InputError, match="other data or settings"):
            dcm.sweep(visits, out=tmp_path, **options, **more)
    assert (tmp_path / "sweep.csv").read_text() == before


def test_named_cohorts_and_values_reach_the_table_and_the_measure(cohort, options, single):
    def measure(fit, place):
        return {"first": fit.subjects["tau"][0], "seen": f"{place['cohort']} {place['start']}"}

    grid = {"start": {"fresh": "auto", "given": single.model}}
    found = dcm.sweep({"a": cohort, "b": cohort}, grid, measure=measure, **options)
    assert found["seen"].tolist() == ["a fresh", "a given", "b fresh", "b given"]
    assert found["first"][0] == single.subjects["tau"][0]
    with pytest.raises(dcm.InputError, match="finite"):
        dcm.sweep(cohort, measure=lambda *_: {"x": float("nan")}, **options)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("--grid=subtypes=1,0", "--subtypes"),
        ("--grid=subtype=1,2", "Did you mean subtypes"),
        ("--grid=subtypes", "NAME=VALUE"),
        ("--grid=subtypes=1,1", "read alike"),
        ("--grid=sources=0,1", "Give it once"),
        ("--grid=seed=1,2", "--seeds"),
        ("--grid=share=none,noise+colour", "colour"),
        ("--part=0/4", "--part"),
        ("--seeds=0", "--seeds"),
        ("--sbatch=time=5", "--slurm"),
    ],
)
def test_bad_requests_are_refused_before_any_fit(file, flags, fits, capsys, more, words):
    assert run(["sweep", str(file), f"--out={file.parent / 'sweep'}", more, *flags]) == 2
    assert words in capsys.readouterr().err
    assert not fits
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.skipif(os.name != "posix", reason="needs a shell")
def test_slurm_gets_one_job_for_each_slice(table, cohort, options, tmp_path, monkeypatch):
    """Slurm is a script that takes the submission, after which its jobs run in this process."""
    submitit = pytest.importorskip("submitit")
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = {"grid": GRID, "seeds": 2, "out": tmp_path / "sweep", "slurm": 2, **options}
    with pytest.raises(dcm.InputError, match="no Slurm"):
        dcm.sweep(cohort, **settings)

    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text("#!/bin/sh\necho Submitted batch job 7\n")
        (tmp_path / name).chmod(0o700)
    sizes = []

    def result(job):
        submission = submitit.core.utils.DelayedSubmission.load(job.paths.submitted_pickle)
        sizes.append(len(submission.result()))

    monkeypatch.setattr(submitit.SlurmJob, "result", result)
    with pytest.raises(dcm.InputError, match="colour"):
        dcm.sweep(cohort, sbatch={"colour": "red"}, **settings)
    dcm.sweep(cohort, sbatch={"partition": "short"}, **settings)
    script = next(tmp_path.glob("sweep/slurm/7*.sh")).read_text()
    assert "--partition=short" in script
    assert "--array=0-1" in script
    assert sizes == [2, 4]
    assert_holds(tmp_path / "sweep", table)
