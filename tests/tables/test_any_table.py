"""Any table is read into sound arrays or refused with InputError."""

import numpy as np
import pandas as pd
import pytest

from dcm.errors import InputError
from dcm.options.reading import Reading
from dcm.tables import describe, read_new_visits, read_times, read_visits, to_frame

CELLS = [
    *(None, "", " ", "NA", "x", "<1", "1,234", "1.2.3", "5%", '"', "=A1", "\n", "Total", "é"),
    *(0, -4, 999, 1e308, 1e-320, 1e90, -np.inf, 10**30, True, 1j, "2020-01-31", "03/04/2020"),
    *(pd.Timestamp("2020-01-01"), pd.Timedelta(days=3), pd.NaT, pd.NA, (1, 2), [1], b"1"),
]
NAMES = ["id", "age", "time", "date", "dob", "name", "value", "gait", "GAIT", "", 0, None]
OPTIONS = [
    *({}, {}, {"ranges": (0, 1)}, {"ranges": (0, 1e-300)}, {"log": "gait"}, {"missing": [0, "x"]}),
    *({"features": "gait"}, {"long": "gait,memory"}, {"entry_age": "gait", "time_unit": "days"}),
    *({"birth_date": "gait"}, {"decimal": ","}, {"keep_extremes": "age,gait,memory,speech"}),
    *({"outcome": name} for name in ("censored", "ordinal", "binary")),
    *({"outcome": "censored", "ranges": (0.1, 0.9)}, {"event": "end,died"}, {"event": "end,arm"}),
    *(
        {"covariates": "arm,end"},
        {"covariates": "died"},
        {"covariates": "arm", "event": "end,died"},
    ),
]


def spoil(frame, rng):
    def pick(choices):
        return choices[rng.integers(len(choices))]

    frame = frame.astype(object)
    for _ in range(rng.integers(1, 4)):
        column, kind = rng.integers(frame.shape[1]), rng.integers(6)
        if kind < 3:
            cell, cells = pick(CELLS), frame.iloc[:, column].to_numpy(copy=True)
            for row in np.flatnonzero(rng.random(len(frame)) < pick([0.03, 0.5, 0.97, 1])):
                cells[row] = cell
            frame.isetitem(column, pd.Series(cells, frame.index, object))
        elif kind == 3:
            frame.columns = [pick(NAMES) if k == column else n for k, n in enumerate(frame)]
        elif kind == 4:
            frame = frame.sample(pick([1, 2, 12, 60]), replace=True, random_state=rng)
    return frame, pick(OPTIONS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(10))
def test_sound_or_refused(seed, draw, save):
    rng, cohort = np.random.default_rng(seed), draw(seed, 8)
    last = cohort.groupby("id").age.transform("max")
    cohort = cohort.assign(arm=cohort.index // 5 % 3, end=last + 1, died=cohort.index // 5 % 2)
    cohort["arm"] = cohort.arm.map(dict(enumerate("abc")))
    extras = {"covariates": "arm", "event": "end,died"} if seed % 2 else {}
    schema = read_visits(cohort, Reading(**extras)).schema
    readers = [
        read_visits,
        lambda data, reading: read_new_visits(data, schema, reading),
        lambda data, reading: read_times(data, schema, reading),
    ]
    n_read = 0
    for _ in range(40):
        frame, options = spoil(cohort, rng)
        for data in (frame, save(frame)):
            for reader in readers:
                try:
                    result = reader(data, Reading(**options))
                except InputError:
                    continue
                n_read += 1
                assert np.isfinite(result.times).all()
                if reader is not readers[-1]:
                    assert_sound(result)
    assert n_read


def assert_sound(visits):
    assert np.isfinite(visits.values).any(axis=1).all()
    assert not np.isinf(visits.values).any()
    assert np.isfinite(visits.log_jacobian).all()
    assert list(np.unique(visits.subject)) == list(visits.locate(visits.ids))
    assert list(np.lexsort([visits.times, visits.subject])) == list(range(len(visits.times)))
    assert np.isfinite(visits.covariates).all()
    assert visits.covariates.shape == (len(visits.ids), len(visits.schema.terms))
    assert visits.events is None or np.isfinite(visits.events).all()
    assert len(to_frame(visits)) == len(visits.times)
    assert len(describe(visits)) == visits.values.shape[1]
