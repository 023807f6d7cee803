"""The pieces of a formula: free names, rounded numbers, and each input's terms."""

import keyword
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sympy import Symbol

from nrd_pyro.core.graph import Node
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.sample import Sample
from nrd_pyro.report.expressions import (
    Expression,
    applied,
    clip,
    evaluated,
    filled,
    is_level,
    missing,
    product,
    ratio,
    replaced,
    total,
)
from nrd_pyro.report.printers import Python
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.encoding import LevelCoder, NumberCoder
from nrd_pyro.tables.scaling import Bend
from nrd_pyro.tables.schema import NO_LEVEL, Column, level_values

# The formula's own functions, and C's words and macros.
_WORDS = """
erf log exp sin cos pow sqrt cbrt math_errhandling clip where isnan fmin fmax strcmp
predict out auto case char const default do double
enum extern float goto inline int long register restrict short signed sizeof static struct switch
typedef union unsigned void volatile bool true false asm linux unix NAN INFINITY NULL
"""
_RESERVED = _WORDS.split()
# C's headers may define any such name as a macro.
_C_MACRO = re.compile(r"[A-Z][A-Z0-9]*_\w*[^_]|[A-Z][A-Z0-9]{2,}|_[A-Z_]\w*[^_]")
# A number this many times its spread from zero is written as a distance from a round origin.
_FAR_FROM_ZERO = 10
_MADE_ROWS = 200


class Input(NamedTuple):
    """`sample` holds the training rows' values, as the formula takes them."""

    name: str
    column: Column
    is_text: bool
    sample: np.ndarray


class Assignment(NamedTuple):
    name: str
    expression: Expression
    remark: str = ""


class Constant(NamedTuple):
    """A fitted number of a network's formula. It moves by `slopes` along the weights at
    `places`.
    """

    name: str
    estimate: float
    places: np.ndarray
    slopes: np.ndarray


class Formula(NamedTuple):
    inputs: list[Input]
    assignments: list[Assignment]
    outputs: list[str]
    constants: list[Constant]

    def values(self) -> np.ndarray:
        """Outputs × training rows."""
        scope = {given.name: given.sample for given in self.inputs}
        for assignment in self.assignments:
            scope[assignment.name] = evaluated(assignment.expression, scope)
        return np.array(
            np.broadcast_arrays(*(np.atleast_1d(scope[n]) for n in self.outputs)), float
        )


class Terms(NamedTuple):
    """An input's encoded columns are `offset` + `slopes` @ `terms`."""

    terms: list[Expression]
    slopes: np.ndarray
    offset: np.ndarray


def _spellings(column: Column) -> list[tuple[Any, ...]]:
    """For each level, as the table had it, unless its cells were of mixed kinds or none is
    known.
    """
    tidy = [(value,) for value in level_values(column.levels)]
    kinds = {type(cell) for cells in column.spellings for cell in cells}
    if len(kinds) != 1:
        return tidy
    return [cells or plain for cells, plain in zip(column.spellings, tidy, strict=True)]


class Builder:
    def __init__(self, fitted: Fitted, digits: int, language: str, plain: bool) -> None:
        self.fitted = fitted
        self.digits = digits
        self.language = language
        self.plain = plain
        self.stays_in_range = not (fitted.small.extrapolate or plain)
        self.missing_codes = [] if plain else Codes(fitted.schema.missing).numbers
        self.taken = set(_RESERVED)
        self.rows = typical_rows(fitted)
        self.inputs: list[Input] = []
        self.assignments: list[Assignment] = []
        self.constants: list[Constant] = []

    def name(self, wanted: str) -> str:
        """A free name, as near to the wanted one as can be."""
        letters = unicodedata.normalize("NFKC", wanted)
        plain = "".join(
            c if f"a{c}".isidentifier() and (c.isascii() or self.language != "c") else "_"
            for c in letters
        )
        name = plain if plain == wanted else re.sub("_+", "_", plain).strip("_")
        name = name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"
        while self._key(name) in self.taken or (self.language == "c" and _C_MACRO.fullmatch(name)):
            name += "_"
        self.taken.add(self._key(name))
        return name

    def _key(self, name: str) -> str:
        """A spreadsheet ignores case."""
        return name.casefold() if self.language == "spreadsheet" else name

    def let(self, wanted: str, expression: Expression, remark: str = "") -> Symbol:
        self.assignments.append(Assignment(self.name(wanted), expression, remark))
        return Symbol(self.assignments[-1].name)

    def number(self, value: float, beside: float | None = None) -> float:
        """One that is far from zero gets enough digits to resolve the spread `beside` it."""
        value = min(max(value, -1e300), 1e300)
        extra = (
            math.ceil(math.log10(abs(value)) - math.log10(beside)) - 1
            if beside and abs(value) > beside
            else 0
        )
        return float(f"{value:.{min(17, self.digits + extra)}g}")

    def line(
        self,
        constant: float,
        slopes: np.ndarray,
        terms: Sequence[Expression],
        beside: float | None = None,
    ) -> Expression:
        pairs = zip(slopes.tolist(), terms, strict=True)
        return total(
            self.number(constant, beside),
            *(product(self.number(w), t) for w, t in pairs if w),
        )

    def fitted_line(
        self,
        name: str,
        places: np.ndarray,
        weights: np.ndarray,
        factor: float,
        parts: Sequence[Terms],
        shift: float = 0.0,
        beside: float | None = None,
    ) -> Expression:
        """`factor` times one node's `weights`, which are at these `places`, plus a `shift`."""
        constant, slopes, terms = in_terms(factor * weights, parts)
        by_weight = [np.append(*in_terms(factor * one, parts)[:2]) for one in np.eye(len(weights))]
        labels = ["constant", *map(Python().written, terms)]
        estimates = [constant + shift, *slopes.tolist()]
        for label, estimate, row in zip(labels, estimates, np.transpose(by_weight), strict=True):
            if estimate:
                self.constants.append(Constant(f"{name}: {label}", estimate, places, row))
        return self.line(constant + shift, slopes, terms, beside)

    def is_at(self, name: str, column: Column, code: int) -> Expression:
        """1 where the cell is any of the level's spellings."""
        return total(*(is_level(Symbol(name), cell) for cell in _spellings(column)[code]))

    def add_category(self, id: int, name: str) -> None:
        column = self.fitted.schema.columns[id]
        cells = [each[0] for each in _spellings(column)]
        sample = np.array(cells, object)[self.rows.codes[:, id].astype(int)]
        self.inputs.append(Input(name, column, isinstance(cells[0], str), sample))

    def _level_terms(self, id: int, name: str, coder: LevelCoder) -> Terms:
        if id in self.fitted.private_ids:
            # The formula is for a new subject, since a term for each would list the subjects.
            of_new = np.array(coder.encode(np.array([-1.0])))
            return Terms([], of_new[:, :0], of_new[:, 0])
        column = self.fitted.schema.columns[id]
        self.add_category(id, name)
        has_every_level = coder.width == len(column.levels) and NO_LEVEL not in column.levels
        if self.fitted.best.structure.cut and has_every_level:
            # With no reference level, a weight that was cut leaves no term.
            each: list[Expression] = [self.is_at(name, column, code) for code in range(coder.width)]
            return Terms(
                each, coder.gain * np.eye(coder.width), -coder.gain * np.array(coder.shares)
            )
        # Every other value falls to the reference, so that is the missing level if there is one.
        reference = column.levels.index(NO_LEVEL) if NO_LEVEL in column.levels else 0
        others = [
            code
            for code, level in enumerate(column.levels)
            if code != reference and level != NO_LEVEL
        ]
        encoded = np.array(coder.encode(np.array([reference, *others], float)))
        terms: list[Expression] = [self.is_at(name, column, code) for code in others]
        return Terms(terms, encoded[:, 1:] - encoded[:, :1], encoded[:, 0])

    def guarded(self, name: str, coder: NumberCoder) -> Symbol:
        """The input under its own name, with gaps filled and within its limits."""
        span = coder.high - coder.low
        value: Expression = Symbol(name)
        if coder.width == 2:
            value = filled(value, self.number(coder.median, span))
        for code in self.missing_codes:
            value = replaced(value, code, self.number(coder.median, span))
        if self.stays_in_range:
            ends = coder.scale.inverse(np.array(coder.limits))
            value = clip(value, *(self.number(end, span) for end in ends))
        if value != Symbol(name):
            self.assignments.append(Assignment(name, value))
        return Symbol(name)

    def _logarithm(self, value: Symbol, bend: Bend) -> Expression:
        pivot, sign, near, far = bend
        distance = total(product(sign, value), self.number(-sign * pivot, near))
        if self.plain:
            return applied("log", distance)
        inside = clip(distance, self.number(near), self.number(far))
        return self.let(
            f"log_{value.name}", total(applied("log", inside), ratio(distance, inside), -1.0)
        )

    def _uses_gaps(self, id: int) -> bool:
        structure = self.fitted.best.structure
        return any(structure.weights[at].column for at in structure.places[Node("input", id)])

    def _number_terms(self, id: int, name: str, coder: NumberCoder) -> Terms:
        self.inputs.append(
            Input(name, self.fitted.schema.columns[id], False, self.rows.codes[:, id])
        )
        gaps: list[Expression] = [0.0] * (coder.width - 1)
        if self._uses_gaps(id):
            coded = (is_level(Symbol(name), code) for code in self.missing_codes)
            gaps = [self.let(f"{name}_missing", total(missing(Symbol(name)), *coded))]
        scale = coder.scale
        guarded = self.guarded(name, coder)
        value = self._logarithm(guarded, scale.bend) if scale.bend else guarded
        sign = scale.bend.sign if scale.bend else 1.0
        centre = sign * scale.centre
        spread = sign * scale.spread
        if abs(centre) > _FAR_FROM_ZERO * abs(spread):
            origin = round(centre, -math.floor(math.log10(abs(spread))))
            value = total(value, -origin)
            centre = centre - origin
        slopes = np.diag([1 / spread, 1.0][: coder.width])
        offset = np.array([-centre / spread, -coder.share_missing][: coder.width])
        return Terms([value, *gaps], slopes, offset)

    def terms(self, id: int, name: str) -> Terms:
        coder = self.fitted.predictor.encoder.coders[id]
        return (
            self._level_terms(id, name, coder)
            if isinstance(coder, LevelCoder)
            else self._number_terms(id, name, coder)
        )


def in_terms(
    weights: np.ndarray, parts: Sequence[Terms]
) -> tuple[float, np.ndarray, list[Expression]]:
    """Weights on encoded columns and then a bias, as a constant and slopes on terms."""
    constant = float(weights[-1])
    slopes = [np.zeros(0)]
    start = 0
    for part in parts:
        of_part = weights[start : (start := start + len(part.offset))]
        constant += float(of_part @ part.offset)
        slopes.append(of_part @ part.slopes)
    return constant, np.concatenate(slopes), [term for part in parts for term in part.terms]


def typical_rows(fitted: Fitted) -> Sample:
    """The rows or their synthetic rows. A file of format 3 may have neither, and gets random
    ones.
    """
    if fitted.has_rows or fitted.synthetic:
        return fitted.typical
    rng = np.random.default_rng(0)
    codes = np.empty((_MADE_ROWS, len(fitted.names)))
    for id, (column, coder) in enumerate(
        zip(fitted.schema.columns, fitted.predictor.encoder.coders, strict=True)
    ):
        if isinstance(coder, LevelCoder):
            codes[:, id] = rng.integers(len(column.levels), size=_MADE_ROWS)
        else:
            codes[:, id] = coder.scale.inverse(rng.standard_normal(_MADE_ROWS)).clip(
                coder.low, coder.high
            )
    return Sample(codes, np.zeros((_MADE_ROWS, 0)), np.ones(_MADE_ROWS), np.ones(_MADE_ROWS))
