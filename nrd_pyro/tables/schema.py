"""Which columns are inputs, and how their cells become a matrix of numbers and level codes."""

import hashlib
import re
import secrets
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from nrd_pyro.tables.cells import Codes, tidy
from nrd_pyro.tables.columns import TextColumn, first_stray, grouped, merge_as_numbers
from nrd_pyro.tables.dates import PACKED, dates_of
from nrd_pyro.tables.errors import TableError, TableWarning, listed, place
from nrd_pyro.tables.readings import ANY_UNIT, FILE_NAME, Reading, readings_of, remember

MOST_ROWS = 20_000_000
MOST_COLUMNS = 10_000
MOST_LEVELS = 1_000
NO_LEVEL = "(missing)"
_IDENTIFIER = re.compile(
    r"(?i:id|index|idx|key|no\.?|nr\.?|#|row|row ?names?|order|pid"
    r"|unnamed: \d+|.*[ _.]id|id[ _].*)"
    r"|.*[a-z]I[dD]"
)
# Levels whose sorted order means something.
_IN_ORDER = re.compile(r"-?\d+(\.\d*)?|no|yes|false|true", re.IGNORECASE)
_HASH_DIGITS = 24
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
_SECONDS_A_DAY = 86_400


def label(cell: object) -> str:
    """One label for 1, 1.0 and "01", since a file may be read either way."""
    text = tidy(str(cell))
    if text.casefold() in ("true", "false"):
        return text.capitalize()
    return f"{float(text):.15g}" if re.fullmatch(r"-?\d{1,15}(\.\d*)?", text) else text


def _is_text(column: pd.Series) -> bool:
    return column.dtype == object or isinstance(column.dtype, pd.StringDtype)


def _as_timestamps(column: pd.Series) -> pd.Series:
    """Python's dates in UTC. pandas' own conversion stops at the year 2262."""
    stamps = [pd.Timestamp(cell) if pd.notna(cell) else pd.NaT for cell in column]
    plain = [stamp.tz_convert(None) if stamp.tz else stamp for stamp in stamps]
    values = np.array([np.datetime64(stamp.isoformat(), "us") for stamp in plain], "M8[us]")
    return pd.Series(values, column.index, name=column.name).dt.tz_localize("UTC")


def typed(
    column: pd.Series, codes: Codes, reading: Reading | None = None
) -> tuple[pd.Series, Reading | None]:
    """Numbers and dates that arrive as text or as Python objects, in their own type.

    Text is read by the `reading` given, or else by one that is worked out, and returned.
    """
    if column.dtype == object:
        kind = types.infer_dtype(column, skipna=True)
        if kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"):
            return column.where(column.notna(), np.nan).astype(float), reading
        if kind in ("date", "datetime", "datetime64"):
            return _as_timestamps(column), reading
        odd = column.map(lambda cell: isinstance(cell, dict | list | set | tuple | complex))
        if odd.any():
            where = f"{column.name!r}, {place(column.index, int(odd.argmax()))}"
            raise TypeError(f"Column {where}: the argument must be a string or a real number")
    if not (_is_text(column) or isinstance(column.dtype, pd.CategoricalDtype)):
        return column, reading
    text = TextColumn(column, codes)
    reading = reading or text.reading()
    for notice in grouped(text.notices):
        warnings.warn(notice, TableWarning, stacklevel=2)
    return text.read(reading), reading


def numbers(
    column: pd.Series, codes: Codes, reading: Reading | None = None, advice: str = ""
) -> np.ndarray:
    """Floats, with NaN for missing. Dates become days since 1970."""
    if reading and reading.form in PACKED and types.is_numeric_dtype(column):
        column = column.map("{:.0f}".format, na_action="ignore").astype(object)
    if column.dtype != float:
        column = typed(column, codes, reading)[0]
    if _is_text(column):
        at = first_stray(column)
        at = int(column.notna().argmax()) if at is None else at
        raise TableError(
            f"Column {column.name!r} holds numbers or dates, "
            f"but {place(column.index, at)} has the text "
            f"{column.iloc[at]!r}. Correct it, or declare it a code for missing{advice}."
        )
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    is_date = types.is_datetime64_any_dtype(column)
    if reading and is_date != (reading.kind == "date") and column.notna().any():
        contents = "dates, but now holds numbers" if not is_date else "numbers, but now holds dates"
        raise TableError(f"Column {column.name!r} held {contents}")
    if is_date:
        column = pd.to_datetime(column, utc=True) - _EPOCH
    if types.is_timedelta64_dtype(column):
        in_seconds = reading and reading.kind == "duration"
        column = column.dt.total_seconds() / (1 if in_seconds else _SECONDS_A_DAY)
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


def _as_written(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else tidy(str(cell))


def labels(column: pd.Series, codes: Codes, declared: bool = False) -> tuple[np.ndarray, list[str]]:
    """Each row's place in a list of labels, which may repeat. The last stands for missing.

    A `declared` category's labels are taken as they are.
    """
    which, distinct = pd.factorize(column)
    absent = {"", *map(label, codes.texts), *(() if declared else ("na", "n/a", "nan", "?"))}
    written = map(_as_written if declared else label, distinct)
    return which, [*(NO_LEVEL if label(t).casefold() in absent else t for t in written), NO_LEVEL]


def twins(names: Iterable[str]) -> tuple[str, str] | None:
    """Two names that differ only in case, spaces or a last full stop."""
    plain: dict[str, str] = {}
    for name in names:
        key = tidy(unicodedata.normalize("NFKC", name)).casefold().rstrip(".")
        if (twin := plain.setdefault(key, name)) != name:
            return twin, name
    return None


def level_values(levels: Sequence[str]) -> list[Any]:
    """As numbers or truth values, if that is what all of them are."""
    present = [level for level in levels if level != NO_LEVEL]
    if set(present) <= {"True", "False"}:
        return [level == "True" if level != NO_LEVEL else np.nan for level in levels]
    if all(
        re.fullmatch(r"-?\d+(\.\d+)?", level) and f"{float(level):.15g}" == level
        for level in present
    ):
        return [float(level) if level != NO_LEVEL else np.nan for level in levels]
    return list(levels)


def is_constant(values: np.ndarray) -> bool:
    """Whether the values differ by no more than rounding."""
    low = values.min()
    high = values.max()
    return bool(high - low <= 8 * np.finfo(float).eps * max(abs(low), abs(high)))


@dataclass(frozen=True)
class Column:
    """An input. A category has `levels`, and its code is -1 for a level never seen.

    With a `salt`, the levels are hashes of the labels, which recognise a label but list none.
    """

    name: str
    levels: tuple[str, ...] = ()
    dated: bool = False
    reading: Reading = Reading("number")
    salt: str = ""
    ordered: bool = False  # whether the levels have an order of their own
    # For each level, the cells that stood for it in the table, such as " red" or "01".
    spellings: tuple[tuple[str | float | bool, ...], ...] = ()

    def _key(self, text: str) -> str:
        if not self.salt:
            return text
        return hashlib.sha256((self.salt + text).encode()).hexdigest()[:_HASH_DIGITS]

    def _plain_levels(self) -> list[str]:
        """Another reader may make 7 of 007. That is safe unless two levels come to the same."""
        counts = Counter(map(label, self.levels))
        return [label(level) if counts[label(level)] == 1 else level for level in self.levels]

    def hashed(self) -> "Column":
        """With hashes in place of its labels."""
        if self.salt:
            return self
        salted = replace(self, salt=secrets.token_hex(8), reading=self.reading._replace(labels=""))
        return replace(salted, spellings=(), levels=tuple(map(salted._key, self._plain_levels())))

    def codes(self, column: pd.Series, missing: Codes) -> np.ndarray:
        if not self.levels:
            advice = ", or drop the column or declare it categorical"
            return numbers(column, missing, self.reading, advice)
        which, texts = labels(self.reading.labelled(column), missing, self.reading.kind == "level")
        known = {level: code for code, level in enumerate(self._plain_levels())}
        known |= {level: code for code, level in enumerate(self.levels)}
        codes = [known.get(self._key(t), known.get(self._key(label(t)), -1)) for t in texts]
        return np.array(codes, float)[which]

    def cells(self, codes: np.ndarray) -> Any:
        """The inverse of `codes`."""
        if self.levels:
            named = [
                None
                if level == NO_LEVEL
                else int(v)
                if isinstance(v, float) and v.is_integer()
                else v
                for level, v in zip(self.levels, level_values(self.levels), strict=True)
            ]
            return [named[int(code)] for code in codes]
        if self.dated:
            return dates_of(codes)
        is_truth = self.reading.kind == "truth" and np.isin(codes, (0, 1)).all()
        return codes > 0.5 if is_truth else codes


@dataclass(frozen=True)
class Schema:
    """`names` lists every column that the fit was given. `aside` says why some are unused.

    `others` has the readings of columns that are no inputs, such as the targets.
    """

    names: tuple[str, ...]
    columns: tuple[Column, ...]
    aside: dict[str, str]
    missing: tuple[str, ...] = ()
    others: dict[str, Reading] = field(default_factory=dict)
    file_columns: tuple[str, ...] = ()  # in the order of the file, targets and all, if one was read
    file_name: str = ""

    @property
    def readings(self) -> dict[str, Reading]:
        """Columns that are set aside are never read, so nothing in them can be wrong."""
        unread = dict.fromkeys(self.aside, Reading("label"))
        return unread | self.others | {column.name: column.reading for column in self.columns}

    def conformed(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A frame from `read_table` knows how it was read, which may not be as the fit's was.

        What can be converted is. Another guess, or another unit, is refused.
        """
        theirs = readings_of(frame)
        for column in self.columns:
            name = column.name
            fitted = column.reading
            new = theirs.get(name, fitted)
            if name not in frame or new == fitted:
                continue
            cells = frame[name]
            if new.labels and not fitted.labels and not column.salt:
                coded = new.coded(cells)
                if not column.levels or coded.map(label).isin(column.levels).any():
                    frame = frame.assign(**{name: coded})
            if new.unit == "%" and fitted.points and not new.points and types.is_float_dtype(cells):
                frame = frame.assign(**{name: 100 * cells})
                new = theirs[name] = new._replace(points=True)
                remember(frame, theirs)
            if (
                new.form in PACKED
                and fitted.kind != "date"
                and types.is_datetime64_any_dtype(cells)
            ):
                frame = frame.assign(**{name: cells.dt.strftime(new.form).astype(float)})
            if _disagree(fitted, new, bool(column.levels)):
                raise TableError(
                    f"Column {name!r} was read as {new.described()}, but for the fit as "
                    f"{fitted.described()}. Use read_table(path, like=model)."
                )
        return frame

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        drop: Mapping[str, str],
        categorical: Collection[str],
        missing: Collection[Any],
    ) -> "Schema":
        known = readings_of(frame)
        # A code for missing may by now stand under its label.
        given = [*Codes(missing).numbers, *missing]
        missing = [*missing, *(text for each in known.values() for text in each.labels_of(given))]
        codes = Codes(missing)
        kinds = {
            name: drop[name]
            if name in drop
            else classified(cells, codes, name in categorical, known.get(name))
            for name, cells in frame.items()
        }
        columns = tuple(column for column in kinds.values() if isinstance(column, Column))
        aside = {name: reason for name, reason in kinds.items() if isinstance(reason, str)}
        others = {name: reading for name, reading in known.items() if name not in kinds}
        others |= {
            name: known.get(name, Reading("number"))
            for name, why in drop.items()
            if why.startswith("the ")
        }
        name = str(frame.attrs.get(FILE_NAME, ""))
        return cls(tuple(kinds), columns, aside, tuple(map(str, missing)), others, file_name=name)

    def ids(self, names: Collection[str], purpose: str) -> tuple[int, ...]:
        if unused := sorted(set(names) & set(self.aside)):
            raise TableError(
                f"{purpose} names {unused[0]!r}, which is set aside: {self.aside[unused[0]]}"
            )
        return tuple(id for id, column in enumerate(self.columns) if column.name in names)

    def codes(self, frame: pd.DataFrame, only: Collection[int] | None = None) -> np.ndarray:
        """Rows × inputs. Inputs outside `only` are not read, and count as missing."""
        wanted = range(len(self.columns)) if only is None else only
        absent = [self.columns[id].name for id in wanted if self.columns[id].name not in frame]
        if absent:
            raise TableError(
                f"The table lacks columns that the model reads: {listed(map(repr, absent), 20)}"
            )
        matrix = np.empty((len(frame), len(self.columns)), order="F")
        missing = Codes(self.missing)
        matrix[:] = [-1 if column.levels else np.nan for column in self.columns]
        for id in wanted:
            matrix[:, id] = self.columns[id].codes(frame[self.columns[id].name], missing)
        return matrix

    def frame(self, codes: np.ndarray) -> pd.DataFrame:
        """From rows × inputs, back to the user's names and values."""
        pairs = zip(self.columns, codes.T, strict=True)
        return pd.DataFrame({column.name: column.cells(values) for column, values in pairs})


def _disagree(fitted: Reading, new: Reading, is_category: bool) -> bool:
    same_guess = (new.mark, new.form) == (fitted.mark, fitted.form or new.form)
    if new.guessed and new.kind == fitted.kind and not same_guess:
        return True
    if not new.unit or is_category or (fitted.scaled and new.scaled):
        return False
    other_percent = new.unit == "%" and fitted.points != new.points
    return fitted.unit not in ("", ANY_UNIT, new.unit) or fitted.scaled or other_percent


def check_size(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise TableError(f"The table has {columns:,} input columns; the limit is {MOST_COLUMNS:,}")
    if rows > MOST_ROWS:
        raise TableError(f"The table has {rows:,} rows; past {MOST_ROWS:,}, pass a Dask DataFrame")


def classified(cells: pd.Series, codes: Codes, forced: bool, known: Reading | None) -> Column | str:
    """A column's definition as an input, or the reason to set it aside."""
    name = str(cells.name)
    forced = forced or known == Reading("level")
    if forced or isinstance(cells.dtype, pd.CategoricalDtype):
        category = _category(name, cells, codes, forced, declared=True)
        if isinstance(category, Column) and known and known.labels:
            return replace(category, reading=known)
        return category
    if types.is_integer_dtype(cells) and merge_as_numbers(
        cells[cells.abs() > 2**52].dropna().drop_duplicates()
    ):
        return _category(name, cells, codes, forced, declared=False)
    column, reading = typed(cells, codes, known)
    if _is_text(column) and first_stray(column) is None:
        return _category(name, cells, codes, forced, declared=False)
    dated = types.is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype)
    if not reading or reading.kind == "label" or dated != (reading.kind == "date"):
        reading = Reading("date" if dated else "truth" if types.is_bool_dtype(column) else "number")
    as_numbers = Column(name, dated=dated, reading=reading)
    values = as_numbers.codes(column, codes)
    present = values[~np.isnan(values)]
    if not len(present):
        return "empty"
    if is_constant(present) and len(present) == len(values):
        return "constant"
    whole = _IDENTIFIER.fullmatch(name) and len(present) >= 10 and (present % 1 == 0).all()
    if whole and not dated and len(np.unique(present)) == len(values):
        return "an identifier"
    if known is None and types.infer_dtype(cells, skipna=True) == "string":
        example = cells.dropna().iloc[0]
        if re.fullmatch(r"\s*\d+\s*", example) and not dated:
            message = (
                f"Column {name!r} is text such as {example!r}, which was read as numbers. "
                "categorical= reads it as labels."
            )
            warnings.warn(message, TableWarning, stacklevel=2)
    return as_numbers


def _natural(level: str) -> tuple[bool, float, str]:
    number = re.fullmatch(r"-?\d+(\.\d*)?", level)
    return level == NO_LEVEL, float(level) if number else np.inf, level


def _category(
    name: str, cells: pd.Series, codes: Codes, forced: bool, declared: bool
) -> Column | str:
    which, texts = labels(cells, codes, declared)
    levels = sorted({texts[at] for at in np.unique(which)}, key=_natural)
    has_declared_order = isinstance(cells.dtype, pd.CategoricalDtype) and (
        cells.cat.ordered or not cells.cat.categories.is_monotonic_increasing
    )
    if has_declared_order:
        order = {_as_written(level): at for at, level in enumerate(cells.cat.categories)}
        levels.sort(key=lambda level: order.get(level, len(order)))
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
    if pair := twins(levels):
        message = (
            f"Column {name!r} has both {pair[0]!r} and {pair[1]!r}, which count as two categories."
        )
        warnings.warn(message, TableWarning, stacklevel=2)
    ordered = has_declared_order or all(map(_IN_ORDER.fullmatch, set(levels) - {NO_LEVEL}))
    reading = Reading("level" if declared else "label")
    spellings: dict[str, list[Any]] = {level: [] for level in levels}
    for cell, text in zip(pd.factorize(cells)[1].tolist(), texts, strict=False):
        is_number = isinstance(cell, int | float) and not isinstance(cell, bool)
        spellings[text].append(
            float(cell) if is_number else cell if isinstance(cell, bool) else str(cell)
        )
    spelt = tuple(map(tuple, spellings.values()))
    return Column(name, tuple(levels), reading=reading, ordered=ordered, spellings=spelt)
