"""The commands that test and present a model."""

from pathlib import Path

import dcm
from dcm.cli.app import app
from dcm.files import check_writable, write_files


@app.command
def demo(*, out: Path | None = None, seed: int = 0) -> None:
    """Simulate a cohort with two subtypes, and find them.

    Parameters
    ----------
    out
        Folder for the simulated visits and the results. Default: write nothing.
    seed
        Seed of the random draws.
    """
    from dcm.api.demo import demo_visits
    from dcm.api.fit import FILES
    from dcm.tables import to_csv

    check_writable([out / name for name in (*FILES, "visits.csv")] if out else [])
    result = dcm.demo(seed)
    if out:
        write_files(result.files(out) | {out / "visits.csv": to_csv(demo_visits(seed=seed))})
    print(result)
