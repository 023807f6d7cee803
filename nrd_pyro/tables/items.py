"""Columns of yes and no, under any two labels."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError, listed, place
from nrd_pyro.tables.schema import NO_LEVEL, label, labels

MOST_ITEMS = 500
# Each of these, as the only value of a column, has a known opposite. The second of a pair is yes.
_PAIRS = [(0, 1), (False, True), ("no", "yes"), ("n", "y"), ("No", "Yes"), ("N", "Y")]
_YES = {"present", "agree", "correct", "right", "pass", "positive", "pos", "on", "ja", "oui", "si"}


_NEGATION = re.compile(r"^(un|in|im|dis|non|de)-?")
_DENIAL = re.compile(r"(no|not|non|none|never)\b")


def _no_and_yes(values: list[Any], cells: pd.Series) -> tuple[Any, Any]:
    """By the column's order; or else by size, by a word for yes or no, or by the alphabet."""
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.ordered:
        no, yes = sorted(values, key=list(cells.cat.categories).index)
    elif not any(isinstance(value, str) for value in values):
        no, yes = sorted(values)
    else:
        words = {str(value).casefold() for value in values}

        def rank(value: Any) -> tuple[bool, bool, str]:
            word = str(value).casefold()
            denies = _NEGATION.sub("", word) in words - {word} or _DENIAL.match(word) is not None
            return not denies, word in _YES, word

        no, yes = sorted(values, key=rank)
    return no, yes


def _pair(cells: pd.Series, codes: Codes) -> tuple[Any, Any]:
    which, texts = labels(cells, codes)
    first = {
        texts[at]: cells.iloc[row]
        for at, row in zip(*np.unique(which, return_index=True), strict=True)
    }
    values = [
        value.item() if isinstance(value, np.generic) else value
        for text, value in first.items()
        if text != NO_LEVEL
    ]
    values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    if len(values) == 2:
        return _no_and_yes(values, cells)
    known = [pair for pair in _PAIRS if len(values) == 1 and label(values[0]) in map(label, pair)]
    if not known:
        has = f"has {len(values):,}: {listed(map(repr, values), 4)}" if values else "is empty"
        advice = (
            " Cut it in two, as with `column >= 4`; name a third value as missing (--missing); "
            "or leave it out (--drop)."
        )
        raise TableError(
            f"Column {cells.name!r} must hold two values, such as yes and no, but {has}."
            + advice * (len(values) > 2)
        )
    return known[0]


@dataclass(frozen=True)
class Items:
    """`values` has each item's no and yes."""

    names: tuple[str, ...]
    values: tuple[tuple[Any, Any], ...]
    missing: tuple[str, ...] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame, missing: list[object]) -> "Items":
        if not 2 <= frame.shape[1] <= MOST_ITEMS or len(frame) < 3:
            raise TableError(
                "The table needs 3 or more rows, and 2 to "
                f"{MOST_ITEMS} columns, but has shape {frame.shape}"
            )
        pairs = tuple(_pair(cells, Codes(missing)) for _, cells in frame.items())
        return cls(tuple(frame), pairs, tuple(map(str, missing)))

    def codes(self, frame: pd.DataFrame) -> np.ndarray:
        """Rows × items of 0, 1 and NaN."""
        if absent := [repr(name) for name in self.names if name not in frame]:
            raise TableError(f"The table lacks columns that the model reads: {listed(absent, 20)}")
        answers = np.empty((len(frame), len(self.names)))
        for at, (name, (no, yes)) in enumerate(zip(self.names, self.values, strict=True)):
            which, texts = labels(frame[name], Codes(self.missing))
            known = {label(no): 0.0, label(yes): 1.0, NO_LEVEL: np.nan}
            if (no, yes) == (0, 1):
                known |= {"0": 0.0, "1": 1.0, "False": 0.0, "True": 1.0}
            answers[:, at] = np.array([known.get(text, -1) for text in texts])[which]
            if (answers[:, at] < 0).any():
                row = int((answers[:, at] < 0).argmax())
                raise TableError(
                    f"Column {name!r} has {frame[name].iloc[row]!r} on "
                    f"{place(frame.index, row)}, not {no!r} or {yes!r}"
                )
        return answers

    def frame(self, codes: np.ndarray) -> pd.DataFrame:
        columns = zip(self.names, self.values, codes.T.astype(int), strict=True)
        return pd.DataFrame(
            {name: pd.Series(pair).to_numpy()[column] for name, pair, column in columns}
        )
