"""Classes in an order, such as ratings."""

import math
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.values import MOST_LOG, Latents, Parameter, Wording, elementwise


@dataclass(frozen=True)
class Ordinal(Likelihood):
    """Ordered logistic: one output, and cut points that are centred on zero.

    `ranks` gives each class's place in the order, so `Ordinal((0, 1, 2))` has three classes.
    """

    ranks: tuple[int, ...] = (0, 1, 2)

    def outputs(self, count: int) -> int:
        return 1

    def encode(self, values: Tensor, count: int) -> Tensor:
        return values.new_tensor(self.ranks)[values.long()]

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        return {"cut_gaps": Parameter(1.5, HyperPrior(1.0, 0.2), len(self.ranks) - 2)}

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        cuts = torch.nn.functional.pad(latents["cut_gaps"].cumsum(-1), (1, 0))
        above = output.clamp(-MOST_LOG, MOST_LOG) - cuts + cuts[..., -1:] / 2
        # σ(a) − σ(b) = σ(a)·σ(−b)·(1 − exp(b − a)), in which nothing cancels.
        pad = torch.nn.functional.pad
        log_sigmoid = torch.nn.functional.logsigmoid
        between = pad((-(-latents["cut_gaps"]).expm1()).log(), (1, 1))
        logits = pad(log_sigmoid(above), (1, 0)) + pad(log_sigmoid(-above), (0, 1)) + between
        return dist.Categorical(logits=logits.unsqueeze(-2)).to_event(1)

    def log_chances(self, output: Tensor, latents: Latents, count: int) -> Tensor:
        by_rank = elementwise(self.distribution(output, 0 * output, latents)).logits
        return by_rank[..., 0, list(self.ranks)]

    @property
    def wording(self) -> Wording:
        return Wording(ratio="odds")

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        cuts = np.zeros(len(theta) + 1)
        for at in range(len(theta)):
            cuts[at + 1] = cuts[at] + theta[at]
        for n in range(len(f)):
            rank = int(y[n, 0])
            centred = min(max(f[n, 0], -MOST_LOG), MOST_LOG) + cuts[-1] / 2
            below = math.exp(cuts[rank - 1] - centred) if rank > 0 else 0.0
            above = math.exp(centred - cuts[rank]) if rank < len(cuts) else 0.0
            gradient[n, 0] = below / (1 + below) - above / (1 + above)
            if len(value):
                value[n] += math.log((1 - below * above) / ((1 + below) * (1 + above)))
