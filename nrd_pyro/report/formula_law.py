"""A law as a person would write it: powers as powers, and ratios as ratios."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sympy import Symbol

from nrd_pyro.laws.posterior import Law
from nrd_pyro.laws.tree import SUM, Node, Term, inputs_of, with_numbers
from nrd_pyro.report.expressions import Expression, applied, minus, power, product, total
from nrd_pyro.report.formula_builder import Assignment, Builder, Formula, Input
from nrd_pyro.tables.encoding import LevelCoder

# From a number's place in the tree's walk and its size, what is written for it.
Spelling = Callable[[int, float], Expression]


def _names(builder: Builder, law: Law) -> dict[int, Expression]:
    """What stands for each of the law's inputs."""
    fitted = builder.fitted
    names = {}
    for id in law.ids:
        names[id] = builder.name(fitted.names[id])
        coder = fitted.predictor.encoder.coders[id]
        if isinstance(coder, LevelCoder):
            builder.add_category(id, names[id])
        else:
            column = fitted.schema.columns[id]
            builder.inputs.append(Input(names[id], column, False, builder.rows.codes[:, id]))
            builder.guarded(names[id], coder)

    def written(id: int, column: int) -> Expression:
        coder = fitted.predictor.encoder.coders[id]
        if isinstance(coder, LevelCoder):
            return builder.is_at(names[id], fitted.schema.columns[id], coder.shown[column])
        return Symbol(names[id])

    return {base: written(*law.columns[base]) for base in inputs_of(law.model.tree)}


def _term(values: Term, places: Term, names: dict[int, Expression], spelt: Spelling) -> Expression:
    size = abs(values.constant)
    factors = [spelt(int(places.constant), size) if values.free else round(size, 9)]
    for (base, exponent, free), at in zip(values.factors, places.factors, strict=True):
        inner: Any = at.base
        written = names[base] if isinstance(base, int) else _node(base, inner, names, spelt)
        height = spelt(int(at.power), abs(exponent)) if free else abs(exponent)
        factors.append(power(written, height if exponent > 0 else -height))
    whole = product(*factors)
    return minus(whole) if values.constant < 0 else whole


def _node(values: Node, places: Node, names: dict[int, Expression], spelt: Spelling) -> Expression:
    """Positive terms come first, and among them a constant."""
    pairs = zip(values.terms, places.terms, strict=True)
    ordered = sorted(pairs, key=lambda pair: (pair[0].constant < 0, bool(pair[0].factors)))
    whole = total(*(_term(*pair, names, spelt) for pair in ordered))
    return whole if values.kind == SUM else applied(values.kind, whole)


def law_formula(builder: Builder, law: Law, spelt: Spelling | None = None) -> Formula:
    names = _names(builder, law)
    numbers = law.in_users_units(law.mean)
    values = with_numbers(law.model.tree, numbers.tolist())
    places = with_numbers(law.model.tree, np.arange(len(numbers)).tolist())
    whole = _node(values, places, names, spelt or (lambda place, size: builder.number(size)))
    target = builder.name(builder.fitted.predictor.targets.names[0])
    return Formula(builder.inputs, [*builder.assignments, Assignment(target, whole)], [target], [])
