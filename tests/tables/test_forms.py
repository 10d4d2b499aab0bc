"""A cohort written in any supported form reads back the same."""

import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from dcm.options.reading import Reading
from dcm.tables import LIMITS, read_new_visits


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_text_forms(seed, draw, save, read, assert_holds):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    cohort = draw(seed, 12).rename(columns={"memory": "mémoire"})
    cohort["id"] = pick("", "Zoé ") + cohort.id
    cohort.loc[rng.choice(len(cohort), 6), "gait"] = np.nan
    written = cohort.sample(frac=1, random_state=seed).rename(
        columns={
            "id": pick("id", " ID ", "Subject", "patient_id"),
            "age": pick("AGE", "Âge (years)"),
        }
    )
    separator, encoding = pick(",", ";", "\t", "|"), pick("utf-8", "utf-8-sig", "cp1252", "utf-16")
    header, *lines = written.to_csv(
        sep=separator,
        decimal=pick(".", ","),
        na_rep=pick("", "NA", ".", "n/a", " ", "NaN"),
        quoting=pick(0, 1),
        index=pick(False, True),
    ).splitlines()
    lines.insert(7, pick("", "  ", separator * header.count(separator)))
    title = pick([], ["Export, March; all sites", ""], [f"Subject{separator}all"])
    text = pick("\n", "\r\n", "\r").join([*title, header, *lines, *pick([], ["", ""], ["Draft"])])
    options = {} if encoding.startswith("utf-8") else {"encoding": encoding}
    visits = read(save(text, encoding), **options)
    assert visits.schema.names == ["gait", "mémoire", "speech"]
    assert_holds(visits, cohort)


@pytest.mark.parametrize("suffix", ["xlsx", "XLSX", "parquet", "sav", "dta", "xpt"])
def test_binary_formats(suffix, cohort, tmp_path, read, assert_holds):
    cohort["id"] = cohort.id.str[1:].str.zfill(3)
    cohort.loc[3, "gait"] = np.nan
    path = tmp_path / f"visits.{suffix.lower()}"
    if suffix.lower() == "xlsx":
        cohort.to_excel(path, index=False, startrow=2, startcol=1)
    elif suffix == "parquet":
        cohort.set_index(["id", "age"]).to_parquet(path)
    else:
        writer = "write_xport" if suffix == "xpt" else f"write_{suffix}"
        getattr(pytest.importorskip("pyreadstat"), writer)(cohort, path)
    assert_holds(read(path.rename(tmp_path / f"visits.{suffix}")), cohort)


def test_workbook_sheets_and_lines(cohort, tmp_path, read, refusal, assert_holds):
    path, spoilt = tmp_path / "book.xlsx", cohort.astype(object)
    spoilt.loc[0, "gait"] = "high"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["A study"]}).to_excel(book, sheet_name="Notes")
        cohort.to_excel(book, sheet_name="Final", index=False)
        spoilt.to_excel(book, sheet_name="Draft", index=False, startrow=3)
    assert "Final and Draft. Choose with --sheet" in refusal(path)
    assert_holds(read(path, sheet="final"), cohort)
    assert "gait is 'high' on line 5" in refusal(path, sheet="Draft")


def test_a_workbooks_error_cell_is_no_blank(cohort, tmp_path, refusal):
    spoilt = cohort.astype(object)
    spoilt.loc[[2, 3], "gait"] = "#N/A", "#DIV/0!"  # which openpyxl writes as errors
    spoilt.to_excel(path := tmp_path / "book.xlsx", index=False)
    assert "gait is '#DIV/0!' on line 5" in refusal(path)


def test_long_ids_stay_apart_beside_a_blank(cohort, tmp_path, read):
    ids = pyarrow.array([*(10**17 + cohort.index // 5), None])
    table = pyarrow.table(cohort.reindex(range(len(ids)))).set_column(0, "id", ids)
    parquet.write_table(table.replace_schema_metadata(), path := tmp_path / "visits.parquet")
    assert len(read(path).ids) == 40


def test_single_precision_does_not_hide_a_bound(cohort, read):
    single = cohort.assign(gait=cohort.gait.clip(upper=0.3).astype("float32"))
    assert read(single, ranges={"gait": (0, 0.3)}).schema.features[0].ceiling == 0.3


def test_labelled_codes_name_groups_and_statuses(cohort, tmp_path, read):
    subject, path = cohort.index // 5, tmp_path / "visits.sav"
    coded = cohort.assign(site=subject % 3 + 1, status=subject % 2 + 1, end=90)
    labels = {"site": {1: "Paris", 2: "Lyon", 3: "Nice"}, "status": {1: "alive", 2: "dead"}}
    pytest.importorskip("pyreadstat").write_sav(coded, path, variable_value_labels=labels)
    options = {"covariates": "site", "event": "end,status"}
    labelled, plain = read(path, **options), read(coded.assign(status=subject % 2), **options)
    assert labelled.schema.levels == ["Lyon", "Paris", "Nice", "Paris", "dead"]
    np.testing.assert_array_equal(labelled.events, plain.events)
    again = read_new_visits(path, labelled.schema, Reading())
    np.testing.assert_array_equal(again.covariates, labelled.covariates)
    by_codes = read(coded, covariates="site")
    again = read_new_visits(path, by_codes.schema, Reading())
    np.testing.assert_array_equal(again.covariates, by_codes.covariates)


def test_frames_of_any_dtype_keep_their_ids_and_are_untouched(cohort, read, assert_holds):
    cohort["id"] = cohort.id.str[1:].astype("Int32")
    cohort.loc[3, "gait"] = np.nan
    frame = cohort.astype({"gait": "Float64", "memory": "category", "speech": "str"})
    frame = frame.rename(columns={"id": "ID", "age": "TIME"}).set_index(["ID", "TIME"])
    before = frame.copy()
    visits = read(frame, missing=[-4])
    assert_holds(visits, cohort)
    assert visits.ids.dtype == "Int32"
    assert list(visits.locate(["2", 40.0, "02"])) == [1, 39, -1]
    pd.testing.assert_frame_equal(frame, before)


def test_one_row_per_measurement(cohort, save, read, refusal, assert_holds):
    cohort.loc[3, "gait"] = np.nan
    long = cohort.melt(["id", "age"], var_name="name").dropna().sample(frac=1, random_state=0)
    assert_holds(read(save(long)), cohort)
    assert_holds(read(pd.concat([long, long[:3]])), cohort)

    repeated = read(pd.concat([long, long[:1].assign(value=0.5)]))
    assert (len(repeated.times), np.isfinite(repeated.values).sum()) == (201, 600)

    renamed = long.rename(columns={"name": "scale", "value": "points"}).reset_index(drop=True)
    assert "--long scale,points" in refusal(renamed)
    assert_holds(read(renamed, long="scale,points"), cohort)
    renamed.loc[98, "points"] = 999
    assert f"{renamed.scale[98]} on line 100" in refusal(save(renamed), long="scale,points")


def test_ids_stay_text(cohort, save, read):
    odd = {"S1": "007", "S2": "7", "S3": "1e3", "S4": "NA", "S5": "1000"}
    cohort["id"] = cohort.id.replace(odd)
    visits = read(save(cohort))
    assert len(visits.ids) == 40
    assert set(odd.values()) <= set(visits.ids)


def test_invisible_differences_do_not_split_a_subject(cohort, save, read):
    cohort.loc[:4, "id"] = ["Zoé A", " Zoé A ", "Zoé\xa0A", "Zoe\u0301 A", "Zoé A\u200b"]
    assert len(read(save(cohort)).ids) == 40


def test_order_by_data_ignores_the_spelling_of_ids(cohort, read):
    one, other = read(cohort), read(cohort.assign(id=cohort.id.str[::-1]))
    assert list(one.ids[one.order_by_data()]) == list(other.ids[other.order_by_data()].str[::-1])


def test_ids_on_first_rows_only(cohort, save, read, refusal, assert_holds):
    sparse = cohort.assign(id=cohort.id.mask(cohort.id.duplicated()))
    assert_holds(read(save(sparse)), cohort)
    step_back = np.flatnonzero(cohort.age.diff() < 0)[0]
    sparse.loc[step_back, "id"] = None
    assert f"id is blank on line {step_back + 2}." in refusal(save(sparse))
    cohort.loc[7, "id"] = None
    assert "id is blank on line 9." in refusal(save(cohort))


def test_summary_rows_are_not_subjects(cohort, save, read, assert_holds):
    assert_holds(read(save(cohort.to_csv(index=False) + "Mean,71,0.4,0.5,0.4\n")), cohort)


def test_thousands_need_the_decimal_mark(cohort, save, read, refusal, assert_holds):
    cohort["gait"] = (cohort.gait * 4000).round()
    for mark, group in (".,", ",."):
        spelt = cohort.assign(gait=[f"{x:,.0f}".replace(",", group) for x in cohort.gait])
        path = save(spelt.to_csv(index=False, sep=";", decimal=mark))
        assert "--decimal" in refusal(path)
        assert_holds(read(path, decimal=mark), cohort)


def test_lines_are_counted_as_an_editor_counts_them(cohort, save, refusal):
    cohort = cohort.astype(object).assign(comment="fine")
    cohort.loc[2, "comment"], cohort.loc[10, "gait"] = "two\nlines", "0.3x"
    text = "A title\n\n" + cohort.to_csv(index=False).replace("\nS2,", "\n\nS2,", 1)
    assert "gait is '0.3x' on line 16" in refusal(save(text))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("S1,70,0.1,0.2", "4 cells on line 4, but 5"),
        ("S1,70,0,1,0.2,0.3", "6 cells on line 4, but 5"),
        ('S1,70,0.1,0.2,"0.3', "quote on line 4"),
        ("S1,<70,0.1,0.2,0.3", "age is '<70' on line 4, but only a feature can be censored"),
        ("S1,70,0.1,inf,0.3", "memory is inf on line 4"),
    ],
)
def test_faulty_lines(line, message, cohort, save, refusal):
    lines = cohort.to_csv(index=False).splitlines()
    assert message in refusal(save("\n".join([*lines[:3], line, *lines[3:]])))


def test_unusable_files(save, refusal, tmp_path):
    assert "is empty" in refusal(save(""))
    assert "no rows" in refusal(save("id,age,gait\n"))
    assert "--encoding cp1252" in refusal(save("id,âge\n1,2", "cp1252"))
    assert "--encoding cp1252" in refusal(save("id,age\nZoé,2", "cp1252"))
    assert "Two columns are called gait" in refusal(save("id,age,gait,gait\n1,2,3,4"))
    assert "No such file" in refusal(tmp_path / "absent.csv")
    assert "as a .parquet file" in refusal(save("id,age").rename(tmp_path / "a.parquet"))
    assert "not list" in refusal([1, 2])


@pytest.mark.parametrize(("what", "limit"), [("bytes", 99), ("rows", 99), ("features", 2)])
def test_limits(what, limit, cohort, save, refusal, monkeypatch):
    monkeypatch.setitem(LIMITS, what, limit)
    assert f"{what}, and the limit is {limit}" in refusal(save(cohort))


def test_a_transport_file_that_was_cut_is_refused(cohort, tmp_path, read, refusal):
    pytest.importorskip("pyreadstat").write_xport(cohort, path := tmp_path / "visits.xpt")
    read(path)
    path.write_bytes(path.read_bytes()[:-1000])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encodings_that_need_no_option(encoding, cohort, save, read, assert_holds):
    frame = cohort.assign(comment="patient\N{RIGHT SINGLE QUOTATION MARK}s wife present")
    assert_holds(read(save(frame.to_csv(index=False, sep="\t"), encoding)), cohort)


def test_pythons_names_of_encodings_serve_for_spss(cohort, tmp_path, read):
    path, frame = tmp_path / "visits.sav", cohort.assign(id=cohort.id + "Zo#")
    pytest.importorskip("pyreadstat").write_sav(frame, path)
    path.write_bytes(path.read_bytes().replace(b"Zo#", "Zoé".encode("latin-1")))
    assert "S1Zoé" in read(path, encoding="latin-1").ids


def test_formulas_with_no_result_are_refused(cohort, tmp_path, read, refusal, assert_holds):
    path, spoilt = tmp_path / "book.xlsx", cohort.astype(object)
    spoilt.loc[3, "gait"] = "=D5+0.01"
    with pd.ExcelWriter(path) as book:
        cohort.to_excel(book, sheet_name="Final", index=False)
        spoilt.to_excel(book, sheet_name="Draft", index=False)
    assert "formula in cell C5" in refusal(path, sheet="Draft")
    assert_holds(read(path, sheet="Final"), cohort)


@pytest.mark.parametrize(
    ("cell", "is_read"), [("Z1048576", False), ("XFD9000", False), ("H900", True)]
)
def test_a_stray_cell_far_from_the_table(cell, is_read, cohort, tmp_path, read, refusal):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        cohort.to_excel(book, index=False)
        book.sheets["Sheet1"][cell] = " "
    assert len(read(path).times) == 200 if is_read else "Delete the stray cells" in refusal(path)
