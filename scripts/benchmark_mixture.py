"""Time the paper's algorithm and the default against Leaspy's mixture."""

from functools import partial
from typing import Any

import pandas as pd

import dcm
from experiments import cohorts
from experiments import mixture_truth as truth
from experiments.mixture_agreement import Case, cases
from experiments.output import study
from experiments.outside import has_leaspy, leaspy
from scripts.timing import seconds

LEASPY_DEFAULT = 10_000


def leaspy_iteration(case: Case, short: int, long: int) -> float:
    """Seconds, from the difference of two runs, so that starting up does not count."""
    job = case.leaspy_job
    first, second = (leaspy(case.visits, iterations=n, **job)["fit_seconds"] for n in (short, long))
    return (second - first) / (long - short)


def main() -> None:
    page = study(__file__)
    peer, others = has_leaspy() and not page.quick, list(cases(page))
    pair = others[0] if page.quick else Case("pair", cohorts.simulate("pair", 0)[0], 2)
    options = truth.PLAIN | {"sources": 2, "quiet": True}

    rows: list[dict[str, Any]] = []
    for case in [pair, *others]:
        fit = partial(dcm.fit, case.visits, subtypes=case.subtypes, **options)
        row = {"cohort": case.name, "first fit, s": seconds(fit), "later fits, s": seconds(fit)}
        if peer:
            each = leaspy_iteration(case, *((100, 600) if case is pair else (30, 130)))
            row |= {"Leaspy, ms per iteration": 1e3 * each, "Leaspy, s": LEASPY_DEFAULT * each}
        rows.append(row)

    gibbs = partial(dcm.fit, pair.visits, subtypes=2, algorithm="gibbs", **options)
    short, long = (100, 300) if page.quick else (1000, 4000)
    first = seconds(partial(gibbs, start="gmm", iterations=long))
    later = seconds(partial(gibbs, start="gmm", iterations=long))
    given = partial(gibbs, start=gibbs(start="gmm", iterations=short).model)
    ends = [min(seconds(partial(given, iterations=n)) for _ in range(2)) for n in (short, long)]
    each = 1e3 * (ends[1] - ends[0]) / (long - short)
    ratio = (
        f", **{rows[0]['Leaspy, ms per iteration'] / each:.0f} times** less than Leaspy's"
        if peer
        else ""
    )
    page.write(
        "The speed of a mixture",
        "## The paper's algorithm",
        "The paper's 4,000 iterations on its Table 1 design took about five minutes. On "
        f"`{pair.name}`, which has that design, {long:,} take **{ends[1]:.1f} s** from given "
        f"parameters. With the single fit and the Gaussian mixture before them they take "
        f"{later:.1f} s, or {first:.1f} s with compilation. One iteration takes {each:.2f} ms"
        f"{ratio}. Iterations are timed by the difference between a long run and a short one.",
        "## The default",
        "Wall time of a whole `dcm.fit` with two sources, including the single fit and all starts. "
        "The first fit also compiles. Leaspy 2.1.0's time is for its default of "
        f"{LEASPY_DEFAULT:,} iterations, extrapolated from two short runs. Accuracy is in "
        "[mixture_agreement.md](mixture_agreement.md).",
        pd.DataFrame(rows).round(1),
        seeds="0",
    )


if __name__ == "__main__":
    main()
