"""All that a search asks of a network."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from nrd_pyro.core.graph import Part
from nrd_pyro.core.score import Score
from nrd_pyro.search.schedule import Pace

PRUNABLE = ("inputs", "hidden", "weights")
# It sees the best score after each step so far.
Stop = Callable[[list[float]], bool]


class Fit(Protocol):
    """A value: nothing changes a fit in place, so to reject a trial is to keep the old one."""

    @property
    def score(self) -> Score: ...

    @property
    def steps(self) -> int: ...


F = TypeVar("F", bound=Fit)


class Ranking(Protocol):
    def gain(self, part: Part) -> float:
        """A guess at the merit gained by removing the part."""

    def remove(self, part: Part) -> None:
        """Make later guesses as if the part had gone."""


class Space(Protocol[F]):
    """The structures that one kind of network can take, on one set of rows."""

    def label(self, fit: F) -> str: ...

    def parts(self, fit: F, kind: str) -> list[Part]:
        """Those of one of the `PRUNABLE` kinds that could go."""

    def without(self, fit: F, parts: Sequence[Part]) -> F:
        """A start for a smaller network. Its score means nothing until it is refitted."""

    def grown(self, fit: F) -> tuple[Sequence[Part], F] | None:
        """Parts worth adding, and a start that has them."""

    def refit(self, fit: F, pace: Pace, stop: Stop) -> F:
        """Run SVI."""

    def ranking(self, fit: F) -> Ranking: ...

    def gamma(self, fit: F, parts: Sequence[Part]) -> float:
        """MacKay's count of well-determined weights among those that the parts touch."""

    def log_prior(self, fit: F) -> float:
        """Of the structure. The merit of a fit is its score plus this."""

    def step_cost(self, fit: F) -> float:
        """A rough count of one step's work. Budgets use it, not the clock, so that fits repeat."""
