"""Amounts that cannot be negative."""

import math
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.inflated import NEVER, Inflated
from nrd_pyro.likelihoods.values import MOST_LOG, Latents, Parameter, Wording, by_scipy, elementwise


@dataclass(frozen=True)
class Positive(Likelihood):
    """A Gamma of mean exp(f). With `zeros`, a second output is the log odds of not being zero."""

    zeros: bool = False

    def outputs(self, count: int) -> int:
        return 2 * count if self.zeros else count

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        return {
            "concentration": Parameter(2.0, HyperPrior(0.5, 1e-3), outputs // self.outputs(1) or 1)
        }

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        size = latents["concentration"]
        output = output.clamp(-MOST_LOG, MOST_LOG)
        log_mean, present = (
            output.chunk(2, -1) if self.zeros else (output, torch.full_like(output, -NEVER))
        )
        return Inflated(dist.Gamma(size, size / log_mean.exp()), -present).to_event(1)

    @property
    def wording(self) -> Wording:
        return Wording(links=("log", "logit") if self.zeros else ("log",), ratio="mean")

    def is_density(self, y: Tensor, given: Tensor) -> Tensor:
        return y > 0

    def cdf(self, targets: dist.TorchDistribution, y: Tensor) -> Tensor:
        each = elementwise(targets)
        return each.cdf_from(
            by_scipy(special.gammainc, each.inner.concentration, each.inner.rate * y.clamp(min=0)),
            y,
        )

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        targets = y.shape[1]
        for k in range(targets):
            size = theta[k]
            constant = size * math.log(size) - math.lgamma(size)
            for n in range(len(f)):
                seen = y[n, k]
                log_mean = min(max(f[n, k], -MOST_LOG), MOST_LOG)
                relative = seen * math.exp(-log_mean)
                gradient[n, k] = size * (relative - 1) if seen > 0 else 0.0
                if len(value) and seen > 0:
                    value[n] += (
                        constant + (size - 1) * math.log(seen) - size * (log_mean + relative)
                    )
                if f.shape[1] > targets:
                    side = 1.0 if seen > 0 else -1.0
                    against = math.exp(-side * min(max(f[n, targets + k], -MOST_LOG), MOST_LOG))
                    gradient[n, targets + k] = side * against / (1 + against)
                    if len(value):
                        value[n] -= math.log1p(against)
