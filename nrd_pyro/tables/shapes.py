"""What a table's rows look like: their number of cells, and the kind of cell in each column."""

import re
from collections import Counter
from enum import Enum
from functools import lru_cache

import numpy as np
import pyarrow.compute as pc

from nrd_pyro.tables.cells import MISSING_NUMBER, as_number, tidy
from nrd_pyro.tables.dates import looks_like_date, looks_like_duration
from nrd_pyro.tables.grid import Grid, by_pattern

# So many rows, spread over the file, show the shape. So many columns of values judge a line.
_SAMPLE = 300
_JUDGED_COLUMNS = 30
UNIT = re.compile(r"[(\[{].*|%|°.|deg.?|[CFK]|[kcmµ]?[gmsW]|k?Pa|.{1,4}/.{1,4}")
_YEAR = re.compile(r"\s*(18|19|20|21)\d\d\s*")
_YEARS_APART = 25
_COMMENT = re.compile(r"\s*#+(\s|$)")


class Cell(Enum):
    """A value is a number, a date or a time. A blank is empty, or a code for missing."""

    BLANK, VALUE, WORD = range(3)


@lru_cache(maxsize=2**16)
def kind_of(cell: str) -> Cell:
    text = tidy(cell)
    if text.casefold() in MISSING_NUMBER:
        return Cell.BLANK
    number = as_number(text)
    # "4wd" and "2nd" are words, but "4 kg" is a value.
    is_number = number is not None and (not number.unit.isalpha() or " " in text)
    return (
        Cell.VALUE if is_number or looks_like_date(text) or looks_like_duration(text) else Cell.WORD
    )


def filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def extent(cells: list[str]) -> int:
    """The number of cells up to the last that holds something."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return end


def is_comment(cells: list[str]) -> bool:
    return _COMMENT.match(cells[0]) is not None


def usual_fields(rows: list[list[str]]) -> int:
    """The commonest number of cells. A line that holds a value counts for many that are prose."""
    votes: Counter[int] = Counter()
    for cells in rows:
        has_value = any(kind_of(cell) is Cell.VALUE for cell in cells[:_JUDGED_COLUMNS])
        votes[len(cells)] += 0.01 if is_comment(cells) else 4 if has_value else 1  # type: ignore[assignment]
    return votes.most_common(1)[0][0]


def _lacks_years(column: tuple[str, ...]) -> bool:
    """In a long column, a lone one may be another table's header."""
    return sum(_YEAR.fullmatch(cell) is not None for cell in column) <= (len(column) >= 10)


class Shape:
    """The pattern of most of a file's lines. `valued` lists the columns that hold values."""

    def __init__(self, grid: Grid, separator: str) -> None:
        spread = grid.taken(slice(None, None, 1 + len(grid.numbers) // _SAMPLE))
        sample = [cells for _, cells in spread.lines()]
        self.separator = separator
        self.fields = usual_fields(sample)
        sample = [cells for cells in sample if len(cells) == self.fields]
        self.allows_comments = 2 * sum(map(is_comment, sample)) < len(sample)
        # The first lines are the likeliest to be titles and names.
        sample = sample[min(len(sample) // 2, 8) :]
        columns = list(zip(*sample, strict=True))
        self.usual_fill = sorted(map(filled, sample))[len(sample) // 2]
        self.seen = [Counter(filter(None, map(tidy, column))) for column in columns]
        kinds = (Counter(map(kind_of, column[:60])) for column in columns)
        self.valued = [at for at, count in enumerate(kinds) if count[Cell.VALUE] > count[Cell.WORD]]
        # The last column names the target as a rule, even where numbers name all the others.
        self._judged = sorted({*self.valued[: _JUDGED_COLUMNS - 1], *self.valued[-1:]})
        self._yearless = {at for at in self._judged if _lacks_years(columns[at])}

    def tally(self, cells: list[str]) -> tuple[int, int]:
        """The values and the words that a line has where values belong.

        Nearby years, where a table has none, are words: they name columns.
        """
        kinds = {at: kind_of(cells[at]) for at in self._judged if at < len(cells)}
        values = [at for at, kind in kinds.items() if kind is Cell.VALUE]
        words = sum(kind is Cell.WORD for kind in kinds.values())
        years = [
            int(cells[at]) for at in values if at in self._yearless and _YEAR.fullmatch(cells[at])
        ]
        if len(years) == len(values) > 1 and 0 < np.abs(np.diff(years)).max() <= _YEARS_APART:
            return 0, words + len(values)
        return len(values), words

    def is_wide(self, cells: list[str]) -> bool:
        return 2 * len(cells) > self.fields and 2 * filled(cells) > self.usual_fill

    def is_remark(self, cells: list[str]) -> bool:
        return self.allows_comments and is_comment(cells)

    def fits(self, cells: list[str]) -> bool:
        """Whether a line is beyond doubt a row: it has the shape, and the kinds of cell."""
        if self.is_remark(cells) or 2 * len(cells) <= self.fields:
            return False
        values, words = self.tally(cells)
        if words:
            return values > words and not any(self._is_phrase(cells, at) for at in self._judged)
        return values > 0 or (
            self.is_wide(cells) and (not self.valued or self.likeness(cells, 0) > 0)
        )

    def are_plain(self, grid: Grid) -> np.ndarray:
        """Lines of the usual width with a value at either end. Among rows, such a line is a row."""
        is_plain = (grid.extents == self.fields) & (not self.valued)
        for at in {*self.valued[:1], *self.valued[-1:]}:
            # Four digits may be a year, which can name a column.
            is_plain |= by_pattern(
                grid.column(at), lambda c: c != "1111" and kind_of(c) is Cell.VALUE
            )
        is_remark = np.array(pc.starts_with(grid.column(0), "#")) & self.allows_comments
        return np.asarray(is_plain & (grid.counts == self.fields) & ~is_remark)

    def _is_phrase(self, cells: list[str], at: int) -> bool:
        return at < len(cells) and " " in tidy(cells[at]) and kind_of(cells[at]) is Cell.WORD

    def could_be_a_row(self, cells: list[str]) -> bool:
        """Whether a line that lies among rows is one too: sparse, or with stray words."""
        values, words = self.tally(cells)
        if self.is_remark(cells) or (extent(cells) == 1 < self.fields and len(cells) < self.fields):
            return False
        return values > 0 or (
            len(cells) >= self.fields and (not words or (words == 1 and self.is_wide(cells)))
        )

    def is_a_row_with_a_stray(self, cells: list[str]) -> bool:
        """Whether a line at the table's edge is a row, despite a word where a value belongs."""
        if self.is_remark(cells) or len(cells) != self.fields:
            return False
        values, words = self.tally(cells)
        strays = [tidy(cells[at]) for at in self._judged if kind_of(cells[at]) is Cell.WORD]
        if not strays or all(map(UNIT.fullmatch, strays)):
            return False
        return values >= words or (words == 1 and filled(cells) >= max(2, self.usual_fill))

    def likeness(self, cells: list[str], least: int = 1) -> int:
        """How often a line's cells recur in their columns, past the `least` that it alone gives."""
        return sum(
            max(0, seen[tidy(cell)] - least) for cell, seen in zip(cells, self.seen, strict=False)
        )
