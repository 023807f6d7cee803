"""Arithmetic as a tree, which can be evaluated or written in any of four languages."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Name(NamedTuple):
    text: str


class Call(NamedTuple):
    """`function` is one of `_FUNCTIONS`."""

    function: str
    given: tuple[Any, ...]


# A str or a bool is a category's level, beside "is".
Expression = float | Name | Call
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: reduce(np.add, terms),
    "*": np.multiply,
    "/": np.divide,
    "is": lambda values, level: np.equal(values, level).astype(float),
    "missing": lambda values: np.isnan(values).astype(float),
    "filled": lambda values, usual: np.where(np.isnan(values), usual, values),
    "replaced": lambda values, code, usual: np.where(values == code, usual, values),
    "clip": np.clip,
    "at least": np.maximum,
    "at most": np.minimum,
    "erf": special.erf,
    "log": np.log,
    "exp": np.exp,
}


def call(function: str, *given: Any) -> Call:
    return Call(function, given)


def evaluated(expression: Any, scope: Mapping[str, Any]) -> Any:
    if isinstance(expression, Call):
        return _FUNCTIONS[expression.function](*(evaluated(e, scope) for e in expression.given))
    return scope[expression.text] if isinstance(expression, Name) else expression


class Language(NamedTuple):
    """A template for each function, and the spelling of names, of numbers and of levels."""

    templates: Mapping[str, str]
    name: Callable[[str], str]
    number: Callable[[float], str]
    level: Callable[[Any], str]
    brackets: str = "({})"

    def written(self, expression: Any, tight: bool = False) -> str:
        """`tight` says that a sum needs brackets here."""
        if isinstance(expression, Name):
            return self.name(expression.text)
        if not isinstance(expression, Call):
            return self.number(expression)
        function, given = expression
        if function == "is":
            kind = "is text" if isinstance(given[1], str) else "is"
            return self.templates[kind].format(self.written(given[0]), self.level(given[1]))
        if function == "*" and given[0] in (1, -1):
            text = self.written(given[1], True)
            if given[0] == 1:
                return text
            return text[1:] if text.startswith("-") else f"-{text}"
        if function != "+":
            return self.templates[function].format(
                *(self.written(e, function in "*/") for e in given)
            )
        first, *terms = map(self.written, given)
        text = first + "".join(f" - {t[1:]}" if t[0] == "-" else f" + {t}" for t in terms)
        return self.brackets.format(text) if tight and terms else text
