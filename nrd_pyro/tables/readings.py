"""How a column's text is read. A model keeps this, so that new rows are read in the same way."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

import pandas as pd

ANY_UNIT = "*"
FILE_NAME = "nrd_pyro file"
_ATTRIBUTE = "nrd_pyro readings"


class Reading(NamedTuple):
    """`kind` is number, date, duration, truth, label, or level for labels taken as they are."""

    kind: str
    mark: str = "."
    unit: str = ""
    scaled: bool = False  # whether K, M and B after a number multiply it
    points: bool = False  # whether 12% is 12, as it must be beside a bare 12
    form: str = ""  # a strptime format, or else the order of a date's or a duration's parts
    last_year: int = 2068  # the latest that two digits can mean
    guessed: bool = False  # whether the cells would bear another mark or order
    labels: str = ""  # a statistical package's pairs of code and label, as JSON

    def described(self) -> str:
        if self.kind == "number":
            words = ["decimal comma" if self.mark == "," else "", self.unit and f"unit {self.unit}"]
            words.append("K, M and B multiply" if self.scaled else "")
        else:
            words = [self.form, "as seconds" if self.kind == "duration" else ""]
        return ", ".join(filter(None, [self.kind, *words, "a guess" if self.guessed else ""]))

    def labelled(self, cells: pd.Series) -> pd.Series:
        """With each code that has a label replaced by it."""
        if not self.labels:
            return cells
        pairs = json.loads(self.labels)
        # A text file has the same codes as text.
        by_code = {text: label for code, label in pairs for text in _spellings(code)}
        by_code |= dict(pairs) | {label: label for _, label in pairs}
        return cells.astype(object).map(lambda cell: by_code.get(cell, cell))

    def coded(self, cells: pd.Series) -> pd.Series:
        """The inverse of `labelled`."""
        by_label = {label: code for code, label in json.loads(self.labels or "[]")}
        return cells.astype(object).map(lambda cell: by_label.get(cell, cell))

    def labels_of(self, codes: Collection[object]) -> list[str]:
        return [label for code, label in json.loads(self.labels or "[]") if code in codes]


def _spellings(code: str | float) -> list[str]:
    return [code] if isinstance(code, str) else [f"{code:.15g}", str(float(code))]


def remember(frame: pd.DataFrame, readings: Mapping[str, Reading]) -> None:
    # One text, since pandas copies a frame's attributes deeply at every step.
    frame.attrs[_ATTRIBUTE] = json.dumps(readings)


def readings_of(frame: pd.DataFrame) -> dict[str, Reading]:
    """For a frame from `read_table`, or one cut from it."""
    recorded = json.loads(frame.attrs.get(_ATTRIBUTE, "{}"))
    return {name: Reading(*fields) for name, fields in recorded.items()}
