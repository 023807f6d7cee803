"""The rows as a law reads them, its kinds of noise, and the fit of one candidate."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nrd_pyro.laws import kernels
from nrd_pyro.laws.kernels import MOVES, NODE, TINY, UNIT, Program, Targets, program_of
from nrd_pyro.laws.tree import Node, form_nats, tidied, with_numbers
from nrd_pyro.laws.units import Units

# Relative noise stops shrinking at this share of the targets' 5% quantile of size.
_KNEE = 0.02
# Rows with no noise have this much, in rounding.
_ROUNDING = 1e-9
_MOST_NODES = 12


class Noise(NamedTuple):
    """`log_jacobian` turns a density of the residuals into one of y. `spread` is theirs under no
    law.

    One that is `scaffolding` only leads the search, and no finished law has it.
    """

    targets: Targets
    log_jacobian: float
    spread: float
    scaffolding: bool = False


class Candidate(NamedTuple):
    """`merit` is a rough log evidence. Its `form` costs so many nats, and with its numbers
    `nats`.
    """

    tree: Node
    noise: int
    squares: float = math.inf
    nats: float = math.inf
    merit: float = -math.inf
    form: float = math.inf


class Linearised(NamedTuple):
    """`jacobian` has a row for each number, `slopes` one for each node's sum, and `f` is the
    law.
    """

    program: Program
    residuals: np.ndarray
    jacobian: np.ndarray
    slopes: np.ndarray
    f: np.ndarray

    @property
    def free(self) -> np.ndarray:
        return np.flatnonzero(self.program.layout[:, MOVES])


def typical_size(values: np.ndarray) -> float:
    """The geometric mean of those that are not zero."""
    sizes = np.abs(values[values != 0])
    return float(np.exp(np.log(sizes).mean())) if len(sizes) else 1.0


class Sheet:
    """`x` is inputs × rows. It and `y` are divided by their `units`, or by their typical sizes."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, weight: np.ndarray, units: Units | None = None
    ) -> None:
        self.units = units or Units(np.array(list(map(typical_size, x))), typical_size(y))
        self.x = x = x / self.units.inputs[:, None]
        self.y = y = y / self.units.target
        self.weight = weight
        self.knee = _KNEE * float(np.quantile(np.abs(y[y != 0]), 0.05))
        self.inputs = len(x)
        self.count = float(weight.sum())
        self.flags = frozenset(j for j, row in enumerate(x) if np.isin(row, (0, 1)).all())
        self.positive = frozenset(np.flatnonzero(x.min(1) >= 0).tolist()) - self.flags
        self.nonzero = frozenset(np.flatnonzero(x.all(1)).tolist())
        self._values = np.vstack([np.where(x == 0, TINY, x), np.ones((_MOST_NODES, len(y)))])
        self.logs = np.log(np.abs(self._values))

    @cached_property
    def envelope(self) -> tuple[float, dict[int, float]]:
        """The constant and the powers of the monomial that follows the target's size."""
        used = sorted(self.nonzero - self.flags)
        design = np.vstack([self.logs[used], np.ones(len(self.y))]).T
        *powers, constant = np.linalg.lstsq(design, np.log(np.abs(self.y) + self.knee))[0].tolist()
        return math.exp(constant), dict(zip(used, powers, strict=True))

    @cached_property
    def noises(self) -> list[Noise]:
        """Additive noise, relative noise and, for a target of both signs, noise like its
        envelope.
        """
        y = self.y
        root = np.sqrt(self.weight)
        z = np.arcsinh(y / self.knee)
        log_slope = -float(self.weight @ np.log(np.hypot(y, self.knee)))
        noises = [
            Noise(Targets(y, root, 0.0), 0.0, float(y.std())),
            Noise(Targets(z, root, self.knee), log_slope, min(1.0, float(z.std()))),
        ]
        if y.min() < 0 < y.max():
            # Relative noise puts a wall between the signs, which a search cannot cross.
            constant, powers = self.envelope
            size = constant * np.exp(np.array(list(powers.values())) @ self.logs[list(powers)])
            targets = Targets(y, root / size, 0.0)
            noises.append(
                Noise(targets, -float(self.weight @ np.log(size)), float((y / size).std()), True)
            )
        return noises

    def _solved(self, program: Program, noise: int, sweeps: int) -> tuple[float, Linearised]:
        layout, numbers = program
        nodes = layout[-1, NODE] + 1
        rows = len(self.y)
        units = self._values[: self.inputs + nodes]
        results = np.empty(rows), np.empty((len(layout), rows)), np.empty((nodes, rows))
        free = np.flatnonzero(layout[:, MOVES])
        targets = self.noises[noise].targets
        squares = kernels.least_squares(
            layout, numbers, free, units, self.logs, targets, sweeps, *results
        )
        return squares, Linearised(program, *results, units[-1].copy())

    def linearised(self, tree: Node, noise: int) -> Linearised | None:
        """None where the law is not finite."""
        squares, line = self._solved(program_of(tree, self.inputs), noise, 0)
        return line if squares < math.inf and np.isfinite(line.jacobian[line.free]).all() else None

    def has_a_pole(self, tree: Node) -> bool:
        """Whether it divides by a node that has both signs among the rows."""
        program = program_of(tree, self.inputs)
        read = program.layout[:, UNIT]
        divisors = read[(read >= self.inputs) & (program.numbers < 0)]
        if not len(divisors):
            return False
        self._solved(program, 0, 0)
        values = self._values[divisors]
        return bool(((values.min(1) < 0) & (values.max(1) > 0)).any())

    def number_nats(self, squares: float, noise: int) -> float:
        """What a fitted number costs: the log of how much the rows narrow it."""
        sd = math.sqrt(squares / self.count) / self.noises[noise].spread
        return 0.5 * math.log(self.count) - math.log(min(1.0, sd + _ROUNDING))

    def unexplained(self, candidate: Candidate) -> float:
        """The share of the variance that it leaves, on the scale of its noise."""
        targets = self.noises[candidate.noise].targets
        variance = np.var(targets.z * targets.weight / np.sqrt(self.weight))
        return float(candidate.squares / self.count / variance)

    def fitted(self, tree: Node, noise: int, sweeps: int) -> Candidate:
        """Tidied first. One that cannot be fitted has no merit."""
        try:
            return self.fitted_as_it_is(tidied(tree, self.positive), noise, sweeps)
        except (ValueError, OverflowError, ZeroDivisionError):
            return Candidate(tree, noise)

    def fitted_as_it_is(self, tree: Node, noise: int, sweeps: int) -> Candidate:
        if not tree.terms:
            return Candidate(tree, noise)
        program = program_of(tree, self.inputs)
        numbers = int(np.count_nonzero(program.layout[:, MOVES]))
        if numbers > self.count / 2 or program.layout[-1, NODE] >= _MOST_NODES:
            return Candidate(tree, noise)
        squares = self._solved(program, noise, sweeps)[0]
        if squares == math.inf:
            return Candidate(tree, noise)
        squares += self.count * (_ROUNDING * self.noises[noise].spread) ** 2
        form = form_nats(tree, self.inputs)
        fit = self.noises[noise].log_jacobian - self.count / 2 * math.log(squares / self.count)
        merit = fit - numbers * self.number_nats(squares, noise) - form
        nats = form + numbers * 0.5 * math.log(self.count)
        return Candidate(
            with_numbers(tree, program.numbers.tolist()), noise, squares, nats, merit, form
        )
