from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, ttest_ind

import dcm
from dcm.analyses import power
from dcm.cli import run
from dcm.store import Design

LINE = {"geometry": "linear", "sigma_xi": 0.4}  # falls by 1.5 a year, with noise of 2.5
TIMES = np.linspace(0, 2, 5)


@pytest.mark.parametrize(("analysis", "dropout"), [("slope", 0), ("change", 0), ("change", 0.3)])
def test_the_sample_size_matches_the_closed_formula(one_feature, analysis, dropout):
    options = {"duration": 2, "enrich": 1, "analysis": analysis, "dropout": dropout}
    row = dcm.trial(one_feature(**LINE), slowing=0.3, **options).table.iloc[0]
    mean = 1.5 * np.exp(0.4**2 / 2)
    between = mean**2 * np.expm1(0.4**2) * (1 + 0.7**2)
    within = 2 * 2.5**2 / (np.var(TIMES) * 5 if analysis == "slope" else 2**2 / 2)
    size = 2 * norm.ppf([0.975, 0.8]).sum() ** 2 * (between + within) / (0.3 * mean) ** 2
    assert row.subjects == pytest.approx(size / (1 - dropout), rel=0.08)
    assert row.placebo_change == pytest.approx(-2 * mean, rel=0.04)
    assert row.completers == pytest.approx(1 - dropout, abs=0.02)


@pytest.mark.parametrize("subjects", [100, 3000])
def test_with_no_effect_trials_reject_at_the_nominal_rate(one_feature, subjects):
    options = {"subjects": subjects, "dropout": 0.3, "alpha": 0.1, "trials": 2000}
    table = dcm.trial(one_feature(), slowing=0, **options).table
    np.testing.assert_allclose(table[["power", "false_positives"]], 0.1, atol=0.025)


def test_equal_weights_give_welchs_test():
    arms = np.random.default_rng(0).normal([[0], [0.5]], [[1], [2]], (2, 12))
    sums = np.stack([power._terms(power.Summaries(x, np.ones(12)), 0.2).sum(0) for x in arms])
    assert power._p_values(sums)[0] == pytest.approx(ttest_ind(*arms, equal_var=False).pvalue)


def test_screening_counts_those_who_fail_the_criteria(one_feature):
    """At a known age, a line with one pace and a normal onset has a normal score."""
    model = one_feature("linear", sigma_xi=1e-3)
    entry = {"age": (72, 72), "score": (20, None)}
    row = dcm.trial(model, entry=entry, enrich=1, subjects=1000).table.iloc[0]
    assert 1000 / row.screened == pytest.approx(norm.sf(20, 18, np.hypot(6, 2.5)), rel=0.04)


def test_enrichment_sees_only_the_screening_visits(one_feature):
    """One visit at t0 says nothing of a line's pace; four visits do."""
    record = one_feature(**LINE, sigma_tau=0.01, noise_std=[1.0]).record
    model = dcm.Model(replace(record, design=Design(first_mean=69, first_sd=2)))
    options = {"duration": 2, "screening_interval": 1, "entry": {"age": (70, 70)}}
    one, four = (dcm.trial(model, screening=n, **options).table for n in (1, 4))
    assert one.placebo_change[1] == pytest.approx(one.placebo_change[0], rel=0.03)
    assert four.placebo_change[1] < 1.2 * four.placebo_change[0] < 0
    assert four.subjects[1] < 0.7 * four.subjects[0]
    assert four.screened[1] == pytest.approx(2 * four.subjects[1], abs=1)


def test_the_subtype_that_loses_the_endpoint_faster_needs_fewer(two_subtypes):
    for endpoint, mild, fewer, more in (("memory", (15, 25), 1, 2), ("mobility", (50, 85), 2, 1)):
        options = {"endpoint": endpoint, "entry": {endpoint: mild}, "duration": 2}
        table = dcm.trial(two_subtypes.model, **options).table
        sizes = table.set_index("enrol").subjects
        assert sizes[f"predicted subtype {fewer}"] < sizes["everyone eligible"]
        assert sizes["everyone eligible"] < sizes[f"predicted subtype {more}"]


def test_events_end_follow_up_and_covariates_can_select(rich):
    options = {"endpoint": "memory,dependence", "duration": 3, "entry": {"carrier": (1, 1)}}
    row = dcm.trial(rich[0], **options).table.iloc[0]
    assert 0.3 < row.completers < 0.9
    assert 0 < row.treated_change < row.placebo_change
    assert row.screened / row.subjects == pytest.approx(2, rel=0.2)


def test_the_command_prints_and_writes_the_curves(one_feature, tmp_path, capsys):
    model, out = str(tmp_path / "model.json"), str(tmp_path / "power.csv")
    one_feature().save(model)
    flags = ["--schedule", "0,1,2", "--entry", "score=15:", "--slowing", "0.4", "--out", out]
    assert run(["trial", model, *flags]) == 0
    found = dcm.trial(model, schedule=[0, 1, 2], entry={"score": (15, None)}, slowing=0.4)
    assert capsys.readouterr().out.strip() == repr(found)
    assert f"takes {found.table.subjects[0]} subjects" in repr(found)
    pd.testing.assert_frame_equal(pd.read_csv(out), found.curves)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--slowing 30", "from 0 to 1"),
        ("--endpoint MMSE", "one of score"),
        ("--entry score=20", "LOW:HIGH"),
        ("--entry score=26:20", "LOW:HIGH"),
        ("--entry sex=0:1", "one of age, score"),
        ("--entry score=80:90", "Widen --entry"),
        ("--entry age=20:30", "has no one"),
        ("--schedule 1,2", "from 0"),
        ("--schedule 0,1 --duration 2", "Leave out"),
        ("--subjects 101", "even"),
    ],
)
def test_bad_protocols_are_refused(one_feature, tmp_path, capsys, flags, message):
    one_feature().save(model := tmp_path / "model.json")
    assert run(["trial", str(model), *flags.split(), "--out", str(tmp_path / "power.csv")]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [model]
