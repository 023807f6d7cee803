"""A formula's arithmetic as SymPy expressions, left as they were built so that no digit is lost."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import sympy
from scipy import special

Expression = Any  # a SymPy expression, or a float


class Level(sympy.Dummy):
    """A category's level as a user's cell has it: text, a number or a truth value."""

    cell: Any

    @classmethod
    def of(cls, cell: Any) -> "Level":
        level = cls()
        level.cell = cell
        return level


# The guards, which SymPy has no functions for.
clip = sympy.Function("clip")
filled = sympy.Function("filled")
replaced = sympy.Function("replaced")
missing = sympy.Function("missing")
_is = sympy.Function("is")

_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(np.add, terms),
    "Mul": lambda *factors: reduce(np.multiply, factors),
    "Pow": np.float_power,
    "is": lambda values, level: np.equal(values, level).astype(float),
    "missing": lambda values: np.isnan(values).astype(float),
    "filled": lambda values, usual: np.where(np.isnan(values), usual, values),
    "replaced": lambda values, code, usual: np.where(values == code, usual, values),
    "clip": np.clip,
    "erf": special.erf,
    **{name: getattr(np, name) for name in ("log", "exp", "sin", "cos")},
}


def is_level(name: sympy.Symbol, cell: Any) -> Expression:
    return _is(name, Level.of(cell))


def total(*terms: Expression) -> Expression:
    return sympy.Add(*(term for term in terms if term != 0), evaluate=False)


def product(*factors: Expression) -> Expression:
    """Numbers are multiplied out, and come first."""
    flat = [part for factor in factors for part in sympy.Mul.make_args(factor)]
    number = float(np.prod([float(part) for part in flat if part.is_Number]))
    others = [part for part in flat if not part.is_Number]
    leading = [] if number == 1 else [-1 if number == -1 else number]
    return sympy.Mul(*leading, *others, evaluate=False)


def minus(value: Expression) -> Expression:
    return product(-1, value)


def power(base: Expression, exponent: Expression) -> Expression:
    if exponent == 1:
        return base
    if isinstance(exponent, int | float) and exponent % 1 == 0:
        exponent = int(exponent)
    return sympy.Pow(base, exponent, evaluate=False)


def ratio(above: Expression, below: Expression) -> Expression:
    return product(above, power(below, -1))


def applied(function: str, value: Expression) -> Expression:
    """erf, log, exp, sin or cos."""
    return getattr(sympy, function)(value, evaluate=False)


def evaluated(expression: Expression, scope: Mapping[str, Any]) -> Any:
    expression = sympy.sympify(expression, strict=True)
    if isinstance(expression, Level):
        return expression.cell
    if expression.is_Symbol:
        return scope[expression.name]
    if expression.is_Number:
        return float(expression)
    given = (evaluated(part, scope) for part in expression.args)
    return _ON_ARRAYS[expression.func.__name__](*given)
