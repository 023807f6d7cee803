"""Snap powers to simple values and drop terms: the curvature proposes, and a refit decides."""

import numpy as np

from nrd_pyro.laws.kernels import MOVES, NO_UNIT, UNIT
from nrd_pyro.laws.sheet import Candidate, Linearised, Sheet
from nrd_pyro.laws.tree import (
    COS,
    POWER_NATS,
    SIN,
    SUM,
    Factor,
    Node,
    Term,
    input_nats,
    rebuilt,
    reference,
    scaled,
    terms_of,
    with_numbers,
    with_term,
    with_terms,
)
from nrd_pyro.laws.units import Units, in_users_units

_SIMPLE = np.array([0, *POWER_NATS], float)
_ROUNDS = 5
_SWEEPS = 25
# A change is proposed if the curvature puts its loss below this many nats.
_SLACK = 1.0
# In the curvature, a power has this prior sd, and a constant this many times its own size.
_PRIOR_SD = 3.0
# Few tables are in units that make a constant exactly 1. In those, this share of constants are.
_NATURAL_UNITS_NATS = 4.0
_UNIT_CHANCE = 0.5


def _covariance(line: Linearised, variance: float) -> np.ndarray:
    free = line.free
    is_constant = line.program.layout[free, UNIT] == NO_UNIT
    sds = _PRIOR_SD * np.where(is_constant, np.abs(line.program.numbers[free]), 1.0)
    scaled = line.jacobian[free] * (sds[:, None] / variance**0.5)
    sizes, axes = np.linalg.eigh(scaled @ scaled.T)
    root = sds[:, None] * axes / np.sqrt(1 + sizes.clip(min=0))
    return np.asarray(root @ root.T)


def _gains(sheet: Sheet, candidate: Candidate, line: Linearised) -> np.ndarray:
    """Free numbers × simple values: the nats that fixing one saves, before any loss of fit."""
    layout = line.program.layout
    price = sheet.number_nats(candidate.squares, candidate.noise)
    naming = input_nats(sheet.inputs)
    gains = np.tile(price - np.array([-naming, *POWER_NATS.values()]), (len(layout), 1))
    starts = np.flatnonzero(layout[:, UNIT] == NO_UNIT)
    for start, end in zip(starts, [*starts[1:], len(layout)], strict=True):
        # A constant can only go, and its term with it. Free powers must be settled first.
        gains[start] = -np.inf
        if not layout[start + 1 : end, MOVES].any():
            gains[start, 0] = price + naming * (end - start - 1)
    return np.asarray(gains[line.free])


def _proposals(sheet: Sheet, candidate: Candidate, line: Linearised) -> list[Node]:
    """Ever simpler trees. Each fixes one more number, and moves the others to make up for it."""
    free = line.free
    numbers = line.program.numbers.copy()
    is_free = line.program.layout[:, MOVES] > 0
    covariance = _covariance(line, candidate.squares / sheet.count)
    gains = _gains(sheet, candidate, line)
    states = []
    for _ in free:
        variances = covariance.diagonal().clip(min=1e-300)
        net = gains - (numbers[free, None] - _SIMPLE) ** 2 / (2 * variances[:, None])
        at, value = np.unravel_index(net.argmax(), net.shape)
        if not net[at, value] > -_SLACK:
            break
        carried = covariance[at] / variances[at]
        numbers[free] += is_free[free] * carried * (_SIMPLE[value] - numbers[free[at]])
        numbers[free[at]] = _SIMPLE[value]
        covariance = covariance - np.outer(carried, covariance[at])
        is_free[free[at]] = False
        gains[at] = -np.inf
        states.append((numbers.tolist(), is_free.tolist()))
    counts = dict.fromkeys((len(states), len(states) // 2, 1) if states else ())
    return [with_numbers(candidate.tree, *states[count - 1]) for count in counts if count]


def pruned(sheet: Sheet, candidate: Candidate) -> Candidate:
    for _ in range(_ROUNDS):
        line = (
            sheet.linearised(candidate.tree, candidate.noise) if candidate.nats < np.inf else None
        )
        if line is None or not len(line.free) or not np.abs(line.jacobian[line.free]).max() < 1e100:
            break
        trials = (
            sheet.fitted(tree, candidate.noise, _SWEEPS)
            for tree in _proposals(sheet, candidate, line)
        )
        better = next((trial for trial in trials if trial.merit > candidate.merit), None)
        if better is None:
            break
        candidate = better
    return candidate


def _with_fixed(tree: Node, units: Units, places: list[int]) -> Node:
    """With the constants of the terms at these places at ±1 in the user's units."""
    for place in sorted(places):
        term = terms_of(tree)[place]
        size = abs(float(in_users_units(tree, units)[place]))
        tree = with_term(tree, place, Term(term.constant / size, term.factors, False))
    return tree


def _turned(term: Term) -> list[Term]:
    """a/(eˣ − 1) for −a/(1 − eˣ), (1 + x)² for (−1 − x)², and −sin(x) for sin(−x)."""
    for place, (inner, power, free) in enumerate(term.factors):
        if not isinstance(inner, Node) or free or power % 1:
            continue
        is_negative = [each.constant < 0 for each in inner.terms]
        saves_a_sign = any(is_negative) and term.constant < 0 and power % 2
        if inner.kind == SUM and (all(is_negative) or saves_a_sign):
            term = scaled(term, place, Term(-1.0))
        elif inner.kind in (SIN, COS) and all(is_negative):
            angle = Node(inner.kind, tuple(t._replace(constant=-t.constant) for t in inner.terms))
            sign = -1 if inner.kind == SIN and power % 2 else 1
            factors = (*term.factors[:place], Factor(angle, power), *term.factors[place + 1 :])
            term = Term(sign * term.constant, factors, term.free)
    return [term]


def _with_references_fixed(tree: Node) -> Node:
    def changed(old: Node) -> Node:
        if old.kind != SUM:
            return old
        fixed = old.terms.index(reference(old))
        return Node(SUM, tuple(t._replace(free=at != fixed) for at, t in enumerate(old.terms)))

    inner = rebuilt(tree, changed)
    return Node(SUM, tuple(term._replace(free=True) for term in inner.terms))


def with_unit_constants(sheet: Sheet, candidate: Candidate) -> Candidate:
    """With each constant at ±1 in the user's units, where the evidence prefers that.

    Such a law is finished, and is not grown.
    """
    tree = _with_references_fixed(with_terms(candidate.tree, _turned))
    candidate = candidate._replace(tree=tree)
    terms = terms_of(tree)
    gaps = np.log(np.abs(in_users_units(tree, sheet.units)))
    is_settled = [
        term.free and not any(f.free for t in terms_of(Node(SUM, (term,))) for f in t.factors)
        for term in terms
    ]
    line = (
        sheet.linearised(tree, candidate.noise) if (is_settled & (abs(gaps) < 0.5)).any() else None
    )
    if line is None or not np.abs(line.jacobian[line.free]).max() < 1e100:
        return candidate
    variances = np.zeros(len(line.program.numbers))
    variances[line.free] = _covariance(line, candidate.squares / sheet.count).diagonal()
    is_constant = line.program.layout[:, UNIT] == NO_UNIT
    errors = np.sqrt(variances[is_constant]) / np.abs(line.program.numbers[is_constant]) + 1e-300
    # Savage and Dickey's ratio, against a constant whose logarithm is broad.
    gains = np.log(_UNIT_CHANCE * _PRIOR_SD / errors) - 0.5 * (gaps / errors) ** 2
    places = np.flatnonzero(is_settled & (gains > 0) & (errors < 0.25)).tolist()
    # A law keeps one fitted number at the least, as its error bars come from those.
    places = places[: len(line.free) - 1]
    if not places:
        return candidate
    fixed = sheet.fitted_as_it_is(_with_fixed(tree, sheet.units, places), candidate.noise, _SWEEPS)
    price = _NATURAL_UNITS_NATS - len(places) * np.log(_UNIT_CHANCE)
    fixed = fixed._replace(merit=fixed.merit - price, form=fixed.form + price)
    return max(candidate, fixed, key=lambda each: each.merit)
