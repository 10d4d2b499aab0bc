"""Disease course mapping: trajectories, subtypes and forecasts from patients' visits."""

__version__ = "0.1.0"
# Imported on first use, so that `dcm --help` waits for neither pandas nor JAX.
__lazy_modules__ = [
    "dcm",
    "dcm.analyses.backtest",
    "dcm.analyses.check",
    "dcm.analyses.compare",
    "dcm.analyses.demo",
    "dcm.analyses.fit",
    "dcm.analyses.model",
    "dcm.analyses.prepare",
    "dcm.analyses.report",
    "dcm.analyses.stage",
    "dcm.analyses.subtypes",
    "dcm.analyses.sweep",
    "dcm.analyses.trial",
    "dcm.analyses.uncertainty",
]

from dcm import core, figures
from dcm.analyses.backtest import Backtest, backtest
from dcm.analyses.check import check
from dcm.analyses.compare import compare
from dcm.analyses.demo import demo, demo_visits
from dcm.analyses.fit import Fit, fit
from dcm.analyses.model import Model, load, personalize, predict, score, show, simulate
from dcm.analyses.prepare import prepare, restore
from dcm.analyses.report import report
from dcm.analyses.stage import stage
from dcm.analyses.subtypes import lrt, stability
from dcm.analyses.sweep import sweep
from dcm.analyses.trial import trial
from dcm.analyses.uncertainty import uncertainty
from dcm.errors import InputError
from dcm.options.fitting import Fitting
from dcm.options.reading import Reading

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
    "core",
    "demo",
    "demo_visits",
    "figures",
    "fit",
    "load",
    "lrt",
    "personalize",
    "predict",
    "prepare",
    "report",
    "restore",
    "score",
    "show",
    "simulate",
    "stability",
    "stage",
    "sweep",
    "trial",
    "uncertainty",
]
