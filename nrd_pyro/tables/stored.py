"""Formats that store their columns' types: Parquet, JSON, Stata, SPSS and SAS."""

import io
import json
import math
import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import dataset

from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError
from nrd_pyro.tables.statistical import statistical_frame


def _by_lines(text: str) -> bool:
    """One object on a line is a row, unless it is the whole file and holds the columns."""
    first, _, rest = text.strip().partition("\n")
    holds_columns = not rest and re.search(r":\s*[\[{]", first)
    return first.rstrip().endswith("}") and not holds_columns


def _laid_out(parsed: Any) -> pd.DataFrame:
    """From any of the forms in which pandas writes a frame."""
    if not isinstance(parsed, dict):
        return pd.DataFrame(parsed)
    if set(parsed) - {"index"} == {"columns", "data"}:
        return pd.DataFrame(parsed["data"], columns=parsed["columns"])
    if set(parsed) == {"schema", "data"}:
        frame = pd.DataFrame(parsed["data"])
        return frame.drop(columns=["index"] * (parsed["schema"].get("primaryKey") == ["index"]))
    inner = next(iter(parsed.values()))
    if not isinstance(inner, dict) or all(map(str.isdigit, inner)):
        return pd.DataFrame(parsed)
    # Rows are numbered, or else outnumber the columns.
    holds_rows = all(map(str.isdigit, parsed)) or len(parsed) > len(inner)
    return pd.DataFrame(list(parsed.values()) if holds_rows else parsed)


def _json(data: bytes, encoding: str | None) -> pd.DataFrame:
    text = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8-sig").read()
    if _by_lines(text):
        # As one array with its lines in place, so that an error names the file's own line.
        text = "[" + re.sub(r"\}(?=\s*\n\s*\{)", "},", text) + "]"
    # Not pandas.read_json, which takes numbers for dates by the name of their column.
    frame = _laid_out(json.loads(text, strict=False))
    for name, cells in frame.select_dtypes([object, "string"]).items():
        if cells.map(lambda cell: isinstance(cell, dict | list)).any():
            raise TableError(
                f"The JSON is nested under {name!r}. A table needs one value to a cell."
            )
        frame[name] = cells.map(lambda cell: math.nan if cell is None else cell)
    return frame


# By how a file starts: its format's name, and for a statistical package its reader's.
_FORMATS = [
    (rb"PAR1", "Parquet", None),
    # JSON under a comment or a Markdown fence is damaged, but its commas would pass for CSV.
    (rb'(\xef\xbb\xbf)?\s*((#|//|```).*\n\s*)*(\{\s*"|\[\s*[\[{])', "JSON", None),
    (rb"<stata_dta>|[n-s][\x01\x02]\x01", "Stata", "dta"),
    (rb"\$FL[23]", "SPSS", "sav"),
    (rb"(?s).{40,200}SPSS PORT FILE", "SPSS portable", "por"),
    (rb"\x00{12}\xc2\xea\x81\x60", "SAS", "sas7bdat"),
    (rb"HEADER RECORD\*{7}LIB", "SAS transport", "xport"),
]


def _checked(read: Callable[[], pd.DataFrame], words: str) -> pd.DataFrame:
    try:
        return read()
    except TableError:
        raise
    except Exception as error:  # these readers raise many kinds on damage
        raise TableError(f"The {words} is damaged: {error}") from error


def parquet_folder(folder: Path) -> pd.DataFrame:
    """With every column that any of its files has."""

    def read() -> pd.DataFrame:
        files = dataset.dataset(folder, format="parquet", partitioning="hive")
        schemas = [files.schema, *(part.physical_schema for part in files.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        return (
            dataset.dataset(folder, schema, "parquet", partitioning="hive").to_table().to_pandas()
        )

    return _checked(read, "folder is not Parquet, or")


def stored_frame(
    data: bytes, encoding: str | None, missing: Codes, categorical: Collection[str]
) -> pd.DataFrame | None:
    """None for a file of no such format. `categorical` has names in lower case."""
    for start, name, reader in _FORMATS:
        if not re.match(start, data):
            continue
        if reader:
            read = partial(statistical_frame, reader, data, encoding, missing, categorical)
            return _checked(read, f"{name} file needs its --encoding, or")
        read = (
            partial(_json, data, encoding)
            if name == "JSON"
            else partial(pd.read_parquet, io.BytesIO(data))
        )
        return _checked(read, f"{name} file")
    return None
