"""Columns of yes and no, under any two labels."""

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
        ordered = isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.ordered
        numbers = not any(isinstance(value, str) for value in values)
        order = (
            list(cells.cat.categories).index
            if ordered
            else float
            if numbers
            else lambda v: (str(v).casefold() in _YES, str(v).casefold())
        )
        low, high = sorted(values, key=order)
        return low, high
    known = [pair for pair in _PAIRS if len(values) == 1 and label(values[0]) in map(label, pair)]
    if not known:
        has = f"has {len(values):,}: {listed(map(repr, values), 4)}" if values else "is empty"
        raise TableError(
            f"Column {cells.name!r} must hold two values, such as yes and no, but {has}"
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
        found = np.empty((len(frame), len(self.names)))
        for at, (name, (no, yes)) in enumerate(zip(self.names, self.values, strict=True)):
            which, texts = labels(frame[name], Codes(self.missing))
            known = {label(no): 0.0, label(yes): 1.0, NO_LEVEL: np.nan}
            if (no, yes) == (0, 1):
                known |= {"0": 0.0, "1": 1.0, "False": 0.0, "True": 1.0}
            found[:, at] = np.array([known.get(text, -1) for text in texts])[which]
            if (found[:, at] < 0).any():
                row = int((found[:, at] < 0).argmax())
                raise TableError(
                    f"Column {name!r} has {frame[name].iloc[row]!r} on "
                    f"{place(frame.index, row)}, not {no!r} or {yes!r}"
                )
        return found

    def frame(self, codes: np.ndarray) -> pd.DataFrame:
        columns = zip(self.names, self.values, codes.T.astype(int), strict=True)
        return pd.DataFrame(
            {name: pd.Series(pair).to_numpy()[column] for name, pair, column in columns}
        )
