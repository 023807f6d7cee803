"""Read a table from a file as people save it."""

import io
import os
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nrd_pyro.tables import files
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.columns import TextColumn, first_stray
from nrd_pyro.tables.errors import TableError, TableWarning, place
from nrd_pyro.tables.layout import table_of

MOST_BYTES = 2**31
_LARGE_TEXT = 5_000_000
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Table(NamedTuple):
    """Text files and workbooks are indexed by line. `strays` names words among numbers."""

    frame: pd.DataFrame
    notices: list[str]
    strays: tuple[str, ...] = ()


def read_table(path: str | os.PathLike[str], missing: Collection[object] = ()) -> pd.DataFrame:
    """Read CSV, TSV, xlsx or Parquet. `missing` lists further codes for a missing value.

    Every guess and every skipped line is reported as a `TableWarning`.
    """
    frame, notices, strays = read(Path(path), as_list(missing))
    for notice in (*notices, *strays):
        warnings.warn(notice, TableWarning, stacklevel=2)
    return frame.reset_index(drop=True)


def as_list(values: object) -> list[object]:
    """Let one name or code stand for a list of one."""
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Collection) and not isinstance(values, str) else [values]
    )


def read(path: Path, missing: Collection[object] = ()) -> Table:
    codes = Codes(missing)
    try:
        if path.stat().st_size > MOST_BYTES:
            raise TableError("The file is over 2 GB. Fit it from Python, as a Dask DataFrame.")
        data = path.read_bytes()
    except OSError as error:
        raise TableError(f"Cannot read {path}: {error.strerror}") from error
    if data.startswith(b"PAR1"):
        return _parquet(data, codes)
    if data.startswith(_WORKBOOKS):
        lines, notices = files.workbook_lines(path)
        table = _typed(lines, "\t", codes)
        return table._replace(notices=notices + table.notices)
    text = files.decoded(data)
    separator = files.separator_of(text)
    quick = _quickly(text, separator, codes) if len(text) > _LARGE_TEXT else None
    return quick or _typed(files.text_lines(text, separator), separator, codes)


def _parquet(data: bytes, codes: Codes) -> Table:
    try:
        frame = pd.read_parquet(io.BytesIO(data))
    except (ValueError, OSError) as error:
        raise TableError(f"The Parquet file is damaged: {error}") from error
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    return Table(frame.mask(frame.isin([*codes.numbers, *codes.texts])), [])


def _typed(lines: files.Lines, separator: str, codes: Codes) -> Table:
    cells, notices = table_of(lines, separator)
    columns = [TextColumn(cells[name], codes) for name in cells]
    marks = {column.mark for column in columns} - {None}
    usual = "," if marks == {","} else "."
    if not marks and separator == ";" and cells.map(lambda cell: "," in cell).any(axis=None):
        usual = ","
    quiet = usual == "." and (separator != ";" or marks == {"."})
    frame = pd.DataFrame({column.name: column.typed(usual, quiet) for column in columns})
    strays = []
    for column in columns:
        notices += [f"Column {column.name!r} {notice}." for notice in column.notices]
        if (at := first_stray(frame[column.name])) is not None:
            word = frame[column.name].iloc[at]
            strays.append(
                f"Column {column.name!r} has the stray text {word!r} on {place(frame.index, at)}."
            )
    return Table(frame, notices, tuple(strays))


def _quickly(text: str, separator: str, codes: Codes) -> Table | None:
    """pandas's reader, for a large file of plain numbers on whose start it agrees with ours."""
    try:
        head = _typed(
            files.text_lines(text[: text.rindex("\n", 0, 200_000)], separator), separator, codes
        )
        with warnings.catch_warnings(action="error"):
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=separator,
                index_col=False,
                dtype=float,
                skip_blank_lines=False,
            )
    except (ValueError, Warning):
        return None
    frame.index = pd.RangeIndex(2, len(frame) + 2, name="line")
    frame = frame.mask(frame.isin(codes.numbers)).dropna(how="all")
    complete = text.count(separator) == (len(frame) + 1) * (frame.shape[1] - 1)
    start = frame.iloc[: len(head.frame)]
    if not complete or list(start) != list(head.frame) or (head.frame.dtypes != "float64").any():
        return None
    agrees = start.shape == head.frame.shape and np.allclose(start, head.frame, 1e-14, 0, True)
    return Table(frame, head.notices) if agrees else None
