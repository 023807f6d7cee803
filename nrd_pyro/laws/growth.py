"""Larger laws to try. Monomials are screened against the residual, and then tried in each role."""

import math
from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

from nrd_pyro.laws.kernels import NO_UNIT, NODE, UNIT
from nrd_pyro.laws.sheet import Candidate, Linearised, Sheet
from nrd_pyro.laws.tree import (
    COS,
    EXP,
    LOG,
    ONE,
    SIN,
    SUM,
    Factor,
    Node,
    Term,
    inputs_of,
    node,
    scaled,
    terms_of,
    with_term,
    with_terms,
)

Monomial = tuple[Factor, ...]

# A monomial's score falls by this share for each input, and is jittered so that visits differ.
_LENGTH_PRICE = 0.04
_JITTER = 0.15
# Of the shapes that a new factor may have, so many are tried for each monomial.
_SHAPES_TRIED = 4
# The phases, in radians, through which a wave may turn across its argument's middle 90%.
_TURNS = np.arange(1.5, 25, 1.25)
_COMPOUND_ANGLES = 8
_SWAPPED_POWERS = (-1.0, -0.5, 0.5, 1.0)


def _monomials(sheet: Sheet) -> list[Monomial]:
    """Products of up to three inputs or their inverses, and the squares of the shorter ones."""
    monomials: list[Monomial] = [()]
    for size in (1, 2, 3):
        for bases in combinations(range(sheet.inputs), size):
            signs = [(1.0, -1.0) if base in sheet.nonzero else (1.0,) for base in bases]
            degrees = (1, 2) if size < 3 and not sheet.flags.issuperset(bases) else (1,)
            for powers, degree in product(product(*signs), degrees):
                monomials.append(
                    tuple(Factor(b, degree * p) for b, p in zip(bases, powers, strict=True))
                )
    return monomials


class Grower:
    """Without `waves` it proposes no sine, which on noisy rows would mostly fit the noise."""

    def __init__(self, sheet: Sheet, waves: bool, rng: np.random.Generator) -> None:
        self.sheet = sheet
        self.waves = waves
        self.rng = rng
        self.monomials = _monomials(sheet)
        self.values = np.array([self._values(each) for each in self.monomials], np.float32)
        self.values /= np.abs(self.values).max(1, keepdims=True) + 1e-30
        self.squares = self.values**2
        self.preference = 1 - _LENGTH_PRICE * np.array([len(each) for each in self.monomials])
        self.loose = sorted(sheet.positive & sheet.nonzero)

    def _values(self, monomial: Monomial) -> np.ndarray:
        values = np.ones(len(self.sheet.y))
        for base, power, _ in monomial:
            values = values * self.sheet.x[base] ** power  # type: ignore[index]
        return values.clip(-1e30, 1e30)

    def _screened(
        self, residuals: np.ndarray, basis: np.ndarray, carrier: np.ndarray, count: int
    ) -> Iterator[Term]:
        """The terms cM for which carrier·cM explains most of what the basis leaves."""
        basis = basis[: len(residuals) - 2]
        axes = np.linalg.qr((basis / (np.abs(basis).max(1, keepdims=True) + 1e-300)).T)[0]
        left = residuals - axes @ (residuals @ axes)
        shape = carrier / (np.abs(carrier).max() + 1e-300)
        probes = shape[:, None] * np.column_stack([axes, left / (np.linalg.norm(left) + 1e-300)])
        along = self.values @ probes.astype(np.float32)
        whole = self.squares @ (shape**2).astype(np.float32)
        unexplained = 1.0001 * whole - (along[:, :-1] ** 2).sum(1) + 1e-30
        scores = np.nan_to_num(along[:, -1] ** 2 / unexplained) * self.preference
        scores *= np.exp(_JITTER * self.rng.standard_normal(len(scores)))
        for at in np.argsort(-scores)[:count]:
            column = carrier * self._values(self.monomials[at])
            column -= axes @ (column @ axes)
            yield Term(float(column @ left / (column @ column + 1e-300)), self.monomials[at])

    def _loosened(self, term: Term, bases: list[int]) -> Term:
        """With a free power of each of these inputs. A new one starts at zero."""
        if not bases:
            return term
        return term._replace(free=True).times(*(Factor(base, 0.0, True) for base in bases))

    def _shapes(self, word: Term) -> list[Factor]:
        """Factors that start near 1 + cM, or bend about the monomial's usual size."""
        values = self._values(word.factors)
        usual = float(np.median(np.abs(values[values != 0])))
        largest = float(np.abs(values).max())
        gentle = math.copysign(min(abs(word.constant), 2 / usual), word.constant)

        def at(constant: float) -> Term:
            return word._replace(constant=constant)

        def one_plus(term: Term, power: float, free: bool = False) -> Factor:
            return Factor(node(SUM, ONE, term), power, free)

        def exponential(constant: float, rate: float) -> Term:
            return Term(constant, (Factor(node(EXP, at(rate))),))

        rate = float(self.rng.choice([-1, 1])) / usual
        shapes = [
            one_plus(at(1 / usual), -1.0),
            one_plus(at(1 / usual), float(self.rng.choice([-1, -0.5, 0.5])), True),
            one_plus(at(-0.7 / largest), float(self.rng.choice([-1, -0.5, 0.5])), True),
            one_plus(at(-1 / usual), float(self.rng.choice([1, 2, -1, -2]))),
            Factor(node(EXP, at(gentle))),
            one_plus(exponential(1.0, rate), -1.0),
            one_plus(exponential(-1.0, rate), 1.0 if rate < 0 else -1.0),
            Factor(node(LOG, at(3 / usual), *([Term(1.0)] if values.min() <= 0 else []))),
        ]
        return [shapes[at] for at in self.rng.permutation(len(shapes))[:_SHAPES_TRIED]]

    def _with_factors(
        self, tree: Node, place: int, line: Linearised, carrier: np.ndarray, used: list[int]
    ) -> Iterator[Node]:
        """The term times a new factor, or beside a copy of itself times a monomial."""
        term = terms_of(tree)[place]
        loose = self._loosened(term, used)
        basis = np.vstack([line.jacobian[line.free], carrier, carrier * self.sheet.logs[used]])
        for word in self._screened(line.residuals, basis, carrier, 3):
            if not word.factors:
                continue
            copy = Term(term.constant * word.constant, term.factors + word.factors)
            yield with_term(tree, place, term, copy)
            yield with_term(tree, place, term.times(*word.factors))
            if self.rng.random() < 0.5:
                named = inputs_of(node(SUM, word))
                word = self._loosened(
                    word, [b for b in used if b in named or self.rng.random() < 0.5]
                )
            yield with_term(tree, place, loose.times(Factor(node(SUM, ONE, word))))
            for factor in self._shapes(word):
                yield with_term(tree, place, loose.times(factor))

    def _with_terms(
        self, tree: Node, place: int, line: Linearised, slope: np.ndarray
    ) -> Iterator[Node]:
        """A new term beside this one."""
        term = terms_of(tree)[place]
        yield with_term(tree, place, term, Term(0.01 * term.constant))
        for word in self._screened(line.residuals, line.jacobian[line.free], slope, 3):
            yield with_term(tree, place, term, word)
            named = [base for base in self.loose if base in inputs_of(node(SUM, word))]
            if named and self.rng.random() < 0.5:
                yield with_term(tree, place, term, self._loosened(word, self.loose))

    def _angles(self) -> list[tuple[Term, ...]]:
        """Each input, and a few products, ratios and differences of two."""
        numbers = sorted(set(range(self.sheet.inputs)) - self.sheet.flags)
        angles: list[tuple[Term, ...]] = [(Term(1.0, (Factor(base),)),) for base in numbers]
        for _ in range(_COMPOUND_ANGLES if len(numbers) > 1 else 0):
            first, second = self.rng.choice(numbers, 2, replace=False).tolist()
            power = -1.0 if second in self.sheet.nonzero and self.rng.random() < 0.3 else 1.0
            product = (Term(1.0, (Factor(first), Factor(second, power))),)
            difference = Term(1.0, (Factor(first),)), Term(-1.0, (Factor(second),))
            angles.append(product if self.rng.random() < 0.65 else difference)
        return angles

    def _with_waves(
        self, tree: Node, place: int, left: np.ndarray, carrier: np.ndarray, used: list[int]
    ) -> Iterator[Node]:
        """The term times the wave that best explains what it has to, by a scan of frequencies."""
        angles = self._angles()
        values = np.array(
            [sum(t.constant * self._values(t.factors) for t in each) for each in angles]
        )
        spans = np.subtract(*np.quantile(values, [0.95, 0.05], axis=1)) + 1e-300
        rates = _TURNS / spans[:, None]
        phases = (rates[..., None] * values[:, None]).astype(np.float32)
        unit = np.abs(carrier).max() + 1e-300
        waves = np.stack([np.ones_like(phases), np.sin(phases), np.cos(phases)], -2)
        waves *= (carrier / unit).astype(np.float32)
        along = (waves @ ((left + carrier) / unit).astype(np.float32)).astype(float)
        grams = (waves @ waves.swapaxes(-1, -2)).astype(float)
        sizes = np.linalg.solve(
            grams * (1 + 1e-5 * np.eye(3)) + 1e-30 * np.eye(3), along[..., None]
        )[..., 0]
        angle, turn = np.unravel_index(np.nan_to_num((along * sizes).sum(-1)).argmax(), rates.shape)

        level, sine, cosine = sizes[angle, turn].tolist()
        argument = [
            t._replace(constant=t.constant * float(rates[angle, turn])) for t in angles[angle]
        ]
        shifted = Term(
            math.hypot(sine, cosine),
            (Factor(node(SIN, *argument, Term(math.atan2(cosine, sine)))),),
        )
        term = terms_of(tree)[place]
        for each in (term, self._loosened(term, used)):
            yield with_term(tree, place, each.times(Factor(node(SUM, shifted, Term(level)))))

    def _with_other_waves(self, tree: Node, place: int) -> Iterator[Node]:
        """A sine's phase may be a quarter turn, which a cosine needs no number for."""
        term = terms_of(tree)[place]
        for at, (inner, power, free) in enumerate(term.factors):
            if isinstance(inner, Node) and inner.kind == SIN:
                phase = sum(t.constant for t in inner.terms if not t.factors)
                turning = [t for t in inner.terms if t.factors]
                others = term.factors[:at] + term.factors[at + 1 :]
                for kind, share in ((SIN, math.cos(phase)), (COS, math.sin(phase))):
                    wave = Factor(node(kind, *turning), power, free)
                    yield with_term(tree, place, Term(term.constant * share, (*others, wave)))

    def _with_all_powers_free(self, tree: Node) -> Node:
        def freed(factor: Factor) -> Factor:
            is_sum = isinstance(factor.base, Node) and factor.base.kind == SUM
            may_bend = (is_sum and factor.power < 1) or factor.base in self.sheet.positive
            return factor._replace(free=True) if may_bend else factor

        return with_terms(
            tree, lambda term: [term._replace(factors=tuple(map(freed, term.factors)))]
        )

    def _with_a_power(self, tree: Node) -> Iterator[Node]:
        """The whole law as one of its terms times a power of a sum, such as a root or an
        inverse.
        """
        leading = tree.terms[self.rng.integers(len(tree.terms))]
        if len(tree.terms) > 1 and all(isinstance(f.base, int) for f in leading.factors):
            whole = scaled(Term(1.0, (Factor(tree),)), 0, leading)
            inner, *others = whole.factors
            yield node(SUM, Term(whole.constant, (inner._replace(free=True), *others)))

    def _with_other_shapes(self, tree: Node, place: int, used: list[int]) -> Iterator[Node]:
        """exp(cM) and each (1 + cM/p)^p begin alike, so any of them may stand for another."""
        term = terms_of(tree)[place]
        for at, (inner, power, _) in enumerate(term.factors):
            if not isinstance(inner, Node) or inner.kind not in (SUM, EXP):
                continue
            rest = term._replace(factors=term.factors[:at] + term.factors[at + 1 :])
            yield with_term(tree, place, self._loosened(rest, used))
            yield with_term(tree, place, rest.times(Factor(inner, power, inner.kind == SUM)))
            words = [t for t in inner.terms if t.factors]
            level = (
                sum(t.constant for t in inner.terms if not t.factors) if inner.kind == SUM else 1.0
            )
            if len(words) != 1 or level <= 0:
                continue
            word = Term(power * words[0].constant / level, words[0].factors)
            rest = self._loosened(rest._replace(constant=rest.constant * level**power), used)
            word = self._loosened(word, [b for b in used if b in inputs_of(node(SUM, word))])
            yield with_term(tree, place, rest.times(Factor(node(EXP, word))))
            for other in _SWAPPED_POWERS:
                smaller = word._replace(constant=0.7 * word.constant / other)
                yield with_term(tree, place, rest.times(Factor(node(SUM, ONE, smaller), other)))

    def children(self, parent: Candidate) -> Iterator[Node]:
        """Changes to one term at random, and to the whole."""
        tree = parent.tree
        line = self.sheet.linearised(tree, parent.noise)
        if line is None or not len(line.free):
            return
        layout, numbers = line.program
        rows = np.flatnonzero(layout[:, UNIT] == NO_UNIT)
        place = int(self.rng.integers(len(rows)))
        carrier = numbers[rows[place]] * line.jacobian[rows[place]]
        slope = line.slopes[layout[rows[place], NODE]]
        named = inputs_of(tree)
        used = [base for base in self.loose if base in named or self.rng.random() < 0.3]

        yield self._with_all_powers_free(tree)
        yield with_term(tree, place, self._loosened(terms_of(tree)[place], self.loose))
        yield with_term(tree, place)
        yield from self._with_a_power(tree)
        yield from self._with_other_shapes(tree, place, used)
        if not (np.isfinite(carrier).all() and np.isfinite(slope).all()):
            return
        yield from self._with_factors(tree, place, line, carrier, used)
        yield from self._with_terms(tree, place, line, slope)
        if self.waves and len(self.sheet.flags) < self.sheet.inputs:
            yield from self._with_waves(tree, place, line.residuals, carrier, used)
            for other in range(len(rows)):
                yield from self._with_other_waves(tree, other)
