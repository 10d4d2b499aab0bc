"""Real processes: killed and resumed, on several devices, and on two hosts over loopback."""

import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import dcm
from dcm.analyses.demo import RANGES, demo_visits
from dcm.cli import run
from dcm.core.parameters import flatten
from dcm.runtime import cache

# With a checkpoint after every block of iterations.
PROGRAM = "import dcm.runtime.checkpoint as c, dcm.cli; c.INTERVAL = c.PAUSES = 0; dcm.cli.main()"
OPTIONS = [f"--range={name}={best}:{worst}" for name, (best, worst) in RANGES.items()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    demo_visits(450, seed=3).to_csv(folder / "visits.csv", index=False)
    return folder


def arguments(folder, out, *more):
    return [
        "fit",
        str(folder / "visits.csv"),
        f"--out={folder / out}",
        "--sources=1",
        "--allow=none",
        *OPTIONS,
        *more,
    ]


def start(folder, out, *more, **environment):
    command = [sys.executable, "-c", PROGRAM, *arguments(folder, out, *more)]
    environment["XDG_CACHE_HOME"] = str(folder / "cache")
    return subprocess.Popen(command, env=os.environ | environment)


def parameters(model):
    return flatten(dcm.load(model).record.parameters)


def test_a_killed_fit_resumes_to_the_same_result(folder, capsys):
    more, checkpoint = ["--subtypes=2", "--amplitude=1"], folder / "broken/checkpoint.npz"
    size = 0
    for stop in (signal.SIGKILL, signal.SIGTERM):
        process = start(folder, "broken", *more)
        while not checkpoint.exists() or checkpoint.stat().st_size < size + 20_000:
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(stop)
        assert process.wait() == -stop
        size = checkpoint.stat().st_size

    assert run(arguments(folder, "broken", "--seed=1", *more)) == 2
    assert "other data, settings" in capsys.readouterr().err
    assert run(arguments(folder, "broken", *more)) == run(arguments(folder, "whole", *more)) == 0
    assert not checkpoint.exists()
    for name in ("model.json", "subjects.csv", "summary.json"):
        assert (folder / "broken" / name).read_text() == (folder / "whole" / name).read_text()


@pytest.fixture(scope="module")
def unsharded(folder):
    return parameters(dcm.fit(folder / "visits.csv", ranges=RANGES, sources=1, allow="none").model)


def test_several_devices_give_the_same_fit(folder, unsharded):
    flags = "--xla_force_host_platform_device_count=4"
    assert start(folder, "devices", XLA_FLAGS=flags, JAX_PLATFORMS="cpu").wait() == 0
    np.testing.assert_allclose(parameters(folder / "devices"), unsharded, atol=1e-8)


def test_two_hosts_give_the_same_fit(folder, unsharded):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        more = [f"--coordinator=127.0.0.1:{spare.getsockname()[1]}", "--hosts=2"]
    hosts = [start(folder, "hosts", *more, f"--host={i}", JAX_PLATFORMS="cpu") for i in (0, 1)]
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    np.testing.assert_allclose(parameters(folder / "hosts"), unsharded, atol=1e-8)


def test_a_cached_or_damaged_program_changes_no_result(folder, unsharded):
    for damage in (False, False, True):
        for entry in (folder / "cache/dcm").glob("*.program") if damage else ():
            entry.write_bytes(entry.read_bytes()[:-99] + bytes(99))
        assert start(folder, "cached", JAX_COMPILATION_CACHE_DIR="").wait() == 0
        assert list((folder / "cache/dcm").glob("*.program"))
        np.testing.assert_array_equal(parameters(folder / "cached"), unsharded)


def test_the_cache_is_private_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(cache, "MOST_BYTES", 250)
    monkeypatch.setattr(cache, "current", None)
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    cache.enable()
    assert (tmp_path / "dcm").stat().st_mode & 0o777 == 0o700
    for age in range(4):
        (entry := tmp_path / f"dcm/{age}.program").write_bytes(bytes(100))
        os.utime(entry, (1000 - age,) * 2)
    cache.current.trim()
    assert sorted(path.stem for path in (tmp_path / "dcm").iterdir()) == ["0", "1"]
    (tmp_path / "dcm").chmod(0o777)
    cache.enable()
    assert cache.current is None
