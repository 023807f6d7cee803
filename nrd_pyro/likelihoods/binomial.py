"""Successes out of a number of trials."""

import math
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.digamma import digamma
from nrd_pyro.likelihoods.values import MOST_LOG, Latents, Parameter, Wording, elementwise

# Past this many trials, the cdf comes from draws and not from a sum.
_MOST_SUMMED = 300


@dataclass(frozen=True)
class Binomial(Likelihood):
    """Beta-binomial, with a mean chance of σ(f). A large concentration is the plain binomial.

    With rare successes or many trials that takes more, so `reach` scales the concentration's prior.
    A fit starts with f at `first_output`, since far from the truth the likelihood is nearly flat.
    """

    reach: float = 1.0
    first_output: float = 0.0

    conditioned = True

    @property
    def name(self) -> str:
        return "proportion"

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        return {
            "concentration": Parameter(
                30.0 * self.reach, HyperPrior(0.5, 5e-4 / self.reach), outputs
            )
        }

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        logit = output.clamp(-MOST_LOG, MOST_LOG)
        size = latents["concentration"]
        shapes = size * logit.sigmoid(), size * (-logit).sigmoid()
        return dist.BetaBinomial(*shapes, latents["given"], validate_args=False).to_event(1)

    @property
    def wording(self) -> Wording:
        return Wording(links=("logit",), ratio="odds")

    def cdf(self, targets: dist.TorchDistribution, y: Tensor) -> Tensor:
        each = elementwise(targets)
        if each.total_count.max() > _MOST_SUMMED:
            raise NotImplementedError
        top = torch.minimum(y, each.total_count)
        total = torch.zeros_like(each.total_count)
        for count in range(int(top.max()) + 1):
            total += each.log_prob(each.total_count.clamp(max=count)).exp() * (count <= top)
        return total

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        for k in range(f.shape[1]):
            size = theta[k]
            for n in range(len(f)):
                hits = float(y[n, k])
                trials = float(y[n, -1])
                odds = math.exp(min(max(float(f[n, k]), -MOST_LOG), MOST_LOG))
                misses = trials - hits
                a = size * odds / (1 + odds)
                b = size / (1 + odds)
                pull = digamma(a + hits) - digamma(a) - digamma(b + misses) + digamma(b)
                gradient[n, k] = pull * a * b / size
                if len(value):
                    value[n] += (
                        math.lgamma(trials + 1) - math.lgamma(hits + 1) - math.lgamma(misses + 1)
                    )
                    value[n] += math.lgamma(a + hits) - math.lgamma(a) + math.lgamma(b + misses)
                    value[n] += math.lgamma(size) - math.lgamma(b) - math.lgamma(size + trials)
