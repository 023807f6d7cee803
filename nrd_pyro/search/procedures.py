"""The searches by name."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from nrd_pyro.search.growth import grow_and_prune
from nrd_pyro.search.paper import fit_only, prune_by_gamma
from nrd_pyro.search.protocol import PRUNABLE
from nrd_pyro.search.schedule import DEFAULT, PAPER, Schedule


class Procedure(NamedTuple):
    """`run(search, start)`. One that `adapts` weighs structures, and can add parts."""

    run: Callable[..., Any]
    schedule: Schedule
    adapts: bool


PROCEDURES = {
    "grow": Procedure(grow_and_prune, DEFAULT, True),
    "paper": Procedure(prune_by_gamma, PAPER, False),
    "none": Procedure(fit_only, PAPER, False),
}


def as_procedure(name: object) -> Procedure:
    if not isinstance(name, str) or name not in PROCEDURES:
        raise ValueError(f"search must be one of {', '.join(PROCEDURES)}, not {name!r}")
    return PROCEDURES[name]


def as_prunable(prune: str | Collection[str]) -> tuple[str, ...]:
    kinds = (prune,) if isinstance(prune, str) else prune
    if not isinstance(kinds, Collection) or not set(kinds) <= set(PRUNABLE):
        raise ValueError(f"prune must list some of {', '.join(PRUNABLE)}, not {prune!r}")
    return tuple(kinds)
