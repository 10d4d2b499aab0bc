"""Whether a rater's offset in half of PAQUID is read as a level, or as disease."""

import argparse
import logging
from functools import partial

import numpy as np
import pandas as pd

import dcm
from experiments.output import in_processes, study

RANGES, OFFSET = {"MMSE": (30, 0), "BVRT": (15, 0), "IST": (40, 0)}, -2


def one_half(visits: pd.DataFrame, seed: int) -> pd.DataFrame:
    logging.getLogger("dcm").setLevel("ERROR")
    ids = np.random.default_rng(seed).permutation(visits.id.unique())
    site = 1 * visits.id.isin(ids[::2])
    visits = visits.assign(site=site, MMSE=(visits.MMSE + OFFSET * site).clip(lower=0))
    model = dcm.fit(visits, ranges=RANGES, covariates="site", sources=0, quiet=True).model
    return model.uncertainty(visits).query("term == 'site'")


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    true = OFFSET * (rows.feature == "MMSE")
    rows = rows.assign(true=true, covered=true.between(rows.lower, rows.upper))
    table = rows.groupby(["parameter", "feature"], sort=False).agg(
        **{
            "Truth": ("true", "first"),
            "Mean estimate": ("estimate", "mean"),
            "Its SD": ("estimate", "std"),
            "Mean se": ("se", "mean"),
            "Halves with p < 0.05": ("p_value", lambda p: (p < 0.05).sum()),
            "Intervals with the truth": ("covered", "sum"),
        }
    )
    return table.round(3).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--halves", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1, help="halves to run at once")
    run = study(__file__, parser)
    visits = pd.read_csv(run.shared / "data/paquid.csv")[["id", "age", *RANGES]].dropna(thresh=3)
    seeds = range(2 if run.quick else run.arguments.halves)
    rows = in_processes(partial(one_half, visits), seeds, run.arguments.jobs)
    run.write(
        "An offset in half of PAQUID",
        f"In each of {len(seeds)} random halves, MMSE is lowered by {-OFFSET} points, as by a "
        "second site's rater. MMSE, BVRT and IST are fitted with the half as a covariate, their "
        "ranges, no source, and the default `--allow auto`.",
        summary(pd.concat(rows)),
        seeds=f"0 to {seeds[-1]} for the halves, and 0 for fits",
    )


if __name__ == "__main__":
    main()
