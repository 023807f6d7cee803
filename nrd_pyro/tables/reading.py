"""Read a table from a file as people save it."""

import os
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from nrd_pyro.tables import dates, files
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.columns import TextColumn, code_notices, first_stray, grouped
from nrd_pyro.tables.errors import TableError, TableWarning, as_list, place
from nrd_pyro.tables.grid import Grid
from nrd_pyro.tables.layout import table_of, with_empty_rows
from nrd_pyro.tables.readings import FILE_NAME, Reading, readings_of, remember
from nrd_pyro.tables.schema import check_size
from nrd_pyro.tables.separator import separator_of
from nrd_pyro.tables.splitting import text_grid
from nrd_pyro.tables.stored import parquet_folder, stored_frame
from nrd_pyro.tables.totals import total_rows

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
    frame.attrs[FILE_NAME] = Path(path).name
    return frame.reset_index(drop=True)


def read(path: Path, options: Options) -> Table:
    if path.is_dir():
        return _stored(parquet_folder(path), options)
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
        grid, notices = files.workbook_grid(data, options.sheet)
        return _table(grid, "\t", options, notices)
    text, notices = files.decoded(data, path.name, options.encoding)
    separator = options.one_separator or separator_of(text)
    grid, quotes = text_grid(text, separator)
    del data, text
    return _table(grid, separator, options, notices + quotes)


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


def _readings(
    columns: list[TextColumn], separator: str, options: Options
) -> tuple[dict[str, Reading], list[str]]:
    proved = {column.mark for column in columns} - {None}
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


def _typed(cells: pd.DataFrame, separator: str, options: Options) -> Table:
    codes = Codes(options.missing)
    columns = [TextColumn(column, codes) for _, column in cells.items()]
    readings, notices = _readings(columns, separator, options)
    frame = pd.DataFrame(
        {each.name: each.read(readings[each.name]) for each in columns}, copy=False
    )
    remember(frame, readings)
    return Table(frame, notices)


def _table(grid: Grid, separator: str, options: Options, notices: list[str]) -> Table:
    cells, of_layout = table_of(grid, separator, options.header_row)
    _check_width(cells, options)
    frame, guesses, _ = _typed(cells, separator, options)
    totals, of_totals = total_rows(frame)
    rows = cells.drop(cells.index[totals]) if totals else cells
    rows = with_empty_rows(rows, grid) if options.known and len(rows) else rows
    if rows is not cells:
        frame, guesses, _ = _typed(rows, separator, options)
    is_asked_for = options.separator or options.header_row is not None or options.known
    if list(readings_of(frame).values()) == [Reading("label")] and not is_asked_for:
        raise TableError(
            f"The file reads as one column of text, named {frame.columns[0]!r}, so no table was "
            "found in it. Name its --separator or its --header-row, or save it as CSV if it has "
            "another format, such as ARFF."
        )
    strays = tuple(
        f"Column {name!r} has the stray text {column.iloc[at]!r} on {place(frame.index, at)}."
        for name, column in frame.items()
        if (at := first_stray(column)) is not None
    )
    return Table(frame, [*notices, *of_layout, *of_totals, *guesses, *code_notices(frame)], strays)
