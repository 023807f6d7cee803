"""Each rule of the reader, beside the case that it was first written for."""

import json
import warnings
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from typer.testing import CliRunner

from nrd_pyro import read_table
from nrd_pyro.cli.commands import app
from nrd_pyro.tables.schema import Schema

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(20, 5, (30, 3)).round(2), columns=["a", "b", "c"])


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize(
    "rows",
    [[["mean"] * 3], [["sum", "mean", "max"]], [[name] * 3 for name in ("min", "std", "median")]],
)
def test_closing_statistics_are_skipped(rows, gap, read):
    closing = (
        ",".join(f"{TABLE[n].agg(how):.3f}" for n, how in zip(TABLE, row, strict=True))
        for row in rows
    )
    table, said = read(TABLE.to_csv(index=False) + gap + "\n".join(closing))
    assert table.to_dict("list") == TABLE.to_dict("list") and "totals" in said


@pytest.mark.parametrize("seed", range(4))
def test_rows_of_few_values_or_of_running_sums_are_no_statistics(seed, read):
    rng = np.random.default_rng(seed)
    ratings = pd.DataFrame(rng.integers(1, 6, (60, 8))).add_prefix("q")
    running = pd.DataFrame(rng.poisson(0.6, (60, 3)).cumsum(0)).add_prefix("c")
    for table in (ratings, running):
        assert len(read(table.to_csv(index=False))[0]) == 60


def test_one_comment_names_no_column(read):
    table, said = read("# gauge readings\n" + TABLE.to_csv(index=False, header=False, sep=" "))
    assert list(table) == ["column_1", "column_2", "column_3"] and "line 1" in said
    assert list(read("#,a,b,c\n" + TABLE.to_csv(header=False))[0]) == ["#", "a", "b", "c"]


@pytest.mark.parametrize(
    "header", ["Person,Which do you own?,,,,,,,Region", "Person,Rank these,,,,,,,"]
)
def test_a_header_may_be_mostly_blank(header, read):
    rows = (",".join(map(str, [500 + n, *RNG.permutation(7), "NS"[n % 2]])) for n in range(30))
    table = read("\n".join(["A survey,,,,,,,,", header, *rows]))[0]
    assert list(table)[:2] == header.split(",")[:2] and table.shape == (30, 9)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%d_%H%M"])
def test_dates_are_no_identifiers(form, read):
    days = pd.date_range("2021-01-01", periods=30)
    table = read(TABLE.assign(**{"Series ID": days.strftime(form)}).to_csv(index=False))[0]
    assert table["Series ID"].tolist() == days.tolist()
    assert Schema.of(table, {}, (), ()).columns[-1].dated


@pytest.mark.parametrize(("code", "low"), [(-9900, 400), (-1, 300), (9999, 1), (-99, 10)])
def test_a_common_code_gets_a_notice(code, low, read):
    values = np.where(np.arange(300) % 3, RNG.integers(low, 20 * low + 50, 300), code)
    assert f"--missing {code}" in read(pd.DataFrame({"a": values, "b": 1.5}).to_csv(index=False))[1]


def test_a_column_with_many_words_is_a_category(read):
    rates = np.where(np.arange(30) % 10 > 6, "Unreliable", TABLE["a"])
    table, said = read(TABLE.assign(a=rates).to_csv(index=False))
    assert table["a"].tolist() == rates.tolist() and "'Unreliable'" in said


def test_inspect_shows_json_as_the_fit_reads_it(tmp_path):
    rows = [{"day": f"2021-03-{n + 10}", "cost": f"{n}.5", "shop": "ab"[n % 2]} for n in range(12)]
    (tmp_path / "t.json").write_text(json.dumps(rows))
    printed = CliRunner().invoke(app, ["inspect", str(tmp_path / "t.json"), "--json"]).stdout
    assert [column["read_as"] for column in json.loads(printed)["columns"]] == [
        "date",
        "number",
        "label",
    ]


def test_stata_dates_may_have_a_gap(tmp_path):
    frame = pd.DataFrame({"visit": pd.array([21915, None], "Int32"), "y": [1.0, 2]})
    frame.to_stata(path := tmp_path / "t.dta", write_index=False, version=117)
    path.write_bytes(path.read_bytes().replace(b"%12.0g", b"%td\0\0\0"))
    assert read_table(path)["visit"].tolist() == [pd.Timestamp("2020-01-01"), pd.NaT]


def test_only_sas_own_formats_make_dates(tmp_path):
    day = pd.Timestamp("1960-01-01") + pd.Timedelta(days=21915)
    second = pd.Timestamp("1960-01-01") + pd.Timedelta(seconds=21915)
    wanted = dict.fromkeys(["MONEY", "DTHCAUS", "DAYSFMT", "YEARGRP", "TIMEPT"], 21915)
    wanted |= dict.fromkeys(["DATE9", "YYMMDD10", "MONYY7", "EURDFDD"], day)
    wanted |= dict.fromkeys(["DATETIME", "EURDFDT", "DTDATE9", "E8601LX"], second)
    frame = pd.DataFrame(21915.0, [0], list(wanted))
    pyreadstat.write_xport(
        frame, tmp_path / "t.xpt", variable_format={name: name for name in wanted}
    )
    assert read_table(tmp_path / "t.xpt").iloc[0].to_dict() == wanted


@pytest.mark.parametrize("encoding", ["latin-1", "mac_roman", "cp850"])
def test_spss_takes_pythons_encodings(encoding, tmp_path):
    frame = pd.DataFrame({"beer": ["Kxlsch", "Mild"], "town": [1, 2]})
    labels = {"town": {1: "Kxln", 2: "Leeds"}}
    pyreadstat.write_sav(frame, path := tmp_path / "t.sav", variable_value_labels=labels)
    path.write_bytes(path.read_bytes().replace(b"Kxl", "Köl".encode(encoding)))
    assert read_table(path, encoding=encoding).iloc[0].tolist() == ["Kölsch", "Köln"]


@pytest.mark.parametrize("kind", ["dta", "xport"])
def test_stata_and_sas_take_them_too(kind, tmp_path):
    frame = pd.DataFrame({"beer": ["Kxlsch", "Mild"], "town": [1, 2]})
    getattr(pyreadstat, f"write_{kind}")(frame, path := tmp_path / "t")
    path.write_bytes(path.read_bytes().replace(b"Kxl", "Köl".encode("cp850")))
    assert read_table(path, encoding="cp850").beer.tolist() == ["Kölsch", "Mild"]


def test_an_opendocument_sheet_is_read_unless_its_rows_are_merged(tmp_path):
    def saved(span):
        cell = (
            '<table:table-cell office:value-type="string" table:number-rows-spanned="{}">'
            "<text:p>{}</text:p></table:table-cell>"
        ).format
        rows = "".join(
            f"<table:table-row>{cell(span, town)}{cell(1, size)}</table:table-row>"
            for town, size in [("town", "size"), ("Leeds", 8), ("York", 2)]
        )
        with zipfile.ZipFile(tmp_path / "t.ods", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
            archive.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
        return tmp_path / "t.ods"

    assert read_table(saved(1)).town.tolist() == ["Leeds", "York"]
    with pytest.raises(ValueError, match="merged across rows"):
        read_table(saved(2))


def test_a_parquet_folder_keeps_every_column_and_a_null_key(tmp_path):
    for key, frame in (("1", TABLE[["a"]]), ("__HIVE_DEFAULT_PARTITION__", TABLE)):
        (tmp_path / f"site={key}").mkdir()
        frame.to_parquet(tmp_path / f"site={key}" / "part.parquet")
    with warnings.catch_warnings(action="error"):
        table = read_table(tmp_path)
    assert table.count().to_dict() == {"a": 60, "b": 30, "c": 30, "site": 30}
