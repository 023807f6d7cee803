"""Text to a grid of cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrd_pyro.tables.errors import TableError, listed
from nrd_pyro.tables.grid import TEXT, Grid, Lines

# A separator of several bytes is replaced by this one.
_UNIT_SEPARATOR = "\x1f"


def lines_of(text: str, separator: str) -> Any:
    """Spaces as a separator may come in runs."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = pc.split_pattern(pa.array([text], TEXT), "\n").flatten()
    if separator == " ":
        return pc.replace_substring_regex(pc.utf8_trim_whitespace(lines), "[ \t]+", " ")
    return lines


def record_at(lines: Any, first: int, separator: str) -> tuple[list[str], int]:
    """The cells of the record that starts on this line, and the line after it.

    A quote that never closes ends past the last line.
    """
    rest = (lines[at].as_py() + "\n" for at in range(first, len(lines)))
    reader = csv.reader(chain(rest, [""]), delimiter=separator, skipinitialspace=True)
    limit = csv.field_size_limit(2**31 - 1)
    try:
        return next(reader), first + reader.line_num
    finally:
        csv.field_size_limit(limit)


def _split(lines: Any, numbers: np.ndarray, separator: str) -> Grid:
    """Of lines whose quotes only enclose whole cells."""
    ended = pc.binary_join_element_wise(lines, pa.scalar("", TEXT), pa.scalar("\n", TEXT))
    data = np.frombuffer(ended.buffers()[2], np.uint8).copy()
    is_quote = data == ord('"')
    is_separator = data == ord(separator)
    if is_quote.any():
        is_separator &= ~np.logical_xor.accumulate(is_quote)
    ends = np.flatnonzero(is_separator | (data == ord("\n")))
    counts = np.diff(np.flatnonzero(data[ends] == ord("\n")), prepend=-1)
    # The grid trims these spaces away.
    data[ends] = data[is_quote] = ord(" ")
    buffers = [None, pa.py_buffer(np.append(0, ends + 1)), pa.py_buffer(data)]
    return Grid.of_cells(numbers, counts, pa.Array.from_buffers(TEXT, len(ends), buffers))


def _records(
    lines: Any, firsts: Iterable[int], separator: str
) -> Iterator[tuple[range, list[str]]]:
    end = 0
    for first in firsts:
        if first >= end:
            cells, end = record_at(lines, first, separator)
            if end > len(lines):
                raise TableError(f"A quote on line {first + 1} is never closed")
            yield range(first, end), cells


def text_grid(text: str, separator: str) -> tuple[Grid, list[str]]:
    """With any notice. Only a line whose quotes are out of the ordinary is read by Python."""
    if not separator.isascii():
        text = text.replace(separator, _UNIT_SEPARATOR)
        separator = _UNIT_SEPARATOR
    lines = lines_of(text, separator)
    mark = f"\\x{ord(separator):02x}"
    cell = f'(?: *"[^"]*"|[^"{mark}]*)'
    is_plain = np.ones(len(lines), bool)
    if '"' in text:
        is_plain = np.array(pc.match_substring_regex(lines, f"^{cell}(?:{mark}{cell})*$"))
    records = list(_records(lines, np.flatnonzero(~is_plain).tolist(), separator))
    for span, _ in records:
        is_plain[span] = False
    is_plain &= ~np.asarray(pc.starts_with(lines, "```"))
    is_plain[0] &= not re.match(r'"?sep=', text)
    grid = _split(lines.filter(is_plain), np.flatnonzero(is_plain) + 1, separator)
    counts = np.append(grid.counts[grid.extents > 0], [len(cells) for _, cells in records])
    width = int(np.bincount(counts.astype(int), minlength=1).argmax())
    quoted: Lines = []
    opened = []
    for span, cells in records:
        rows = [part.split(separator) for part in separator.join(cells).rstrip("\n").split("\n")]
        swallows_rows = min(len(rows), width) > 1 and all(len(r) == width for r in rows if any(r))
        quoted += enumerate(rows if swallows_rows else [cells], span.start + 1)
        opened += [span.start + 1] if swallows_rows else []
    notice = (
        f"A quote on line {listed(opened)} runs over lines "
        "that look like rows, so they were read as rows."
    )
    return grid.joined(Grid.of(quoted)) if quoted else grid, [notice] if opened else []
