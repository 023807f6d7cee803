"""Shares from 0 to 1."""

import math
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from nrd_pyro.core.priors import HyperPrior
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.digamma import digamma
from nrd_pyro.likelihoods.inflated import NEVER, Inflated
from nrd_pyro.likelihoods.values import MOST_LOG, Latents, Parameter, by_scipy, elementwise

_ODDS = Parameter(0.1, HyperPrior(0.3, 0.1))


@dataclass(frozen=True)
class Proportion(Likelihood):
    """A Beta of mean σ(f). With `ends`, exactly 0 and 1 occur too, the more as f nears them."""

    ends: bool = False

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        own = {"concentration": Parameter(8.0, HyperPrior(0.5, 1e-3), outputs)}
        odds = _ODDS._replace(size=outputs)
        return own | {"odds_of_zero": odds, "odds_of_one": odds} if self.ends else own

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        logit, size = output.clamp(-MOST_LOG, MOST_LOG), latents["concentration"]
        inner = dist.Beta(size * logit.sigmoid(), size * (-logit).sigmoid())
        zero = one = torch.full_like(logit, NEVER)
        if self.ends:
            zero, one = latents["odds_of_zero"].log() - logit, latents["odds_of_one"].log() + logit
        return Inflated(inner, zero, one).to_event(1)

    def is_density(self, y: Tensor, given: Tensor) -> Tensor:
        return (y > 0) & (y < 1)

    def cdf(self, found: dist.TorchDistribution, y: Tensor) -> Tensor:
        own = elementwise(found)
        shapes = own.inner.concentration1, own.inner.concentration0
        return own.cdf_from(by_scipy(special.betainc, *shapes, y.clamp(0, 1)), y)

    def links(self) -> tuple[str, ...]:
        return () if self.ends else ("logit",)

    def ratio(self) -> str:
        return "odds"

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        outputs = f.shape[1]
        for k in range(outputs):
            size, ends = theta[k], len(theta) > outputs
            for n in range(len(f)):
                seen, odds = float(y[n, k]), math.exp(min(max(float(f[n, k]), -MOST_LOG), MOST_LOG))
                zero = theta[outputs + k] / odds if ends else 0.0
                one = theta[2 * outputs + k] * odds if ends else 0.0
                if seen == 0:
                    slope, log = -1 / (1 + zero), math.log(zero / (1 + zero))
                elif seen == 1:
                    slope, log = (
                        zero / (1 + zero) + 1 / (1 + one),
                        math.log(one / (1 + one) / (1 + zero)),
                    )
                else:
                    a, b = size * odds / (1 + odds), size / (1 + odds)
                    pull = math.log(seen / (1 - seen)) - digamma(a) + digamma(b)
                    slope, log = zero / (1 + zero) - one / (1 + one) + pull * a * b / size, 0.0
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
