"""A file's rows of text cells, held in arrays so that millions cost no Python."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Lines = list[tuple[int, list[str]]]
TEXT = pa.large_string()
_DIGITS_TO_ONES = bytes.maketrans(b"0123456789", b"1" * 10)


class Grid(NamedTuple):
    """Each row has its line's number, its start among all the `cells`, and its count of them.

    Its extent counts up to the last cell that holds something.
    """

    numbers: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    extents: np.ndarray
    cells: Any

    @classmethod
    def of_cells(cls, numbers: np.ndarray, counts: np.ndarray, cells: Any) -> "Grid":
        cells = pc.utf8_trim_whitespace(cells)
        starts = counts.cumsum() - counts
        is_empty = np.asarray(pc.binary_length(cells)) == 0
        extents = counts.copy()
        rows = np.flatnonzero(extents)
        while len(rows := rows[is_empty[starts[rows] + extents[rows] - 1] & (extents[rows] > 0)]):
            extents[rows] -= 1
        return cls(numbers, starts, counts, extents, cells)

    @classmethod
    def of(cls, lines: Lines) -> "Grid":
        numbers = np.array([number for number, _ in lines], int)
        counts = np.array([len(cells) for _, cells in lines], int)
        return cls.of_cells(numbers, counts, pa.array([c for _, row in lines for c in row], TEXT))

    def taken(self, rows: np.ndarray | slice) -> "Grid":
        return Grid._make([*(part[rows] for part in self[:-1]), self.cells])

    def joined(self, other: "Grid") -> "Grid":
        """The rows of both, in the order of their lines."""
        other = other._replace(starts=other.starts + len(self.cells))
        parts = map(np.concatenate, zip(self[:-1], other[:-1], strict=True))
        both = Grid._make([*parts, pa.concat_arrays([self.cells, other.cells])])
        return both.taken(both.numbers.argsort(kind="stable"))

    def lines(self) -> Lines:
        rows = zip(self.numbers.tolist(), self.starts.tolist(), self.counts.tolist(), strict=True)
        return [(number, self.cells.slice(at, count).to_pylist()) for number, at, count in rows]

    def column(self, at: int) -> Any:
        """A row that ends before it gives an empty cell."""
        return self.cells.take(pa.array(self.starts + at, mask=at >= self.counts)).fill_null("")


def by_pattern(cells: Any, judge: Callable[[str], Any]) -> np.ndarray:
    """`judge` of each cell with every digit as a 1. A column has few such patterns."""
    _, offsets, data = cells.buffers()
    ones = pa.py_buffer(data.to_pybytes().translate(_DIGITS_TO_ONES))
    patterns = pa.Array.from_buffers(TEXT, len(cells), [None, offsets, ones], offset=cells.offset)
    coded = patterns.dictionary_encode()
    return np.array(list(map(judge, coded.dictionary.to_pylist())))[np.asarray(coded.indices)]
