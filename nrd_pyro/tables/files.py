"""A text file or a workbook to rows of text cells, each with its line number."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from nrd_pyro.tables.cells import as_number
from nrd_pyro.tables.errors import TableError

Lines = list[tuple[int, list[str]]]
_SEPARATORS = "\t;|, "
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decoded(data: bytes) -> str:
    """By byte-order mark, then as UTF-8, then as Windows Western."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    if len(re.findall("[\0-\x08\x0e-\x19]", text[:4000])) > len(text[:4000]) / 20:
        raise TableError("This is not a text table, a workbook or Parquet. Save it as UTF-8 CSV.")
    return text


def _records(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline=None)
    source = (line.strip() + "\n" for line in lines) if separator == " " else lines
    reader, start = csv.reader(source, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            # A quote that never closes swallows the rows after it.
            if strict and reader.line_num > start + 1:
                swallowed = max(cell.count(separator) * ("\n" in cell) for cell in cells)
                if reader.line_num - start > 50 or cells[-1].endswith("\n") and swallowed > 1:
                    raise csv.Error("unclosed quote")
            if cells and not cells[0].startswith("```"):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise TableError(f"A quote on line {start} is never closed") from error


def separator_of(text: str) -> str:
    """The separator that splits the most lines evenly, into cells that read as numbers."""
    if declared := re.match(r'"?sep=(.)', text):
        return declared[1]

    def merit(separator: str) -> float:
        rows = [cells for _, cells in islice(_records(text[:2_000_000], separator, False), 60)]
        width, even = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
        cells = [cell.strip() for row in rows for cell in row[:50]]
        numbers = sum(as_number(cell) is not None for cell in cells) / max(1, len(cells))
        if width == 1:
            return 0.0
        # Spaces and commas also occur within cells, so they must do plainly better.
        one_column = len(rows[0]) == 1 and all(
            len(row) <= 2 and as_number(",".join(row)) for row in rows[1:]
        )
        headed = not (separator == "," and one_column)
        return headed * (even / len(rows) + 0.5 * numbers - {" ": 0.9, ",": 0.2}.get(separator, 0))

    best = max(_SEPARATORS, key=merit)
    return best if merit(best) > 0 else "\t"


def text_lines(text: str, separator: str) -> Lines:
    lines = list(_records(text, separator, strict=True))
    return lines[1:] if re.match(r'"?sep=', text) else lines


def workbook_lines(path: Path) -> tuple[Lines, list[str]]:
    """The fullest sheet, and a notice if there are others."""
    from python_calamine import CalamineError, CalamineWorkbook

    def text(cell: object) -> str:
        if isinstance(cell, float):
            # The exponent tells the parser that a point is decimal.
            return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else f"{cell:.17e}"
        return str(cell)

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = [book.get_sheet_by_name(name) for name in book.sheet_names]
    except CalamineError as error:
        raise TableError(f"The workbook cannot be opened: {error}") from error
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    notices = [f"Read the sheet {sheet.name!r}, the largest."] * (
        sum(s.height > 0 for s in sheets) > 1
    )
    rows = sheet.to_python(skip_empty_area=False)
    return [(line, [text(cell) for cell in row]) for line, row in enumerate(rows, 1)], notices
