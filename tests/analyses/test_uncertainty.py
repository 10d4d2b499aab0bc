from itertools import combinations_with_replacement, count

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, logsumexp
from scipy.stats import norm

import dcm
from dcm.analyses.bootstrap import align, refits
from dcm.analyses.demo import RANGES
from dcm.analyses.uncertainty import parameter_draws, sampling_of
from dcm.cli import run
from dcm.core.parameters import flatten, unflatten
from dcm.inference.information import observed_information
from dcm.search.structure import rotate

NUMBERS = ["estimate", "se", "lower", "upper"]
SINGLE = {"ranges": (30, 0), "outcome": "gaussian", "sources": 0, "quiet": True}


@pytest.fixture(scope="module")
def table(two_subtypes, visits):
    return dcm.uncertainty(two_subtypes.model, visits, thresholds={"memory": [24, 10]})


def by_quadrature(visits, t0, p0, v0, sigma_tau, sigma_xi, noise):
    """The marginal log-likelihood of one logistic feature, on a fixed grid of onsets and paces."""
    onset, xi = np.meshgrid(np.linspace(48, 92, 111), np.linspace(-2.4, 2.4, 25))
    stage = np.exp(xi).ravel() * (visits.age.to_numpy()[:, None] - onset.ravel())
    mean = 30 - 30 * expit(logit(p0) + v0 / (p0 * (1 - p0)) * stage)
    data = -0.5 * ((visits.score.to_numpy()[:, None] - mean) / noise) ** 2 - np.log(noise)
    data = np.add.reduceat(data, np.flatnonzero(~visits.id.duplicated()))
    prior = norm.logpdf(onset, t0, sigma_tau) + norm.logpdf(xi, 0, sigma_xi)
    return logsumexp(data + prior.ravel(), 1).sum()


def test_standard_errors_match_the_hessian_of_a_quadrature(one_feature):
    visits = one_feature().simulate(200, 1, visits=6, interval=1)
    found = dcm.uncertainty(dcm.fit(visits, **SINGLE).model, visits).set_index("parameter")
    found = found.loc[["t0", "p0", "v0", "sigma_tau", "sigma_xi", "noise_std"]]
    steps, hessian = np.diag(0.01 * found.se), np.zeros((6, 6))
    for i, j in combinations_with_replacement(range(6), 2):
        hessian[i, j] = hessian[j, i] = sum(
            a * b * by_quadrature(visits, *(found.estimate + a * steps[i] + b * steps[j]))
            for a in (-1, 1)
            for b in (-1, 1)
        ) / (4 * steps[i, i] * steps[j, j])
    np.testing.assert_allclose(found.se, np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=0.06)


@pytest.mark.parametrize("kind", ["subtypes", "rich"])
def test_a_standard_error_costs_half_a_unit_of_log_likelihood(kind, two_subtypes, visits, rich):
    """Along the least and the best determined directions, and some between."""
    model, data = rich if kind == "rich" else (two_subtypes.model, visits)
    fitted, read = model.fitted, model.read(data)
    axes, lengths, _ = np.linalg.svd(sampling_of(fitted, read).root, full_matrices=False)
    weak = fitted.model().hyperprior_precision

    def height(move):
        flat = flatten(fitted.parameters) + move
        moved = fitted.moved(unflatten(flat, fitted.parameters))
        return moved.infer(read, least=12).log_likelihood.sum() - weak @ flat**2 / 2

    top = height(0)
    moves = (axes * lengths).T[np.linspace(0, len(lengths) - 1, 6).astype(int)]
    falls = [top - (height(move) + height(-move)) / 2 for move in moves]
    np.testing.assert_allclose(falls, 0.5, rtol=0.35)


def test_the_scatter_of_gradients_shows_noise_that_the_model_lacks(one_feature):
    """Half of the subjects are three times as noisy, so their squared residuals scatter more."""

    def ratio(visits):
        fitted = (model := dcm.fit(visits, allow="none", **SINGLE).model).fitted
        found = observed_information(
            fitted.model(), fitted.panel(model.read(visits)), fitted.record.batch, 1
        )
        noise = fitted.subtypes.rows[0].size
        return found.scatter[noise, noise] / found.matrix[noise, noise]

    quiet, noisy = (one_feature(noise_std=[x]).simulate(200, x, 6, 1) for x in (1, 3))
    assert ratio(noisy) == pytest.approx(1, abs=0.25)
    assert ratio(pd.concat([quiet[quiet.id < "S100"], noisy[noisy.id >= "S100"]])) > 2


def test_standard_errors_hardly_depend_on_the_draws(table, two_subtypes, visits):
    """A subject's draws follow from its data, so an hour's shift gives everyone others."""
    shifted = visits.assign(age=visits.age + 1e-4)
    again = dcm.uncertainty(two_subtypes.model, shifted, thresholds={"memory": [24, 10]})
    gaps = (again.se / table.se - 1).abs()[table.parameter != "order"]
    assert 1e-3 < gaps.max() < 0.1


def test_the_table_has_the_papers_parameters(table, two_subtypes):
    assert list(table.columns[:7]) == ["parameter", "subtype", "feature", *NUMBERS]
    assert np.isfinite(table[NUMBERS]).all(axis=None)
    assert table.identified.all()
    assert table.estimate.between(table.lower, table.upper).all()
    assert not table.parameter.isin(["best", "worst"]).any()  # they were declared
    for c, own in enumerate(two_subtypes.model.to_dict()["subtypes"], 1):
        for name, value in own.items():
            rows = table[(table.subtype == c) & (table.parameter == name)]
            np.testing.assert_allclose(rows.estimate, np.ravel(value))


def test_a_weight_is_about_as_uncertain_as_a_binomial_share(table):
    weight = table[table.parameter == "weight"].iloc[0]
    assert 0.97 < weight.se / np.sqrt(weight.estimate * (1 - weight.estimate) / 200) < 1.2


def test_crossings_lie_on_the_curves_and_give_the_order(table, two_subtypes):
    for row in table[table.parameter == "crossing_time"].itertuples():
        curves = two_subtypes.model.trajectory(row.estimate, row.subtype)
        assert curves[row.feature].item() == pytest.approx(float(row.term), abs=1e-3)
    first = table[(table.parameter == "order") & (table.subtype == 1)]
    assert list(first.feature) == ["memory", "language", "dependence", "mobility"]
    leads = table[(table.parameter == "lead_time") & (table.subtype == 1)]
    assert (leads.p_value < 0.001).all()
    assert table.p_value[table.parameter != "lead_time"].isna().all()  # nothing else is tested


def test_a_covariate_is_tested_and_outcomes_have_their_rows(rich):
    table = dcm.uncertainty(*rich)
    onset = table[table.parameter == "effect_on_tau"].iloc[0]
    assert onset.term == "carrier"
    assert abs(onset.estimate + 4) < 3 * onset.se
    assert onset.p_value == pytest.approx(2 * norm.sf(abs(onset.estimate / onset.se)))
    assert {"thresholds", "hazard_slope", "hazard_sources", "best"} <= set(table.parameter)
    assert np.isfinite(table[NUMBERS]).all(axis=None)


def test_what_the_data_do_not_identify_is_marked(one_feature, caplog):
    """When all go at one pace, any point of the curve serves as its reference."""
    visits = one_feature(sigma_xi=1e-4).simulate(200, 1, visits=6, interval=1)
    model = one_feature(sigma_xi=0.01)
    table = dcm.uncertainty(model, visits).set_index("parameter")
    assert not table.identified[["t0", "p0", "sigma_xi"]].any()
    assert table.identified[["sigma_tau", "noise_std", "crossing_time"]].all()
    assert np.isfinite(table[NUMBERS]).all(axis=None)
    assert "do not identify t0" in caplog.text


def test_visits_of_another_cohort_are_noticed(one_feature, caplog):
    dcm.uncertainty(one_feature(t0=72), one_feature().simulate(200, 1, visits=6, interval=1))
    assert "short of the best fit" in caplog.text


def test_draws_spread_as_the_standard_errors_say(table, two_subtypes, visits):
    model = two_subtypes.model
    draws = parameter_draws(model.fitted, model.read(visits), 1000)
    spread = np.std([draw.weights[0] for draw in draws])
    assert spread == pytest.approx(table.se[table.parameter == "weight"].iloc[0], rel=0.1)


def test_the_bootstrap_agrees_with_the_information(table, two_subtypes, visits):
    again = dcm.uncertainty(
        two_subtypes.model, visits, thresholds={"memory": [24, 10]}, bootstrap=20
    )
    ratios = (again.se / table.se)[table.parameter != "order"]
    assert 0.85 < ratios.median() < 1.15
    assert ratios.between(0.4, 2).all()


def test_a_replicate_depends_on_its_seed_and_index_alone(two_subtypes, visits):
    model = two_subtypes.model
    two, one, other = (
        [flatten(x.parameters) for x in refits(model.fitted, model.read(visits), n, seed)]
        for n, seed in ((2, 5), (1, 5), (1, 6))
    )
    assert np.array_equal(two[0], one[0])
    assert not np.allclose(two[0], two[1])
    assert not np.allclose(one[0], other[0])


def test_an_interrupted_bootstrap_resumes(one_feature, tmp_path, monkeypatch):
    visits, calls = one_feature().simulate(200, 1, visits=6, interval=1), count()
    model, options = dcm.fit(visits, **SINGLE).model, {"bootstrap": 20, "seed": 1}
    whole, path = dcm.uncertainty(model, visits, **options), tmp_path / "saved.npz"

    def interrupt(*arguments):
        if next(calls) == 15:
            raise KeyboardInterrupt
        return align(*arguments)

    monkeypatch.setattr("dcm.runtime.checkpoint.INTERVAL", 0)
    monkeypatch.setattr("dcm.analyses.bootstrap.align", interrupt)
    with pytest.raises(KeyboardInterrupt):
        dcm.uncertainty(model, visits, checkpoint=path, **options)
    assert path.exists()
    pd.testing.assert_frame_equal(dcm.uncertainty(model, visits, checkpoint=path, **options), whole)
    assert not path.exists()


def test_alignment_undoes_a_swap_and_a_rotation(two_subtypes):
    parameters = two_subtypes.model.fitted.parameters.with_sources(2)
    parameters.shifts[..., 1] = [0.3, -0.2, 0.1, -0.4]
    turns = np.array([[[0.6, 0.8], [-0.8, 0.6]], [[0, 1], [1, 0]]])
    muddled = rotate(parameters, turns).reorder(np.array([1, 0]))
    found = align(muddled, np.array([[3, 110], [80, 7]]), parameters)
    np.testing.assert_allclose(flatten(found), flatten(parameters), atol=1e-12)


def test_stages_and_waits_cover_the_truth(one_feature):
    model = one_feature()
    visits = model.simulate(400, 2, visits=4, interval=1, effects=True)
    found = dcm.stage(model, visits[["id", "age", "score"]], thresholds={"score": 15})
    last = visits.groupby("id").last().reset_index()
    stage = np.exp(last.true_xi) * (last.age - 70 - last.true_tau)
    wait = (-logit(0.3) * 0.21 / 0.05 - stage) / np.exp(last.true_xi)
    for name, true in (("stage", stage), ("disease_age", 70 + stage), ("time_to_score_15", wait)):
        assert 0.92 < true.between(found[f"{name}_lower"], found[f"{name}_upper"]).mean() < 0.98
    assert found.p_past_score_15.mean() == pytest.approx((wait <= 0).mean(), abs=0.03)


def test_the_commands_write_the_same_tables(table, two_subtypes, visits, tmp_path):
    model, data, out = (str(tmp_path / name) for name in ("model.json", "visits.csv", "out.csv"))
    two_subtypes.model.save(model)
    visits.to_csv(data, index=False)
    flags = ["--out", out, "--threshold", "memory=24", "--threshold", "memory=10"]
    assert run(["uncertainty", model, data, *flags]) == 0
    np.testing.assert_allclose(pd.read_csv(out)[NUMBERS], table[NUMBERS])
    assert run(["stage", model, data, *flags]) == 0
    stages = pd.read_csv(out)
    assert (stages.time_to_memory_24 < stages.time_to_memory_10).all()
    assert len(stages) == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": {"memry": 24}}, "one of " + ", ".join(RANGES)),
        ({"thresholds": {"memory": "high"}}, "NAME=NUMBER"),
        ({"thresholds": {"memory": 45}}, "never crosses 45"),
        ({"thresholds": 24}, "is a dict"),
        ({"bootstrap": 3}, "from 20"),
    ],
)
def test_bad_options_are_refused(two_subtypes, visits, options, message):
    with pytest.raises(dcm.InputError, match=message):
        dcm.uncertainty(two_subtypes.model, visits, **options)
