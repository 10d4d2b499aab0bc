"""The marginal likelihood of small cases, against quadrature written with SciPy alone."""

import numpy as np
import pytest
from scipy import special, stats

import dcm
from dcm.core import Model
from dcm.core.likelihood import Likelihood
from dcm.core.parameters import Parameters
from dcm.core.residuals import Independent
from dcm.geometry import Linear, Logistic
from dcm.inference.panel import Panel
from dcm.inference.posterior import infer
from dcm.outcomes import Gaussian, Ordinal, Student
from experiments import cohorts, referee

OUTCOMES = (
    Gaussian(),
    Gaussian(free_ends=True, growing=True),
    Gaussian(censored=True),
    Student(),
    Ordinal(2),
    Ordinal(4),
)
RNG = np.random.default_rng(0)
PARAMETERS = Parameters(
    level=RNG.normal(0, 0.5, (2, 6)),
    log_rate=RNG.normal(0, 0.2, (2, 6)),
    shifts=np.zeros((2, 6, 0)),
    metric=np.zeros((1, 6, 0)),
    form=RNG.normal(0, 0.1, (1, 6, 2)),
    noise=np.broadcast_to([np.log(0.15), 0.4], (2, 6, 2)),
    mean=np.array([[[0.2, 0], [0.3, -0.2]], [[-0.4, 0], [0.1, 0.2]]]),
    log_sigma=np.log([[0.8, 0.4], [1.1, 0.3]]),
    hazard=np.array([[[-1, 0.1, 0.2, 0.3], [-2, -0.4, -0.5, -0.2]]] * 2),
    log_weight=np.array([[0.3, 0.5], [0, 0]]),
)
TIMES = np.array([-0.5, 0.1, 0.9])
VALUES = np.array(
    [[0.3, 0.4, 0.2, 0.9, 0, 0], [0.5, np.nan, 0.6, 0.4, 0, 2 / 3], [0.7, 0.8, 0.75, 0.7, 1, 1]]
)
SIDE = np.zeros((3, 6), np.int8)
SIDE[0, 2], SIDE[2, 2] = -1, 1
COVARIATE, EXIT = 0.7, 1.4


def by_quadrature(link, observed, cause, truncated):
    """p(y, subtype) and the posterior mean of the onset, for each subtype."""
    grid = np.linspace(-6, 6, 241)
    weight = np.outer(*[stats.norm.pdf(grid) * (grid[1] - grid[0])] * 2)
    design, joints, onsets, entered = np.array([1, COVARIATE]), [], [], 0
    for c, prior in enumerate(special.softmax(PARAMETERS.log_weight @ design)):
        mean, sigma = design @ PARAMETERS.mean[c], np.exp(PARAMETERS.log_sigma[c])
        onset, xi = mean[0] + sigma[0] * grid[:, None], mean[1] + sigma[1] * grid
        terms = prior * weight
        for j, k in np.argwhere(observed & ~np.isnan(VALUES)):
            rate = np.exp(PARAMETERS.log_rate[c, k] + xi)
            terms = terms * density(j, k, PARAMETERS.level[c, k] + rate * (TIMES[j] - onset), link)

        def cumulative(t, c=c, onset=onset, xi=xi):
            a, g, w, gamma = PARAMETERS.hazard[c].T[:, :, None, None]
            bent = np.logaddexp(0, np.exp(xi) * (t - onset) / np.exp(w)) / np.log(2)
            return np.exp(a + gamma * xi) * bent ** (np.exp(g + w) * np.log(4))

        hazards = (cumulative(EXIT + 1e-5) - cumulative(EXIT - 1e-5)) / 2e-5
        alive = np.exp(-cumulative(TIMES[0]).sum(0))
        terms = terms * np.exp(-cumulative(EXIT).sum(0)) * (hazards[cause - 1] if cause else 1)
        terms = terms if truncated else terms / np.maximum(alive, 1e-300)
        entered += prior * (weight * (alive if truncated else 1)).sum()
        joints.append(terms.sum())
        onsets.append((terms * onset).sum() / terms.sum())
    return np.array(joints) / entered, onsets


def density(j, k, score, link):
    y, mean, (low, high) = VALUES[j, k], link(score), PARAMETERS.form[0, k]
    if k == 1:
        mean = low + (1 + high - low) * mean
        return stats.norm.pdf(y, mean, 0.15 * np.interp(mean, [0, 1], np.exp([-0.4, 0.4])))
    if SIDE[j, k]:
        return stats.norm.sf(SIDE[j, k] * (y - mean) / 0.15)
    if k == 4:
        return special.expit(score if y else -score)
    if k == 5:
        edges = np.r_[0, np.cumsum(np.exp([low, high]))]
        edges, level = np.r_[-np.inf, edges - edges[-1] / 2, np.inf], round(3 * y)
        return special.expit(score - edges[level]) - special.expit(score - edges[level + 1])
    return stats.t.pdf(y, 4, mean, 0.15) if k == 3 else stats.norm.pdf(y, mean, 0.15)


@pytest.mark.parametrize(
    ("geometry", "link", "truncated"),
    [(Logistic(), special.expit, False), (Linear(), lambda x: 0.5 + x / 4, True)],
)
def test_each_outcome_and_all_together_match_quadrature(geometry, link, truncated):
    masks, causes = [*np.eye(6, dtype=bool), np.ones(6, bool)], np.arange(7) % 3
    cohort = Panel(
        np.repeat(np.arange(7), 3),
        np.tile(TIMES, 7),
        np.concatenate([np.where(mask, VALUES, np.nan) for mask in masks]),
        np.tile(SIDE, (7, 1)),
        np.full((7, 1), COVARIATE),
        np.c_[np.full(7, EXIT), causes],
        truncated,
    )
    model = Model(Likelihood(geometry, Independent(OUTCOMES)), PARAMETERS, None)
    posterior = infer(model, cohort, least=16)
    for i, (mask, cause) in enumerate(zip(masks, causes, strict=True)):
        joints, onsets = by_quadrature(link, mask, cause, truncated)
        assert posterior.log_likelihood[i] == pytest.approx(np.log(joints.sum()), abs=0.02)
        np.testing.assert_allclose(posterior.membership[i], joints / joints.sum(), atol=0.01)
        np.testing.assert_allclose(posterior.mean[i, :, 0], onsets, atol=0.03)


def test_a_fast_subject_on_steep_curves_is_integrated_around_its_mode():
    design = cohorts.Design(300, 12, 4, 2, noise=0.02, sigma_tau=3, sigma_xi=0.7, rate=0.8)
    rng, scale = np.random.default_rng(0), {"best": [0] * 4, "worst": [1] * 4}
    truth = scale | {"features": list("abcd"), "subtypes": cohorts.draw_population(design, rng)}
    visits, effects = cohorts.draw_subjects(design, truth, rng)
    visits = visits[visits.id.isin(effects.nlargest(30, "xi").id)]
    found = dcm.score(dcm.load(truth), visits, keep_extremes=list("abcd"))["log_likelihood"]
    assert found == pytest.approx(referee.score(visits, truth, 4000).log_likelihood.sum(), abs=2)
