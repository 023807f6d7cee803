"""Counts."""

import math

import numpy as np
import pyro.distributions as dist
from scipy import special
from torch import Tensor

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.core.lanes import exp
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.values import MOST_LOG, Latents, Parameter, Wording, by_scipy, elementwise


class Counts(Likelihood):
    """Negative binomial, of mean μ = exposure·exp(f) and variance μ + μ²/concentration.

    The prior on the concentration reaches far enough for the Poisson limit.
    """

    conditioned = True

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        return {"concentration": Parameter(5.0, HyperPrior(0.3, 1e-4), outputs)}

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        count = latents["concentration"]
        logits = output.clamp(-MOST_LOG, MOST_LOG) + (latents["given"] / count).log()
        return dist.NegativeBinomial(count, logits=logits).to_event(1)

    @property
    def wording(self) -> Wording:
        return Wording(links=("log",), ratio="rate")

    def cdf(self, targets: dist.TorchDistribution, y: Tensor) -> Tensor:
        each = elementwise(targets)
        return by_scipy(
            special.betainc,
            each.total_count,
            (y.floor() + 1).clamp(min=0),
            (-each.logits).sigmoid(),
        )

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        for k in range(f.shape[1]):
            count = theta[k]
            constant = math.lgamma(count)
            for n in range(len(f)):
                seen = float(y[n, k])
                odds = y[n, -1] * exp(min(max(f[n, k], -MOST_LOG), MOST_LOG)) / count
                gradient[n, k] = seen - (seen + count) * odds / (1 + odds)
                if len(value):
                    ways = math.lgamma(seen + count) - constant - math.lgamma(seen + 1)
                    value[n] += ways + seen * math.log(odds) - (seen + count) * math.log1p(odds)
