"""Events given a subject's effects, against the hazard's formula integrated by SciPy."""

import numpy as np
import pytest
from scipy.integrate import quad

from dcm.core.curves import Points, incidence, waits
from dcm.core.effects import Prior
from dcm.core.events import log_event
from dcm.core.likelihood import Subtype
from dcm.inference.panel import Panel
from dcm.runtime.compiler import compiled

HAZARD = np.array([[-1, 0.1, 0.2, 0.3, 0.6, -0.4], [-2, -0.4, -0.5, -0.2, -0.3, 0.5]])
Z = np.array([0.4, -0.3, 0.8, -1.1])  # the stage at the mean visit time, xi, and two sources
TIMES = np.array([-0.5, 0.5])
SUBTYPES = Subtype(None, Prior(None, None, HAZARD[None]), None, None)
POINTS = Points(np.zeros(1, int), Z[None])
log_chance = compiled(log_event)


def cumulative(time):
    """Each cause's, as in the docstring of `dcm.core.events`."""
    a, g, w = HAZARD[:, 0], np.exp(HAZARD[:, 1]), np.exp(HAZARD[:, 2])
    bent = np.logaddexp(0, (Z[0] + np.exp(Z[1]) * time) / w) / np.log(2)
    return np.exp(a + HAZARD[:, 3] * Z[1] + HAZARD[:, 4:] @ Z[2:]) * bent ** (g * w * np.log(4))


def chance(time, cause, truncated=False):
    events = np.array([[time, cause]])
    cohort = Panel(np.zeros(2, int), TIMES, np.zeros((2, 1)), None, None, events, truncated)
    return np.exp(log_chance(HAZARD, Z[None], cohort.subjects.events)).item()


@pytest.mark.parametrize("truncated", [False, True])
def test_the_causes_and_survival_share_the_chance_of_entering(truncated):
    entered = np.exp(-cumulative(TIMES[0]).sum())
    alive = np.exp(-cumulative(3).sum()) / (1 if truncated else entered)
    causes = [quad(chance, TIMES[0], 3, (cause, truncated))[0] for cause in (1, 2)]
    assert chance(3, 0, truncated) == pytest.approx(alive)
    assert alive + sum(causes) == pytest.approx(entered if truncated else 1)


@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize("time", [-2, TIMES[0]])
def test_an_event_by_the_first_visit_says_nothing_of_the_hazard(time, truncated):
    assert chance(time, 1, truncated) == 1


def test_a_forecast_risk_is_the_integral_of_the_likelihood():
    causes = [quad(chance, 0, 3, (cause,))[0] / chance(0, 0) for cause in (1, 2)]
    assert compiled(incidence)(None, SUBTYPES, POINTS, np.array([3.0]))[0] == pytest.approx(
        causes, abs=1e-3
    )


@pytest.mark.parametrize("from_birth", [False, True])
def test_a_simulated_wait_uses_up_its_hazard(from_birth):
    exponentials = np.array([0.1, 0.6])
    found = compiled(waits)(SUBTYPES, POINTS, exponentials[None], from_birth)[0]
    used = cumulative(found) - (0 if from_birth else cumulative(0))
    assert used == pytest.approx(exponentials, rel=1e-5)


@pytest.mark.parametrize("stage", [30.0, 300.0, 1e5])
def test_a_subject_far_past_any_survival_does_not_live_on(stage):
    cohort = Panel(np.zeros(2, int), TIMES, np.zeros((2, 1)), events=np.array([[3.0, 1]]))
    steep = HAZARD + 2 * (np.arange(HAZARD.shape[1]) == 1)
    assert log_chance(steep, np.r_[stage, Z[1:]][None], cohort.subjects.events) < -100
