"""A law as a tree. A node is g(Σ terms), and a term is a constant times powers of inputs and nodes.

Everything that walks a tree takes the nodes inside a node first, and then its own terms in order.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import NamedTuple, Union

KINDS = SUM, EXP, LOG, SIN, COS = "sum", "exp", "log", "sin", "cos"
_FUNCTIONS = {SUM: float, EXP: math.exp, LOG: math.log, SIN: math.sin, COS: math.cos}

# The prior over forms, in nats: for a further term, for each kind of node, and for each simple
# power.
_TERM_NATS = 1.5
_NODE_NATS = {SUM: 1.0, EXP: 2.0, LOG: 2.0, SIN: 3.5, COS: 3.5}
POWER_NATS = {1: 0.0, -1: 0.3, 2: 0.7, -2: 0.9, 0.5: 1.2, -0.5: 1.2, 3: 1.8, -3: 1.8}
POWER_NATS |= {1.5: 2.2, -1.5: 2.2, 4: 2.4, -4: 2.4, 5: 3.0, -5: 3.0}
_ODD_POWER_NATS = 4.0


class Factor(NamedTuple):
    """`base` is an input's number, or a node. A `free` power is fitted."""

    base: Union[int, "Node"]
    power: float = 1.0
    free: bool = False


class Term(NamedTuple):
    constant: float
    factors: tuple[Factor, ...] = ()
    free: bool = True

    def times(self, *factors: Factor) -> "Term":
        return self._replace(factors=self.factors + factors)

    @property
    def is_curved(self) -> bool:
        """Whether its other numbers scale it, so that its constant is best moved on a log scale."""
        return any(
            factor.free or (isinstance(factor.base, Node) and factor.base.kind == EXP)
            for factor in self.factors
        )


class Node(NamedTuple):
    kind: str
    terms: tuple[Term, ...]


ONE = Term(1.0, free=False)


def node(kind: str, *terms: Term) -> Node:
    return Node(kind, terms)


def nodes_of(tree: Node) -> Iterator[Node]:
    for term in tree.terms:
        for factor in term.factors:
            if isinstance(factor.base, Node):
                yield from nodes_of(factor.base)
    yield tree


def terms_of(tree: Node) -> list[Term]:
    return [term for each in nodes_of(tree) for term in each.terms]


def inputs_of(tree: Node) -> list[int]:
    bases = (factor.base for term in terms_of(tree) for factor in term.factors)
    return sorted({base for base in bases if isinstance(base, int)})


def rebuilt(tree: Node, change: Callable[[Node], Node]) -> Node:
    """With each node changed, once those inside it have been."""

    def factor_of(old: Factor) -> Factor:
        if isinstance(old.base, Node):
            return Factor(rebuilt(old.base, change), old.power, old.free)
        return old

    terms = (Term(t.constant, tuple(map(factor_of, t.factors)), t.free) for t in tree.terms)
    return change(Node(tree.kind, tuple(terms)))


def with_terms(tree: Node, change: Callable[[Term], Iterable[Term]]) -> Node:
    """With any number of terms in place of each."""
    return rebuilt(
        tree, lambda old: Node(old.kind, tuple(new for t in old.terms for new in change(t)))
    )


def with_term(tree: Node, place: int, *terms: Term) -> Node:
    """With these in place of one term."""
    places = count()
    return with_terms(tree, lambda old: terms if next(places) == place else [old])


def with_numbers(tree: Node, numbers: Iterable[float], free: Iterable[bool] | None = None) -> Node:
    """Each term takes its constant and then its powers; and with `free`, whether each is fitted."""
    values = iter(numbers)
    flags = None if free is None else iter(free)

    def filled(old: Term) -> list[Term]:
        constant = next(values)
        is_free = next(flags) if flags else old.free
        factors = [
            Factor(f.base, next(values), next(flags) if flags else f.free) for f in old.factors
        ]
        return [Term(constant, tuple(factors), is_free)]

    return with_terms(tree, filled)


def free_numbers(tree: Node) -> int:
    return sum(term.free + sum(factor.free for factor in term.factors) for term in terms_of(tree))


def term_form(term: Term) -> str:
    def of_factor(factor: Factor) -> str:
        base = form_of(factor.base) if isinstance(factor.base, Node) else factor.base
        return f"{base}^{'?' if factor.free else float(factor.power)}"

    return "*".join(sorted(map(of_factor, term.factors)))


def form_of(tree: Node) -> str:
    """The same text for trees that differ only in their fitted numbers, or in their order."""
    return f"{tree.kind}({'+'.join(sorted(map(term_form, tree.terms)))})"


def form_nats(tree: Node, inputs: int) -> float:
    """−ln of the prior probability of its form, among laws of so many inputs."""
    nats = -_NODE_NATS[SUM]
    for each in nodes_of(tree):
        nats += _NODE_NATS[each.kind] + _TERM_NATS * (len(each.terms) - 1)
        for factor in (factor for term in each.terms for factor in term.factors):
            nats += input_nats(inputs) if isinstance(factor.base, int) else 0.0
            nats += 0.0 if factor.free else POWER_NATS.get(factor.power, _ODD_POWER_NATS)
    return nats


def input_nats(inputs: int) -> float:
    """The price of naming an input. It is half the usual, as a law names the same few again."""
    return 0.5 * math.log(inputs + 1)


def _merged_factors(term: Term) -> Term:
    """With each input once, one exponential at most, and no node that is constant or is one
    term.
    """
    constant, _, is_free = term
    powers: dict[int, Factor] = {}
    exponents: list[Term] = []
    others = []
    waiting = list(term.factors)
    for base, power, free in waiting:
        if isinstance(base, int):
            known = powers.get(base, Factor(base, 0.0))
            powers[base] = Factor(base, known.power + power, known.free or free)
        elif not power:
            continue
        elif not any(inner.factors for inner in base.terms):
            constant *= math.pow(_FUNCTIONS[base.kind](sum(t.constant for t in base.terms)), power)
            is_free = True
        elif base.kind == SUM and len(base.terms) == 1:
            (inner,) = base.terms
            constant *= math.pow(inner.constant, power)
            is_free = is_free or inner.free
            waiting += [Factor(f.base, f.power * power, f.free or free) for f in inner.factors]
        elif base.kind == EXP:
            exponents += [t._replace(constant=t.constant * power) for t in base.terms if t.factors]
            constant *= math.exp(power * sum(t.constant for t in base.terms if not t.factors))
        else:
            others.append(Factor(base, power, free))
    if exponents:
        others.append(Factor(Node(EXP, tuple(exponents))))
    inputs = (powers[base] for base in sorted(powers) if powers[base].power or powers[base].free)
    return Term(constant, (*inputs, *others), is_free)


def scaled(term: Term, place: int, by: Term) -> Term:
    """The same term, with the sum at this place divided by another, which the term takes on."""
    inner, power, free = term.factors[place]
    assert isinstance(inner, Node)
    inverse = [factor._replace(power=-factor.power) for factor in by.factors]
    terms = (t._replace(constant=t.constant / by.constant).times(*inverse) for t in inner.terms)
    factors = list(term.factors)
    factors[place] = Factor(Node(SUM, tuple(map(_merged_factors, terms))), power, free)
    factors += [factor._replace(power=factor.power * power) for factor in by.factors]
    return Term(term.constant * math.pow(by.constant, power), tuple(factors), term.free)


def _clumsiness(term: Term) -> float:
    """How often it names an input. A term such as k/x inside a sum counts more."""
    terms = terms_of(Node(SUM, (term,)))
    named = sum(isinstance(factor.base, int) for each in terms for factor in each.factors)
    inverses = sum(bool(t.factors) and all(f.power < 0 for f in t.factors) for t in terms[:-1])
    return named + 1.5 * inverses


def _cleared(term: Term, positive: frozenset[int]) -> Term:
    """(x − y)² for x²·(1 − y/x)², and x/(k + x) for 1/(1 + k/x)."""
    for place, (inner, power, free) in enumerate(term.factors):
        if free or not isinstance(inner, Node) or inner.kind != SUM:
            continue
        if any(factor.free for each in inner.terms for factor in each.factors):
            continue
        powers = [
            {f.base: f.power for f in t.factors if isinstance(f.base, int)} for t in inner.terms
        ]
        bases = [
            base
            for base in {b for each in powers for b in each}
            if base in positive or not power % 1
        ]
        lowest = {base: min(each.get(base, 0.0) for each in powers) for base in bases}
        common = tuple(Factor(base, low) for base, low in lowest.items() if low)
        if common:
            other = _merged_factors(scaled(term, place, Term(1.0, common)))
            if _clumsiness(other) < _clumsiness(term):
                return _cleared(other, positive)
    return term


def reference(inner: Node) -> Term:
    """The term of a sum that is written with no constant: x in k + x, or else 1 in 1 + k·x·y."""
    plain = [t for t in inner.terms if len(t.factors) == 1 and isinstance(t.factors[0].base, int)]
    rising = [term for term in plain if term.factors[0].power > 0 and not term.factors[0].free]
    constants = [term for term in inner.terms if not term.factors]
    return [*rising, *constants, *inner.terms][0]


def _with_one_scale(term: Term) -> Term:
    """A sum inside a term has one constant fixed, since the term's own does that job."""
    for place, (inner, power, free) in enumerate(term.factors):
        if not isinstance(inner, Node) or inner.kind != SUM:
            continue
        if sum(not each.free for each in inner.terms) != 1:
            terms = [each._replace(free=number > 0) for number, each in enumerate(inner.terms)]
            fixed = Factor(node(SUM, *terms), power, free)
            term = Term(term.constant, (*term.factors[:place], fixed, *term.factors[place + 1 :]))
    return term


def tidied(tree: Node, positive: frozenset[int]) -> Node:
    """The same function in its plainest form. An arithmetic error means that it is no function."""

    def tidy(old: Node) -> Node:
        terms: list[Term] = []
        for term in (_merged_factors(term) for term in old.terms if term.constant):
            inner, power, free = term.factors[0] if len(term.factors) == 1 else Factor(0)
            if isinstance(inner, Node) and (inner.kind, power, free) == (SUM, 1, False):
                terms += [Term(term.constant * t.constant, t.factors) for t in inner.terms]
            elif term.constant:
                terms.append(_with_one_scale(_cleared(term, positive)))
        merged: dict[object, Term] = {}
        for place, term in enumerate(terms):
            is_monomial = all(isinstance(f.base, int) and not f.free for f in term.factors)
            key = term.factors if is_monomial else place
            if key in merged:
                term = Term(merged[key].constant + term.constant, term.factors)
            merged[key] = term
        return Node(old.kind, tuple(merged.values()))

    return rebuilt(tree, tidy)
