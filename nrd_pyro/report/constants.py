"""A formula's fitted numbers with their posterior draws, and the formula as one SymPy
expression.
"""

from itertools import count, product
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy

from nrd_pyro.core.arguments import tails
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.effects import quantiles_of
from nrd_pyro.report.expressions import Expression, Level
from nrd_pyro.report.formula import formula
from nrd_pyro.report.formula_builder import Builder
from nrd_pyro.report.formula_law import law_formula
from nrd_pyro.report.printers import Python, short

_DIGITS = 17
_DRAWS = 4000


class Constants(NamedTuple):
    """`draws` is draws × constants. A law has a `form`, which shows where each one stands."""

    names: list[str]
    estimates: np.ndarray
    draws: np.ndarray
    form: str | None = None


def _of_a_law(fitted: Fitted, weights: np.ndarray) -> Constants:
    """They take letters in the order in which they are written, and the formula has their signs."""
    law = fitted.law
    assert law is not None
    builder = Builder(fitted, _DIGITS, "python", True)
    words = ("".join(word) for size in count(1) for word in product(ascii_lowercase, repeat=size))
    letters = (
        word
        for word in words
        if word not in {*fitted.schema.names, *fitted.predictor.targets.names, "e"}
    )
    places: dict[str, int] = {}

    def lettered(place: int, size: float) -> Expression:
        letter = next(letters)
        places[letter] = place
        return sympy.Symbol(letter)

    target, expression, _ = law_formula(builder, law, lettered).assignments[-1]
    estimates = law.in_users_units(law.mean)[list(places.values())]
    draws = np.array([law.in_users_units(each) for each in weights])[:, list(places.values())]
    form = f"{target} = {Python().written(expression)}"
    return Constants(list(places), np.abs(estimates), np.sign(estimates) * draws, form)


def constants_of(fitted: Fitted, weights: np.ndarray) -> Constants:
    """For these draws of the weights of the formula's network."""
    if fitted.law:
        return _of_a_law(fitted, weights)
    constants = formula(fitted, _DIGITS, plain=True).constants
    moves = fitted.best.structure.mask.numpy() * (weights - fitted.best.mean.numpy())
    draws = [each.estimate + moves[:, each.places] @ each.slopes for each in constants]
    estimates = np.array([each.estimate for each in constants])
    return Constants([each.name for each in constants], estimates, np.transpose(draws))


def coefficient_table(fitted: Fitted, coverage: float) -> pd.DataFrame:
    levels = tails(coverage)
    rng = np.random.default_rng(0)
    if fitted.law:
        weights = fitted.law.draws(_DRAWS, rng)
    else:
        weights = fitted.small.network.functions(_DRAWS, rng).draws.weights.numpy()
    names, estimates, draws, form = constants_of(fitted, weights)
    lower, upper = quantiles_of(draws, levels)
    columns = {"estimate": estimates, "lower": lower, "upper": upper}
    table = pd.DataFrame(columns, pd.Index(names, name="constant"))
    table.attrs["form"] = form
    return table


def as_sympy(fitted: Fitted) -> Expression:
    """In symbols that have the columns' own names. A level is one such as `zone=river`."""
    written = formula(fitted, _DIGITS, plain=True)
    columns = {given.name: given.column.name for given in written.inputs}
    known: dict[str, Expression] = {name: sympy.Symbol(column) for name, column in columns.items()}

    def expanded(part: Expression) -> Expression:
        if part.is_Symbol:
            return known[part.name]
        if not part.args:
            return part
        function = part.func.__name__
        if function in ("is", "missing"):
            cell = part.args[1].cell if isinstance(part.args[-1], Level) else "missing"
            return sympy.Symbol(
                f"{columns[part.args[0].name]}={short(cell) if isinstance(cell, float) else cell}"
            )
        # A guard fills a gap, which a symbol does not have.
        return (
            expanded(part.args[0]) if function == "filled" else part.func(*map(expanded, part.args))
        )

    inputs = set(known)
    for name, expression, _ in written.assignments:
        if name not in inputs:
            known[name] = expanded(sympy.sympify(expression, strict=True))
    outputs = [known[name] for name in written.outputs]
    return outputs[0] if len(outputs) == 1 else sympy.Tuple(*outputs)
