"""Draw docs/demo.png, the trajectories that `dcm demo` finds: python -m scripts.demo_figure"""

from matplotlib.figure import Figure

import dcm
from dcm import figures
from dcm.api.demo import demo_visits
from experiments.output import ROOT


def main() -> None:
    model, visits = dcm.demo().model, demo_visits()
    figure = Figure((12, 3.2), layout="constrained")
    for ax, feature in zip(figure.subplots(1, len(model.features)), model.features, strict=True):
        figures.trajectory(model, visits, feature, ax)
    for ax in figure.axes[1:]:
        ax.legend().remove()
    figure.savefig(ROOT / "docs/demo.png", dpi=100)


if __name__ == "__main__":
    main()
