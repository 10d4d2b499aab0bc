import pandas as pd
import pytest

import dcm
from experiments import mixture_adni as adni


def test_an_export_gives_stable_groups_and_leaves_out_mci(tmp_path):
    histories = {
        "control": ["CN", None, "CN"],
        "case": ["Dementia", "Dementia", None],
        "converter": [None, "MCI", "Dementia"],
        "stable": ["MCI", "MCI", "CN"],
        "unstable": ["CN", "MCI", "MCI"],
    }
    rows = [(name, 70, t, dx) for name, own in histories.items() for t, dx in enumerate(own)]
    export = pd.DataFrame(rows[::-1], columns=adni.COLUMNS[:4])
    export.assign(**dict.fromkeys(adni.RANGES, ">17")).to_csv(tmp_path / "a.csv", index=False)
    visits = adni.read_export(tmp_path / "a.csv")
    assert visits.groupby("id")[["case", "left_out"]].first().T.to_dict("list") == {
        "control": [0, False],
        "case": [1, False],
        "converter": [1, True],
        "stable": [0, True],
    }
    assert visits["age"].tolist() == [70, 71, 72] * 4
    assert (visits["ABETA"] == 17).all()


def test_an_invented_export_is_read_with_each_feature_in_its_direction(tmp_path):
    export = adni.invent_export(100, 0)
    export.to_csv(tmp_path / "a.csv", index=False)
    found = dcm.check(adni.read_export(tmp_path / "a.csv"), features=list(adni.RANGES)).features
    falling = {"MMSE", "RAVLT_immediate", "Hippocampus", "ABETA"}
    assert set(found["feature"][found["direction"] == "falls"]) == falling
    export.drop(columns="DX").to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(SystemExit, match="lacks DX"):
        adni.read_export(tmp_path / "a.csv")
