"""Which character parts a text file's cells."""

import re
from typing import NamedTuple

from nrd_pyro.tables.cells import as_number
from nrd_pyro.tables.grid import Lines
from nrd_pyro.tables.shapes import is_comment, usual_fields
from nrd_pyro.tables.splitting import lines_of, record_at

# Spaces and commas also occur within cells, so they must do plainly better.
_HANDICAPS = {"\t": 0.0, ";": 0.0, "|": 0.0, ",": 0.2, " ": 0.9}
_SAMPLE_LINES = 300
_SAMPLE_CHARACTERS = 500_000
# A merit is the share of lines that split evenly, plus this much of the share of numbers.
_WORTH_OF_NUMBERS = 0.5
# Tabs that leave several numbers in a cell only pad columns that spaces part.
_PADDING_COST = 0.6
# The right separator splits the header too, so among the plausible ones it starts first.
_PLAUSIBLE = 0.35
_LATE_START_COST = 0.3


class _Split(NamedTuple):
    merit: float
    first_line: int


def _is_several_numbers(cell: str) -> bool:
    parts = cell.split()
    return len(parts) > 1 and not as_number(cell.strip()) and all(map(as_number, parts))


def _has_decimal_commas(above: Lines, rows: list[list[str]]) -> bool:
    """Whether rows that commas split are one column of numbers, under its one name."""
    has_one_name = bool(above) and len(above[-1][1]) == 1
    return has_one_name and all(as_number(",".join(row)) for row in rows)


def _split(text: str, separator: str) -> _Split | None:
    """How well it splits the text, or None if it makes no table."""
    texts = lines_of(text, separator)
    lines: Lines = []
    end = 0
    while end < len(texts) and len(lines) < _SAMPLE_LINES:
        number = end + 1
        cells, end = record_at(texts, end, separator)
        if cells and not is_comment(cells) and not cells[0].startswith("```"):
            lines.append((number, cells))
    width = usual_fields([cells for _, cells in lines]) if lines else 1
    even = [at for at, (_, cells) in enumerate(lines) if len(cells) == width]
    if width == 1 or len(even) < min(2, len(lines)):
        return None
    rows = [cells for _, cells in lines[even[0] : even[-1] + 1]]
    if separator == "," and _has_decimal_commas(lines[: even[0]], rows):
        return None
    cells = [cell.strip() for row in rows[-60:] for cell in row[:50]]
    numbers = sum(as_number(cell) is not None for cell in cells) / len(cells)
    merit = len(even) / len(rows) + _WORTH_OF_NUMBERS * numbers - _HANDICAPS[separator]
    if len(rows) < len(lines) / 2:
        # A few lines of prose can split evenly by chance.
        merit -= 1 - numbers
    if separator == "\t" and any(map(_is_several_numbers, rows[-1])):
        merit -= _PADDING_COST
    return _Split(merit, lines[even[0]][0])


def separator_of(text: str) -> str:
    """The separator that splits a run of lines most evenly, into cells that read as numbers."""
    if declared := re.match(r'"?sep=(.)', text):
        return declared[1]
    sample = text[:_SAMPLE_CHARACTERS]
    splits = {mark: split for mark in _HANDICAPS if (split := _split(sample, mark))}
    first = min((each.first_line for each in splits.values() if each.merit > _PLAUSIBLE), default=0)

    def merit(mark: str) -> float:
        return splits[mark].merit - _LATE_START_COST * (splits[mark].first_line > first)

    best = max(splits, key=merit, default=None)
    return best if best and splits[best].merit > 0 else "\t"
