"""Whether intervals hold the truth in cohorts with every departure from the papers' model."""

import argparse
import logging

import numpy as np
import pandas as pd

import dcm
from experiments import lookalikes
from experiments.coverage import summary
from experiments.output import in_processes, study

SUBJECTS, EXPOSURE = 600, lookalikes.Exposure(tau=-2.0, xi=0.2, level=0.05)


def one_cohort(seed: int) -> pd.DataFrame:
    logging.getLogger("dcm").setLevel("ERROR")
    visits, _, crossings = lookalikes.simulate(1, lookalikes.DEPARTURES, seed, SUBJECTS, EXPOSURE)
    model = dcm.fit(visits, ranges=(0, 1), covariates="exposed", sources=1, quiet=True).model
    names = model.features
    true = {("effect_on_tau", ""): EXPOSURE.tau, ("effect_on_xi", ""): EXPOSURE.xi}
    true |= {("effect_on_level", x): EXPOSURE.level * (x == names[0]) for x in names}
    true |= {("crossing_time", x): age for x, age in zip(names, crossings[0], strict=True)}
    table = model.uncertainty(visits).set_index(["parameter", "feature"])
    table = table.join(pd.Series(true, name="true").rename_axis(table.index.names), how="inner")
    return table.reset_index().assign(
        seed=seed,
        covered=lambda x: x.true.between(x.lower, x.upper),
        z=lambda x: np.divide(x.estimate - x.true, x.se),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=60)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1, help="cohorts to run at once")
    run = study(__file__, parser)
    given = run.arguments
    seeds = range(given.first_seed, given.first_seed + (2 if run.quick else given.cohorts))
    run.write(
        "Coverage in untidy cohorts",
        f"Each of {len(seeds)} cohorts has {SUBJECTS} subjects, one group, and all the departures "
        f"of `experiments/lookalikes.py`. Half are exposed, which moves onset by {EXPOSURE.tau} "
        f"years, log pace by {EXPOSURE.xi}, and one feature's level by {EXPOSURE.level} of its "
        "range. Fits have one source and the default `--allow auto`. The true crossing ages are "
        "those of a subject with the median onset and pace. The first row pools the effects.",
        summary(pd.concat(in_processes(one_cohort, seeds, given.jobs))),
        seeds=f"{seeds[0]} to {seeds[-1]}",
    )


if __name__ == "__main__":
    main()
