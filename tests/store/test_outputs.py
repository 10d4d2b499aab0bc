"""dcm replaces only the files that it wrote, and two runs never share a set of them."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dcm
from dcm.cli import run
from dcm.runtime.files import is_as_written, write_files

OWN = "id,sex,education\nS001,F,12\n"
SIMULATE = "simulate m --subjects"
ONE_FILE = [
    "personalize m visits.csv",
    "predict m visits.csv --at -2,80",
    "stage m visits.csv --threshold memory=20",
    "simulate m --subjects 20",
    "uncertainty m visits.csv",
    "report m visits.csv",
    "trial m --endpoint memory --subjects 100 --trials 100",
]


@pytest.fixture(autouse=True)
def folder(two_subtypes, visits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    visits.to_csv("visits.csv", index=False)
    two_subtypes.save("m")


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def copy(source, destination):
    """As cp -r does, without extended attributes."""
    return shutil.copytree(source, Path(destination), copy_function=shutil.copyfile)


def assert_refused(command, capsys):
    before = files()
    assert run(command.split()) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert files() == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("fit visits.csv", x) for x in ("model.json", "subjects.csv", "summary.json")),
        *(("demo", x) for x in ("subjects.csv", "report.html", "demo_visits.csv")),
        *(("backtest visits.csv", x) for x in ("forecasts.csv", "folds.csv")),
        ("sweep visits.csv", "sweep.csv"),
    ],
)
def test_a_users_file_in_the_folder_stops_the_work(command, name, capsys, monkeypatch):
    monkeypatch.setattr("dcm.analyses.fit.fit_task", None)
    Path("out").mkdir()
    Path("out", name).write_text({"folds.csv": "id,fold\nS001,1\n"}.get(name, OWN))
    assert_refused(f"{command} --out out", capsys)


@pytest.mark.parametrize(
    "command", [*ONE_FILE, "compare visits.csv", "lrt m visits.csv", "stability m visits.csv"]
)
def test_a_users_visits_are_kept(command, capsys):
    shutil.copyfile("visits.csv", "own.csv")
    assert_refused(f"{command} --out own.csv", capsys)


@pytest.mark.parametrize("command", ONE_FILE)
def test_a_copy_of_a_result_is_replaced_until_it_is_edited(command, capsys):
    Path("first").write_text(OWN)
    assert run(f"{command} --out first --overwrite".split()) == 0
    Path("second").write_bytes(content := Path("first").read_bytes())
    if not command.startswith("simulate"):  # or identical content would be proof enough
        Path("second").write_bytes(content + b"\n")
    assert run(f"{command} --out second".split()) == 0
    Path("third").write_bytes(content.replace(b"\n", b",mine\n"))
    assert_refused(f"{command} --out third", capsys)


def test_the_mark_tells_a_simulation_from_an_edited_one(capsys):
    assert run(f"{SIMULATE} 20 --out new.csv".split()) == 0
    if is_as_written(Path("new.csv")) is None:
        pytest.skip("this disk keeps no extended attributes")
    assert run(f"{SIMULATE} 30 --out new.csv".split()) == 0
    Path("new.csv").write_text(Path("new.csv").read_text()[:-2])
    assert_refused("simulate m --subjects 30 --out new.csv", capsys)


def test_a_copied_fit_is_replaced_unless_one_cell_changed(two_subtypes):
    two_subtypes.save(copy("m", "same"))
    assert len(list(Path("same").iterdir())) == 3
    table = copy("m", "edited") / "subjects.csv"
    table.write_text(table.read_text().replace("S001", "Ann"))
    with pytest.raises(dcm.InputError, match=r"subjects.csv exists.*overwrite=True"):
        two_subtypes.save("edited")
    two_subtypes.save("edited", overwrite=True)
    assert "Ann" not in table.read_text()


def test_the_first_versions_fit_is_replaced(two_subtypes):
    old = copy("m", "old")
    shutil.copyfile(Path(__file__).with_name("format_1.json"), old / "model.json")
    summary = {k: x for k, x in two_subtypes.summary.items() if k != "subjects_sha256"}
    (old / "summary.json").write_text(json.dumps(summary))
    two_subtypes.save(old)
    assert json.loads((old / "summary.json").read_text()) == two_subtypes.summary


def test_another_programs_model_is_kept(two_subtypes):
    Path("model.json").write_text('{"leaspy_version": "2.1.0"}')
    with pytest.raises(dcm.InputError, match="did not write"):
        two_subtypes.model.save("model.json")
    two_subtypes.model.save("model.json", overwrite=True)
    assert dcm.load("model.json").n_subtypes == 2


def test_a_fit_does_not_enter_a_demos_folder(capsys):
    write_files({Path("m/demo_visits.csv"): "visits", Path("m/report.html"): "page"})
    assert_refused("fit visits.csv --out m", capsys)


def test_simultaneous_runs_leave_the_files_of_one():
    paths = [Path("out", name) for name in "abc"]
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            list(pool.map(lambda text: write_files(dict.fromkeys(paths, text)), "1234"))
            assert len({path.read_text() for path in Path("out").iterdir()}) == 1


@pytest.mark.parametrize("step", range(6))
def test_files_are_of_one_run_at_every_step_and_return_after_ctrl_c(step, monkeypatch):
    paths = [Path("out", name) for name in "abc"]
    write_files(dict.fromkeys(paths, "old"))
    before, steps, replace = files(), iter(range(99)), os.replace

    def interrupted(source, destination):
        replace(source, destination)
        assert len({path.read_text() for path in paths if path.exists()}) <= 1
        if next(steps) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_files(dict.fromkeys(paths, "new"))
    assert files() == before
