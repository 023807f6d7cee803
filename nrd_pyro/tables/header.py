"""Names for the columns, from the rows above the data."""

from itertools import pairwise
from typing import NamedTuple

from nrd_pyro.tables.cells import as_number, tidy
from nrd_pyro.tables.grid import Lines
from nrd_pyro.tables.shapes import UNIT, Cell, Shape, extent, filled, is_comment, kind_of

# A header, its further rows and its units take at most so many lines.
_MOST_LINES = 5


class Header(NamedTuple):
    """The names, the `line` that gave them, and any other `lines` that completed them."""

    names: list[str]
    line: int
    lines: tuple[int, ...]

    @classmethod
    def of(cls, number: int, cells: list[str], shape: Shape) -> "Header":
        return cls(_uncommented(cells, shape), number, (number,))

    @property
    def last_line(self) -> int:
        return max(self.lines)

    def is_repeated_by(self, cells: list[str]) -> bool:
        names = self.names[: extent(self.names)]
        starts_alike = tidy(cells[0]) == tidy(self.names[0])
        return starts_alike and list(map(tidy, cells[: extent(cells)])) == list(map(tidy, names))

    def has_names_of(self, other: "Header | None") -> bool:
        return other is not None and self.is_repeated_by(other.names)


def _uncommented(cells: list[str], shape: Shape) -> list[str]:
    """Without the # of a header that is written as a comment. A column may be named # too."""
    if cells[0].strip("# "):
        return [cells[0].lstrip("# "), *cells[1:]] if is_comment(cells) else cells
    return cells[1:] if is_comment(cells) and len(cells) > shape.fields else cells


def _merit(cells: list[str], shape: Shape) -> float:
    """Names are distinct and plain, one to a column. Units repeat, and titles hold numbers."""
    names = _uncommented(cells, shape)
    plain = {tidy(cell) for cell in names} - {"", "-"}
    units = sum(UNIT.fullmatch(name) is not None for name in plain)
    misfit = max(0, shape.fields - len(names)) * 0.75 + max(0, extent(names) - shape.fields) * 2
    has_value = any(kind_of(cell) is Cell.VALUE for cell in cells)
    return len(plain) - units / 2 - misfit - is_comment(cells) - has_value / 2


def header_above(
    lines: Lines, first_row: list[str], shape: Shape, may_be_sparse: bool
) -> Header | None:
    """The best of the last few lines above a row, among those that are about as wide as it.

    A sparse one leaves most names blank, as a survey does over the boxes of one question.
    """
    lines = lines[-_MOST_LINES:]
    rows = [_uncommented(cells, shape) for _, cells in lines]
    # Among other comments, or in prose, a lone # marks a comment and names no column.
    counts_rows = shape.separator != " " or first_row[0] in ("0", "1")
    hash_is_a_name = counts_rows and sum(is_comment(cells) for _, cells in lines) == 1

    def may_name(given: list[str], cells: list[str]) -> bool:
        values, words = shape.tally(cells)
        is_full = shape.is_wide(cells) and len(cells) >= extent(first_row) - 1 and words > values
        is_sparse = len(cells) == shape.fields and filled(cells) > 1 and not values
        # A comment names the columns only if it has just one word for each.
        if is_comment(given) and extent(cells) != extent(first_row):
            return False
        if cells[0] == "#" and not hash_is_a_name:
            return False
        return is_full or (may_be_sparse and is_sparse and not shape.likeness(cells, 0))

    candidates = [at for at, cells in enumerate(rows) if may_name(lines[at][1], cells)]
    if not candidates:
        return None
    chosen = max(candidates, key=lambda at: _merit(lines[at][1], shape))
    number = lines[chosen][0]
    beside = [at for at, (other, _) in enumerate(lines) if abs(other - number) == 1]
    names, used = _completed(rows, chosen, beside, max(1, extent(first_row)))
    return Header(names, number, tuple(lines[at][0] for at in used))


def header_in_first_row(cells: list[str], shape: Shape) -> bool:
    """Whether a line that fits is a header: words that never recur, or evenly rising numbers."""
    if not shape.valued:
        return 2 * sum(seen[tidy(c)] > 1 for c, seen in zip(cells, shape.seen, strict=False)) < len(
            cells
        )
    judged = (as_number(tidy(cells[at])) for at in shape.valued if at < len(cells))
    numbers = [number.point for number in judged if number and number.point is not None]
    steps = {round(b - a, 6) for a, b in pairwise(numbers)}
    counting = len(numbers) > 2 and steps == {1} and (numbers[0] == 0 or 1800 < numbers[0] < 2200)
    ordered = len(numbers) >= 5 and (min(steps) > 0 or max(steps) < 0)
    spaced = ordered and (len(steps) == 1 or all(number.is_integer() for number in numbers))
    return bool(shape.tally(cells)[1]) or counting or (spaced and not shape.likeness(cells))


def is_sentence(names: list[str], separator: str) -> bool:
    """Whether the names are one sentence that the separator has cut up."""
    first, *rest = map(tidy, names[: extent(names)])
    if not (rest or [first])[-1].endswith("."):
        return False
    if separator == " ":
        return (
            len(rest) >= 3
            and first[:1].isupper()
            and sum(name.islower() for name in rest) >= len(rest) - 1
        )
    return first.count(" ") >= 3 and not (rest and first.endswith((".", "?")))


def _stacked(upper: list[str], lower: list[str]) -> list[str]:
    """A name above covers the blanks to its right, as a merged cell does."""
    names = []
    group = ""
    for above, below in zip(upper, lower, strict=True):
        group = above or (group if below else "")
        names.append(" ".join(dict.fromkeys(filter(None, [group, below]))))
    return names


def _completed(
    rows: list[list[str]], chosen: int, neighbours: list[int], width: int
) -> tuple[list[str], list[int]]:
    """The chosen row, joined with a neighbour if that mends blank or repeated names.

    With the places of the rows that were used.
    """
    padded = [([*map(tidy, row)] + [""] * width)[: max(width, len(rows[chosen]))] for row in rows]
    lowest = padded[chosen]
    for other in neighbours:
        beside = padded[other] + [""] * len(lowest)
        given = list(filter(None, lowest))
        if len(set(given)) < len(given):
            beside = beside[: len(lowest)]
            names = _stacked(beside, lowest) if other < chosen else _stacked(lowest, beside)
        elif sum(map(bool, beside)) > 1 or other > chosen:
            names = [name or spare for name, spare in zip(lowest, beside, strict=False)]
        else:
            continue
        if names != lowest and all(names[:width]) and len(set(names[:width])) == width:
            return names, [chosen, other]
    return rows[chosen], [chosen]


def distinct(names: list[str], notices: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        new = name
        number = 1
        while new in taken:
            number += 1
            new = f"{name}_{number}"
        taken[new] = None
    if renamed := [repr(new) for new, name in zip(taken, names, strict=True) if new != name]:
        notices.append(f"Names are repeated, so later columns are called {', '.join(renamed[:8])}.")
    return list(taken)
