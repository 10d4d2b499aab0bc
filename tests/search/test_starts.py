import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import dcm
from dcm.analyses.task import make_task, search_for
from dcm.search.gmm import cluster, cluster_alike
from dcm.search.starts import merge_and_split
from dcm.search.structure import count_parameters

STARTS = ["random", "single", "gmm", "model", "labels"]


@pytest.fixture
def start_from(simulated, truth, options):
    def fit(start, **more):
        given = {"model": {"start": truth}, "labels": {"labels": "true_subtype"}}
        more |= given.get(start, {"start": start})
        return dcm.fit(simulated, features=truth.features, subtypes=2, **options, **more)

    return fit


@pytest.mark.parametrize("amplitude", [0, 1])
@pytest.mark.parametrize("start", STARTS)
def test_the_default_algorithm_reaches_one_maximum_from_every_start(
    start_from, pair, groups, start, amplitude
):
    fit = start_from(start, amplitude=amplitude)
    assert fit.summary["converged"]
    assert fit.summary["log_likelihood"] == pytest.approx(pair.summary["log_likelihood"], abs=2)
    assert adjusted_rand_score(groups, fit.subjects["subtype"]) > 0.85


@pytest.mark.parametrize("start", STARTS)
def test_the_papers_algorithm_climbs_from_every_start(start_from, single, pair, groups, start):
    fit = start_from(start, algorithm="gibbs", iterations=1500)
    shortfall = pair.summary["log_likelihood"] - fit.summary["log_likelihood"]
    assert len(fit.trace) == 1500
    assert fit.summary["log_likelihood"] > single.summary["log_likelihood"] - 20
    assert shortfall > -2
    assert shortfall < 20 or not fit.summary["converged"]
    if start in ("model", "labels"):  # from the others it may stall, as the paper reports
        assert adjusted_rand_score(groups, fit.subjects["subtype"]) > 0.85


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        # Of 4 features: levels, rates, 3 shifts, noises; t0 and two spreads; all but one weight.
        ({}, 3 * (4 + 4 + 3 + 4 + 3) + 2),
        ({"share": "noise"}, 3 * (4 + 4 + 3 + 3) + 4 + 2),
        ({"share": "noise", "single_noise": True}, 3 * (4 + 4 + 3 + 3) + 1 + 2),
        # On one trajectory, later subtypes have their own means of xi and of the source.
        ({"share": "trajectory"}, (4 + 4 + 3) + 3 * (4 + 3) + 2 * 2 + 2),
        ({"share": "trajectory,noise"}, (4 + 4 + 3 + 4) + 3 * 3 + 2 * 2 + 2),
    ],
)
def test_sharing_counts_each_parameter_once(cohort, options, more, expected):
    search = search_for(make_task(cohort, options | more))
    structure = search.estimator.structure
    start = structure.constrain(search.guess(1).pick(np.zeros(3, int)), 1)
    assert count_parameters(structure.free(start, 1), 1) == expected


def test_subtypes_that_share_all_they_can_lie_between_one_and_two(cohort, options, single, pair):
    fit = dcm.fit(cohort, subtypes=2, share="trajectory,noise", tries=1, **options)
    first, second = fit.model.to_dict()["subtypes"]
    assert first["noise_std"] == second["noise_std"]
    rates = [np.divide(x["v0"], x["p0"]) / np.subtract(1, x["p0"]) for x in (first, second)]
    assert np.ptp(rates[0] / rates[1]) < 1e-9
    assert fit.summary["n_parameters"] == single.summary["n_parameters"] + 6
    heights = [x.summary["log_likelihood"] for x in (single, fit, pair)]
    assert heights == sorted(heights)


@pytest.mark.parametrize("method", [cluster, cluster_alike])
def test_the_gaussian_mixture_finds_separate_groups(method):
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=300)
    points = 3 * np.eye(3)[groups] + rng.normal(0, 0.3, (300, 3))
    assert adjusted_rand_score(groups, method(rng, points, 3)) == 1
    assert len(set(method(rng, np.zeros((20, 2)), 3))) == 1


def test_a_move_joins_the_halves_of_one_group_and_parts_two_that_were_joined():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2], 50)
    points = 3 * np.eye(3)[groups] + rng.normal(0, 0.3, (150, 3))
    half = rng.random(150) * (groups == 0)
    membership = np.c_[half, (groups == 0) - half, groups > 0]
    assert adjusted_rand_score(groups, merge_and_split(rng, membership, points, 0)) == 1
