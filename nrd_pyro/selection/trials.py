"""One search's means of trying a change of structure, and its record of each trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nrd_pyro.inference.fit import Fit, optimise
from nrd_pyro.inference.objective import FIRST_DAMPING
from nrd_pyro.inference.posterior import Posterior
from nrd_pyro.inference.rows import Rows
from nrd_pyro.model.network import Network
from nrd_pyro.model.priors import Prior
from nrd_pyro.model.structure import Part, Structure
from nrd_pyro.model.tying import tie
from nrd_pyro.selection.rankings import gamma
from nrd_pyro.selection.watch import Watch

PRUNABLE = ("inputs", "hidden", "weights")


class Trial(NamedTuple):
    """`before` and `after` are the objective. `prior_change` is what the structure's prior adds."""

    move: str
    parts: tuple[Part, ...]
    gamma: float
    before: float
    after: float
    prior_change: float
    accepted: bool
    structure: str


def structure_prior(structure: Structure, node_credit: float) -> float:
    """−ln C(I, k) for k inputs of I, and ln 2h for the copies of a mode that node h makes."""
    inputs, nodes = len(structure.widths), len(structure.hidden)
    # Past half of the inputs the count of subsets falls again, which would reward idle inputs.
    chosen = (min(len(ids), inputs // 2) for ids in (structure.inputs, structure.spread))
    copies = sum(min(math.log(2 * node), node_credit) for node in range(1, nodes + 1))
    return copies - sum(math.log(math.comb(inputs, count)) for count in chosen)


def most_node_credit(prior: Prior) -> float:
    """An idle node makes no copies, so its credit must stay below its own precision's price."""
    one, two = (set(tie(prior, Structure.full(1, nodes)).keys) for nodes in (1, 2))
    # Under a vague Gamma of shape a, a precision costs about −ln a nats.
    return sum(max(0.0, -math.log(prior.hyper_prior(key).shape) - 1.2) for key in two - one)


def step_cost(structure: Structure, rows: float) -> float:
    """A rough count of one sweep's work. Budgets use it, not the clock, so that fits repeat."""
    size = structure.size
    return 2.0 + rows * (2e-4 + size * 1.5e-5 + size**2 * 1e-7) + size**3 * 1e-7


@dataclass
class Bench:
    """To reject a trial is to keep the old value: nothing here changes a fit in place."""

    rows: Rows
    rng: np.random.Generator
    prune: tuple[str, ...] = ("inputs", "hidden")
    watch: Watch = field(default_factory=Watch)
    node_credit: float | None = None  # None leaves structures unweighed
    skip: bool = True
    trials: list[Trial] = field(default_factory=list)
    waves: set[tuple[int, int]] = field(default_factory=set)
    work: float = 0.0

    def prior(self, structure: Structure) -> float:
        return 0.0 if self.node_credit is None else structure_prior(structure, self.node_credit)

    def merit(self, fit: Fit) -> float:
        return fit.score.total + self.prior(fit.posterior.structure)

    def fit(
        self,
        posterior: Posterior,
        steps: int,
        hold: int = 0,
        tolerance: float = 0.1,
        damping: float = FIRST_DAMPING,
        aim: float | None = None,
    ) -> Fit:
        """With `aim`, end once the score has passed it or plainly will not."""

        def stop(scores: list[float]) -> bool:
            if aim is not None and len(scores) >= hold + 2:
                pace = scores[-1] - scores[-2]
                if scores[-1] > aim or scores[-1] + pace * (steps - len(scores)) < aim:
                    return True
            return self.watch.expired()

        return self._counted(optimise(posterior, self.rows, steps, hold, tolerance, damping, stop))

    def _counted(self, fit: Fit) -> Fit:
        self.work += (fit.steps + 1) * step_cost(fit.posterior.structure, self.rows.size)
        return fit

    def measure(self, posterior: Posterior, steps: int, damping: float, beside: float) -> Fit:
        """Refit until the distance from the score `beside` is known to a few percent."""

        def stop(scores: list[float]) -> bool:
            known = len(scores) > 2 and scores[-1] - scores[-2] < 0.03 * abs(beside - scores[-1])
            return known or self.watch.expired()

        return self._counted(optimise(posterior, self.rows, steps, damping=damping, stop=stop))

    def moved(self, posterior: Posterior, structure: Structure) -> Posterior:
        old = posterior.model
        model = Network(structure, old.prior, old.likelihood, old.device)
        return posterior.moved(model, self.rng)

    def judge(self, move: str, parts: Sequence[Part], old: Fit, new: Fit) -> Fit:
        """Record a trial, and return the better of its two fits."""
        before, after = old.posterior.structure, new.posterior.structure
        accepted = self.merit(new) > self.merit(old)
        count = gamma((new if move == "grow" else old).posterior, parts)
        change = self.prior(after) - self.prior(before)
        scores = old.score.total, new.score.total
        self.trials.append(Trial(move, tuple(parts), count, *scores, change, accepted, str(after)))
        winner = new if accepted else old
        self.watch.report(winner.posterior.structure, winner.score)
        return winner
