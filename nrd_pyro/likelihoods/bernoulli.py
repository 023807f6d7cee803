"""Two classes."""

import math
from typing import ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import softplus

from nrd_pyro.core.lanes import exp
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.expectations import Expectations
from nrd_pyro.likelihoods.quadrature import gauss_hermite
from nrd_pyro.likelihoods.values import Latents, Marginals, Noise, Terms, Wording


class BernoulliForms(Expectations):
    """The bound is Jaakkola and Jordan's, and the estimate is by quadrature."""

    is_bound = True

    def _logits(self, marginals: Marginals, points: int) -> tuple[Tensor, Tensor]:
        places, weights = (part.to(marginals.mean) for part in gauss_hermite(points))
        sd = (marginals.variance + 1e-30).sqrt()
        return marginals.mean[..., None] + sd[..., None] * places, weights

    def terms(self, y: Tensor, marginals: Marginals, noise: Noise, bound: bool) -> Terms:
        mean = marginals.mean
        if bound:
            touch = (mean * mean + marginals.variance + 1e-30).sqrt()
            tau = (touch / 2).tanh() / (2 * touch)
            return Terms((y - 0.5) * mean - softplus(-touch) - touch / 2, y - 0.5 - tau * mean, tau)
        logits, weights = self._logits(marginals, 20)
        chance = logits.sigmoid()
        value = y * mean - softplus(logits) @ weights
        return Terms(value, y - chance @ weights, (chance * (1 - chance)) @ weights)

    def probabilities(self, marginals: Marginals) -> Tensor:
        logits, weights = self._logits(marginals, 40)
        return torch.cat([(-logits).sigmoid() @ weights, logits.sigmoid() @ weights])


class Bernoulli(Likelihood):
    """Two classes from one output, with y in {0, 1}."""

    closed_forms: ClassVar[type[Expectations]] = BernoulliForms

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        return dist.Bernoulli(logits=output).to_event(1)

    @property
    def wording(self) -> Wording:
        return Wording(ratio="odds")

    def outputs(self, count: int) -> int:
        return 1

    def log_chances(self, output: Tensor, latents: Latents, count: int) -> Tensor:
        return torch.cat([0 * output, output], -1).log_softmax(-1)

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        for k in range(f.shape[1]):
            for n in range(len(f)):
                small = exp(-abs(f[n, k]))
                gradient[n, k] = y[n, k] - (1.0 if f[n, k] > 0 else small) / (1 + small)
                if len(value):
                    value[n] += y[n, k] * f[n, k] - max(f[n, k], 0.0) - math.log1p(small)
