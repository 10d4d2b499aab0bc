"""The list of commands. Each is imported when it is called, so that `dcm --help` is quick."""

from cyclopts import App, Parameter

import dcm

COMMANDS = {
    "demo": "Simulate a cohort with two subtypes, find them, and write a report.",
    "check": "Show how a table will be read, without fitting.",
    "fit": "Fit a disease course map, and write model.json, subjects.csv and summary.json.",
    "show": "Describe a model.",
    "report": "Write findings, warnings, figures and methods as one HTML page that opens offline.",
    "uncertainty": "Give 95% intervals of the parameters, and of when features change.",
    "personalize": "Estimate each subject's subtype, onset, pace and sources.",
    "predict": "Forecast subjects' features, with 95% intervals.",
    "stage": "Give each subject's disease stage and time to a threshold, with 95% intervals.",
    "backtest": "Forecast held-out subjects' later visits from their first few, beside baselines.",
    "score": "Print a model's marginal log-likelihood on a table, as JSON.",
    "compare": "Compare geometries and numbers of subtypes, by BIC and on held-out subjects.",
    "lrt": "Test a model's number of subtypes against one more, by a parametric bootstrap.",
    "stability": "Measure how well each subtype is found again when subjects are resampled.",
    "simulate": "Simulate a new cohort, followed up like the fitted one.",
    "trial": "Find a trial's sample size or power, for a treatment that slows the disease clock.",
    "sweep": "Fit a grid of settings and seeds, and write sweep.csv. Repeat the command to resume.",
    "run": "Run the command that a TOML file describes.",
}

app = App(
    "dcm",
    help=dcm.__doc__,
    version=dcm.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
)
for place, (name, summary) in enumerate(COMMANDS.items()):
    module = "batch" if name == "run" else "commands"
    app.command(f"dcm.cli.{module}:{name}", help=summary, sort_key=place)
