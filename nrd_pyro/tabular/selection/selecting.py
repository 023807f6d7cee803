"""The search as one call, for Pyro users."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from torch import Tensor

from nrd_pyro.core.isolation import isolated
from nrd_pyro.core.score import Score
from nrd_pyro.search.procedures import as_procedure, as_prunable
from nrd_pyro.search.stakes import stakes
from nrd_pyro.search.trials import Search, Trial
from nrd_pyro.tabular.selection.space import TableSpace
from nrd_pyro.tabular.settings import EFFORTS
from nrd_pyro.tabular.variational.elbo import as_rows
from nrd_pyro.tabular.variational.fit import Fit
from nrd_pyro.tabular.variational.posterior import Posterior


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
    procedure = as_procedure(search)
    rows = as_rows(start.model, x, y)
    kinds = as_prunable(prune)
    space = TableSpace(
        rows, np.random.default_rng(seed), kinds, procedure.adapts, start.structure.skip
    )
    searcher = Search(space, kinds, procedure.schedule, budget=EFFORTS["thorough"].work(rows.size))
    with isolated():
        fit = procedure.run(searcher, Fit(start))
        if procedure.adapts and "inputs" in kinds:
            fit = stakes(searcher, fit, space.readmit, settle=True).fit
    return Selection(fit.posterior, fit.score, searcher.trials)
