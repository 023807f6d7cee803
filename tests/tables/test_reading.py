import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrd_pyro import TableError, TableWarning, read_table
from nrd_pyro.tables.cells import as_number

CLEAN = pd.DataFrame(
    {
        "area": [1200.5, 1800.25, 900, np.nan, 2100.75],
        "kind": ["flat", "café", "flat", "house", "house"],
        "rate": [0.25, -0.5, 0.75, 1.5, 2],
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
HEAD, BODY = TEXT.split("\n", 1)


SAME = {
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "spaces": TEXT.replace("\n,", "\nNA,").replace(",", "   "),
    "decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "carriage returns": TEXT.replace("\n", "\r"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-8 mark": TEXT.encode("utf-8-sig"),
    "windows": TEXT.encode("cp1252"),
    "title": "Sales of 2020\n\n" + TEXT,
    "comments": "# made by hand\n# area, kind, rate of sale\n" + TEXT,
    "title with commas": "Survey, 2020, all sites\n" + TEXT,
    "footnote": TEXT + "\nSource: the registry, 2020\n",
    "export details": "Exported,2024-01-31\n" + TEXT,
    "units": f"{HEAD}\n(m2),,%\n{BODY}",
    "repeated header": TEXT.replace("900.0", f"\n,,\n{HEAD}\n900.0"),
    "total": TEXT + "Total,,4\n",
    "sep line": "sep=;\n" + TEXT.replace(",", ";"),
    "trailing separator": TEXT.replace("\n", ",\n"),
    "money": TEXT.replace("1200.5", '"$1,200.50"').replace("-0.5", "(0.5)"),
    "percent": TEXT.replace("0.75\n", "0.75 %\n").replace("-0.5", "−0.5%"),
    "missing": TEXT.replace("\n,house", "\n#N/A,house"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_as_a_clean_file(name, read):
    pd.testing.assert_frame_equal(read(SAME[name])[0], CLEAN, check_dtype=False)


def test_workbook_and_parquet(tmp_path):
    CLEAN.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    CLEAN.to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        pd.testing.assert_frame_equal(read_table(tmp_path / name), CLEAN, check_dtype=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEAD, "no rows"),
        (TEXT + "1,flat,2,3\n", "Line 7 has 4 fields"),
        (TEXT + "1,fl", "Line 7 has 2 fields"),
        (TEXT.replace("café", '"café'), "quote on line 3"),
        (b"\x00\x01\x02\x03" * 50, "not a text table"),
        (b"PK\x03\x04 broken", "workbook"),
        (b"PAR1 broken", "Parquet"),
    ],
)
def test_damage_is_named(text, message, read):
    with pytest.raises(TableError, match=message):
        read(text)


def test_no_header_and_a_header_of_wavelengths(read):
    frame, notices = read(BODY)
    assert (
        list(frame) == ["column_1", "column_2", "column_3"]
        and len(frame) == 5
        and "no header" in notices
    )
    rows = "\n".join(",".join(map(str, row)) for row in np.random.default_rng(0).random((6, 6)))
    assert list(read("850,852,854,856,858,fat\n" + rows)[0])[-2:] == ["858", "fat"]


@pytest.mark.parametrize("header", ["name,2019,2020,2021,2022,2023", "name,4.5,5.0,5.5,6.0,6.5"])
def test_evenly_spaced_numbers_are_names(header, read):
    rows = "".join(f"n{at},{at},7,{at * at},1,2\n" for at in range(8))
    assert list(read(f"{header}\n{rows}")[0]) == header.split(",")


def test_rows_with_few_values_are_kept(read):
    rows = "".join(f"n{at},{'ab'[at % 2]},{at}\n" for at in range(8))
    assert len(read(f"name,kind,y\nfirst,a,\n{rows}last,,\n{rows}")[0]) == 18
    frame, notices = read("x,y,z\n" + "1,2,3\n4,5,6\n7,8\n" * 4)
    assert frame["z"].isna().sum() == 4 and "end early" in notices


def test_row_names_are_set_aside(read, quick, curve):
    frame = read(pd.DataFrame(curve[0]).add_prefix("x").to_csv())[0]
    assert "(an identifier): 'index'" in quick().fit(frame, curve[1]).summary()


@pytest.mark.parametrize("text", ["y\n1.5\n2.5\n3.5\n", "y\n1,5\n2,5\n3,5\n"])
def test_one_column(text, read):
    assert read(text)[0]["y"].tolist() == [1.5, 2.5, 3.5]


def test_a_stray_word_is_never_a_category(read, quick):
    frame, notices = read(TEXT.replace("0.75\n", "low\n"))
    assert "'low' on line 4" in notices
    with pytest.raises(TableError, match="'rate'.*row 2.*'low'"):
        quick().fit(frame, np.arange(5.0))


def test_ambiguous_marks_and_dates_get_a_notice(read):
    frame, notices = read('a,b\n"1,5",25.461\n"2,25",3.000\n')
    assert frame["b"].tolist() == [25461, 3000] and "25.461" in notices
    frame, notices = read("d,v\n01/01/2024,1\n01/02/2024,2\n01/03/2024,3\n01/04/2024,3\n")
    assert "--date-format" in notices and frame["d"].dt.month.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d %H:%M"],
)
def test_dates(form, read):
    dates = pd.date_range("2024-01-05", periods=12, freq="5D")
    assert read(pd.DataFrame({"d": dates.strftime(form), "v": range(12)}).to_csv(index=False))[0][
        "d"
    ].tolist() == list(dates)


@given(st.integers(-(10**11), 10**11), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert as_number(text).value(marks[1]) == cents / 100


@pytest.mark.parametrize(
    ("name", "shape", "target", "count", "mean", "notice"),
    [
        ("algerian_fires.csv", (244, 14), "FWI", 243, 7.0354, "14.6 9.*line 171"),
        ("auto_imports.csv", (201, 26), "column_26", 201, 13207.13, "no header"),
        ("beer_sao_paulo.csv", (300, 7), "Consumo de cerveja (litros)", 300, 25131.57, "thousands"),
        ("countries.csv", (227, 20), "GDP ($ per capita)", 226, 9689.82, "lines 16, 47"),
        ("tharandt_flux.txt", (300, 12), "H", 290, 7.7257, "line 2"),
    ],
)
@pytest.mark.filterwarnings("ignore::nrd_pyro.TableWarning")
def test_real_messy_files(name, shape, target, count, mean, notice, shared):
    with pytest.warns(TableWarning, match=notice):
        frame = read_table(shared / "messy" / name, missing=[-9999])
    assert (frame.shape, frame[target].count()) == (shape, count)
    assert frame[target].mean() == pytest.approx(mean, rel=1e-5)
