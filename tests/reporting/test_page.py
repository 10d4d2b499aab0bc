import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import pytest
from matplotlib.figure import Figure

import dcm
from dcm.analyses.demo import unused_folder
from dcm.cli import run
from dcm.reporting.templates import summary_html

ODD_NAMES = ["<b>a</b> & 'b'", r"$\frac{$", "_記憶 0.12345"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(html)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def noted(visits):
    """With a row that reading leaves out, in a note that names its subject."""
    empty = {"id": "S999", "age": 70.0}
    return visits.reindex(range(len(visits) + 1)).fillna(empty)


@pytest.fixture(scope="module")
def html(two_subtypes, noted):
    return dcm.report(two_subtypes.model, noted).html


def test_the_page_stands_alone_and_leads_with_the_findings(html):
    page = Page(html)
    assert page.links and all(link.startswith("#") for link in page.links)
    assert "script" not in page.tags and "http:" not in html and len(html.encode()) < 3e6
    assert page.tags.count("figure") == 8 and not re.search(r"\bnan\b", html)
    assert (
        html.index("mid-range in memory") < html.index("mid-range in mobility") < html.index("<svg")
    )
    assert "Bands are their pointwise" in page.text and "--subtypes 2" in page.text


def test_ids_appear_only_when_asked_for(html, two_subtypes, noted):
    assert not re.search(r"\bS\d{3}\b", html)
    named = set(re.findall(r"\bS\d{3}\b", dcm.report(two_subtypes.model, noted, ids=True).html))
    assert "S999" in named and len(named) == 4


def test_users_text_stays_text_with_an_imported_model(two_subtypes, visits):
    names = [*ODD_NAMES, "dependence"]
    model = dcm.load(two_subtypes.model.to_dict() | {"features": names})
    page = Page(dcm.report(model, visits.set_axis(["id", "age", *names], axis=1)).html)
    assert "b" not in page.tags and "no confidence bands" in page.text and "imported" in page.text
    for name in ODD_NAMES:  # in four figures, two tables of estimates and that of the data
        assert page.texts.count(name) >= 7
    assert ODD_NAMES[0] in Page(summary_html(model.fitted)).texts


def test_the_command_reports_on_outcomes_covariates_and_events(mixed_model, mixed, tmp_path):
    mixed_model.save(model := tmp_path / "model.json")
    mixed[0].to_csv(data := tmp_path / "visits.csv", index=False)
    assert run(["report", str(model), str(data), "--out", str(data)]) == 2
    assert run(["report", str(model), str(data), "--out", str(tmp_path / "report.html")]) == 0
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "died=1" in page.texts and "With site=" in page.text and "mean level" in page.text
    assert "Bands are their pointwise" in page.text


def test_a_notebook_summary_has_the_verdict_and_the_tables(two_subtypes):
    page = Page(summary_html(two_subtypes.model.fitted, two_subtypes.summary))
    assert page.tags.count("table") == 2 and "the fit converged" in page.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_prints_the_page(html, tmp_path):
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --enable-logging=stderr"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    places = [f"--user-data-dir={tmp_path}/profile", f"--print-to-pdf={tmp_path}/report.pdf"]
    command = ["chromium", *flags.split(), *places, (tmp_path / "report.html").as_uri()]
    log = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stderr
    assert "CONSOLE" not in log  # where a malformed path or a blocked request would show
    assert 4 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) <= 9


@pytest.mark.parametrize(
    "name",
    ["trajectory", "order", "effects", "memberships", "predictive_check", "residuals", "shrinkage"],
)
def test_a_figure_draws_on_the_given_axes_and_changes_no_setting(two_subtypes, visits, name):
    ax, before = Figure().add_subplot(), matplotlib.rcParams.copy()
    had_pyplot = "matplotlib.pyplot" in sys.modules
    assert getattr(dcm.figures, name)(two_subtypes.model, visits, ax=ax) is ax
    assert ax.has_data() and ax.get_xlabel()
    assert dict.items(matplotlib.rcParams) == dict.items(before)
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot


def test_figures_show_the_model_s_own_numbers(two_subtypes, visits):
    model = two_subtypes.model
    lines = {x.get_label(): x for x in dcm.figures.trajectory(model, visits, "mobility").lines}
    times, curve = next(x for name, x in lines.items() if name.startswith("Subtype 2")).get_data()
    assert curve == pytest.approx(model.trajectory(times, subtype=2)["mobility"].to_numpy())
    ax = dcm.figures.order(model, visits)
    first, time = ax.get_yticklabels()[0].get_text(), ax.lines[0].get_xdata()[0]
    assert first == "memory" and model.trajectory(time)[first].item() == pytest.approx(15, abs=0.02)
    own = visits[visits["id"] == "S001"]
    times, medians = dcm.figures.forecast(model, visits, "S001").lines[0].get_data()
    expected = model.predict(own.head(2), own[["id"]].head(1).assign(age=times[-1]))
    assert medians[-1] == pytest.approx(expected["median"][0])
    assert dcm.figures.selection(model).has_data() and dcm.figures.convergence(model).has_data()


def test_the_demo_ends_with_a_report_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert unused_folder().name == "dcm-demo"
    (tmp_path / "dcm-demo").mkdir()
    (tmp_path / "dcm-demo/report.html").write_text("mine")
    assert run(["demo"]) == 0
    assert (tmp_path / "dcm-demo/report.html").read_text() == "mine"
    assert "Subtype 2" in (tmp_path / "dcm-demo-2/report.html").read_text(encoding="utf-8")
    assert dcm.load(tmp_path / "dcm-demo-2/model.json").n_subtypes == 2
