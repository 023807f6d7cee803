"""One search: its means of trying a change of structure, and its record of each trial."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

from nrd_pyro.core.graph import Part
from nrd_pyro.search.protocol import F, Space, Stop
from nrd_pyro.search.schedule import DEFAULT, Pace, Schedule
from nrd_pyro.search.watch import Watch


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


@dataclass
class Search(Generic[F]):
    """`prune` lists the kinds of part that may go. Growth ends once `work` passes `budget`."""

    space: Space[F]
    prune: tuple[str, ...] = ("inputs", "hidden")
    schedule: Schedule = DEFAULT
    watch: Watch = field(default_factory=Watch)
    budget: float = float("inf")
    trials: list[Trial] = field(default_factory=list)
    work: float = 0.0
    first: F | None = None  # the fit before any change of structure

    def merit(self, fit: F) -> float:
        return fit.score.total + self.space.log_prior(fit)

    def refit(self, start: F, pace: Pace, stop: Stop = lambda scores: False) -> F:
        fit = self.space.refit(start, pace, lambda scores: stop(scores) or self.watch.expired())
        self.work += (fit.steps + 1) * self.space.step_cost(fit)
        self.first = self.first or fit
        return fit

    def settled(self, fit: F) -> F:
        """Converged, and no worse than before."""
        return max(fit, self.refit(fit, self.schedule.settling), key=self.merit)

    def challenger(self, start: F, baseline: F) -> F:
        """A short refit, which ends once it has passed the baseline or plainly will not."""
        aim = self.merit(baseline) - self.space.log_prior(start)
        pace = self.schedule.trial

        def decided(scores: list[float]) -> bool:
            if len(scores) < 2:
                return False
            reach = scores[-1] + (scores[-1] - scores[-2]) * (pace.steps - len(scores))
            return scores[-1] > aim or reach < aim

        return self.refit(start, pace, decided)

    def judge(self, move: str, parts: Sequence[Part], old: F, new: F) -> F:
        """Record a trial, and return the better of its two fits."""
        space = self.space
        accepted = self.merit(new) > self.merit(old)
        self.trials.append(
            Trial(
                move,
                tuple(parts),
                space.gamma(new if move == "grow" else old, parts),
                old.score.total,
                new.score.total,
                space.log_prior(new) - space.log_prior(old),
                accepted,
                space.label(new),
            )
        )
        winner = new if accepted else old
        self.watch.report(space.label(winner), winner.score)
        return winner


class Move(NamedTuple):
    """A trial of the search, with its parts by name and its scores in the user's units."""

    move: str
    node: str
    gamma: float
    before: float
    after: float
    prior_change: float
    accepted: bool
    structure: str
