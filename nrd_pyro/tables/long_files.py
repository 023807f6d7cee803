"""Arrow's reader, for a long text file whose start has shown its layout and its readings."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from nrd_pyro.tables.cells import MISSING_NUMBER, Codes
from nrd_pyro.tables.files import swallowed_rows
from nrd_pyro.tables.layout import Cells
from nrd_pyro.tables.readings import Reading
from nrd_pyro.tables.shapes import Cell, kind_of

_LAST_ROWS = 5000
_NOTHING = [spelt for word in MISSING_NUMBER for spelt in (word, word.upper(), word.title())]


def quick_cells(
    text: str, separator: str, head: Cells, readings: Mapping[str, Reading], codes: Codes
) -> Cells | None:
    """Plain numbers as floats, and all else as text. None if some row needs a closer look."""
    plain = {n: r.mark for n, r in readings.items() if r == Reading("number", r.mark)}
    mark = min(plain.values(), default=".")
    first = int(head.frame.index[0])
    if separator == " ":
        return None
    start = re.match(
        rf"(?:.*(?:\r\n|\n|\r)){{{first - 1}}}",
        text[:2_000_000].replace("\r\n", " \n").replace("\r", "\n"),
    )
    data = text[start.end() if start else 0 :].encode()
    names = [f"unnamed {at}" for at in range(head.fields)]
    for name, at in zip(head.frame, head.places, strict=True):
        names[at] = name

    def parsed(numbers: set[str]) -> pa.Table:
        kinds = {name: pa.float64() if name in numbers else pa.string() for name in names}
        return csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            csv.ConvertOptions(column_types=kinds, null_values=_NOTHING, decimal_point=mark),
            memory_pool=pa.system_memory_pool(),
        )

    for numbers in ({name for name, its_mark in plain.items() if its_mark == mark}, set()):
        try:
            frame = parsed(numbers).to_pandas(self_destruct=True, split_blocks=True)
            break
        except pa.ArrowInvalid:
            continue
    else:
        return None
    texts = [name for name in names if name not in numbers]
    worded = (frame[name].tail(_LAST_ROWS).map(kind_of) for name in set(plain) - numbers)
    # Words among the last numbers may be remarks, or the header of a further table.
    if any((kinds == Cell.WORD).any() for kinds in worded):
        return None
    unnamed = [name for name in names if name not in head.frame]
    if any((frame[n] == n).any() for n in texts) or any((frame[n] != "").any() for n in unnamed):
        return None
    if data.count(b"\n") + (not data.endswith(b"\n")) == len(frame):
        frame.index = pd.RangeIndex(first, first + len(frame), name="line")
    else:
        broken = frame[frame[texts].apply(lambda cells: cells.str.contains("\n")).any(axis=1)]
        if any(
            swallowed_rows(list(map(str, row)), separator, head.fields) for row in broken.to_numpy()
        ):
            return None
    filled = np.zeros(len(frame), bool)
    for name in head.frame:
        filled |= (frame[name].notna() if name in numbers else frame[name] != "").to_numpy(bool)
        if name in numbers and codes.numbers:
            frame[name] = frame[name].mask(frame[name].isin(codes.numbers))
    frame = frame.drop(columns=unnamed) if unnamed else frame
    return head._replace(frame=frame if filled.all() else frame[filled])
