"""Decide what a column of text holds: numbers, dates, truth values or labels."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.tables.cells import MISSING, MISSING_NUMBER, Codes, as_number, decimal_mark, tidy
from nrd_pyro.tables.dates import as_dates, looks_like_date

_TRUTH = {"true": True, "false": False}


class TextColumn:
    """Each distinct text is parsed once. `mark` is the decimal mark that the cells prove."""

    def __init__(self, cells: pd.Series, codes: Codes) -> None:
        self.name, self.index, self.codes = cells.name, cells.index, codes
        self.which, distinct = pd.factorize(
            cells.astype(object).where(cells.notna(), "").astype(str)
        )
        self.counts = np.bincount(self.which, minlength=len(distinct))
        self.texts = [tidy(text) for text in distinct]
        self.absent = np.array([self._is(text, MISSING_NUMBER) for text in self.texts], bool)
        self.numbers = [as_number(text) for text in self.texts]
        self.mark = decimal_mark(self.numbers)
        self.notices: list[str] = []

    def _is(self, text: str, spellings: frozenset[str]) -> bool:
        return text.casefold() in spellings or text.casefold() in self.codes.texts

    def _series(self, values: Any, dtype: Any) -> pd.Series:
        return pd.Series(np.array(values, dtype)[self.which], self.index, name=self.name)

    def _mostly(self, good: np.ndarray) -> bool:
        """Whether the cells of another kind are few enough to be strays, not categories."""
        stray = ~good & ~self.absent
        fitting, strays = self.counts[good].sum(), self.counts[stray].sum()
        one_word = stray.sum() <= 2 and good.sum() > 10
        return bool(fitting > strays and (strays <= max(1, fitting / 10) or one_word))

    def _with_strays(self, values: np.ndarray, good: np.ndarray) -> pd.Series:
        strays = ~good & ~self.absent
        if not strays.any():
            return self._series(values, values.dtype)
        mixed = pd.Series(values).astype(object).to_numpy()
        return self._series(np.where(strays, np.array(self.texts, object), mixed), object)

    def _as_numbers(self, usual_mark: str, quiet: bool) -> np.ndarray:
        mark = self.mark or usual_mark
        pairs = list(zip(self.numbers, self.texts, self.counts, strict=True))
        units: Counter[str] = Counter()
        for number, _, count in pairs:
            if number:
                units[number.unit] += count
        # A word after a few numbers is a stray. After most of them it is their unit.
        common = [unit for unit, _ in units.most_common(1)]
        signs = [unit for unit, _ in units.most_common() if re.fullmatch(r"\W+", unit)]
        allowed = {"", *(common if common != [""] else signs[:1])}
        values = [n.value(mark) if n and n.unit in allowed else None for n, _, _ in pairs]
        doubtful = [(text, n) for n, text, _ in pairs if n and n.point != n.comma]
        if doubtful and self.mark is None and not (quiet and "." in doubtful[0][0]):
            text, number = doubtful[0]
            self.notices.append(
                f"has numbers such as {text!r}, whose mark may be decimal or for thousands; "
                f"it was read as {number.value(mark):.12g}"
            )
        return np.array(values, float)

    def typed(self, usual_mark: str = ".", quiet: bool = True, numeric: bool = False) -> pd.Series:
        """Stray words stay as text among the numbers or dates, for the user of the column to judge.

        `usual_mark` settles cells such as 1.234, and `quiet` takes a point there for granted.
        """
        values = self._as_numbers(usual_mark, quiet)
        good = ~np.isnan(values) & ~self.absent
        if numeric or self.absent.all() or self._mostly(good):
            values[self.absent | np.isin(values, self.codes.numbers)] = np.nan
            return self._with_strays(values, good)
        self.notices.clear()
        dated = np.array([looks_like_date(text) for text in self.texts], bool)
        if self._mostly(dated):
            dates = np.full(len(dated), "NaT", "datetime64[us]")
            parsed, notice = as_dates(pd.Series(self.texts)[dated])
            dates[dated] = parsed
            if self._mostly(~np.isnat(dates)):
                self.notices += [notice] if notice else []
                return self._with_strays(dates, ~np.isnat(dates))
        if all(text.casefold() in _TRUTH for text in np.array(self.texts, object)[~self.absent]):
            truths = self._series([_TRUTH.get(text.casefold()) for text in self.texts], object)
            return truths.astype("boolean" if self.absent.any() else bool)
        bare = np.array([bool(number and not number.unit) for number in self.numbers], bool)
        if self.counts[bare].sum() > len(self.which) / 4:
            self.notices.append("mixes numbers and words, so all its values are read as labels")
        return self._series([None if self._is(t, MISSING) else t for t in self.texts], object)


def first_stray(column: pd.Series) -> int | None:
    """The position of the first word among numbers or dates."""
    if column.dtype != object:
        return None
    is_text = column.map(lambda cell: isinstance(cell, str)).to_numpy(bool)
    mixed = is_text.any() and (column.notna().to_numpy() & ~is_text).any()
    return int(is_text.argmax()) if mixed else None
