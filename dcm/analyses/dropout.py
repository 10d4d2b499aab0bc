"""What to expect of a subject who is still seen.

The model describes everyone, as if no one left. Where the sickest leave first, those who come back
do better than that.
"""

import numpy as np
from scipy.special import lambertw, ndtr

from dcm.analyses.draws import Draws
from dcm.analyses.fitted import Fitted
from dcm.core.cohort import take
from dcm.core.curves import Points, observe
from dcm.inference.panel import Panel
from dcm.inference.posterior import systematic

REACH = -0.25, 1.25  # on the unit scale; no hazard was measured beyond


def among_followed(
    fitted: Fitted, panel: Panel, subject: np.ndarray, times: np.ndarray, draws: Draws
) -> Points:
    """Each row's points, given that its subject stayed at every usual visit before that time.

    The values halfway there stand for those visits. Given the effects, the log-hazard is then about
    normal, and Laplace's method gives the chance of staying and how far it shifts the residuals.
    """
    wait, shape = panel.since_visit(subject, times), draws.subtype.shape
    histories = panel.histories(subject, np.c_[times - wait / 2, times])
    halfway, points = fitted.foreseen(histories, draws.subtype, draws.effects, 2)
    low, high = (
        fitted.evaluate(observe, halfway, np.full((len(points.z), 1), share)).clip(*REACH)
        for share in ndtr([-1, 1])
    )
    log_rate, *slopes = fitted.record.dropout
    n_visits = np.maximum(wait * fitted.record.unit / fitted.record.design.interval - 1, 0)
    hazard = n_visits.repeat(shape[1]) * np.exp(log_rate + (low + high) / 2 @ slopes)
    pulls = (high - low) / 2 * slopes
    variance = (pulls**2).sum(1) + 1e-12
    fall = lambertw(hazard * variance).real
    if (law := points.predictive) is not None:
        mean = law.mean - law.scale * law.memory * pulls * (fall / variance)[:, None]
        points = points._replace(predictive=law._replace(mean=mean))
    log_stay = (-(fall + fall**2 / 2) / variance - np.log1p(fall) / 2).reshape(shape)
    weights = np.exp(log_stay - np.logaddexp.reduce(log_stay, 1, keepdims=True))
    chosen = systematic(weights, np.arange(shape[0]), shape[1])
    return take(points, np.ravel_multi_index(chosen, shape).ravel())
