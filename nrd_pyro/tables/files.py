"""A file's bytes to text, and a workbook to a grid of text cells."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from typing import Any

import charset_normalizer

from nrd_pyro.tables.errors import TableError, listed
from nrd_pyro.tables.grid import Grid

MOST_BYTES = 2**31
_PACKED: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_CONTROLS = re.compile("[\x01-\x08]{2}")
_DAMAGE = OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
_TOO_LARGE = "The file unpacks to over 2 GB. Fit it from Python, as a Dask DataFrame."


def _unzipped(data: bytes) -> bytes:
    """The archive's one file. A workbook is zipped afresh: its reader is strict on headers."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
        raise TableError(_TOO_LARGE)
    names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as fresh:
            for name in names:
                fresh.writestr(name, archive.read(name))
        return buffer.getvalue()
    if len(names) != 1:
        raise TableError(f"The archive must hold one table, but has {listed(names) or 'none'}")
    return archive.read(names[0])


def unpacked(data: bytes) -> bytes:
    """The one file within gzip, bzip2, xz or zip."""
    opener = next((opener for mark, opener in _PACKED.items() if re.match(mark, data)), None)
    try:
        if opener:
            data = opener(io.BytesIO(data)).read(MOST_BYTES + 1)
        elif data.startswith(b"PK\x03\x04"):
            data = _unzipped(data)
    except _DAMAGE as error:
        raise TableError(f"The compressed file or workbook is damaged: {error}") from error
    if len(data) > MOST_BYTES:
        raise TableError(_TOO_LARGE)
    return data


def decoded(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a notice if its encoding was a guess."""
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff"), []
        except (UnicodeDecodeError, LookupError) as error:
            raise TableError(
                f"The file cannot be read with --encoding {encoding}: {error}"
            ) from error
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=10)
    # Bytes are almost never valid UTF-8 by chance, however odd the text may look.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    text = str(match).removeprefix("\ufeff")
    if match is None or _CONTROLS.search(text, 0, 4000):
        raise TableError(
            f"{name} is not a text table in UTF-8 or Western letters, nor a workbook, JSON, "
            "Parquet, Stata, SPSS or SAS. Name its --encoding, or save it as CSV."
        )
    is_guess = match.encoding != "utf_8" and not match.bom and not text.isascii()
    return text, [f"The text was taken as {match.encoding}. --encoding overrides this."] * is_guess


def _cell_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # The exponent tells the parser that a point is decimal, where the digits would not.
    text = f"{cell:.15g}"
    return f"{text}e0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text


def workbook_grid(data: bytes, wanted: str | int | None) -> tuple[Grid, list[str]]:
    """The wanted sheet, or else the fullest visible one, with a notice if there are others."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    # The library finds merged cells in Excel's formats, but not in an OpenDocument file.
    is_excel = not data.startswith(b"mimetype", 30)
    if not is_excel and re.search(rb'number-rows-spanned="(?!1")', data):
        raise TableError("The OpenDocument file has cells merged across rows. Save it as .xlsx.")
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if wanted is not None:
            by_number = {str(number): name for number, name in enumerate(names, 1)}
            name = str(wanted) if str(wanted) in book.sheet_names else by_number.get(str(wanted))
            if name is None:
                raise TableError(f"There is no sheet {wanted!r}, only {listed(map(repr, names))}")
            names = [name]
        sheets = [
            book.get_sheet_by_name(name, load_merged_cells=is_excel)
            for name in names or book.sheet_names
        ]
    except CalamineError as error:
        raise TableError(f"The workbook cannot be opened: {error}") from error
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    rows = [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, right) in (sheet.merged_cell_ranges or ()) if is_excel else ():
        # One that spans the whole sheet is a title.
        if top < len(rows) and left < len(rows[top]) and right - left + 1 < max(2, sheet.width):
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])
    several = sum(each.height > 0 for each in sheets) > 1
    notices = [f"Read the sheet {sheet.name!r}, the largest. --sheet names another."]
    return Grid.of(list(enumerate(rows, 1))), notices if several else []
