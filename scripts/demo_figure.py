"""Draw the trajectories that `dcm demo` finds."""

from matplotlib.figure import Figure

import dcm
from dcm import figures
from dcm.analyses.demo import demo_visits
from experiments.output import study


def main() -> None:
    out = study(__file__).out
    out.mkdir(parents=True, exist_ok=True)
    model, visits = dcm.demo().model, demo_visits()
    figure = Figure((12, 3.2), layout="constrained")
    for ax, feature in zip(figure.subplots(1, len(model.features)), model.features, strict=True):
        figures.trajectory(model, visits, feature, ax)
    for ax in figure.axes[1:]:
        ax.legend().remove()
    figure.savefig(out / "demo.png", dpi=100)


if __name__ == "__main__":
    main()
