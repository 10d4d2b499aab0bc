"""Which parts a cohort needs beyond the papers' model."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from dcm.core import Model, Parameters
from dcm.core.curves import Points, deviates
from dcm.inference.panel import Panel
from dcm.inference.points import evaluate
from dcm.inference.posterior import infer, resolve
from dcm.search.convergence import Patience
from dcm.search.estimator import Estimate
from dcm.search.selection import Search
from dcm.search.starts import Start

N_DRAWS = 8
MOST_CELLS, FEWEST_SUBJECTS = 20_000, 200  # a departure that this many do not show is slight
LEVEL = 0.007  # of each of six tests, and of that for dropout
CLEAR = 5.0  # units of log-likelihood: with an AIC that is 10 worse, a model has no support
TRIAL = Patience(least=15, most=60, slack=3.0, average=False)


def is_misfit(model: Model, panel: Panel) -> bool:
    """Whether the residuals are not the independent, normal ones of the papers' model."""
    return min(p_values(model, panel).values()) < LEVEL


def outweighs(estimate: Estimate, simpler: Estimate) -> bool:
    """Whether the misfit that a further subtype leaves is more than it mended.

    Parts would then gain more than subtypes do, and those would only go on to tile the misfit.
    """
    if (gain := simpler.bic - estimate.bic) <= 0:
        return False
    p = np.clip(list(p_values(estimate.model, estimate.estimator.panel).values()), 1e-300, 1)
    return bool(p.min() < LEVEL and -2 * np.log(p).sum() > gain)


def p_values(model: Model, panel: Panel) -> dict[str, float]:
    """Score tests. At a draw from its posterior, a subject's deviates are independent normals.

    So each statistic has mean zero, and its spread among the subjects gives its error.
    """
    shape, n = panel.shape, max(FEWEST_SUBJECTS, MOST_CELLS * panel.n_subjects // panel.values.size)
    panel = panel.spaced(n)
    subtypes, who = resolve(model), panel.subject
    posterior = infer(model, panel, shape, refine=False, keep_draws=True, subtypes=subtypes)
    subtype, effects = posterior.resample(N_DRAWS)
    points = Points.at(subtype[who], effects[who], panel.times[:, None])
    regressors, *cells = (
        None if x is None else np.nan_to_num(x).repeat(N_DRAWS, 0)
        for x in (panel.regressors, panel.values, panel.side)
    )
    found = evaluate(
        deviates, model.likelihood, subtypes, points._replace(regressors=regressors), *cells
    )
    seen = ~np.isnan(panel.values)[:, None]
    mean, size = np.moveaxis(found.reshape(len(who), N_DRAWS, 2, -1), 2, 0) * seen

    def products(x: np.ndarray) -> np.ndarray:
        """Of all pairs of a subject's visits."""
        return (panel.total(x) ** 2 - panel.total(x**2)).sum(2) / panel.counts[:, None]

    is_first = np.diff(who, prepend=-1) > 0
    lagged = ~is_first[:, None, None] * mean * np.roll(mean, 1, 0)
    at_entry = (is_first - 1 / panel.counts[who])[:, None, None] * mean
    centres = np.einsum("nx,nkxm->nkm", panel.subjects.design, subtypes.prior.mean[subtype])
    standard = (effects - centres)[..., :2] * np.exp(-subtypes.prior.log_sigma[subtype])
    return {
        "skew": _any_of(standard**3 - 3 * standard),
        "level": ndtr(-_z(products(mean))),
        "drift": ndtr(-_z(panel.total(lagged).sum(2))),
        "spread": ndtr(-_z(products(size))),
        "entry": _any_of(panel.total(at_entry)),
        "transform": _any_of(panel.total(mean * (size != 0) * (mean**2 - 3))),
    }


def _z(statistic: np.ndarray) -> np.ndarray:
    """Of (subjects, draws, ...)."""
    each = statistic.mean(1)
    return each.sum(0) / np.sqrt((each**2).sum(0) + 1e-300)


def _any_of(statistic: np.ndarray) -> float:
    """Two-sided, for each column and for their sum, with Bonferroni's correction."""
    z = np.r_[_z(statistic), _z(statistic.sum(2))]
    return float(len(z) * 2 * ndtr(-np.abs(z).max()))


def keep_supported(search: Search) -> Search:
    """The search with those of its parts that one group's fit needs, by AIC.

    A part is judged by what its removal costs with all else held, which keeps the doubtful ones:
    they forecast better than their absence. The transform changes the scale of every parameter, so
    it must beat a fit without it. A change after entry blurs the course, and goes if a fit without
    it is clearly better.
    """
    q, parts = search.first_sources, set(search.estimator.structure.parts)

    def fit(start: Parameters, parts: set[str], patience: Patience = TRIAL) -> Estimate:
        return search.with_parts(parts).estimator.estimate(Start(start), q, patience)

    def aic(estimate: Estimate) -> float:
        return estimate.n_parameters - estimate.log_likelihood

    plain = fit(search.guess(q), parts - {"transform"})
    best = min(plain, fit(plain.parameters, parts), key=aic)
    without = fit(best.parameters, {*best.estimator.structure.parts} - {"entry"})
    best = without if aic(without) < aic(best) - CLEAR else best
    parts, idle = set(best.estimator.structure.parts), set()
    for part in sorted(parts - {"transform", "entry"}):
        estimator = search.with_parts(parts - {part}).estimator
        parameters = estimator.model(best.parameters, q).parameters
        if aic(replace(best, estimator=estimator, parameters=parameters)) <= aic(best):
            idle.add(part)
    best = fit(best.parameters, parts - idle, Patience())
    return replace(search, estimator=best.estimator, found={(1, q): best})
