"""A long text file, a stretch at a time, once its start has shown its layout and its readings."""

import sys
from collections.abc import Mapping, Sequence
from itertools import compress, islice

import numpy as np
import pandas as pd
import pyarrow as pa

from nrd_pyro.tables.cells import MISSING_NUMBER, Codes
from nrd_pyro.tables.files import csv_reader, long_fields, swallowed_rows
from nrd_pyro.tables.layout import Cells
from nrd_pyro.tables.readings import Reading

# Few enough to stay in the processor's cache, and out of the garbage collector's way.
_STRETCH = 500
# A point is then no decimal mark, so it must not pass for one.
_FROM_COMMAS = str.maketrans(",.", ".x")


class _Irregular(Exception):
    """Some row needs a closer look."""


def _floats(cells: Sequence[str], mark: str) -> np.ndarray:
    if mark == ",":
        cells = "\0".join(cells).translate(_FROM_COMMAS).split("\0")
    try:
        # Arrow reads numbers in half of the time that Python's `float` takes.
        return np.asarray(pa.array(cells, pa.string()).cast(pa.float64()))
    except ValueError:
        filled = ["nan" if cell.strip().casefold() in MISSING_NUMBER else cell for cell in cells]
    try:
        return np.array(filled, float)
    except ValueError as error:
        raise _Irregular from error


def _line_numbers(
    rows: list[list[str]], after: int, last: int, separator: str, width: int
) -> np.ndarray:
    """Of rows that lie between these two lines."""
    if last - after == len(rows):
        return np.arange(after + 1, last + 1)
    if any(swallowed_rows(cells, separator, width) for cells in rows):
        raise _Irregular
    lengths = np.array([1 + "".join(cells).count("\n") for cells in rows])
    return np.asarray(after + 1 + lengths.cumsum() - lengths)


def _frame(text: str, separator: str, head: Cells, marks: Mapping[str, str]) -> pd.DataFrame:
    """Columns with a decimal mark in `marks` are floats, and the others text."""
    reader = csv_reader(text, separator)
    while reader.line_num < head.frame.index[0] - 1:
        next(reader)
    parts: dict[str, list[np.ndarray]] = {name: [] for name in head.frame}
    lines = []
    unnamed = set(range(head.fields)) - set(head.places)
    after = reader.line_num
    while rows := list(islice(reader, _STRETCH)):
        numbers = _line_numbers(rows, after, reader.line_num, separator, head.fields)
        after = reader.line_num
        is_filled = list(map(any, rows))
        rows = list(compress(rows, is_filled))
        if set(map(len, rows)) - {head.fields}:
            raise _Irregular
        columns = list(zip(*rows, strict=True)) or [()] * head.fields
        if any(any(columns[at]) for at in unnamed):
            raise _Irregular
        lines.append(numbers[is_filled])
        for name, at in zip(parts, head.places, strict=True):
            if name in marks:
                parts[name].append(_floats(columns[at], marks[name]))
            else:
                parts[name].append(np.array(list(map(sys.intern, columns[at])), object))
    index = pd.Index(np.concatenate(lines), name="line")
    return pd.DataFrame(
        {name: np.concatenate(each) for name, each in parts.items()}, index, copy=False
    )


def quick_cells(
    text: str, separator: str, head: Cells, readings: Mapping[str, Reading], codes: Codes
) -> Cells | None:
    """Plain numbers as floats, and all else as text. None if some row needs a closer look."""
    marks = {name: r.mark for name, r in readings.items() if r == Reading("number", r.mark)}
    try:
        with long_fields():
            frame = _frame(text, separator, head, marks)
    except _Irregular:
        return None
    # The header may come again, where files were joined.
    if any((frame[name] == name).any() for name in frame if name not in marks):
        return None
    for name in marks if codes.numbers else ():
        frame[name] = frame[name].mask(frame[name].isin(codes.numbers))
    return head._replace(frame=frame)
