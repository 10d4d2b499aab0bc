"""Disease course mapping: trajectories, subtypes and forecasts from patients' visits."""

# Imported on first use, so that `dcm --help` waits for neither pandas nor JAX.
__lazy_modules__ = [
    "dcm",
    "dcm.api.backtest",
    "dcm.api.compare",
    "dcm.api.demo",
    "dcm.api.fit",
    "dcm.api.model",
    "dcm.api.report",
    "dcm.api.subtypes",
    "dcm.api.sweep",
    "dcm.api.trial",
    "dcm.api.uncertainty",
]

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
from dcm.errors import InputError
from dcm.options.fitting import Fitting
from dcm.options.reading import Reading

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
