"""No row is lost or invented, and the statisticians' formats keep their meaning."""

import datetime as dt
import struct
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from nrd_pyro import NRDRegressor, read_table

pytestmark = pytest.mark.filterwarnings("ignore::nrd_pyro.TableWarning")
LABELS = {"variable_value_labels": {"region": {1: "north", 2: "south", 3: "east", 9: "refused"}}}


@pytest.mark.parametrize("row", [0, 7, 15])
@pytest.mark.parametrize("columns", [["patient", "dose", "change"], ["patient", "change"]])
def test_a_row_with_one_word_stays_wherever_it_is(row, columns, read):
    table = pd.DataFrame({"patient": [f"P{n}" for n in range(16)], "dose": np.arange(16) % 5})
    table["change"] = [f"{n / 3:.2f}" if n != row else "approx. 0.5" for n in range(16)]
    frame, notices = read(table[columns].to_csv(index=False))
    assert list(frame.patient) == list(table.patient) and f"line {row + 2}" in notices


def test_a_comments_words_are_no_names(read):
    text = "# Monthly means.\n#   date  mean\n" + "".join(
        f"2001 {n} {n / 7:.2f}\n" for n in range(9)
    )
    assert list(read(text)[0]) == ["column_1", "column_2", "column_3"]


def test_statistics_under_an_empty_row_go_and_data_there_stay(read):
    table = pd.DataFrame(np.random.default_rng(0).integers(1, 90, (40, 3)), columns=list("abc"))
    text = table.to_csv(index=False) + ",,\n"
    assert len(read(text + f",{table.b.max()},{table.c.max()}\n")[0]) == 40
    assert len(read(text + ",17,23\n")[0]) == 41


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    path = tmp_path_factory.mktemp("regions") / "old.sav"
    codes = np.resize([1.0, 2, 3, 9], 80)
    y = 10 * codes + np.random.default_rng(0).normal(size=80)
    pyreadstat.write_sav(pd.DataFrame({"region": codes, "a": y % 1, "y": y}), path, **LABELS)
    table = read_table(path)
    return path, NRDRegressor(effort="quick", missing=[9], random_state=0).fit(
        table[["region", "a"]], table.y
    )


def test_a_model_remembers_codes_and_labels(regions, tmp_path, read):
    path, model = regions
    new = pd.DataFrame({"region": [1.0, 2, 3, 4, np.nan], "a": 0.5})
    pyreadstat.write_sav(new, tmp_path / "new.sav", **LABELS)
    for frame in (read_table(tmp_path / "new.sav"), read(new.to_csv(index=False), like=model)[0]):
        assert model.predict(frame)[[0, 1, 2, 4]] == pytest.approx([10, 20, 30, 90], abs=1.5)
    assert read_table(path, missing=[9]).region.isna().sum() == 20
    assert read_table(tmp_path / "new.sav", categorical="region").region[:4].tolist() == [
        "north",
        "south",
        "east",
        "4",
    ]


def test_a_row_of_empty_cells_gets_its_own_prediction(regions, read):
    assert len(read("region,a\n1,0.5\n,\n2,0.5\n3,0.1\n,\n", like=regions[1])[0]) == 4


@pytest.mark.parametrize(
    ("suffix", "form", "number", "wanted"),
    [
        ("sav", "TIME8", 30 * 3600.0, 30 * 3600.0),
        ("sav", "MOYR8", 13_639_449_600.0, pd.Timestamp("2015-01-01")),
        ("dta", "%tm", 660.0, pd.Timestamp("2015-01-01")),
        ("dta", "%tq", 221.0, pd.Timestamp("2015-04-01")),
        ("dta", "%tw", 2861.0, pd.Timestamp("2015-01-08")),
        ("xport", "MONYY7.", 20089.0, pd.Timestamp("2015-01-01")),
    ],
)
def test_dates_and_durations(suffix, form, number, wanted, tmp_path):
    write = getattr(pyreadstat, f"write_{suffix}")
    write(
        pd.DataFrame({"when": [number, np.nan], "a": 1.0}),
        tmp_path / "t",
        variable_format={"when": form},
    )
    when = read_table(tmp_path / "t")["when"]
    assert when[0] == wanted and pd.isna(when[1])


@pytest.mark.parametrize("suffix", ["csv", "sav", "dta", "parquet"])
def test_the_end_of_time_is_a_date(suffix, tmp_path, quick):
    ends = [dt.date(2020, 1, 1) + dt.timedelta(days=30 * row) for row in range(29)]
    table = pd.DataFrame({"ends": [*ends, dt.date(9999, 12, 31)], "fee": np.arange(30.0)})
    if suffix in ("sav", "dta"):
        getattr(pyreadstat, f"write_{suffix}")(table, tmp_path / "t")
    else:
        getattr(table, f"to_{suffix}")(tmp_path / "t", index=False)
    frame = read_table(tmp_path / "t")
    assert frame.ends[29].year == 9999
    assert (
        quick(hidden=0, search="none")
        .fit(frame[["ends"]], frame.fee)
        .score(frame[["ends"]], frame.fee)
        > 0.95
    )


@pytest.mark.parametrize("form", ["index", "split", "table", "columns", "por", "xlsx"])
def test_other_forms_give_the_same_table(form, tmp_path):
    table = pd.DataFrame({"AGE": np.arange(10.0), "PAY": np.arange(10) / 4})
    path = tmp_path / "t.xlsx"
    if form == "por":
        pyreadstat.write_por(table, path)
    elif form == "xlsx":
        table.to_excel(path, index=False)
        data = bytearray(path.read_bytes())
        for part in zipfile.ZipFile(path).infolist():
            struct.pack_into("<H", data, part.header_offset + 10, 32)
        path.write_bytes(data)
    else:
        table.to_json(path, orient=form)
    pd.testing.assert_frame_equal(read_table(path), table, check_dtype=False)


def test_an_encoding_reaches_spss_and_long_codes_stay_apart(tmp_path, read):
    pyreadstat.write_sav(pd.DataFrame({"beer": ["Kxlsch", "Mild"]}), path := tmp_path / "t.sav")
    path.write_bytes(path.read_bytes().replace(b"Kxlsch", "Kölsch".encode("latin1")))
    assert read_table(path, encoding="latin1").beer[0] == "Kölsch"
    text = "shop,sales\n" + "".join(f"{41 * 10**17 + row % 4},{row}\n" for row in range(24))
    assert read(text)[0].shop.nunique() == 4
