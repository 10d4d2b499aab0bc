"""Disease course mapping: trajectories, subtypes and forecasts from patients' visits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dcm.errors import InputError

if TYPE_CHECKING:
    from dcm.api.demo import demo
    from dcm.api.fit import Fit, check, fit
    from dcm.api.model import Model, load
    from dcm.options import Fitting
    from dcm.reading import Reading

__version__ = "0.1.0"
__all__ = ["Fit", "Fitting", "InputError", "Model", "Reading", "check", "demo", "fit", "load"]

# Imported on first use, so that `dcm --help` waits for neither pandas nor JAX.
_HOMES = {
    "api.backtest": ["backtest"],
    "api.compare": ["compare"],
    "api.report": ["report"],
    "api.subtypes": ["lrt", "stability"],
    "api.sweep": ["sweep"],
    "api.trial": ["trial"],
    "api.uncertainty": ["uncertainty", "stage"],
    "api.demo": ["demo"],
    "api.fit": ["Fit", "check", "fit"],
    "api.model": ["Model", "load"],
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
