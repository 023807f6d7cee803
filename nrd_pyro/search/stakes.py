"""The nats at stake for each input, measured by refitting without it or with it."""

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple

from nrd_pyro.core.graph import Part
from nrd_pyro.search.protocol import F
from nrd_pyro.search.trials import Search

# For a fit: the absent inputs worth a trial, likeliest first, each with a start that has it.
Readmit = Callable[[F], Iterable[tuple[Part, F]]]


class Stakes(NamedTuple, Generic[F]):
    fit: F
    nats: dict[Part, float]


def _refits(search: Search[F], fit: F, readmit: Readmit[F], limit: float) -> dict[Part, F]:
    """The closest calls come first, in case the work allowed runs out."""
    space = search.space
    ranking = search.space.ranking(fit)

    def known(scores: list[float]) -> bool:
        allowed = search.schedule.stake_precision * abs(fit.score.total - scores[-1])
        return len(scores) > 1 and scores[-1] - scores[-2] < allowed

    def starts() -> Iterable[tuple[Part, F]]:
        for part in sorted(space.parts(fit, "inputs"), key=ranking.gain, reverse=True):
            yield part, space.without(fit, [part])
        yield from readmit(fit)

    refits: dict[Part, F] = {}
    for part, start in () if search.watch.expired() else starts():
        refits[part] = search.refit(start, search.schedule.trial, known)
        if search.watch.expired() or search.work > limit:
            break
    return refits


def stakes(search: Search[F], fit: F, readmit: Readmit[F], settle: bool) -> Stakes[F]:
    """The merit with each input less the merit without it.

    With `settle`, a refit that beats the fit replaces it, so that verdicts and signs agree.
    """
    limit = search.work + search.budget
    for rounds_left in reversed(range(search.schedule.stake_rounds + 1)):
        refits = _refits(search, fit, readmit, search.work + search.budget)
        present = search.space.parts(fit, "inputs")
        best = max(refits, key=lambda part: search.merit(refits[part]), default=None)
        last = not settle or not rounds_left or search.work > limit
        if last or best is None or search.merit(refits[best]) <= search.merit(fit):
            break
        move = "remove" if best in present else "grow"
        fit = search.settled(search.judge(move, [best], fit, refits[best]))
    by_part = {
        part: (search.merit(fit) - search.merit(refit)) * (1 if part in present else -1)
        for part, refit in refits.items()
    }
    # Where time or work ran out, the local estimate stands in for a refit.
    ranking = search.space.ranking(fit)
    estimated = {part: -ranking.gain(part) for part in present if part not in by_part}
    return Stakes(fit, estimated | by_part)
