"""Rows that have too many cells, or too few."""

from nrd_pyro.tables.errors import TableError, listed
from nrd_pyro.tables.grid import Lines
from nrd_pyro.tables.shapes import Cell, Shape, extent, kind_of

_SAMPLE = 300
# Fewer short rows than this are damage, and not a habit of leaving off empty cells.
_LEAST_SHORT = 3


def _rejoined(number: int, cells: list[str], width: int, shape: Shape) -> list[str]:
    """Join neighbouring words, if just one way of doing so makes an ordinary row."""
    if extent(cells) <= width and not shape.tally(cells)[1]:
        return cells
    separator = shape.separator
    span = 1 + max(1, extent(cells) - width)
    options = [
        [*cells[:at], separator.join(cells[at : at + span]), *cells[at + span :]]
        for at in range(width)
        if at not in shape.valued and all(kind_of(c) is Cell.WORD for c in cells[at : at + span])
    ]
    options = [option for option in options if not shape.tally(option)[1]]
    merits = [shape.likeness(option) for option in options]
    if not options or merits.count(max(merits)) > 1:
        raise TableError(
            f"Line {number} has {extent(cells)} fields where the table has {width}. "
            f"If a value holds a {separator!r}, put it in quotes, or name the --separator."
        )
    return options[merits.index(max(merits))]


def column_names(header: list[str], rows: Lines, notices: list[str]) -> list[str]:
    """One name for each column that the header or a usual row fills."""
    extents = sorted(extent(cells) for _, cells in rows[:_SAMPLE])
    width = max(extent(header), extents[len(extents) // 2])
    if len(header) >= width:
        return header[:width]
    # R writes row names with no name above them; a separator within values looks the same.
    if len(header) < width - 1 or len({cells[0] for _, cells in rows}) < len(rows):
        raise TableError(f"Line {rows[0][0]} has {width} fields, but the header has {len(header)}")
    notices.append("The header is one name short, so the first column is taken as row names.")
    return ["", *header]


def evened(rows: Lines, width: int, shape: Shape, notices: list[str]) -> Lines:
    """With no row longer than `width`. What was mended is added to `notices`."""
    even = []
    mended = []
    short = []
    for number, cells in rows:
        if len(cells) > width and (extent(cells) > width or len(cells) > shape.fields):
            rejoined = _rejoined(number, cells, width, shape)
            mended += [number] * (rejoined is not cells)
            cells = rejoined
        if len(cells) < min(width, shape.fields):
            short.append((number, len(cells)))
        even.append((number, cells[:width]))
    if 0 < len(short) < _LEAST_SHORT:
        raise TableError(
            f"Line {short[0][0]} has {short[0][1]} fields where the table has {width}. "
            "It may be cut short: mend or remove it."
        )
    if short:
        where = listed(number for number, _ in short)
        notices.append(f"Lines {where} end early. Their last cells count as missing.")
    if mended:
        notices.append(
            f"An unquoted {shape.separator!r} within a text shifted the cells on line"
            f"{'s' * (len(mended) > 1)} {listed(mended)}. The text was joined again."
        )
    return even
