from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import kstest

import dcm
from dcm.analyses.fitted import Fitted
from dcm.analyses.show import duration
from dcm.reporting import evidence as module
from dcm.reporting.evidence import Evidence
from dcm.reporting.text import warnings
from dcm.tables import to_frame


def evidence_of(model, table):
    return Evidence(model.fitted, model.read(table, keep_extremes=model.features))


def test_a_true_model_passes_its_checks_with_any_outcome(mixed_model):
    evidence = evidence_of(mixed_model, mixed_model.simulate(300, seed=3))
    for residuals in evidence.residuals.T:
        assert kstest(residuals, "norm").pvalue > 0.001
    assert evidence.check.misfit.max() < 2


def test_a_wrong_model_draws_warnings_that_name_the_feature(two_subtypes, visits):
    assert not list(warnings(evidence_of(two_subtypes.model, visits)))
    spoilt = visits.assign(language=visits["language"] - 12)
    assert "this one in language:" in " ".join(warnings(evidence_of(two_subtypes.model, spoilt)))
    spoilt = visits.assign(memory=visits["memory"] + 9 * (np.arange(len(visits)) % 40 == 0))
    assert "values of memory" in " ".join(warnings(evidence_of(two_subtypes.model, spoilt)))


def test_realigned_visits_lie_along_their_subtype_s_curve(two_subtypes, visits):
    evidence = evidence_of(two_subtypes.model, visits)
    rows = evidence.subtype[evidence.visits.subject] == 0
    observed = to_frame(evidence.visits)["dependence"][rows].to_numpy()
    before, after = (
        np.std(two_subtypes.model.trajectory(times[rows])["dependence"] - observed)
        for times in (evidence.visits.times, evidence.disease_times)
    )
    assert after < before / 2


def test_bands_from_a_sample_are_as_wide_as_the_whole_cohort_s(two_subtypes, visits, monkeypatch):
    def width():
        low, high = evidence_of(two_subtypes.model, visits).bands
        return np.abs(high - low)[:, 60:100].mean()

    whole = width()
    monkeypatch.setattr(module, "MOST_SUBJECTS", 70)
    assert width() == pytest.approx(whole, rel=0.25)  # unscaled, they would be 1.7 times as wide


@pytest.mark.parametrize(
    ("clock", "origin", "expected"),
    [
        ("Age", 70, "2 years"),
        ("age", 400, "2 units of age"),
        ("agedays", 70, "2 days"),
        ("months_since_entry", 9, "2 months"),
        ("stage", 70, "2 units of stage"),
    ],
)
def test_the_unit_of_time_is_named_only_where_it_is_known(two_subtypes, clock, origin, expected):
    record = two_subtypes.model.record
    record = replace(record, origin=origin, schema=replace(record.schema, time=clock))
    assert duration(Fitted(record), 2.0) == expected


def test_the_stated_risk_is_that_of_the_hazard(mixed_model):
    (own,), (sentence,) = (
        mixed_model.to_dict()["subtypes"],
        [line for line in mixed_model.show().splitlines() if "risk of died=1" in line],
    )
    slope, bend = own["hazard_slope"][0], own["hazard_bend"][0]
    wait = float(sentence.split("within ")[1].split()[0])
    stages = mixed_model.record.design.first_mean + np.array([0, wait]) - own["t0"]
    growth = slope * bend * np.log(4) * np.log(np.logaddexp(0, stages / bend) / np.log(2))
    risk = 1 - np.exp(-np.ptp(np.exp(own["log_cumulative_hazard"][0] + growth)))
    assert f"is {risk:.0%} within" in sentence


def test_an_unknown_name_is_refused(two_subtypes, visits):
    for call, message in (
        (lambda *x: dcm.figures.trajectory(*x, "MMSE"), "Choose from memory"),
        (lambda *x: dcm.figures.forecast(*x, "nobody"), "no usable visit of nobody"),
        (dcm.figures.risk, "no event"),
    ):
        with pytest.raises(dcm.InputError, match=message):
            call(two_subtypes.model, visits)


@pytest.mark.parametrize(("n_lost", "has_bands"), [(3, True), (30, False)])
def test_draws_that_cannot_be_integrated_cost_the_bands_at_most(
    two_subtypes, visits, monkeypatch, n_lost, has_bands
):
    fitted = two_subtypes.model.fitted
    lost = fitted.moved(fitted.parameters._replace(level=np.nan * fitted.parameters.level))
    monkeypatch.setattr(module, "parameter_draws", lambda *_: [lost] * n_lost + [fitted] * 5)
    evidence = evidence_of(two_subtypes.model, visits)
    assert (evidence.no_bands is None) == has_bands
    assert np.isfinite(evidence.bands).all() if has_bands else evidence.bands is None
