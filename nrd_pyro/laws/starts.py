"""The laws that a search starts from: a monomial, a sum of lines, and the everyday curves."""

from collections.abc import Iterator

import numpy as np

from nrd_pyro.laws.sheet import Sheet
from nrd_pyro.laws.tree import EXP, LOG, ONE, SUM, Factor, Node, Term, node


def _monomials(sheet: Sheet) -> Iterator[Node]:
    """An input of both signs can only take a whole power."""
    constant, powers = sheet.envelope
    factors = tuple(
        Factor(base, power, True) if base in sheet.positive else Factor(base, float(round(power)))
        for base, power in powers.items()
    )
    odd = [base for base, power, free in factors if not free and power % 2]
    agreement = np.sign(sheet.y) @ np.sign(sheet.x[odd]).prod(0)
    term = Term(constant if agreement >= 0 else -constant, factors)
    yield node(SUM, term)
    yield node(SUM, term, Term(0.1 * sheet.knee))


def everyday_curves(sheet: Sheet, base: int) -> Iterator[Node]:
    """Of one input: logarithm, decay, Arrhenius, Michaelis-Menten, Hill and logistic."""
    x = sheet.x[base]
    line = (Factor(base),)
    level = Term(float(sheet.y.mean()))
    top = float(sheet.y[np.abs(sheet.y).argmax()])
    rate = 1 / float(x.std())
    middle = float(np.median(x))
    rise = 1.0 if np.cov(x, np.abs(sheet.y))[0, 1] > 0 else -1.0

    def exponential(slope: float, factors: tuple[Factor, ...] = line) -> Term:
        """It is 1 at the input's median."""
        at_middle = np.exp(np.clip(slope * middle ** factors[0].power, -300, 300))
        return Term(float(1 / at_middle), (Factor(node(EXP, Term(slope, factors))),))

    def times(constant: float, term: Term) -> Term:
        return term._replace(constant=constant * term.constant)

    def saturating(term: Term) -> Term:
        return Term(top, (Factor(node(SUM, ONE, term), -1.0),))

    yield node(SUM, times(level.constant, exponential(rise * rate)))
    yield node(SUM, level, times(0.1 * top, exponential(-rate)))
    yield node(SUM, saturating(exponential(-2 * rise * rate)))
    if base not in sheet.positive or not middle:
        return
    yield node(SUM, saturating(Term(middle, (Factor(base, -1.0),))))
    hill = saturating(Term(middle ** (2 * rise), (Factor(base, -2 * rise, True),)))
    yield node(SUM, hill)
    yield node(SUM, hill, Term(0.01 * top))
    if base in sheet.nonzero:
        as_given = Term(float(sheet.units.inputs[base]), line, False)
        yield node(SUM, level, Term(0.1 * top, (Factor(node(LOG, as_given)),)))
        arrhenius = exponential(-rise * rate * middle**2, (Factor(base, -1.0),))
        yield node(SUM, times(level.constant, arrhenius))


def scaled_by_flag(curve: Node, flag: int) -> Node:
    """The same curve, with a size of its own where the flag is 1."""
    *others, last = sorted(curve.terms, key=lambda term: bool(term.factors))
    return node(SUM, *others, last.times(Factor(node(SUM, ONE, Term(0.01, (Factor(flag),))))))


def plain_starts(sheet: Sheet) -> Iterator[Node]:
    level = Term(float(sheet.y.mean()) or 1.0)
    yield node(SUM, level)
    yield node(SUM, level, *(Term(0.01, (Factor(base),)) for base in range(sheet.inputs)))
    yield from _monomials(sheet)
