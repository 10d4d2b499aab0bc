"""Both learned geometries through the public verbs, on curves that neither generated."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import dcm
from dcm.analyses import task as fitting
from dcm.geometry import Learned
from dcm.options.fitting import Fitting
from dcm.tables import read_visits
from experiments.metric_cohorts import FIT, NOISE, oracle, shapes, simulate

COHORT = simulate(shapes, 7)
COHORT.visits.iloc[::7, 2] = np.nan


@pytest.fixture(scope="module", params=["shaped", "learned"])
def fit(request):
    return dcm.fit(COHORT.visits, geometry=request.param, sources=1, **FIT)


def test_the_truth_is_recovered(fit):
    own = fit.model.to_dict()["subtypes"][0]
    assert fit.summary["converged"]
    assert own["noise_std"][0] == pytest.approx(NOISE, abs=1e-3)
    assert np.abs(fit.subjects.xi - COHORT.effects[:, 1]).mean() < 0.22
    # The second feature's plateau, and the first one's asymptotes.
    curve = fit.model.trajectory(np.linspace(20, 120, 1001))
    slope = np.interp([0.28, 0.5, 0.72], curve.y1, np.gradient(curve.y1))
    assert slope[1] < 0.5 * slope[[0, 2]].min()
    np.testing.assert_allclose(curve.y0.iloc[[0, -1]], [0.15, 0.85], atol=0.04)


def test_forecasts_are_calibrated_and_stay_bounded_far_away(fit):
    new = simulate(shapes, 8).visits
    is_first = new.groupby("id").cumcount() < 3
    future = new[~is_first].groupby("id").tail(1)
    found = fit.model.predict(new[is_first], future[["id", "age"]])
    values = future[["y0", "y1"]].to_numpy().ravel()
    assert 0.91 < ((found.lower < values) & (values < found.upper)).mean() < 0.99
    assert (fit.model.trajectory([-1e4, 0, 200, 1e4], sources=[8.0]) - 0.5).abs().max(
        axis=None
    ) < 0.63


def test_a_simulated_cohort_scores_like_the_fitted_one(fit):
    drawn = fit.model.simulate(200, seed=1)
    per_value = fit.model.score(drawn)["log_likelihood"] / drawn[["y0", "y1"]].count().sum()
    fitted = fit.summary["log_likelihood"] / COHORT.visits[["y0", "y1"]].count().sum()
    assert per_value == pytest.approx(fitted, abs=0.1)


def test_a_saved_model_is_the_same_in_a_fresh_process(fit, tmp_path):
    fit.model.save(path := tmp_path / "model.json")
    pd.testing.assert_frame_equal(dcm.load(path).personalize(COHORT.visits), fit.subjects)
    code = "import dcm, sys; print(*dcm.load(sys.argv[1]).trajectory([61.0]).iloc[0])"
    printed = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    np.testing.assert_allclose(np.array(printed.split(), float), fit.model.trajectory([61]).iloc[0])


@pytest.mark.parametrize("fit", ["learned"], indirect=True)
def test_a_model_whose_integration_fails_is_refused(fit):
    record = fit.model.record
    wild = record.parameters.metric + np.random.default_rng(0).normal(
        0, 5, record.parameters.metric.shape
    )
    model = dcm.Model(replace(record, parameters=record.parameters._replace(metric=wild)))
    with pytest.raises(dcm.InputError, match="could not be integrated"):
        model.score(COHORT.visits)


def test_subtypes_share_one_metric():
    def late_second(stage, sources):
        return np.c_[shapes(stage, sources)[:, 0], shapes(stage - 30, sources)[:, 1]]

    def group(surface, seed):
        visits = simulate(lambda x, s: surface(x, s / 2), seed, 100, 1000).visits
        return visits.assign(id=visits.id + f"-{seed}")

    visits = pd.concat([group(shapes, 1), group(late_second, 2)])
    fit = dcm.fit(visits, geometry="shaped", sources=1, subtypes=2, tries=1, **FIT)
    agreement = (fit.subjects.id.str.endswith("-1") == (fit.subjects.subtype == 1)).mean()
    assert max(agreement, 1 - agreement) > 0.9
    assert fit.model.to_dict()["subtypes"][0]["noise_std"][0] == pytest.approx(NOISE, abs=2e-3)


def test_the_oracle_integrates_to_one_subjects_likelihood():
    """Where the curves follow the source alone, the likelihood is Gaussian."""
    visits = pd.DataFrame({"id": ["a"], "age": [70.0], "y": [0.03]})
    found = oracle(lambda stage, sources: 0.05 * sources, visits).iloc[0]
    assert found.log_likelihood == pytest.approx(
        norm.logpdf(0.03, 0, np.hypot(0.05, NOISE)), abs=0.01
    )


def test_auto_keeps_the_delta_that_scores_best_on_subjects_it_did_not_fit(monkeypatch):
    fitted_ids = set()

    def best_fit(task):
        fitted_ids.update(task.visits.ids)
        return SimpleNamespace(infer=lambda visits: infer(task.options.geometry.delta, visits))

    def infer(delta, visits):
        assert len(visits.ids) == 50 and fitted_ids.isdisjoint(visits.ids)
        return SimpleNamespace(log_likelihood=-np.abs([delta - 0.5]))

    monkeypatch.setattr(fitting, "best_fit", best_fit)
    visits = read_visits(COHORT.visits, dcm.Reading())
    options = Fitting(geometry="learned", delta="auto")
    found = fitting.choose_geometry(fitting.Task(visits, options, {}))
    assert isinstance(found, Learned) and found.delta == 0.5


@pytest.mark.parametrize(
    ("n_features", "options", "words"),
    [
        (5, {"geometry": "learned"}, "--geometry shaped"),
        (3, {"geometry": "learned", "delta": "0.1"}, "larger --delta, or --geometry shaped"),
        (2, {"geometry": "learned", "delta": "wide"}, "--delta is a number"),
        (2, {"geometry": "learned", "shared_speed": True}, "no meaning"),
        (2, {"geometry": "shaped", "kernel": "paper"}, "--kernel needs --geometry learned"),
        (2, {"smoothness": 3}, "needs --geometry shaped or learned"),
    ],
)
def test_what_cannot_be_fitted_is_refused(n_features, options, words):
    with pytest.raises(dcm.InputError, match=words):
        Fitting(**options).check_size(100, n_features)


def test_other_geometries_import_neither_diffrax_nor_optax():
    code = "import sys, dcm.search.selection; assert not {'diffrax', 'optax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
