"""Each kind of silent misread, with its right value."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrd_pyro import NRDClassifier, NRDRegressor, TableError, TableWarning, read_table

ROWS = "".join(f"mill {chr(97 + at)},{at}.5,{at * at},{30 + at}\n" for at in range(12))
pytestmark = pytest.mark.filterwarnings("ignore::nrd_pyro.TableWarning")


@pytest.mark.parametrize(
    ("cells", "values", "notice"),
    [
        ("1.2K|870|3M", [1200, 870, 3e6], "thousands, millions"),
        ("290K|300K|310K", [290, 300, 310], "unit was left off"),
        ("12%|7.5%|0", [0.12, 0.075, 0], ""),
        ("<0.5|2|>10", [0.25, 2, 10], "half of an upper limit"),
        ("00:41:07|1:00:00|59:30", [2467, 3600, 3570], "in seconds"),
        ("9:30 AM|12:15 am|2:00 PM", [34200, 900, 50400], "in seconds"),
        ("25/03/55|14/07/68|19/11/03", ["1955-03-25", "1968-07-14", "2003-11-19"], "two-digit"),
        (
            "02/01/2024|03/01/2024|04/01/2024",
            ["2024-02-01", "2024-03-01", "2024-04-01"],
            "--date-format",
        ),
        ("2.5|3.1|-999|2.9|3.3", [2.5, 3.1, -999, 2.9, 3.3], "--missing -999"),
    ],
)
def test_cells(cells, values, notice, read):
    frame, notices = read(
        "v,y\n" + "".join(f"{cell},{at}\n" for at, cell in enumerate(cells.split("|")))
    )
    expected = list(map(pd.Timestamp, values)) if isinstance(values[0], str) else values
    assert frame["v"].tolist() == expected and notice in notices


@pytest.mark.parametrize(
    ("top", "names"),
    [
        (",Output,Staff,Age\nMill,,,\n,2021,2021,2020\n", "Mill,Output,Staff,Age"),
        (",Sales,,Cost\nMill,Q1,Q2,Q1\n", "Mill,Sales Q1,Sales Q2,Cost Q1"),
        ('id,Q1,Q2,Q2\nid,How old?,How far?,How far?\n{"a"},{"b"},{"c"},{"d"}\n', "id,Q1,Q2,Q2_2"),
        ("These figures were gathered by hand, over a year.\nMill,a,b,c\n", "Mill,a,b,c"),
        ("Source,us\n\nMill,2019,2020,2021\n", "Mill,2019,2020,2021"),
    ],
)
@pytest.mark.parametrize("ending", ["\n", ",\n"])
def test_headers(top, names, ending, read):
    frame, _ = read((top + ROWS).replace("\n", ending))
    assert list(frame) == names.split(",") and len(frame) == 12


def test_bands_with_open_ends_are_plain_labels(read):
    frame, notices = read("age,y\n<25,1\n25-29,2\n30-35,4\n>35,9\n")
    assert frame["age"].tolist() == ["<25", "25-29", "30-35", ">35"] and not notices
    assert "numbers among words" in read("v,y\n1,1\nlow,2\nhigh,4\n3,9\n")[1]


def test_totals_go_only_if_they_add_up(read):
    head = "Mill,a,b,c\n"
    assert len(read(head + ROWS + ",72,506,\n")[0]) == 12
    assert (
        len(read(head + ROWS + "North total,72,506,426\n" + ROWS + "South total,72,506,426\n")[0])
        == 24
    )
    assert len(read(head + "Total Energies,9,9,9\n" + ROWS)[0]) == 13


def test_each_option_overrides_its_guess(read):
    text = "ignore me\n気温|day|code\n1.250|01.02.03|007\n2.500|04.05.06|3.10\n".encode("shift_jis")
    assert "--encoding" in str(read(text)[1])
    options = {"encoding": "shift_jis", "separator": "|", "header_row": 2, "decimal": ","}
    frame, _ = read(text, date_format="%y.%m.%d", categorical="code", **options)
    assert frame.iloc[0].to_dict() == {
        "気温": 1250,
        "day": pd.Timestamp("2001-02-03"),
        "code": "007",
    }
    assert read("a,b\nc,d\n", header_row=0)[0].shape == (2, 2)


def test_notices_of_one_kind_are_grouped(read):
    assert read("a,b\n<1,<2\n3,4\n5,6\n")[1].startswith("Columns 'a', 'b' have limits")


def test_quotes(read):
    essay = "a line, with a comma\n" * 9000
    assert read(f'x,text,y\n1,"{essay}",2\n3,short,4\n5,"say ""hi""",6\n')[0]["y"].tolist() == [
        2,
        4,
        6,
    ]
    frame, notices = read('name,x,y\nnut,1,2\n"nail,3,4\nbolt,4,5\nscrew 2",5,6\nnut,1,2\n')
    assert frame["x"].tolist() == [1, 3, 4, 5, 1] and "quote on line 3" in notices
    assert list(read("x,tags,kind\n" + "1.5,red;big,good\n" * 9)[0]) == ["x", "tags", "kind"]


def test_other_formats(read, tmp_path):
    table = pd.DataFrame({"x": [1.5, 2.5, 3.5], "k": [1, 2, 2]})
    text = table.to_csv(index=False).encode()
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", text)
    table.to_stata(tmp_path / "t.dta", write_index=False)
    table.to_parquet(tmp_path / "parts", partition_cols="k")
    packed = [read(module.compress(text))[0] for module in (gzip, bz2, lzma)]
    for frame in (*packed, *(read_table(tmp_path / name) for name in ("t.zip", "t.dta", "parts"))):
        pd.testing.assert_frame_equal(frame, table, check_dtype=False)
    with pytest.raises(TableError, match="ARFF"):
        read("% trees\n@relation trees\n@attribute a numeric\n@data\n1\n")


def test_a_workbook_agrees_with_its_csv(read, tmp_path):
    book = openpyxl.Workbook()
    hidden = book.create_sheet("hidden")
    hidden.sheet_state, hidden["Z99"] = "hidden", 1
    for row in [["site", "share"], ["north", 0.123], [None, 0.07], ["south", 1.125]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").equals(
        read("site,share\nnorth,12.3%\nnorth,7%\nsouth,112.5%\n")[0]
    )
    with pytest.raises(TableError, match="no sheet 'other'"):
        read_table(tmp_path / "t.xlsx", sheet="other")


@pytest.fixture(scope="module")
def texts():
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=80, freq="4D")
    mass, share = rng.uniform(1, 9, 80), rng.integers(1, 99, 80)
    x = pd.DataFrame(
        {"day": days.strftime("%m/%d/%y"), "mass": [f"{m:.3f}".replace(".", ",") for m in mass / 2]}
    )
    x = x.assign(
        share=[f"{s}%" for s in share], code=rng.choice(["007", "12", "x1", "x2", "x3"], 80)
    )
    y = days.day_of_year / 99 + mass + share / 30 + (x.code == "007") + rng.normal(0, 0.1, 80)
    model = NRDRegressor(effort="quick", random_state=0).fit(x, y)
    assert model.score(x, y) > 0.99
    return x, model, model.predict_table(x)


@given(st.lists(st.integers(0, 79), min_size=1, max_size=3))
def test_a_rows_prediction_depends_on_no_other_row(texts, rows):
    x, model, whole = texts
    pd.testing.assert_frame_equal(
        model.predict_table(x.iloc[rows]), whole.iloc[rows], rtol=1e-9, check_dtype=False
    )


def test_another_unit_is_refused(texts):
    with pytest.raises(TableError, match="'3 lb'"):
        texts[1].predict(texts[0].assign(mass="3 lb"))


def test_declared_categories_are_taken_as_they_are(quick):
    order = ["NA", "3.10", "3.1", "EU"]
    x = pd.DataFrame({"k": pd.Categorical(order * 10, order, ordered=True)})
    model = quick(hidden=1).fit(x, np.arange(40) % 4 + np.random.default_rng(0).normal(0, 0.05, 40))
    assert model._fitted.schema.columns[0].levels == tuple(order)
    assert model.predict(pd.DataFrame({"k": order})) == pytest.approx([0, 1, 2, 3], abs=0.1)


def test_class_names_that_nearly_agree(curve):
    with pytest.warns(TableWarning, match="'Yes' and 'yes '"):
        NRDClassifier(search="none", hidden=0).fit(curve[0], ["Yes", "yes ", "no"] * 20)


def test_frames_of_other_kinds_match_by_name(house_model, houses, quick, curve):
    x, expected = houses[0], house_model.predict(houses[0])
    for other in (x.convert_dtypes(dtype_backend="pyarrow"), pa.Table.from_pandas(x.iloc[:, ::-1])):
        assert np.array_equal(house_model.predict(other), expected)
    mixed = pd.DataFrame(curve[0], columns=["a", 1, 2])
    with pytest.warns(TableWarning, match="indexes of X and y disagree"):
        model = quick(hidden=2).fit(mixed, pd.Series(curve[1], mixed.index[::-1]))
    assert np.array_equal(model.predict(mixed.iloc[:, ::-1]), model.predict(mixed))


def test_shared_gaps_make_no_stand_ins(quick, curve):
    x = curve[0].copy()
    x[:8, [0, 2]] = np.nan
    assert not quick().fit(x, curve[1]).relevance()["stand_ins"].any()
