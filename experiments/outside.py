"""Leaspy, the peer that studies compare with, in its own Python."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.output import ROOT


def has_leaspy() -> bool:
    return "LEASPY_PYTHON" in os.environ


def leaspy(visits: pd.DataFrame, new: pd.DataFrame | None = None, **job: Any) -> dict[str, Any]:
    """Run scripts/run_leaspy.py, which documents `job`, with the Python in $LEASPY_PYTHON.

    Tables have the id, then the time, then features that rise on 0-1.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, table in (("visits.csv", visits), ("new.csv", new)):
            if table is not None:
                names = dict(zip(table.columns, ("ID", "TIME"), strict=False))
                table.rename(columns=names).to_csv(folder / file, index=False)
        (folder / "job.json").write_text(json.dumps(job))
        command = [os.environ["LEASPY_PYTHON"], str(ROOT / "scripts/run_leaspy.py"), name]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=folder)
        return json.loads((folder / "result.json").read_text())
