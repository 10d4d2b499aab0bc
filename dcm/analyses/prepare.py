"""From a table to the core's model and cohort, and from the core's model back to the verbs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dcm import core
from dcm.analyses.model import Model
from dcm.analyses.task import make_task, search_for, to_fitted
from dcm.errors import InputError
from dcm.search.estimator import Estimate
from dcm.search.starts import Start
from dcm.tables import Data


def prepare(
    visits: Data, size: tuple[int, int] | None = None, **options: Any
) -> tuple[core.Model, core.Cohort]:
    """The model at the values from which `fit` would start, and the cohort, as JAX arrays.

    Takes the options of `fit`; `start` gives a fitted model's own values. Subjects are in the order
    of `Fit.subjects`. `size` is the number of subjects and the total of visits to pad to.
    """
    search = search_for(task := make_task(visits, options))
    panel = task.panel
    needed = panel.n_subjects, len(panel.times)
    if size is not None and (np.shape(size) != (2,) or np.less(size, needed).any()):
        raise InputError(
            f"size is the subjects and visits to pad to, {needed} or more, not {size}."
        )
    q = search.first_sources
    start = search.start(search.subtypes.least, q)
    parameters = (start if isinstance(start, Start) else start.start(0)).parameters
    model = search.estimator.model(parameters.with_sources(q), q)
    return jax.tree.map(jnp.asarray, (model, panel.whole(size)))


def restore(model: core.Model, visits: Data, **options: Any) -> Model:
    """The core's model in the user's units, given the visits and options of `prepare`."""
    estimator = search_for(task := make_task(visits, options)).estimator
    parameters = core.Parameters._make(np.array(x, float) for x in model.parameters)
    if model.likelihood != estimator.structure.likelihood or parameters.level.ndim != 2:
        raise InputError("Give restore one model, with the visits and options that prepare had.")
    found = Estimate(estimator, parameters, parameters.n_sources, False, np.empty((0, 2)))
    return Model(to_fitted(task, found).record)
