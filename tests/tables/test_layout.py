"""One rule finds the table, and each format has one reader."""

import bz2
import warnings

import numpy as np
import pandas as pd
import pytest

from nrd_pyro import TableError, TableWarning, read_table

TABLE = pd.DataFrame(
    {"year": np.arange(2001.0, 2013), "level": np.arange(12) / 4 + 0.1, "flow": 7.5}
)
CSV = TABLE.to_csv(index=False)
SPACED = TABLE.to_csv(index=False, sep=" ")
SMALL = "site,depth\nnorth,3\nsouth,4\n"


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        ("# Read at the gauge, by the parish\n" * 20 + SPACED, "lines 1 to 20"),
        ("These are the levels of the pond in each year.\n" + SPACED, "line 1"),
        ("Supplied by Smith and Daughters, Ltd.\n\n" + CSV + "\n" + SMALL, "1, 17 to 19"),
        (SMALL + "\n" + CSV, "lines 1 to 3"),
        (CSV + "provisional,see the note,estimated\n", "line 14"),
    ],
)
def test_all_but_the_longest_table_is_skipped_and_named(text, skipped, read):
    table, said = read(text)
    assert table.to_dict("list") == TABLE.to_dict("list")
    assert skipped in said and "--header-row" in said


def test_the_smaller_table_on_request(read):
    assert read(CSV + "\n" + SMALL, header_row=15)[0].depth.tolist() == [3, 4]


def test_spaces_mixed_with_tabs(read):
    lines = [f'{at}.5  {at * at}   3\t"acme {"ab"[at % 2]} co"' for at in range(12)]
    table = read("\n".join(["load speed wear\tmaker", *lines]))[0]
    assert table.shape == (12, 4) and table.maker.iloc[1] == "acme b co"


def test_prose_is_no_table(read):
    with pytest.raises(TableError):
        read("It was a dark night and the rain fell.\nNobody came to the door at all.\n" * 5)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.json", lambda path: TABLE.to_json(path, orient="records")),
        ("t.jsonl", lambda path: TABLE.to_json(path, orient="records", lines=True)),
        ("t.sav", lambda path: __import__("pyreadstat").write_sav(TABLE, path)),
        ("t.xpt", lambda path: __import__("pyreadstat").write_xport(TABLE, path)),
        ("t.csv.bz2", lambda path: path.write_bytes(bz2.compress(CSV.encode(), 1))),
    ],
)
def test_formats(name, write, tmp_path):
    write(tmp_path / name)
    assert np.allclose(read_table(tmp_path / name)[list(TABLE)], TABLE)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lines", [False, True])
def test_json_numbers_stay_numbers_whatever_their_column_is_called(lines, tmp_path):
    table = pd.DataFrame({"date": [1_700_000_000, 1_700_086_400], "sold_at": [1.5e9, 1.6e9]})
    table.to_json(tmp_path / "t.json", orient="records", lines=lines)
    assert read_table(tmp_path / "t.json").to_dict("list") == table.to_dict("list")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_json_nulls_are_missing_numbers_and_damage_names_its_line(newline, tmp_path):
    path, rows = tmp_path / "t.jsonl", '{"a": 1, "b": null}\n\n{"a": 2, "b": null}\n'
    path.write_text(rows, newline=newline)
    assert np.isnan(read_table(path)["b"]).tolist() == [True, True]
    path.write_text(rows + '{"a": 3 "b": null}\n', newline=newline)
    with pytest.raises(ValueError, match="damaged.*line 4"):
        read_table(path)


@pytest.mark.parametrize("above", ["```json", "// exported today", "# runs"])
def test_json_under_another_line_is_not_taken_for_csv(above, tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text(above + "\n" + TABLE.to_json(orient="records", lines=True))
    with pytest.raises(TableError, match="JSON file is damaged.*line 1 "):
        read_table(path)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_labels_make_a_category_only_if_they_cover_it_and_give_no_order(suffix, tmp_path):
    import pyreadstat

    frame = pd.DataFrame({"party": [1, 2, 3, 1], "age": [20, 35, 99, 41]})
    labels = {"party": {1: "red", 2: "green", 3: "blue"}, "age": {99: "refused"}}
    missing = {"missing_ranges": {"age": [99]}} if suffix == "sav" else {}
    write = getattr(pyreadstat, f"write_{suffix}")
    write(frame, tmp_path / f"t.{suffix}", variable_value_labels=labels, **missing)
    with warnings.catch_warnings(action="ignore"):
        table = read_table(tmp_path / f"t.{suffix}")
    assert table.party.tolist() == ["red", "green", "blue", "red"]
    assert not getattr(table.party.dtype, "ordered", False)
    assert table.age.sum() == (96 if missing else 195)


def test_another_binary_file_is_refused_by_its_name(tmp_path):
    (tmp_path / "t.pdf").write_bytes(b"%PDF-1.4\n" + bytes(range(256)) * 9)
    with pytest.raises(TableError, match="(?i)pdf"):
        read_table(tmp_path / "t.pdf")


def test_cells(read):
    text = "day,pace,share\n" + "".join(f"202112{day},5:{day},{day}%\n" for day in range(10, 32))
    table = read(text, date_format="%M:%S")[0]
    assert table.iloc[0].tolist() == [pd.Timestamp("2021-12-10"), 310, 0.1]


def test_digits_as_text_in_a_frame_are_read_with_a_note(quick, curve):
    x = pd.DataFrame({"a": (100 * curve[0][:, 0]).astype(int).astype(str)})
    with pytest.warns(TableWarning, match="'a'"):
        assert quick().fit(x, curve[1]).score(x, curve[1]) > 0.5
