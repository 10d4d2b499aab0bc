"""When components count as distinct subtypes, and what the verdict says."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

import dcm
from dcm.analyses.demo import RANGES
from dcm.search.separation import distances, has_valley, separated
from dcm.search.starts import by_splitting

AUTO = {"ranges": RANGES, "sources": 1, "quiet": True}


def two_normals(distance, share, n=20_000):
    rng = np.random.default_rng(0)
    x = rng.normal(distance * (rng.random(n) < share))
    second = expit(distance * x - distance**2 / 2 + np.log(share / (1 - share)))
    return np.c_[1 - second, second], np.ones(n)


@pytest.mark.parametrize(("distance", "share"), [(1, 0.5), (2.5, 0.2), (4, 0.5)])
def test_the_distance_between_two_normal_laws_is_recovered(distance, share):
    assert distances(*two_normals(distance, share))[0, 1] == pytest.approx(distance, rel=0.04)


@pytest.mark.parametrize("seed", range(5))
def test_a_valley_is_a_second_mode_of_the_density(seed):
    rng, x = np.random.default_rng(seed), np.linspace(-1, 7, 4001)
    for distance, odds in zip(rng.uniform(1, 5, 40), np.exp(rng.normal(0, 2, 40)), strict=True):
        rises = np.diff(odds * norm.pdf(x) + norm.pdf(x, distance)) > 0
        assert has_valley(distance, odds) == ((rises[:-1] & ~rises[1:]).sum() == 2)


def test_a_few_outliers_are_no_subtype_and_single_visits_hide_none():
    assert not separated(*two_normals(9, 0.005, 1000))[0, 1]
    clear, vague = two_normals(3, 0.5, 500)[0], np.full((500, 2), 0.5)
    assert separated(np.r_[clear, vague], np.repeat([8, 1], 500))[0, 1]
    assert not separated(np.r_[clear, vague], np.ones(1000))[0, 1]


def test_the_subtype_that_hides_two_is_the_one_split(two_subtypes):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], 100)
    effects = rng.normal(size=(300, 2, 3)) + np.outer(labels == 2, [0, 0, 7])[:, None]
    membership = np.eye(2)[labels.clip(max=1)]
    start = by_splitting(rng, two_subtypes.model.record.parameters, membership, effects)
    assert start.parameters.n_subtypes == 3
    assert len({*zip(labels, start.labels, strict=True)}) == 3


def test_distinct_subtypes_are_described_with_intervals(two_subtypes):
    verdict, model = two_subtypes.summary["verdict"], two_subtypes.model
    assert verdict["kind"] == "distinct subtypes" and str(two_subtypes).startswith("Verdict: dist")
    first, second = model.to_dict()["subtypes"]
    assert first["noise_std"] == second["noise_std"]
    # The demo's true curves, at the cohort's mean age.
    levels = np.array([[0.2, -0.4, -1.3, -0.9], [-1.1, -1.0, 0.2, -0.4]])
    rates = np.array([[0.34, 0.26, 0.13, 0.22], [0.15, 0.17, 0.36, 0.28]])
    progress = expit(levels + rates * (model.record.origin - np.c_[[74, 70]]))
    spans = np.diff(list(RANGES.values()))[:, 0]
    true = dict(zip(RANGES, spans * (progress[1] - progress[0]), strict=True))
    rows = [row for row in verdict["differences"] if row["measure"] == "value"]
    assert rows[0]["feature"] == "mobility"
    for row in rows:
        assert row["lower"] < true[row["feature"]] < row["upper"]
        assert row["lower"] * row["upper"] > 0


def test_a_split_of_one_group_is_called_a_continuum_or_undecided(one_group):
    assert dcm.fit(one_group, **AUTO).summary["verdict"] is None
    assert dcm.fit(one_group, subtypes=2, **AUTO).summary["verdict"]["kind"] == "a continuum"
    few = dcm.fit(one_group[one_group.id <= "S140"], subtypes="auto", **AUTO).summary
    assert few["n_subtypes"] == 1 and few["verdict"]["kind"] == "too few data to tell"


def test_skewed_onsets_are_two_subtypes_to_bic_alone(one_feature):
    """`dropout` is named so that no other part is taken, and the skew stays as a misfit."""
    visits = one_feature(sigma_tau=1, noise_std=[1.0]).simulate(500, 1, visits=6, interval=1)
    tail = np.random.default_rng(0).gamma(3, 2, 500)
    visits["age"] += tail[visits.id.factorize()[0]]
    options = {"ranges": (30, 0), "outcome": "gaussian", "subtypes": "1-2", "quiet": True}
    assert dcm.fit(visits, allow="none", **options).summary["n_subtypes"] == 2
    fit = dcm.fit(visits, allow="dropout", **options)
    assert fit.summary["n_subtypes"] == 1 and "no valley" in str(fit)
    assert dcm.lrt(fit.model, visits).p_value == 1
