"""Read a table from a file as people save it."""

import os
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nrd_pyro.tables import dates, files
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.columns import TextColumn, code_notices, first_stray, grouped
from nrd_pyro.tables.errors import TableError, TableWarning, as_list, place
from nrd_pyro.tables.layout import Cells, table_of, with_empty_rows
from nrd_pyro.tables.long_files import quick_cells
from nrd_pyro.tables.readings import Reading, readings_of, remember
from nrd_pyro.tables.schema import check_size
from nrd_pyro.tables.separator import separator_of
from nrd_pyro.tables.stored import read_checked, stored_frame
from nrd_pyro.tables.totals import without_totals

_LONG_TEXT = 1_000_000
_HEAD = 300_000
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Options:
    """Each that is None is worked out from the file. `known` has a model's readings."""

    missing: Collection[object] = ()
    header_row: int | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    categorical: Collection[str] = ()
    known: Mapping[str, Reading] = field(default_factory=dict)
    # For a fit, the columns that will be no inputs. Too many others are refused before any is read.
    spare_columns: int | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise TableError(f"--decimal must be . or , and not {self.decimal!r}")
        if self.separator is not None and len(self.one_separator or "") != 1:
            raise TableError(f"--separator must be one character, or tab, not {self.separator!r}")
        if self.date_format is not None and "%" not in self.date_format:
            raise TableError(f"--date-format must be such as %d/%m/%Y, not {self.date_format!r}")

    @property
    def one_separator(self) -> str | None:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)

    @property
    def declared(self) -> set[str]:
        """The categorical columns' names, in lower case."""
        return {name.casefold() for name in self.categorical}


class Table(NamedTuple):
    """Text files and workbooks are indexed by line. `strays` names words among numbers."""

    frame: pd.DataFrame
    notices: list[str]
    strays: tuple[str, ...] = ()


def read_table(
    path: str | os.PathLike[str],
    missing: Collection[object] = (),
    *,
    header_row: int | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    categorical: Collection[str] = (),
    like: Any = None,
) -> pd.DataFrame:
    """Read CSV, TSV, a workbook, JSON, Parquet, Stata, SPSS or SAS. Each guess is a `TableWarning`.

    `missing` lists further codes for a missing value. `header_row` is a line number from 1, or 0
    for none. `sheet` is a name or a number from 1. `categorical` names columns to take as they
    are written. `like` is a fitted model: columns are then read as they were for its fit.
    """
    schema = like._fitted.schema if like is not None else None
    options = Options(
        [*as_list(missing), *(schema.missing if schema else ())],
        header_row,
        sheet,
        encoding,
        separator,
        decimal,
        date_format,
        list(map(str, as_list(categorical))),
        schema.readings if schema else {},
    )
    frame, notices, strays = read(Path(path), options)
    for notice in (*notices, *strays):
        warnings.warn(notice, TableWarning, stacklevel=2)
    return frame.reset_index(drop=True)


def read(path: Path, options: Options) -> Table:
    if path.is_dir():
        frame = read_checked(partial(pd.read_parquet, path), "folder is not Parquet, or")
        return _stored(_with_plain_keys(frame, path), options)
    try:
        if path.stat().st_size > files.MOST_BYTES:
            raise TableError("The file is over 2 GB. Fit it from Python, as a Dask DataFrame.")
        data = files.unpacked(path.read_bytes())
    except OSError as error:
        raise TableError(f"Cannot read {path}: {error.strerror}") from error
    stored = stored_frame(data, options.encoding, Codes(options.missing), options.declared)
    if stored is not None:
        return _stored(stored, options)
    if data.startswith(_WORKBOOKS):
        lines, notices = files.workbook_lines(data, options.sheet)
        return _typed(table_of(lines, "\t", options.header_row), "\t", options, notices, lines)
    text, notices = files.decoded(data, path.name, options.encoding)
    del data
    separator = options.one_separator or separator_of(text)
    cells = None
    lines = []
    readings = {}
    if (
        len(text) > _LONG_TEXT
        and len(start := files.text_lines(text[:_HEAD], separator, False)[0]) > 20
    ):
        head = table_of(start, separator, options.header_row)
        _check_width(head.frame, options)
        # A table that ends within the start is not all of the file.
        if head.frame.index[-1] == start[-1][0]:
            readings = _readings(_columns(head.frame, options), separator, options)[0]
            cells = quick_cells(text, separator, head, readings, Codes(options.missing))
    if cells and options.known and len(cells.frame) <= np.ptp(cells.frame.index):
        # Lines were passed over, and some of them may be rows of empty cells.
        cells = None
    if cells is None:
        lines, quotes = files.text_lines(text, separator)
        cells = table_of(lines, separator, options.header_row)
        notices = notices + quotes
    del text
    return _typed(cells, separator, options, notices, lines, readings)


def _with_plain_keys(frame: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """A folder's name makes a category of a number that it is partitioned by."""
    keys = {part.split("=")[0] for path in folder.rglob("*=*") for part in path.parts}
    return frame.astype({key: frame[key].cat.categories.dtype for key in keys & set(frame)})


def _check_width(frame: pd.DataFrame, options: Options) -> None:
    if options.spare_columns is not None:
        check_size(0, frame.shape[1] - options.spare_columns)


def _stored(frame: pd.DataFrame, options: Options) -> Table:
    _check_width(frame, options)
    readings = readings_of(frame)
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
        frame = frame.rename_axis(frame.index.name or "time")
    unnamed = not any(frame.index.names) or set(frame.index.names) <= set(frame)
    frame = frame.reset_index(drop=unnamed).rename(columns=str)
    codes = Codes(options.missing)
    frame = frame.mask(frame.isin([*codes.numbers, *codes.texts])) if codes.texts else frame
    declared = [name for name in frame if name.casefold() in options.declared]
    frame = frame.astype(dict.fromkeys(declared, "category"))
    remember(frame, readings)
    return Table(frame, code_notices(frame))


def _columns(cells: pd.DataFrame, options: Options) -> list[TextColumn]:
    codes = Codes(options.missing)
    return [TextColumn(column, codes) for _, column in cells.items() if column.dtype != float]


def _readings(
    columns: list[TextColumn], separator: str, options: Options, marks: Collection[str] = ()
) -> tuple[dict[str, Reading], list[str]]:
    """`marks` are those that other columns have proved."""
    proved = {*marks, *(column.mark for column in columns)} - {None}
    commas = separator == ";" and any(column.judged.str.contains(",").any() for column in columns)
    usual = options.decimal or ("," if proved == {","} or (not proved and commas) else ".")
    quiet = usual == "." and (separator != ";" or proved == {"."})
    known = {name.casefold(): reading for name, reading in options.known.items()}

    def reading(column: TextColumn) -> Reading:
        if column.name.casefold() in options.declared:
            return Reading("level")
        if remembered := options.known.get(column.name, known.get(column.name.casefold())):
            form = {
                "date": options.date_format,
                "duration": dates.DURATION_FORMATS.get(options.date_format or ""),
            }.get(remembered.kind)
            mark = options.decimal or remembered.mark
            return remembered._replace(mark=mark, form=form or remembered.form, guessed=False)
        return column.reading(usual, quiet, bool(options.decimal), options.date_format or "")

    readings = {column.name: reading(column) for column in columns}
    return readings, grouped([notice for column in columns for notice in column.notices])


def _typed(
    cells: Cells,
    separator: str,
    options: Options,
    notices: list[str],
    lines: files.Lines,
    of_head: Mapping[str, Reading] = {},
) -> Table:
    """A long file's plain numbers arrive as floats already, read as `of_head` says."""
    _check_width(cells.frame, options)
    table, totals = without_totals(cells.frame)
    if options.known and len(table):
        table = with_empty_rows(table, lines)
    columns = _columns(table, options)
    done = {name: of_head[name] for name, column in table.items() if column.dtype == float}
    readings, guesses = _readings(columns, separator, options, {r.mark for r in done.values()})
    is_asked_for = options.separator or options.header_row is not None or options.known
    if table.shape[1] == 1 and Reading("label") in readings.values() and not is_asked_for:
        raise TableError(
            f"The file reads as one column of text, named {table.columns[0]!r}, so no table was "
            "found in it. Name its --separator or its --header-row, or save it as CSV if it has "
            "another format, such as ARFF."
        )
    typed = {column.name: column.read(readings[column.name]) for column in columns}
    frame = pd.DataFrame({name: typed.get(name, table[name]) for name in table}, copy=False)
    strays = tuple(
        f"Column {name!r} has the stray text {column.iloc[at]!r} on {place(frame.index, at)}."
        for name, column in typed.items()
        if (at := first_stray(column)) is not None
    )
    notices = [*notices, *cells.notices, *totals, *guesses, *code_notices(frame)]
    remember(frame, done | readings)
    return Table(frame, notices, strays)
