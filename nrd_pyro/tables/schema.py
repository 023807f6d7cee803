"""Which columns are inputs, and how their cells become a matrix of numbers and level codes."""

import re
import unicodedata
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from nrd_pyro.tables.cells import Codes, tidy
from nrd_pyro.tables.columns import TextColumn, first_stray
from nrd_pyro.tables.errors import TableError, TableWarning, listed, place

MOST_ROWS = 20_000_000
MOST_COLUMNS = 10_000
MOST_LEVELS = 1_000
NO_LEVEL = "(missing)"
_IDENTIFIER = re.compile(
    r"(?i:id|index|idx|key|no\.?|nr\.?|#|row|row ?names?|order|pid"
    r"|unnamed: \d+|.*[ _.]id|id[ _].*)"
    r"|.*[a-z]I[dD]"
)
_DAY = pd.Timedelta(days=1)


def label(cell: object) -> str:
    """One label for 1, 1.0 and "01", since a file may be read either way."""
    text = tidy(str(cell))
    if text.casefold() in ("true", "false"):
        return text.capitalize()
    return f"{float(text):.15g}" if re.fullmatch(r"-?\d{1,15}(\.\d*)?", text) else text


def typed(column: pd.Series, codes: Codes, numeric: bool = False) -> pd.Series:
    """Numbers and dates that arrive as text or as Python objects, in their own type."""
    if column.dtype == object:
        kind = types.infer_dtype(column, skipna=True)
        if kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"):
            return column.where(column.notna(), np.nan).astype(float)
        if kind in ("date", "datetime", "datetime64"):
            return pd.to_datetime(column, utc=True)
        odd = column.map(lambda cell: isinstance(cell, dict | list | set | tuple | complex))
        if odd.any():
            where = f"{column.name!r}, {place(column.index, int(odd.argmax()))}"
            raise TypeError(f"Column {where}: the argument must be a string or a real number")
    if column.dtype == object or isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype):
        return TextColumn(column, codes).typed(numeric=numeric)
    return column


def numbers(column: pd.Series, codes: Codes, advice: str = "") -> np.ndarray:
    """Floats, with NaN for missing. Dates become days since 1970."""
    if column.dtype != float:
        column = typed(column, codes)
    if column.dtype == object or isinstance(column.dtype, pd.StringDtype):
        at = first_stray(column)
        at = int(column.notna().argmax()) if at is None else at
        raise TableError(
            f"Column {column.name!r} holds numbers or dates, "
            f"but {place(column.index, at)} has the text "
            f"{column.iloc[at]!r}. Correct it, or declare it a code for missing{advice}."
        )
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if types.is_datetime64_any_dtype(column):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if types.is_timedelta64_dtype(column):
        column = column / _DAY
    if types.is_complex_dtype(column):
        raise TableError(f"Complex data not supported: column {column.name!r}")
    values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        at = int(np.isinf(values).argmax())
        raise TableError(
            f"Column {column.name!r} has {values[at]} on {place(column.index, at)}: "
            "infinity is no value"
        )
    return np.where(np.isin(values, codes.numbers), np.nan, values) if codes.numbers else values


def labels(column: pd.Series, codes: Codes) -> tuple[np.ndarray, list[str]]:
    """Each row's place in a list of labels, which may repeat. The last stands for missing."""
    which, distinct = pd.factorize(column)
    absent = {"", "na", "n/a", "nan", "?", *map(label, codes.texts)}
    texts = [NO_LEVEL if text.casefold() in absent else text for text in map(label, distinct)]
    return which, [*texts, NO_LEVEL]


def is_constant(values: np.ndarray) -> bool:
    """Whether the values differ by no more than rounding."""
    low, high = values.min(), values.max()
    return bool(high - low <= 8 * np.finfo(float).eps * max(abs(low), abs(high)))


@dataclass(frozen=True)
class Column:
    """An input. A category has `levels`, and its code is -1 for a level never seen."""

    name: str
    levels: tuple[str, ...] = ()
    dated: bool = False

    def codes(self, column: pd.Series, missing: Codes) -> np.ndarray:
        if not self.levels:
            return numbers(column, missing, ", or drop the column or declare it categorical")
        which, texts = labels(column, missing)
        known = {level: code for code, level in enumerate(self.levels)}
        return np.array([known.get(text, -1) for text in texts], float)[which]


@dataclass(frozen=True)
class Schema:
    """`names` lists every column that the fit was given. `aside` says why some are unused."""

    names: tuple[str, ...]
    columns: tuple[Column, ...]
    aside: dict[str, str]
    missing: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        drop: Collection[str],
        categorical: Collection[str],
        missing: Collection[Any],
    ) -> "Schema":
        codes = Codes(missing)
        found = {
            name: "dropped on request"
            if name in drop
            else _classify(cells, codes, name in categorical)
            for name, cells in frame.items()
        }
        columns = tuple(column for column in found.values() if isinstance(column, Column))
        aside = {name: reason for name, reason in found.items() if isinstance(reason, str)}
        return cls(tuple(found), columns, aside, tuple(map(str, missing)))

    def codes(self, frame: pd.DataFrame, only: Collection[int] | None = None) -> np.ndarray:
        """Rows × inputs. Inputs outside `only` are not read, and count as missing."""
        wanted = range(len(self.columns)) if only is None else only
        absent = [self.columns[id].name for id in wanted if self.columns[id].name not in frame]
        if absent:
            raise TableError(
                f"The table lacks columns that the model reads: {listed(map(repr, absent), 20)}"
            )
        matrix, missing = np.empty((len(frame), len(self.columns)), order="F"), Codes(self.missing)
        matrix[:] = [-1 if column.levels else np.nan for column in self.columns]
        for id in wanted:
            matrix[:, id] = self.columns[id].codes(frame[self.columns[id].name], missing)
        return matrix


def check_size(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise TableError(f"The table has {columns:,} input columns; the limit is {MOST_COLUMNS:,}")
    if rows > MOST_ROWS:
        raise TableError(f"The table has {rows:,} rows; past {MOST_ROWS:,}, pass a Dask DataFrame")


def _classify(cells: pd.Series, codes: Codes, categorical: bool) -> Column | str:
    """A column's definition as an input, or the reason to set it aside."""
    name, declared = str(cells.name), categorical or isinstance(cells.dtype, pd.CategoricalDtype)
    column = cells if declared else typed(cells, codes)
    is_text = column.dtype == object or isinstance(column.dtype, pd.StringDtype)
    if declared or (is_text and first_stray(column) is None):
        return _category(name, cells, codes, categorical)
    values = Column(name).codes(column, codes)
    present = values[~np.isnan(values)]
    if not len(present):
        return "empty"
    if is_constant(present) and len(present) == len(values):
        return "constant"
    whole = _IDENTIFIER.fullmatch(name) and len(present) >= 10 and (present % 1 == 0).all()
    if whole and len(np.unique(present)) == len(values):
        return "an identifier"
    return Column(name, dated=types.is_datetime64_any_dtype(column))


def _category(name: str, cells: pd.Series, codes: Codes, forced: bool) -> Column | str:
    which, texts = labels(cells, codes)
    levels = sorted({texts[at] for at in np.unique(which)})
    present = int((np.array(texts)[which] != NO_LEVEL).sum())
    if len(levels) == 1:
        return "constant" if present else "empty"
    wordy = np.mean([level.count(" ") for level in levels]) >= 4
    distinct = len(levels) - (NO_LEVEL in levels)
    if not forced and (
        distinct == present > 2 or distinct > max(10, present / 2) or (wordy and distinct > 50)
    ):
        return "free text" if wordy else "an identifier"
    if len(levels) > MOST_LEVELS:
        raise TableError(
            f"Column {name!r} has {len(levels):,} categories; the limit is {MOST_LEVELS:,}. "
            "Drop it, or group them."
        )
    plain: dict[str, str] = {}
    for level in levels:
        twin = plain.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip("."), level)
        if twin != level:
            message = (
                f"Column {name!r} has both {twin!r} and {level!r}, which count as two categories."
            )
            warnings.warn(message, TableWarning, stacklevel=2)
    return Column(name, tuple(levels))
