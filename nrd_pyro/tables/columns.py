"""A column of text: decide how to read it, and then read each cell by itself."""

import re
from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nrd_pyro.tables import dates
from nrd_pyro.tables.cells import (
    MISSING,
    MISSING_NUMBER,
    MULTIPLIERS,
    Codes,
    Number,
    as_number,
    decimal_mark,
    tidy,
)
from nrd_pyro.tables.errors import TableError, listed, place
from nrd_pyro.tables.grid import by_pattern
from nrd_pyro.tables.readings import Reading

_TRUTH = {"true": True, "false": False}
# So many distinct texts decide the reading. All are then held to it.
_JUDGED = 3000
_JUDGED_PLAIN = 500
_PLAIN = {mark: rf"-?(?:\d{{1,15}}|\d*\{mark}\d+)(?:[eE][-+]?\d+)?" for mark in ".,"}


class Notice(NamedTuple):
    """Such as: "has {things} such as {example}, {words}"."""

    column: str
    things: str
    example: str
    words: str


def grouped(notices: list[Notice]) -> list[str]:
    """One sentence for each kind."""
    kinds: dict[tuple[str, str], list[Notice]] = {}
    for notice in notices:
        kinds.setdefault((notice.things, notice.words), []).append(notice)
    sentences = []
    for (things, words), alike in kinds.items():
        names = listed(repr(notice.column) for notice in alike)
        subject = f"Columns {names} have" if len(alike) > 1 else f"Column {names} has"
        sentences.append(f"{subject} {things} such as {alike[0].example!r}, {words}.")
    return sentences


def _spare_rows(cells: pd.Series, marks: str) -> tuple[np.ndarray, str, np.ndarray]:
    """The plain numbers outside the sample, their mark, and how many rows each row stands for."""
    spare = np.zeros(len(cells), bool)
    if not (marks and isinstance(cells.dtype, pd.ArrowDtype) and len(cells) > _JUDGED):
        return spare, "", np.ones(len(cells))

    def passing(pattern: str) -> int:
        return sum(1 << at for at, m in enumerate(marks) if re.fullmatch(_PLAIN[m], pattern))

    passed = by_pattern(pa.array(cells), passing)
    at = max(range(len(marks)), key=lambda at: np.count_nonzero(passed >> at & 1))
    is_plain = (passed >> at & 1) > 0
    step = max(1, is_plain.sum() // _JUDGED_PLAIN)
    spare |= is_plain
    spare[np.flatnonzero(is_plain)[::step]] = False
    return spare, marks[at], np.where(is_plain, step, 1.0)


class TextColumn:
    """Each distinct text is parsed once.

    A file's column may hold millions of plain numbers. Those with one of the decimal `marks` are
    judged by an even sample, and the `spare` ones are only converted.
    """

    def __init__(self, cells: pd.Series, codes: Codes, marks: str = ".,") -> None:
        self.name = str(cells.name)
        self.cells = cells
        self.codes = codes
        self.spare, self.spare_mark, weight = _spare_rows(cells, marks)
        self.index = cells.index[~self.spare]
        which, distinct = pd.factorize(cells[~self.spare] if self.spare.any() else cells)
        texts = (
            cell if type(cell) is str else _as_text(cell) for cell in distinct.to_numpy(object)
        )
        self.texts = pd.Series([*map(tidy, texts), ""], dtype=object)
        self.which = np.where(which < 0, len(distinct), which)
        self.counts = np.bincount(self.which, weight[~self.spare], len(self.texts))
        self.absent = self._among(MISSING_NUMBER)
        present = np.flatnonzero(~self.absent)
        self.judged = self.texts[present[:: -(-len(present) // _JUDGED) or 1]]
        self.notices: list[Notice] = []

    def _among(self, spellings: frozenset[str]) -> np.ndarray:
        return np.asarray(self.texts.str.casefold().isin(spellings | self.codes.texts))

    def _tell(self, things: str, example: str, words: str) -> None:
        self.notices.append(Notice(self.name, things, example, words))

    @cached_property
    def _numbers(self) -> dict[int, Number]:
        return {at: number for at, text in self.judged.items() if (number := as_number(text))}

    @property
    def mark(self) -> str | None:
        """The decimal mark that the cells prove."""
        return decimal_mark(self._numbers.values())

    def _mostly(self, good: list[int]) -> bool:
        """Whether the cells of another kind are few enough to be strays, not categories."""
        fitting = self.counts[good].sum()
        strays = self.counts[self.judged.index].sum() - fitting
        return bool(fitting > strays and strays <= max(1, fitting / 10))

    def _number_reading(self, usual_mark: str, forced: bool) -> Reading:
        units: Counter[str] = Counter()
        for at, number in self._numbers.items():
            units[number.unit] += self.counts[at]
        scaled = len(set(units) & {"", *MULTIPLIERS}) > 1 and bool(set(units) & set(MULTIPLIERS))
        # A word after a few numbers is a stray. After most of them it is their unit.
        ranked = [unit for unit, _ in units.most_common() if not (scaled and unit in MULTIPLIERS)]
        unit = next((u for u in ranked if u and (u == ranked[0] or _is_sign(u))), "")
        mark = usual_mark if forced else self.mark or usual_mark
        ambiguous = any(number.is_ambiguous for number in self._numbers.values())
        bare = any(not n.unit and n.point != 0 for n in self._numbers.values())
        guessed = ambiguous and not forced and not self.mark
        return Reading("number", mark, unit, scaled, unit == "%" and bare, guessed=guessed)

    def _tell_of_numbers(self, reading: Reading, quiet: bool) -> None:
        def first(test: Any) -> str | None:
            return next((self.texts[at] for at, n in self._numbers.items() if test(n)), None)

        if (
            reading.guessed
            and (text := first(lambda n: n.is_ambiguous))
            and not (quiet and "." in text)
        ):
            role = "decimal" if reading.mark in text else "for thousands"
            self._tell("numbers", text, f"whose mark was taken as {role}. --decimal overrides this")
        if reading.scaled and (text := first(lambda n: n.unit in MULTIPLIERS)):
            self._tell(
                "numbers", text, "where K, M and B were read as thousands, millions and billions"
            )
        if reading.unit[-1:].isalpha() or reading.points:
            text = first(lambda n: n.unit == reading.unit) or ""
            self._tell(
                "numbers", text, "whose unit was left off. --categorical reads them as labels"
            )
        if text := first(lambda n: n.limit):
            self._tell("limits", text, "read as half of an upper limit, or as a lower limit itself")

    def reading(
        self, usual_mark: str = ".", quiet: bool = True, forced: bool = False, date_format: str = ""
    ) -> Reading:
        """`usual_mark` settles cells such as 1.234, and `quiet` takes a point there for granted."""
        judged = self.judged

        def passing(test: Any) -> pd.Series:
            return judged[judged.map(test).astype(bool)]

        clock_form = dates.DURATION_FORMATS.get(date_format)
        if date_format and not clock_form:
            given = Reading("date", form=date_format)
            if self._mostly(list(dates.as_dates(judged, given).dropna().index)):
                return given
        if not forced and (form := dates.packed_form(judged)):
            self._tell(
                "dates",
                judged.iloc[0],
                "read as year, month and day. --decimal . keeps them numbers",
            )
            return Reading("date", form=form)
        if merge_as_numbers(self.texts[~self.absent]):
            self._tell(
                "codes", judged.iloc[0], "too long to tell apart as numbers, so they are labels"
            )
            return Reading("label")
        reading = self._number_reading(usual_mark, forced)
        values = {at: number.read(reading) for at, number in self._numbers.items()}
        if not len(judged) or self._mostly([at for at, v in values.items() if v is not None]):
            self._tell_of_numbers(reading, quiet)
            return reading
        if self._mostly(list((dated := passing(dates.looks_like_date)).index)):
            reading, notices = dates.date_reading(dated)
            if self._mostly(list(dates.as_dates(dated, reading).dropna().index)):
                for notice in notices:
                    self._tell("dates", *notice)
                return reading
        if self._mostly(list((timed := passing(dates.looks_like_duration)).index)):
            if clock_form:
                return Reading("duration", form=clock_form)
            reading = dates.duration_reading(timed)
            words = f"read as {reading.form or 'hh:mm:ss'} and counted in seconds"
            advice = "--date-format %M:%S reads minutes and seconds, and " * (
                reading.form == "hh:mm"
            )
            self._tell(
                "times", timed.iloc[0], f"{words}. {advice}--categorical reads them as labels"
            )
            return reading
        if judged.str.casefold().isin(_TRUTH).all():
            return Reading("truth")
        bare = [at for at, n in self._numbers.items() if not n.unit and not n.limit]
        if self.counts[bare].sum() > self.counts[judged.index].sum() / 4:
            word = next(text for at, text in judged.items() if values.get(at) is None)
            self._tell(
                "numbers among words", word, "so all are labels. --missing names a code for none"
            )
        return Reading("label")

    def _refuse_both(self, against: pd.Series, either: pd.Series, how: str, option: str) -> None:
        """A cell that contradicts the reading casts doubt on those that would bear either."""
        if len(against) and len(either):
            row = place(self.index, int((self.which == against.index[0]).argmax()))
            raise TableError(
                f"Column {self.name!r} is read {how}, but {row} has {against.iloc[0]!r}, so "
                f"{either.iloc[0]!r} could mean two things. Correct it, or give {option}."
            )

    def _as_numbers(self, present: pd.Series, reading: Reading) -> pd.Series:
        plain = present[present.str.fullmatch(_PLAIN[reading.mark]).astype(bool)]
        others = present.drop(plain.index).map(as_number).dropna()
        against = [at for at, number in others.items() if number.value(reading.mark) is None]
        if against:
            either = present[[bool(n and n.is_ambiguous) for n in map(as_number, present)]]
            how = f"with {reading.mark!r} as its decimal mark"
            self._refuse_both(present[against], either, how, "--decimal")
        each = plain.str.replace(",", ".").astype(float), others.map(lambda n: n.read(reading))
        return pd.concat([part.astype(float) for part in each])

    def _as_dates(self, present: pd.Series, reading: Reading) -> pd.Series:
        if "%" not in reading.form:
            day_only, month_only, either = dates.order_evidence(present)
            if not reading.form and len(either):
                raise TableError(
                    f"Column {self.name!r} has {either.iloc[0]!r}, in which day and month could "
                    "swap. Write YYYY-MM-DD, or give --date-format."
                )
            against = day_only if reading.form == dates.MONTH_FIRST else month_only
            self._refuse_both(against, either, f"as {reading.form}", "--date-format")
        return dates.as_dates(present, reading)

    def _series(self, by_text: pd.Series) -> pd.Series:
        return by_text.iloc[self.which].set_axis(self.index).rename(self.name)

    def read(self, reading: Reading) -> pd.Series:
        """Stray words stay as text among the numbers or dates, for the column's user to judge."""
        mark = reading.mark if reading.kind == "number" else ""
        if not self.spare.any():
            return self._read(reading)
        if mark != self.spare_mark:
            return TextColumn(self.cells, self.codes, mark).read(reading)
        plain = pa.array(self.cells).filter(self.spare)
        plain = pc.replace_substring(plain, ",", ".") if mark == "," else plain
        others = self._read(reading)
        values = np.empty(len(self.spare), others.dtype)
        numbers = np.asarray(plain.cast(pa.float64()))
        values[self.spare] = np.where(np.isin(numbers, self.codes.numbers), np.nan, numbers)
        values[~self.spare] = others
        return pd.Series(values, self.cells.index, name=self.name)

    def _read(self, reading: Reading) -> pd.Series:
        present = self.texts[~self.absent]
        if reading.kind in ("label", "level"):
            absent = self._among(MISSING if reading.kind == "label" else frozenset([""]))
            return self._series(self.texts.where(~absent, None))
        if reading.kind == "truth" and present.str.casefold().isin(_TRUTH).all():
            truths = self._series(self.texts.str.casefold().map(_TRUTH))
            return truths.astype("boolean" if truths.isna().any() else bool)
        if reading.kind == "date":
            values = self._as_dates(present, reading)
        elif reading.kind == "duration":
            values = present.map(lambda text: dates.as_seconds(text, reading)).astype(float)
        else:
            values = self._as_numbers(present, reading)
        values = values.reindex(self.texts.index)
        strays = values.isna() & ~self.absent
        if values.dtype == float:
            values = values.mask(values.isin(self.codes.numbers))
        return self._series(
            values.astype(object).mask(strays, self.texts) if strays.any() else values
        )


def merge_as_numbers(distinct: pd.Series) -> bool:
    """Whether these are whole numbers, of which some differ only past a float's digits."""
    if not all(re.fullmatch(r"-?\d+", str(cell)) for cell in distinct):
        return False
    return bool(distinct.astype(str).astype(float).nunique() < len(distinct))


def _as_text(cell: object) -> str:
    # An exponent tells the parser that a point is decimal.
    return f"{cell:.17e}" if isinstance(cell, float) and not cell.is_integer() else str(cell)


def _is_sign(unit: str) -> bool:
    return re.fullmatch(r"\W+", unit) is not None


def first_stray(column: pd.Series) -> int | None:
    """The position of the first word among numbers or dates."""
    if column.dtype != object or pd.api.types.infer_dtype(column, skipna=True) == "string":
        return None
    is_text = column.map(lambda cell: isinstance(cell, str)).to_numpy(bool)
    mixed = is_text.any() and (column.notna().to_numpy() & ~is_text).any()
    return int(is_text.argmax()) if mixed else None


def likely_code(values: np.ndarray) -> float | None:
    """A round number at one end, set apart from the others, such as -9999 among temperatures."""
    values = values[np.isfinite(values)]
    for end in (values.max(), values.min()) if len(values) else ():
        is_repeated = np.count_nonzero(values == end) > 2
        is_round = re.fullmatch(r"9{2,}(\.9+|0+)?|9+[78]|8{3,}|7{3,}", f"{abs(end):.12g}")
        is_only_negative = end.is_integer() and end < 0 and (values[values != end] >= 0).all()
        if not (is_round or (is_repeated and is_only_negative)):
            continue
        gaps = np.diff(np.unique(np.abs(values - end)))
        # A value that recurs need only be far beside the steps among its nearest neighbours.
        if len(gaps) > 2 and gaps[0] > gaps[1 : 6 if is_repeated else None].sum():
            return float(end)
    return None


def code_notices(frame: pd.DataFrame) -> list[str]:
    columns = frame.select_dtypes("number", "timedelta").items() if frame.shape[1] < 1000 else ()
    suspects = (
        (str(n), likely_code(cells.to_numpy(float, na_value=np.nan))) for n, cells in columns
    )
    words = "which looks like a code for a missing value. If it is, give --missing"
    return grouped(
        [Notice(n, "values", f"{c:.12g}", f"{words} {c:.12g}") for n, c in suspects if c]
    )
