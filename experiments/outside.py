"""The independent checks and the peer that studies compare with. Neither is part of dcm."""

import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.output import ROOT, Study


def checks(study: Study) -> tuple[Any, Any]:
    """The modules `cohorts`, which simulates known truths, and `referee`, which scores them."""
    if not (study.shared / "check").is_dir():
        sys.exit(f"This study needs check/cohorts.py and check/referee.py in {study.shared}.")
    sys.path.append(str(study.shared / "check"))
    return import_module("cohorts"), import_module("referee")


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
