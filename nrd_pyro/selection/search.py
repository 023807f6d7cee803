"""The searches by name, and the model-selection wrapper for Pyro users."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from torch import Tensor

from nrd_pyro.inference.elbo import as_rows
from nrd_pyro.inference.fit import Fit, isolated
from nrd_pyro.inference.posterior import Posterior, Score
from nrd_pyro.model.priors import Prior
from nrd_pyro.selection.growth import grow_and_prune
from nrd_pyro.selection.paper import fit_only, prune_by_gamma
from nrd_pyro.selection.stakes import stakes
from nrd_pyro.selection.trials import PRUNABLE, Bench, Trial, most_node_credit


class Search(NamedTuple):
    """A procedure, with the settings that it takes where a user gives none.

    One that `adapts` weighs structures, screens wide tables and predicts with a committee.
    """

    run: Callable[[Bench, Posterior, float, bool], Fit]
    adapts: bool
    posterior: str
    restarts: int

    def node_credit(self, prior: Prior) -> float | None:
        return most_node_credit(prior) if self.adapts else None


SEARCHES = {
    "grow": Search(grow_and_prune, True, "joint", 4),
    "paper": Search(prune_by_gamma, False, "diagonal", 10),
    "none": Search(fit_only, False, "node", 1),
}


def as_search(name: object) -> Search:
    if not isinstance(name, str) or name not in SEARCHES:
        raise ValueError(f"search must be one of {', '.join(SEARCHES)}, not {name!r}")
    return SEARCHES[name]


def as_prunable(prune: str | Collection[str]) -> tuple[str, ...]:
    kinds = (prune,) if isinstance(prune, str) else prune
    if not isinstance(kinds, Collection) or not set(kinds) <= set(PRUNABLE):
        raise ValueError(f"prune must list some of {', '.join(PRUNABLE)}, not {prune!r}")
    return tuple(kinds)


class Selection(NamedTuple):
    posterior: Posterior
    score: Score
    trials: list[Trial]


def select(
    start: Posterior,
    x: Tensor,
    y: Tensor,
    *,
    search: str = "paper",
    prune: Collection[str] = ("inputs", "hidden"),
    seed: int = 0,
) -> Selection:
    """Fit by SVI from `start`, such as `guide.posterior()`, and choose the structure.

    `start` and Pyro's store are left as they were. `Guide.starting_at(selection.posterior)`
    gives a guide for the chosen network, `selection.posterior.model`.
    """
    procedure, rng = as_search(search), np.random.default_rng(seed)
    bench = Bench(
        as_rows(x, y),
        rng,
        as_prunable(prune),
        node_credit=procedure.node_credit(start.model.prior),
        skip=start.structure.skip,
    )
    with isolated():
        fit = procedure.run(bench, start, 1.0, True)
        if procedure.adapts and "inputs" in bench.prune:
            fit = stakes(bench, fit, settle=True)[0]
    return Selection(fit.posterior, fit.score, bench.trials)
