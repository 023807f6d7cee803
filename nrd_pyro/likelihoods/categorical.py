"""Three or more classes."""

import math
from typing import ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from nrd_pyro.core.lanes import exp
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.expectations import Expectations
from nrd_pyro.likelihoods.quadrature import mirrored_points
from nrd_pyro.likelihoods.values import Latents, Marginals, Noise, Terms, Wording


class CategoricalForms(Expectations):
    """The bound is Böhning's. The estimate treats a row's outputs as independent Gaussians."""

    is_bound = True

    def _log_chances(self, marginals: Marginals, pairs: int) -> Tensor:
        points = mirrored_points(len(marginals.mean), pairs)[:, :, None].to(marginals.mean)
        return torch.addcmul(
            marginals.mean, (marginals.variance + 1e-30).sqrt(), points
        ).log_softmax(1)

    def terms(self, y: Tensor, marginals: Marginals, noise: Noise, bound: bool) -> Terms:
        if bound:
            log_chance = marginals.mean.log_softmax(0)
            value = y * log_chance - marginals.variance / 4
            return Terms(value, y - log_chance.exp(), torch.full_like(y, 0.5))
        log_chance = self._log_chances(marginals, 16)
        chance = log_chance.clamp(min=-100.0).exp()
        # Two rival outputs share one boundary. Twice the diagonal gives their difference its true
        # variance, and bounds the softmax's curvature, so that steps do not overshoot.
        tau = 2 * (chance * (1 - chance)).mean(0)
        return Terms(y * log_chance.mean(0), y - chance.mean(0), tau)

    def probabilities(self, marginals: Marginals) -> Tensor:
        return self._log_chances(marginals, 64).exp().mean(0)


class Categorical(Likelihood):
    """One output for each class, with y one-hot."""

    closed_forms: ClassVar[type[Expectations]] = CategoricalForms

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        return dist.OneHotCategorical(logits=output)

    @property
    def wording(self) -> Wording:
        return Wording(ratio="odds")

    def encode(self, values: Tensor, count: int) -> Tensor:
        return one_hot(values[..., 0].long(), count).to(values)

    def log_chances(self, output: Tensor, latents: Latents, count: int) -> Tensor:
        return output.log_softmax(-1)

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        top = f[:, 0].copy()
        total = np.zeros(len(f), np.float32)
        for k in range(f.shape[1]):
            for n in range(len(f)):
                top[n] = max(top[n], f[n, k])
        for k in range(f.shape[1]):
            for n in range(len(f)):
                gradient[n, k] = exp(f[n, k] - top[n])
                total[n] += gradient[n, k]
        for k in range(f.shape[1]):
            for n in range(len(f)):
                gradient[n, k] = y[n, k] - gradient[n, k] / total[n]
            for n in range(len(value)):
                value[n] += y[n, k] * (f[n, k] - top[n] - math.log(total[n]))
