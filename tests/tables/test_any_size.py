"""A file means the same at any size."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nrd_pyro import TableError, read_table

ROWS = 40
RNG = np.random.default_rng(0)
COLUMNS = {
    "size": [f"{value:.4f}" for value in RNG.normal(5, 3, ROWS)],
    "count": [str(value) for value in RNG.integers(0, 900, ROWS)],
    "shop": list(RNG.choice(["north", "south", '"Smith, Jones"', '"the ""big"" one"'], ROWS)),
    "day": list(pd.date_range("2020-01-13", periods=ROWS).strftime("%d/%m/%Y")),
    "cost": [f"${value}" for value in RNG.integers(1, 90, ROWS)],
    "code": [str(41 * 10**17 + row % 7) for row in range(ROWS)],
    "stamp": list(pd.date_range("2021-03-01", periods=ROWS, freq="7h").strftime("%Y%m%dT%H%M")),
}
ABOVE = ["", "Sales by shop\n\n", "# exported for the board\n"]
BELOW = ["", "Source: the office\n", "\nregion,2019,2020\nnorth,1,2\nsouth,3,4\n"]
ODD_CELLS = [None, "2021_03", "oops", "NA", "-9999", "1e3", " 7 ", '"two\nlines"']


def outcome(path, text):
    path.write_text(text)
    with warnings.catch_warnings(action="ignore"):
        try:
            return read_table(path, missing=[-9999])
        except TableError as error:
            return str(error).split()[0]


@settings(max_examples=40)
@given(
    names=st.lists(st.sampled_from(list(COLUMNS)[2:]), max_size=3, unique=True),
    above=st.sampled_from(ABOVE),
    below=st.sampled_from(BELOW),
    odd=st.sampled_from(ODD_CELLS),
    starts_blank=st.booleans(),
    marks=st.sampled_from([",.", ";,", "\t."]),
)
def test_the_same_rows_repeated_give_the_same_table(
    tmp_path_factory, names, above, below, odd, starts_blank, marks
):
    names = ["size", "count", *names]
    rows = [[COLUMNS[name][at] for name in names] for at in range(ROWS)]
    filler = [[*row[:-1], "" if starts_blank and len(names) > 2 else row[-1]] for row in rows]
    rows[-9][0] = odd or rows[-9][0]

    def read(repeats):
        lines = "".join(",".join(row) + "\n" for row in [names, *filler * repeats, *rows])
        text = (above + lines + below).translate(str.maketrans(",.", marks))
        return outcome(tmp_path_factory.getbasetemp() / "any size.csv", text)

    short, long = read(1), read(250)
    assert (len(short), len(long)) == (2 * ROWS, 251 * ROWS)
    last = (table[-2 * ROWS :].reset_index(drop=True) for table in (short, long))
    pd.testing.assert_frame_equal(*last)


def test_what_lies_deep_in_a_long_file_is_seen(read):
    lines = [f"{row * 0.37:.2f},{row % 11},a" for row in range(9000)]
    header = "x,y,z"

    def with_line(line):
        return read("\n".join([header, *lines[:4500], line, *lines[4500:]]))

    for skipped in (header, "# a remark"):
        table, said = with_line(skipped)
        assert len(table) == 9000 and table["x"].dtype == float
    assert "'2021_03' on line 4502" in with_line("2021_03,1,a")[1]
    with pytest.raises(TableError, match="Line 4502 has 4 fields"):
        with_line("1.5,2,3,a")
    with pytest.raises(TableError, match="line 4502 is never closed"):
        with_line('1.5,2,"a')
