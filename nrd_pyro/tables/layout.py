"""Find the table among titles, units, repeated headers, totals and shifted rows."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from nrd_pyro.tables.cells import MISSING_NUMBER, as_number, tidy
from nrd_pyro.tables.errors import TableError, listed
from nrd_pyro.tables.files import Lines
from nrd_pyro.tables.header import completed, distinct, is_value, merit

_SAMPLE = 300
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
_FOOTNOTE = re.compile(r"(sources?|notes?)\b.*:|[*#©]", re.IGNORECASE)


class Cells(NamedTuple):
    """Text cells, indexed by line. `places` says which of a row's `fields` each column is."""

    frame: pd.DataFrame
    notices: list[str]
    places: list[int]
    fields: int


def _is_year(cell: str) -> bool:
    return re.fullmatch(r"(18|19|20|21)\d\d", cell.strip()) is not None


def _is_word(cell: str) -> bool:
    return tidy(cell).casefold() not in MISSING_NUMBER and not is_value(cell)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _repeats(cells: list[str], names: list[str]) -> bool:
    starts_alike = bool(names) and tidy(cells[0]) == names[0]
    return starts_alike and [tidy(cell) for cell in cells[: len(names)]] == names


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last that holds something."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return end


class Layout:
    """What ordinary rows look like, judged from the later ones."""

    def __init__(self, lines: Lines, separator: str) -> None:
        self.separator, self.notices = separator, list[str]()
        sample = [cells for _, cells in lines[min(len(lines) // 2, 40) :][:_SAMPLE]]
        self.fields = Counter(map(len, sample)).most_common(1)[0][0]
        self.usual_fill = sorted(map(_filled, sample))[len(sample) // 2]
        columns = [[row[at] for row in sample if at < len(row)] for at in range(self.fields)]
        self.seen = [Counter(filter(None, map(tidy, column))) for column in columns]
        self.width = max(sorted(map(_extent, sample))[len(sample) // 2], 1)
        self.always_first = all(row[0].strip() or _filled(row) == 1 for row in sample)
        self.yearless = [at for at, column in enumerate(columns) if not any(map(_is_year, column))]
        self.valued = [
            at
            for at, column in enumerate(columns)
            if sum(map(is_value, column[:60])) > sum(map(_is_word, column[:60]))
        ]

    def _is_years(self, cells: list[str]) -> bool:
        """Whether a row holds only years, in columns that have none."""
        values = [at for at, cell in enumerate(cells) if is_value(cell)]
        return len(values) > 1 and all(_is_year(cells[at]) and at in self.yearless for at in values)

    def _is_data(self, cells: list[str]) -> bool:
        if 2 * len(cells) <= self.fields or 2 * _filled(cells) < self.usual_fill:
            return False
        if self._is_years(cells):
            return False
        if not self.valued:
            return 2 * sum(
                seen[tidy(c)] > 1 for c, seen in zip(cells, self.seen, strict=False)
            ) >= len(cells)
        judged = [cells[at] for at in self.valued if at < len(cells)]
        values, words = sum(map(is_value, judged)), sum(map(_is_word, judged))
        return values > words or (values == words == 1 and len(judged) == 2)

    def _names_wavelengths(self, cells: list[str]) -> bool:
        """Whether a row that is mostly numbers is a header, as in spectra or years."""
        judged = [cells[at] for at in self.valued if at < len(cells)]
        numbers = [
            n.point for cell in judged if (n := as_number(tidy(cell))) and n.point is not None
        ]
        ordered = len(numbers) >= 5 and sorted(set(numbers)) in (numbers, numbers[::-1])
        counting = numbers == list(range(len(judged))) and len(judged) > 2
        whole = all(number.is_integer() for number in numbers)
        unseen = not any(seen[tidy(c)] > 1 for c, seen in zip(cells, self.seen, strict=False))
        steps = {round(b - a, 6) for a, b in pairwise(numbers)}
        years = steps == {1} and len(numbers) > 2 and 1800 < numbers[0] < 2200
        spaced = years or (ordered and (whole or len(steps) == 1))
        return any(map(_is_word, judged)) or counting or (spaced and unseen)

    def _is_sparse_data(self, cells: list[str]) -> bool:
        """Whether a row below the header, with too few values to judge, is data and not units."""
        pairs = list(enumerate(zip(cells, self.seen, strict=False)))
        labels = [seen[tidy(c)] for at, (c, seen) in pairs if at not in self.valued and _is_word(c)]
        worded = any(_is_word(c) for at, (c, _) in pairs if at in self.valued)
        known = any(count > 1 for count in labels)
        return known or (not worded and any(map(is_value, cells)) and not self._is_years(cells))

    def _given_header(self, lines: Lines, line: int) -> tuple[int, int]:
        header = next((at for at, (number, _) in enumerate(lines) if number == line), None)
        if header is None:
            raise TableError(f"--header-row {line} names a line that is empty, or is not there")
        later = range(header + 1, min(header + 5, len(lines)))
        return header, next((at for at in later if self._is_data(lines[at][1])), header + 1)

    def _found_header(self, lines: Lines) -> tuple[int | None, int]:
        start = next((at for at, (_, cells) in enumerate(lines[:200]) if self._is_data(cells)), 1)
        # "Exported, 2024-01-31" above the header looks like data in a narrow table.
        for at in range(start + 1, min(start + 12, len(lines) // 2)):
            judged = [lines[at][1][c] for c in self.valued if c < len(lines[at][1])]
            is_header = len(judged) == len(self.valued) > 0 and all(map(_is_word, judged))
            if is_header and all(_filled(cells) < _filled(lines[at][1]) for _, cells in lines[:at]):
                start = at + 1
        above = [at for at in range(start) if 2 * _filled(lines[at][1]) > self.usual_fill]
        if not above and self._names_wavelengths(lines[start][1]):
            above, start = [start], start + 1
        return max(above, key=lambda at: merit(lines[at][1]), default=None), start

    def split(self, lines: Lines, header_row: int | None) -> tuple[list[str] | None, Lines]:
        """The header, if there is one, and the lines from the first row of data."""
        if header_row == 0:
            return None, lines
        header, start = (
            self._given_header(lines, header_row) if header_row else self._found_header(lines)
        )
        names, used = None, list[int]()
        if header is None:
            self.notices.append(
                "There is no header, so the columns are named column_1, column_2 and so on. "
                "--header-row overrides this."
            )
        else:
            while start - 1 > header and self._is_sparse_data(lines[start - 1][1]):
                start -= 1
            names, used = lines[header][1], [header]
            if not header_row:
                names, used = completed([cells for _, cells in lines[:start]], header, self.width)
        skipped = [line for at, (line, _) in enumerate(lines[:start]) if at not in used]
        advice = "" if header_row else ". --header-row names the header's line"
        self._skipped(skipped, f"titles or units{advice}")
        return names, lines[start:]

    def _skipped(self, lines: list[int], what: str) -> None:
        if lines:
            self.notices.append(f"Skipped line{'s' * (len(lines) > 1)} {listed(lines)}: {what}.")

    def rows(self, header: list[str] | None, lines: Lines, width: int) -> Lines:
        names = [tidy(cell) for cell in (header or [])[:width]]
        kept, skipped, mended, short = [], [], [], []
        for at, (line, cells) in enumerate(lines):
            above_header = any(_repeats(later, names) for _, later in lines[at + 1 : at + 2])
            if self._is_furniture(cells, names, at >= len(lines) - 3, above_header):
                skipped.append(line)
                continue
            if _extent(cells) > width or (len(cells) > self.fields and len(cells) > width):
                repaired = self._mended(line, cells, width)
                mended += [line] * (repaired is not cells)
                cells = repaired
            if len(cells) < min(width, self.fields):
                short.append((line, len(cells)))
            kept.append((line, cells[:width] + [""] * (width - len(cells))))
        if 0 < len(short) < 3:
            raise TableError(
                f"Line {short[0][0]} has {short[0][1]} fields where the table has {width}. "
                "It may be cut short: mend or remove it."
            )
        if short:
            where = listed(line for line, _ in short)
            self.notices.append(f"Lines {where} end early. Their last cells count as missing.")
        self._skipped(skipped, "titles, totals or a repeated header")
        if mended:
            self.notices.append(
                f"An unquoted {self.separator!r} within a text shifted the cells on line"
                f"{'s' * (len(mended) > 1)} {listed(mended)}. The text was joined again."
            )
        return kept

    def _is_furniture(
        self, cells: list[str], names: list[str], near_end: bool, above_header: bool
    ) -> bool:
        first = tidy(cells[0])
        closing = near_end and (
            _SUMMARY.fullmatch(first) or (_FOOTNOTE.match(first) and len(cells) < self.fields)
        )
        if _repeats(cells, names) or (closing and self.seen[0][first] <= 1):
            return True
        if not first and self.always_first and self.fields > 2 and _filled(cells) == 1:
            return any(map(_is_word, cells))
        alone = self.fields > 1 and _extent(cells) == 1 and _is_word(first)
        return alone and (len(cells) == 1 or above_header or (0 in self.valued and self.fields > 2))

    def _mended(self, line: int, cells: list[str], width: int) -> list[str]:
        """Join neighbouring words, if just one way of doing so makes an ordinary row."""
        if _extent(cells) <= width and self._likeness(cells) >= 0:
            return cells
        options = [
            cells[:at] + [self.separator.join(cells[at : at + extra + 1])] + cells[at + extra + 1 :]
            for extra in [max(1, _extent(cells) - width)]
            for at in range(width)
            if at not in self.valued and all(map(_is_word, cells[at : at + extra + 1]))
        ]
        merits = [self._likeness(option) for option in options]
        if not options or max(merits) < 0 or merits.count(max(merits)) > 1:
            raise TableError(
                f"Line {line} has {_extent(cells)} fields where the table has {width}. "
                f"If a value holds a {self.separator!r}, put it in quotes, or name the --separator."
            )
        return options[merits.index(max(merits))]

    def _likeness(self, cells: list[str]) -> int:
        if any(_is_word(cells[at]) for at in self.valued if at < len(cells)):
            return -1
        return sum(max(0, seen[tidy(c)] - 1) for c, seen in zip(cells, self.seen, strict=False))


def table_of(lines: Lines, separator: str, header_row: int | None = None) -> Cells:
    lines = [(line, cells) for line, cells in lines if _extent(cells)]
    if len(lines) < (1 if header_row == 0 else 2):
        raise TableError("The file has no rows of data" if lines else "The file is empty")
    layout = Layout(lines, separator)
    header, body = layout.split(lines, header_row)
    extents = sorted(_extent(cells) for _, cells in body[:_SAMPLE]) or [0]
    width = max(_extent(header), extents[len(extents) // 2]) if header else layout.fields
    if header and len(header) == width - 1:
        # R writes row names with no name above them; a separator within values looks the same.
        if len({cells[0] for _, cells in body}) < len(body):
            raise TableError(
                f"Line {body[0][0]} has {width} fields, but the header has {width - 1}"
            )
        header = ["", *header]
        layout.notices.append(
            "The header is one name short, so the first column is taken as row names."
        )
    elif header and len(header) < width:
        raise TableError(f"Line {body[0][0]} has {width} fields, but the header has {len(header)}")
    rows = layout.rows(header, body, width)
    if not rows:
        raise TableError("The file has no rows of data")
    index = pd.Index([line for line, _ in rows], name="line")
    table = pd.DataFrame([cells for _, cells in rows], index, dtype=object)
    given = [tidy(cell) for cell in header or [""] * width]
    if header and not given[0] and table[0].str.strip().any():
        given[0] = "index"  # as pandas and R write row names
    places = [at for at in table if given[at] or table[at].str.strip().any()]
    table = table[places]
    table.columns = distinct([given[at] or f"column_{at + 1}" for at in table], layout.notices)
    return Cells(table, layout.notices, places, max(width, layout.fields))
