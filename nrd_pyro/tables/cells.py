"""Text cells to numbers, as people write them."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

from nrd_pyro.tables.readings import ANY_UNIT, Reading

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "?", "\\n"}
)
# These could be the names of categories, so they mean "missing" only among numbers.
MISSING_NUMBER = MISSING | {"none", "nil", "missing", "unknown", "n.d.", "nd", "n.a"}
MISSING_NUMBER |= {".", "..", "...", "-", "--", "---", "–", "—"}
MISSING_NUMBER |= {"#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?"}
MULTIPLIERS = {"k": 1e3, "K": 1e3, "M": 1e6, "mn": 1e6, "B": 1e9, "bn": 1e9, "T": 1e12}
_SHARES = {"%": 100, "‰": 1000}
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺¢]|(?:USD|EUR|GBP|CHF|JPY|kr\.?|Rs\.?) )"
_NUMBER = re.compile(
    rf"(?P<limit>[<>]=?|[≤≥])? ?(?P<open>\()?(?P<sign>[-+])? ?"
    rf"(?P<money>{_CURRENCY})? ?(?P<inner>[-+(])?"
    r"(?P<digits>\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d*)?|\d[\d.,]*|[.,]\d+)(?P<power>[eE][-+]?\d+)?"
    r" ?(?P<unit>[%‰€£$¥₹₽]|°?[^\W\d_][^\s()]{0,9}|°)?(?P<close>[-)])?"
)
_VALID = {
    ".": re.compile(r"(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d*)(?:\.\d*)?"),
    ",": re.compile(r"(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?"),
}
_INFINITE = re.compile(r"[-+]?(?:inf|infinity|∞)", re.IGNORECASE)


def tidy(text: str) -> str:
    """One spelling for text that looks the same."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(text.replace("\0", "").split())


class Number(NamedTuple):
    """A cell's value if the decimal mark is a point, and if it is a comma."""

    point: float | None
    comma: float | None
    unit: str = ""
    limit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return None not in (self.point, self.comma) and self.point != self.comma

    def read(self, reading: Reading) -> float | None:
        """None if its unit is not the column's. A cell that bears only one mark is read by it."""
        value = self.value(reading.mark)
        value = self.value("." if reading.mark == "," else ",") if value is None else value
        if value is None:
            return None
        value = value / 2 if self.limit[:1] in ("<", "≤") and value > 0 else value
        if reading.scaled and self.unit in MULTIPLIERS:
            return value * MULTIPLIERS[self.unit]
        is_sign = not any(map(str.isalpha, self.unit.strip("°")))
        if (
            reading.unit not in (self.unit, ANY_UNIT)
            and self.unit
            and (reading.unit or not is_sign)
        ):
            return None
        # Dividing 12.3 by 100 misses the workbook's 0.123 in the last digit.
        share = self.unit in _SHARES and not reading.points
        return float(f"{value / _SHARES[self.unit]:.15g}") if share else value

    def value(self, mark: str) -> float | None:
        return self.point if mark == "." else self.comma


def as_number(text: str) -> Number | None:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    match = _NUMBER.fullmatch(text)
    if not match:
        infinite = float(text.replace("∞", "inf")) if _INFINITE.fullmatch(text) else None
        return Number(infinite, infinite) if infinite else None
    if (match["close"] == ")") != ("(" in (match["open"], match["inner"])):
        return None
    sign = "-" if match["close"] or "-" in (match["sign"], match["inner"]) else ""
    digits = re.sub("[ '’]", "", match["digits"])

    def value(mark: str, other: str) -> float | None:
        if not _VALID[mark].fullmatch(digits):
            return None
        return float(sign + digits.replace(other, "").replace(mark, ".") + (match["power"] or ""))

    unit = match["unit"] if match["unit"] in MULTIPLIERS else match["money"] or match["unit"] or ""
    number = Number(value(".", ","), value(",", "."), unit.strip(), match["limit"] or "")
    return None if number.point is None and number.comma is None else number


def decimal_mark(numbers: Iterable[Number | None]) -> str | None:
    """The mark that most of the cells with only one reading call for."""
    votes = [number.comma is None for number in numbers if number and None in number[:2]]
    return None if not votes else "." if 2 * sum(votes) >= len(votes) else ","


class Codes:
    """A user's own codes for "missing". -9999 also matches -9999.0."""

    def __init__(self, codes: Collection[object] = ()) -> None:
        self.texts = {tidy(str(code)).casefold() for code in codes}
        numbers = (as_number(text) for text in self.texts)
        self.numbers = [n.point for n in numbers if n and n.point is not None and not n.unit]
