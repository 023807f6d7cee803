"""Shares from 0 to 1."""

import math
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.digamma import digamma
from nrd_pyro.likelihoods.inflated import NEVER, Inflated
from nrd_pyro.likelihoods.values import MOST_LOG, Latents, Parameter, Wording, by_scipy, elementwise

_ODDS = Parameter(0.1, HyperPrior(0.3, 0.1))


@dataclass(frozen=True)
class Proportion(Likelihood):
    """A Beta of mean σ(f). With `ends`, exactly 0 and 1 occur too, the more as f nears them."""

    ends: bool = False

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        of_beta = {"concentration": Parameter(8.0, HyperPrior(0.5, 1e-3), outputs)}
        odds = _ODDS._replace(size=outputs)
        return of_beta | {"odds_of_zero": odds, "odds_of_one": odds} if self.ends else of_beta

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        logit = output.clamp(-MOST_LOG, MOST_LOG)
        size = latents["concentration"]
        inner = dist.Beta(size * logit.sigmoid(), size * (-logit).sigmoid())
        zero = one = torch.full_like(logit, NEVER)
        if self.ends:
            zero = latents["odds_of_zero"].log() - logit
            one = latents["odds_of_one"].log() + logit
        return Inflated(inner, zero, one).to_event(1)

    @property
    def wording(self) -> Wording:
        return Wording(links=() if self.ends else ("logit",), ratio="odds")

    def is_density(self, y: Tensor, given: Tensor) -> Tensor:
        return (y > 0) & (y < 1)

    def cdf(self, targets: dist.TorchDistribution, y: Tensor) -> Tensor:
        each = elementwise(targets)
        shapes = each.inner.concentration1, each.inner.concentration0
        return each.cdf_from(by_scipy(special.betainc, *shapes, y.clamp(0, 1)), y)

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        outputs = f.shape[1]
        for k in range(outputs):
            size = theta[k]
            ends = len(theta) > outputs
            for n in range(len(f)):
                seen = float(y[n, k])
                odds = math.exp(min(max(float(f[n, k]), -MOST_LOG), MOST_LOG))
                zero = theta[outputs + k] / odds if ends else 0.0
                one = theta[2 * outputs + k] * odds if ends else 0.0
                if seen == 0:
                    slope = -1 / (1 + zero)
                    log = math.log(zero / (1 + zero))
                elif seen == 1:
                    slope = zero / (1 + zero) + 1 / (1 + one)
                    log = math.log(one / (1 + one) / (1 + zero))
                else:
                    a = size * odds / (1 + odds)
                    b = size / (1 + odds)
                    pull = math.log(seen / (1 - seen)) - digamma(a) + digamma(b)
                    slope = zero / (1 + zero) - one / (1 + one) + pull * a * b / size
                    log = 0.0
                    if len(value):
                        log = (
                            (a - 1) * math.log(seen)
                            + (b - 1) * math.log1p(-seen)
                            + math.lgamma(size)
                        )
                        log -= math.lgamma(a) + math.lgamma(b) + math.log((1 + zero) * (1 + one))
                gradient[n, k] = slope
                if len(value):
                    value[n] += log
