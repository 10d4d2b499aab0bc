import itertools
import json
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import dcm
from dcm.analyses import subtypes
from dcm.analyses.subtypes import LikelihoodRatio, match, sequential_p
from dcm.cli import run
from dcm.runtime import checkpoint, threads


def test_the_sequential_p_value_is_exact_under_the_null():
    """Over every order of exchangeable statistics, P(p <= x) is x at each value that p takes."""
    p = np.array([sequential_p(x[0], x[1:], 2)[0] for x in itertools.permutations(range(7))])
    assert [np.mean(p <= x) for x in np.unique(p)] == pytest.approx(np.unique(p))
    assert sequential_p(0.0, itertools.repeat(0.0), 3) == (1, [0, 0, 0])


def test_replicates_depend_on_the_seed_and_their_index_alone(monkeypatch):
    def work(rng):
        time.sleep(rng.random() / 100)
        return rng.random()

    monkeypatch.setattr(threads, "n_cores", lambda: 1)
    alone = list(map(float, threads.replicate(work, 5, 6)))
    monkeypatch.setattr(threads, "n_cores", lambda: 4)
    assert list(threads.replicate(work, 5, 9))[:6] == alone
    assert len({*alone, *map(float, threads.replicate(work, 6, 6))}) == 12


def test_no_replicate_starts_after_the_caller_stops(monkeypatch):
    monkeypatch.setattr(threads, "n_cores", lambda: 1)
    started = []
    list(itertools.islice(threads.replicate(started.append, 0, 50), 3))
    assert len(started) == 3


def test_two_subtypes_are_far_beyond_what_one_group_gives(single, pair, file, tmp_path, capsys):
    single.save(tmp_path)
    out = tmp_path / "test.json"
    assert run(["lrt", str(tmp_path), str(file), "--replicates=3", f"--out={out}"]) == 0
    found = json.loads(out.read_text())
    gain = pair.summary["log_likelihood"] - single.summary["log_likelihood"]
    assert found["statistic"] == pytest.approx(2 * gain, abs=3)
    assert found["p_value"] == 1 / 4
    extra = pair.summary["n_parameters"] - single.summary["n_parameters"]
    assert all(extra / 3 < x < 4 * extra < found["statistic"] for x in found["simulated"])
    assert "p cannot reach 0.05" in capsys.readouterr().out


def test_one_group_ends_the_test_early_whatever_its_ids(one_group, options):
    model = dcm.fit(one_group, tries=1, **options).model
    found = dcm.lrt(model, one_group, stop_after=1)
    assert found.p_value == 1 / len(found.simulated) > 0.05
    assert "no evidence of more than 1 subtype" in repr(found)
    renamed = one_group.assign(id=one_group["id"].str[::-1])[::-1]
    assert dcm.lrt(model, renamed, stop_after=1).simulated == pytest.approx(found.simulated)


@pytest.mark.parametrize("verb", ["lrt", "stability"])
def test_an_interrupted_run_resumes_to_the_same_result(verb, file, options, monkeypatch):
    dcm.fit(file, subtypes=1 + (verb == "stability"), tries=1, **options).save(file.parent)
    out, redrawn, begun = file.parent / "result", subtypes._redrawn, []
    command = [verb, str(file.parent), str(file), "--replicates=3", f"--out={out}"]
    assert run(command) == 0
    whole = out.read_text()

    def interrupt_the_third(*arguments):
        begun.append(arguments)
        if len(begun) == 3:
            raise KeyboardInterrupt
        return redrawn(*arguments)

    monkeypatch.setattr(checkpoint, "INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=float))  # always due
    monkeypatch.setattr(threads, "n_cores", lambda: 1)
    monkeypatch.setattr(subtypes, "_redrawn", interrupt_the_third)
    assert run(command) == 130
    assert run([*command, "--seed=1"]) == 2
    assert run(command) == 0
    assert len(begun) == 4
    assert out.read_text() == whole
    assert not list(file.parent.glob("*.npz"))


def test_subtypes_are_matched_one_to_one():
    counterpart, jaccard = match(np.array([0, 0, 0, 1, 1, 2]), np.array([1, 1, 0, 0, 0, 0]), 3)
    assert counterpart.tolist() == [1, 0, 2]
    assert jaccard == pytest.approx([2 / 3, 2 / 4, 0])


def test_real_subtypes_are_stable(pair, file, tmp_path):
    pair.save(tmp_path)
    out = tmp_path / "stability.csv"
    assert run(["stability", str(tmp_path), str(file), "--replicates=4", f"--out={out}"]) == 0
    table = pd.read_csv(out)
    assert table["n_subjects"].tolist() == pair.subjects["subtype"].value_counts().tolist()
    assert (table["jaccard"] > 0.9).all()
    assert not table["dissolved"].any()
    assert table["weight_sd"].between(0.005, 0.1).all()  # the binomial's is 0.035


def test_the_halves_of_one_group_are_not(one_group, options):
    model = dcm.fit(one_group, subtypes=2, tries=1, **options).model
    assert dcm.stability(model, one_group, replicates=4)["jaccard"].min() < 0.6


def test_bad_requests_are_refused(single, pair, cohort, file):
    for words, call in {
        "one subtype": lambda: dcm.stability(single.model, cohort),
        "--replicates": lambda: dcm.lrt(single.model, cohort, replicates=0),
        "--stop-after": lambda: dcm.lrt(single.model, cohort, stop_after=0.5),
        "--seed": lambda: dcm.stability(pair.model, cohort, seed=-1),
        "two or more visits": lambda: dcm.lrt(pair.model, cohort.drop_duplicates("id")),
        "no value of memory": lambda: dcm.lrt(pair.model, cohort.assign(memory=np.nan)),
    }.items():
        with pytest.raises(dcm.InputError, match=words):
            call()
    single.save(file.parent)
    assert run(["lrt", str(file.parent), str(file), f"--out={file}"]) == 2


def test_too_few_replicates_are_not_taken_for_no_evidence():
    assert "too few to tell" in str(LikelihoodRatio(1, 400.0, 0.1, [3.0] * 9, []))
    assert "no evidence" in str(LikelihoodRatio(1, 2.0, 1.0, [3.0] * 9, []))
