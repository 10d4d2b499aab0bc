"""Disease course mapping: trajectories, subtypes and forecasts from patients' visits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dcm.errors import InputError

if TYPE_CHECKING:
    from dcm import figures
    from dcm.api.backtest import Backtest, backtest
    from dcm.api.compare import compare
    from dcm.api.demo import demo, demo_visits
    from dcm.api.fit import Fit, check, fit
    from dcm.api.model import Model, load, personalize, predict, score, show, simulate
    from dcm.api.report import report
    from dcm.api.subtypes import lrt, stability
    from dcm.api.sweep import sweep
    from dcm.api.trial import trial
    from dcm.api.uncertainty import stage, uncertainty
    from dcm.options import Fitting
    from dcm.reading import Reading

__version__ = "0.1.0"
__all__ = [
    "Backtest",
    "Fit",
    "Fitting",
    "InputError",
    "Model",
    "Reading",
    "backtest",
    "check",
    "compare",
    "demo",
    "demo_visits",
    "figures",
    "fit",
    "load",
    "lrt",
    "personalize",
    "predict",
    "report",
    "score",
    "show",
    "simulate",
    "stability",
    "stage",
    "sweep",
    "trial",
    "uncertainty",
]

# Imported on first use, so that `dcm --help` waits for neither pandas nor JAX.
_HOMES = {
    "api.backtest": ["Backtest", "backtest"],
    "api.compare": ["compare"],
    "api.report": ["report"],
    "api.subtypes": ["lrt", "stability"],
    "api.sweep": ["sweep"],
    "api.trial": ["trial"],
    "api.uncertainty": ["uncertainty", "stage"],
    "api.demo": ["demo", "demo_visits"],
    "api.fit": ["Fit", "check", "fit"],
    "api.model": ["Model", "load", "personalize", "predict", "score", "show", "simulate"],
    "options": ["Fitting"],
    "reading": ["Reading"],
}


def __getattr__(name: str) -> Any:
    if name == "figures":
        return import_module("dcm.figures")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"dcm.{module}"), name)
    raise AttributeError(f"module 'dcm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
