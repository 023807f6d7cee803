"""Formats that store their columns' types: Parquet, JSON, Stata, SPSS and SAS."""

import io
import json
import math
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from nrd_pyro.tables.errors import TableError
from nrd_pyro.tables.files import not_a_table

Reader = Callable[[bytes], pd.DataFrame]


def _by_lines(text: str) -> bool:
    """One object on a line is a row, unless it is the whole file and holds the columns."""
    first, _, rest = text.strip().partition("\n")
    holds_columns = not rest and re.search(r":\s*[\[{]", first)
    return first.rstrip().endswith("}") and not holds_columns


def _json(data: bytes) -> pd.DataFrame:
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    if _by_lines(text):
        # As one array with its lines in place, so that an error names the file's own line.
        text = "[" + re.sub(r"\}(?=\s*\n\s*\{)", "},", text) + "]"
    # Not pandas.read_json, which takes numbers for dates by the name of their column.
    frame = pd.DataFrame(json.loads(text, strict=False))
    for name, cells in frame.select_dtypes(object).items():
        if cells.map(lambda cell: isinstance(cell, dict | list)).any():
            raise TableError(
                f"The JSON is nested under {name!r}. A table needs one value to a cell."
            )
        frame[name] = cells.map(lambda cell: math.nan if cell is None else cell)
    return frame


def _labelled(cells: pd.Series, labels: dict[object, str]) -> pd.Series:
    """Labels make a category only if they cover every value, and they give it no order."""
    if not cells.notna().any() or not cells.dropna().isin(list(labels)).all():
        return cells
    present = [labels[code] for code in sorted(cells.dropna().unique())]
    return cells.map(labels).astype(pd.CategoricalDtype(list(dict.fromkeys(present))))


def _statistical(function: str, data: bytes) -> pd.DataFrame:
    """The library turns declared missing codes into NaN."""
    import pyreadstat

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table"
        path.write_bytes(data)
        frame, about = getattr(pyreadstat, function)(str(path), dates_as_pandas_datetime=True)
    for name, labels in about.variable_value_labels.items():
        frame[name] = _labelled(frame[name], labels)
    return frame


# By how a file starts: its format's name, and its reader if there is one.
_FORMATS: list[tuple[bytes, str, Reader | None]] = [
    (rb"PAR1", "Parquet", lambda data: pd.read_parquet(io.BytesIO(data))),
    # JSON under a comment or a Markdown fence is damaged, but its commas would pass for CSV.
    (rb'(\xef\xbb\xbf)?\s*((#|//|```).*\n\s*)*(\{\s*"|\[\s*[\[{])', "JSON", _json),
    (rb"<stata_dta>|[n-s][\x01\x02]\x01", "Stata", partial(_statistical, "read_dta")),
    (rb"\$FL[23]", "SPSS", partial(_statistical, "read_sav")),
    (rb"\x00{12}\xc2\xea\x81\x60", "SAS", partial(_statistical, "read_sas7bdat")),
    (rb"HEADER RECORD\*{7}LIB", "SAS transport", partial(_statistical, "read_xport")),
    (rb"%PDF", "PDF", None),
    (rb"\x89PNG", "PNG", None),
    (rb"\xff\xd8\xff", "JPEG", None),
    (rb"\x89HDF", "HDF5", None),
    (rb"SQLite format", "SQLite", None),
    (rb"ARROW1", "Feather", None),
    (rb"\x93NUMPY", "NumPy", None),
    (rb"\x80[\x02-\x05]", "pickle", None),
    (rb"RD[XA]\d\n|X\n\x00", "saved R", None),
    (rb"MATLAB \d.\d MAT", "MATLAB", None),
]


def read_checked(read: Callable[[], pd.DataFrame], words: str) -> pd.DataFrame:
    try:
        return read()
    except TableError:
        raise
    except Exception as error:  # these readers raise many kinds on damage
        raise TableError(f"The {words} is damaged: {error}") from error


def stored_frame(data: bytes, name: str) -> pd.DataFrame | None:
    """None for a file of no such format. Any other known format is refused by its name."""
    for start, kind, reader in _FORMATS:
        if re.match(start, data):
            if reader is None:
                raise not_a_table(name, kind)
            return read_checked(partial(reader, data), f"{kind} file")
    return None
