"""The mixture paper's cohort, from a user's own export of ADNIMERGE. None comes with dcm."""

from pathlib import Path

import numpy as np
import pandas as pd

# None stands for a range that is estimated.
RANGES = {
    "MMSE": (30, 0),
    "ADAS13": (0, 85),
    "RAVLT_immediate": (75, 0),
    "FAQ": (0, 30),
    "Hippocampus": None,
    "Ventricles": None,
    "ABETA": None,
    "PTAU": None,
}
COLUMNS = ["RID", "AGE", "Years_bl", "DX", *RANGES]


def read_export(path: Path) -> pd.DataFrame:
    """Stable controls and stable cases, and as the left-out group those who entered with MCI.

    Assays past their limits count as at them, since the paper's model has no censoring.
    """
    export = pd.read_csv(path, dtype=str)
    if absent := [name for name in COLUMNS if name not in export]:
        raise SystemExit(f"{path} is not an export of ADNIMERGE: it lacks {', '.join(absent)}.")
    numbers = export[["AGE", "Years_bl", *RANGES]].apply(
        lambda column: pd.to_numeric(column.str.lstrip("<>"))
    )
    visits = numbers[list(RANGES)].assign(
        id=export["RID"], age=numbers["AGE"] + numbers["Years_bl"], dx=export["DX"]
    )
    visits = visits.dropna(subset="age").sort_values(["id", "age"])
    by_subject = visits.groupby("id")["dx"]
    first, n_kinds = by_subject.transform("first"), by_subject.transform("nunique")
    visits["case"] = visits["id"].isin(visits["id"][visits["dx"] == "Dementia"]).astype(int)
    visits["left_out"] = first == "MCI"
    return visits[visits["left_out"] | (n_kinds == 1)].drop(columns="dx")


def invent_export(subjects: int, seed: int) -> pd.DataFrame:
    """Random numbers under ADNIMERGE's column names, to check that the study runs."""
    rng = np.random.default_rng(seed)
    who, years = np.repeat(np.arange(subjects), 4), np.tile([0, 1.1, 2.0, 3.9], subjects)
    entry = rng.normal(74, 5, subjects).round(1)[who]
    stage = rng.normal(-1, 1.5, subjects)[who] + years * rng.lognormal(-1.5, 0.4, subjects)[who]
    diagnosis = np.array(["CN", "MCI", "Dementia"])[np.digitize(stage, [-0.8, 0.2])]
    export = pd.DataFrame({"RID": who + 1, "AGE": entry, "Years_bl": years, "DX": diagnosis})
    ends = {"Hippocampus": (8e3, 4e3), "Ventricles": (2e4, 8e4), "ABETA": (1800, 400)}
    for name, declared in RANGES.items():
        best, worst = declared or ends.get(name, (15, 50))
        progress = 1 / (1 + np.exp(-stage - rng.normal(0, 0.3, subjects)[who]))
        progress = np.clip(progress + rng.normal(0, 0.03, len(who)), 0, 1)
        export[name] = (best + (worst - best) * progress).round(1)
    export["ABETA"] = export["ABETA"].astype(str).mask(export["ABETA"] > 1700, ">1700")
    export.loc[years == 1.1, ["DX", "ABETA", "PTAU"]] = None
    return export
