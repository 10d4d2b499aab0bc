"""How figures look. Nothing here touches pyplot or the caller's settings."""

import re
import warnings
from io import StringIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = ("o", "s", "^", "D", "v")
INK, FAINT = "#222222", "#999999"
LONGEST_LABEL = 26
STEPS = (1, 2, 5, 10)  # between ticks
WIDTH = 9.0  # inches


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def line(index: int) -> dict:
    """Dashes as well as a colour, for a page that is printed in grey."""
    return {"color": colour(index), "linestyle": DASHES[index % len(DASHES)]}


def marker(index: int) -> dict:
    return {"color": colour(index), "marker": MARKERS[index % len(MARKERS)]}


def literal(text: str, most: int = LONGEST_LABEL) -> str:
    """A user's text, cut in the middle if it is long, and never read as mathematics."""
    text = "".join(x if x.isprintable() else " " for x in text)
    cut = text if len(text) <= most else f"{text[: most - 9]}…{text[-8:]}"
    return cut.replace("$", r"\$")


def dress(ax: Axes, x: str = "", y: str = "", title: str = "") -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(x)
    ax.set_ylabel(y)
    ax.set_title(title, loc="left", y=1, fontweight="bold", fontsize="medium")
    inches = np.array(ax.bbox.size) / ax.figure.dpi
    for axis, length in zip((ax.xaxis, ax.yaxis), inches, strict=True):
        if axis.get_scale() == "log":
            decades = np.ptp(np.log10(axis.get_view_interval()))
            steps = (1,) if decades > 2 else (1, 2, 5) if decades > 0.7 else ()
            axis.set_major_locator(LogLocator(subs=steps) if steps else MaxNLocator(4))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_locator(NullLocator())
        elif axis.isDefault_majloc:
            axis.set_major_locator(MaxNLocator(int(np.clip(1.6 * length, 4, 9)), steps=STEPS))
    return ax


def rows_of(ax: Axes, names: list[str]) -> None:
    """Label one row for each name, from the top down."""
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)


def grid(n: int, columns: int, height: float, left: float = 0.55) -> tuple[Figure, list[Axes]]:
    """Panels with fixed margins in inches, since a layout engine would draw everything twice."""
    rows, across = -(-n // columns), WIDTH / columns
    figure = Figure((WIDTH, rows * height))
    corners = [(i % columns * across, (rows - 1 - i // columns) * height) for i in range(n)]
    boxes = np.array(
        [[x + left, y + 0.48, across - left - 0.15, height - 0.78] for x, y in corners]
    )
    return figure, [
        figure.add_axes(tuple(box)) for box in boxes / np.tile(figure.get_size_inches(), 2)
    ]


def to_svg(figure: Figure) -> str:
    """An element for a page. Its text stays text, which the browser's own fonts draw."""
    text = StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "dcm"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        FigureCanvasSVG(figure).print_svg(text)
    svg = text.getvalue()
    svg = re.sub(r"<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.S)

    def shorten(tag: re.Match[str]) -> str:
        kept = re.sub(r' xmlns\S*"|(?<=^<g) id="\w+"', "", tag[0])
        return re.sub(r"(?<=\d\.\d\d)\d+|(?<= )\s+", "", kept)

    return re.sub(r"(?<=>)\n *(?=<)", "", re.sub(r"<[^>]*>", shorten, svg))
