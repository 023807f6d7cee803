"""Find the table in a file's lines, by one rule.

The table is the longest run of lines that have the same shape and the same kinds of cell, with its
header just above. A run goes on past a remark, or past its own header again. All else is skipped.
"""

from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from nrd_pyro.tables.cells import tidy
from nrd_pyro.tables.errors import TableError, listed
from nrd_pyro.tables.grid import Grid, Lines
from nrd_pyro.tables.header import Header, distinct, header_above, header_in_first_row, is_sentence
from nrd_pyro.tables.row_widths import column_names, evened
from nrd_pyro.tables.shapes import Shape

# Whole numbers of one length, and others that differ from it by so many digits, are two kinds.
_OTHER_LENGTH = 2
_COMPARED_ROWS = 50


class Cells(NamedTuple):
    """Text cells, indexed by line."""

    frame: pd.DataFrame
    notices: list[str]


@dataclass
class _Run:
    header: Header | None
    rows: Lines = field(default_factory=list)

    def among(self, grid: Grid) -> Grid:
        """Those of the grid's rows that lie between its own first and last."""
        if not self.rows:
            raise TableError("The file has no rows of data")
        return grid.taken(
            slice(*np.searchsorted(grid.numbers, [self.rows[0][0], self.rows[-1][0]]))
        )


def _digits(rows: Lines, column: int) -> int | None:
    """The length of a column's whole numbers, if they all have one."""
    cells = [cells[column].strip() for _, cells in rows[-_COMPARED_ROWS:] if column < len(cells)]
    lengths = set(map(len, cells))
    return lengths.pop() if len(lengths) == 1 and all(map(str.isdigit, cells)) else None


def _has_other_kinds(rows: Lines, later: Lines, shape: Shape) -> bool:
    """Such as years under a header that first stood over 202001, 202002 and so on."""
    lengths = ((_digits(rows, at), _digits(later, at)) for at in shape.valued[:1])
    return any(one and other and abs(one - other) >= _OTHER_LENGTH for one, other in lengths)


def _runs(lines: Lines, shape: Shape) -> list[_Run]:
    """Lines that fit are rows. What lies between two stretches of them joins or parts those."""
    runs: list[_Run] = []
    between: Lines = []
    for fits, group in groupby(lines, key=lambda line: shape.fits(line[1])):
        stretch = list(group)
        if not fits:
            between = stretch
            continue
        run = runs[-1] if runs else None
        header = header_above(between, stretch[0][1], shape, may_be_sparse=run is None)
        could_be_rows = [line for line in between if shape.could_be_a_row(line[1])]
        # Below a header, one word in a column of values is a stray, and no new header.
        if run and run.header and header and header.line in dict(could_be_rows):
            header = header if header.has_names_of(run.header) else None
        if (
            run is None
            or (header and not header.has_names_of(run.header))
            or (header and _has_other_kinds(run.rows, stretch, shape))
        ):
            runs.append(_Run(header))
        # Under a header, sparse rows may come first, but words among values there are units.
        if header or run is None:
            below = header.last_line if header else stretch[0][0]
            could_be_rows = [
                (number, cells)
                for number, cells in could_be_rows
                if number > below
                and (
                    not shape.tally(cells)[1]
                    or shape.likeness(cells) > shape.fields
                    or shape.is_a_row_with_a_stray(cells)
                )
            ]
        runs[-1].rows += could_be_rows + stretch
        between = []
    for number, cells in between if runs else ():
        if number == runs[-1].rows[-1][0] + 1 and shape.is_a_row_with_a_stray(cells):
            runs[-1].rows.append((number, cells))
    return runs


def _from_line(lines: Lines, number: int, shape: Shape) -> _Run:
    """The run under the header that the user names, or for 0 with none."""
    if number and number not in dict(lines):
        raise TableError(f"--header-row {number} names a line that is empty, or is not there")
    below = [line for line in lines if line[0] > number]
    if not below:
        raise TableError("The file has no rows of data")
    if not number:
        return _Run(None, [line for line in below if not shape.is_remark(line[1])])
    runs = _runs(below, shape)
    header = Header.of(number, dict(lines)[number], shape)
    run = _Run(header, runs[0].rows if runs else below)
    for later in runs[1:]:
        if not header.has_names_of(later.header) or _has_other_kinds(run.rows, later.rows, shape):
            break
        run.rows += later.rows
    return run


def _shape_below(grid: Grid, number: int, separator: str) -> Shape:
    """The named header's own table may be the file's smaller one."""
    below = grid.taken(grid.numbers > number)
    is_alike = np.abs(below.extents - grid.extents[grid.numbers == number].sum()) <= 1
    alike = below.taken(np.logical_and.accumulate(is_alike))
    return Shape(alike if len(alike.numbers) > 1 else below if len(is_alike) else grid, separator)


def _inner_rows(grid: Grid, shape: Shape, header_row: int) -> np.ndarray:
    """Plain rows with many such on both sides. They go where their neighbours go, unseen."""
    is_plain = shape.are_plain(grid) & (grid.numbers > header_row)
    window = np.ones(2 * _COMPARED_ROWS + 1)
    return np.asarray(np.convolve(np.pad(is_plain, _COMPARED_ROWS), window, "valid") == len(window))


def _longest(lines: Lines, inner: Grid, shape: Shape) -> _Run:
    runs = _runs(lines, shape)
    run = max(runs, key=lambda run: len(run.rows) + len(run.among(inner).numbers), default=None)
    if run is None:
        raise TableError("The file has no rows of data")
    if run.header is None and len(run.rows) > 1 and header_in_first_row(run.rows[0][1], shape):
        return _Run(Header.of(*run.rows[0], shape), run.rows[1:])
    return run


def _ranges(numbers: list[int]) -> list[str]:
    ranges = []
    for _, group in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in group)
        ranges.append(
            f"{first} to {rest[-1]}" if len(rest) > 1 else ", ".join(map(str, [first, *rest]))
        )
    return ranges


def _notices(lines: Lines, run: _Run, header_row: int | None) -> list[str]:
    notices = []
    if run.header is None and header_row is None:
        notices.append(
            "There is no header, so the columns are named column_1, column_2 and so on. "
            "--header-row overrides this."
        )
    used = {number for number, _ in run.rows} | set(run.header.lines if run.header else ())
    if skipped := [number for number, _ in lines if number not in used]:
        notices.append(
            f"Skipped line{'s' * (len(skipped) > 1)} {listed(_ranges(skipped))}: titles, units, "
            "remarks or another table. --header-row names the header of the table to read."
        )
    return notices


def table_of(grid: Grid, separator: str, header_row: int | None = None) -> Cells:
    grid = grid.taken(grid.extents > 0)
    if len(grid.numbers) < (1 if header_row == 0 else 2):
        raise TableError(
            "The file has no rows of data" if len(grid.numbers) else "The file is empty"
        )
    shape = _shape_below(grid, header_row, separator) if header_row else Shape(grid, separator)
    is_inner = _inner_rows(grid, shape, header_row or 0)
    inner = grid.taken(is_inner)
    lines = grid.taken(~is_inner).lines()
    run = (
        _longest(lines, inner, shape)
        if header_row is None
        else _from_line(lines, header_row, shape)
    )
    header = run.header
    if header and header_row is None and is_sentence(header.names, separator):
        raise TableError(
            f"Line {header.line} would name the columns, but it reads as a sentence. "
            "Name the header's line with --header-row, or give 0 for none."
        )
    inner = run.among(inner)
    notices: list[str] = []
    names = column_names(header.names, run.rows, notices) if header else [""] * shape.fields
    names = [tidy(name) for name in names]
    # An inner row still needs a look if it is too long, or may be the header again.
    is_odd = inner.extents > len(names)
    is_odd |= np.asarray(pc.equal(inner.column(0), names[0])) & bool(names[0])
    run.rows = sorted(run.rows + inner.taken(is_odd).lines())
    lines += inner.taken(is_odd).lines()
    if header:
        run.rows = [(n, cells) for n, cells in run.rows if not header.is_repeated_by(cells)]
    notices = _notices(sorted(lines), run, header_row) + notices
    rows = inner.taken(~is_odd).joined(Grid.of(evened(run.rows, len(names), shape, notices)))
    if not len(rows.numbers):
        raise TableError("The file has no rows of data")
    columns = [rows.column(at) for at in range(len(names))]
    is_filled = [bool(pc.max(pc.binary_length(column)).as_py()) for column in columns]
    if header and not names[0] and is_filled[0]:
        names[0] = "index"  # as pandas and R write row names
    places = [at for at, name in enumerate(names) if name or is_filled[at]]
    names = distinct([names[at] or f"column_{at + 1}" for at in places], notices)
    cells = (pd.arrays.ArrowExtensionArray(columns[at]) for at in places)
    index = pd.Index(rows.numbers, name="line")
    return Cells(pd.DataFrame(dict(zip(names, cells, strict=True)), index, copy=False), notices)


def with_empty_rows(cells: pd.DataFrame, grid: Grid) -> pd.DataFrame:
    """With any row of empty cells that lies among the others. It too must get its prediction."""
    empty = grid.numbers[(grid.counts > 1) & (grid.extents == 0)]
    among = empty[(cells.index[0] < empty) & (empty < cells.index[-1])]
    return (
        cells.reindex(cells.index.union(among).rename("line"), fill_value="")
        if len(among)
        else cells
    )
