import os

import pytest

from dcm.errors import InputError
from dcm.runtime.files import check_writable, write_files


def test_files_are_written_like_any_other(tmp_path):
    path, ordinary = tmp_path / "new" / "deep" / "a.csv", tmp_path / "ordinary"
    ordinary.touch()
    write_files({path: "é\n"})
    assert path.read_bytes() == "é\n".encode()
    assert path.stat().st_mode == ordinary.stat().st_mode
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("fault", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError("full"), InputError)]
)
def test_a_failed_run_leaves_earlier_results_whole(fault, raised, tmp_path, monkeypatch):
    paths = [tmp_path / "a", tmp_path / "b"]
    write_files(dict.fromkeys(paths, "old"))
    outcomes = iter([None, fault])

    def fail_second_time(descriptor):
        if outcome := next(outcomes):
            raise outcome

    monkeypatch.setattr(os, "fsync", fail_second_time)
    with pytest.raises(raised):
        write_files(dict.fromkeys(paths, "new"))
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(paths, "old")


def test_destinations_are_checked_without_creating_anything(tmp_path):
    data = tmp_path / "visits.csv"
    data.touch()
    check_writable([tmp_path / "out" / "model.json"], [data])
    assert list(tmp_path.iterdir()) == [data]
    for path, reason in [
        (tmp_path / "out" / ".." / "visits.csv", "one of the input files"),
        (data / "model.json", "not a folder"),
        (tmp_path, "it is a folder"),
    ]:
        with pytest.raises(InputError, match=reason):
            check_writable([path], [str(data)])
