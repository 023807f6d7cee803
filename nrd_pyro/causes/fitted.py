"""A fitted network of causes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.causes.layout import Matrices
from nrd_pyro.causes.model import CausesNetwork
from nrd_pyro.core.score import Score
from nrd_pyro.nrd.diagonal import Diagonal
from nrd_pyro.search.trials import Move
from nrd_pyro.tables.items import Items

STOPPED = "The search was stopped early."


@dataclass(frozen=True, eq=False)
class Causes:
    """`root` is of the weights' joint covariance, where that was affordable.

    `shares` is how often each cause is on, and `log_likelihood` is the training rows' mean.
    """

    items: Items
    model: CausesNetwork
    posterior: Diagonal
    root: Tensor | None
    score: Score
    moves: tuple[Move, ...]
    rows: int
    shares: tuple[float, ...]
    log_likelihood: float
    exact: bool
    notes: tuple[str, ...]

    @cached_property
    def matrices(self) -> Matrices:
        return self.model.layout.split(self.posterior.mean)

    @cached_property
    def sd(self) -> Matrices:
        return self.model.layout.split(
            self.posterior.log_sd.exp() if self.root is None else self.root.norm(dim=1)
        )

    @property
    def names(self) -> list[str]:
        return [f"cause {number}" for number in range(1, len(self.shares) + 1)]

    def draws(self, count: int, rng: np.random.Generator) -> Tensor:
        normal = torch.from_numpy(rng.standard_normal((count, len(self.posterior.mean))))
        return self.posterior.mean + (
            normal * self.posterior.log_sd.exp() if self.root is None else normal @ self.root.T
        )

    @property
    def stopped_early(self) -> bool:
        return STOPPED in self.notes
