"""Likelihoods for classes: a quadratic bound where one is needed, and quadrature elsewhere."""

from functools import cache

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.quasirandom import SobolEngine

from nrd_pyro.model.likelihood import Belief, Likelihood, Noise, Terms


@cache
def normal_quadrature(points: int) -> tuple[Tensor, Tensor]:
    """Gauss-Hermite points and weights for a standard normal."""
    places, weights = np.polynomial.hermite_e.hermegauss(points)
    return torch.from_numpy(places), torch.from_numpy(weights / weights.sum())


@cache
def _normal_points(classes: int, pairs: int) -> Tensor:
    """Fixed points, mirrored and whitened so that their first three moments are exact."""
    uniform = SobolEngine(classes, scramble=True, seed=0).draw(pairs, dtype=torch.float64)
    points = torch.special.ndtri(uniform)
    root = torch.linalg.cholesky(points.T @ points / pairs)
    points = torch.linalg.solve_triangular(root, points.T, upper=False).T
    return torch.cat([points, -points])[:, :, None]


class Classes(Likelihood):
    def probabilities(self, belief: Belief) -> Tensor:
        """Classes × rows, averaged over the belief."""
        raise NotImplementedError


class Bernoulli(Classes):
    """Two classes from one output, with y in {0, 1}. The bound is Jaakkola and Jordan's."""

    def distribution(
        self, output: Tensor, spread: Tensor, latents: dict[str, Tensor]
    ) -> dist.TorchDistribution:
        return dist.Bernoulli(logits=output).to_event(1)

    def _logits(self, belief: Belief, points: int) -> tuple[Tensor, Tensor]:
        places, weights = (part.to(belief.mean) for part in normal_quadrature(points))
        sd = (belief.variance + 1e-30).sqrt()
        return belief.mean[..., None] + sd[..., None] * places, weights

    def terms(self, y: Tensor, belief: Belief, noise: Noise, bound: bool) -> Terms:
        mean = belief.mean
        if bound:
            touch = (mean * mean + belief.variance + 1e-30).sqrt()
            tau = (touch / 2).tanh() / (2 * touch)
            return Terms((y - 0.5) * mean - softplus(-touch) - touch / 2, y - 0.5 - tau * mean, tau)
        logits, weights = self._logits(belief, 20)
        chance = logits.sigmoid()
        value = y * mean - softplus(logits) @ weights
        return Terms(value, y - chance @ weights, (chance * (1 - chance)) @ weights)

    def probabilities(self, belief: Belief) -> Tensor:
        logits, weights = self._logits(belief, 40)
        return torch.cat([(-logits).sigmoid() @ weights, logits.sigmoid() @ weights])


class Categorical(Classes):
    """One output for each class, with y one-hot. The bound is Böhning's.

    The estimate treats a row's outputs as independent Gaussians.
    """

    def distribution(
        self, output: Tensor, spread: Tensor, latents: dict[str, Tensor]
    ) -> dist.TorchDistribution:
        return dist.OneHotCategorical(logits=output)

    def _log_chances(self, belief: Belief, pairs: int) -> Tensor:
        classes = len(belief.mean)
        points = _normal_points(classes, max(pairs, 2 * classes)).to(belief.mean)
        return torch.addcmul(belief.mean, (belief.variance + 1e-30).sqrt(), points).log_softmax(1)

    def terms(self, y: Tensor, belief: Belief, noise: Noise, bound: bool) -> Terms:
        if bound:
            log_chance = belief.mean.log_softmax(0)
            value = y * log_chance - belief.variance / 4
            return Terms(value, y - log_chance.exp(), torch.full_like(y, 0.5))
        log_chance = self._log_chances(belief, 16)
        chance = log_chance.clamp(min=-100.0).exp()
        # Two rival outputs share one boundary. Twice the diagonal gives their difference its true
        # variance, and bounds the softmax's curvature, so that steps do not overshoot.
        tau = 2 * (chance * (1 - chance)).mean(0)
        return Terms(y * log_chance.mean(0), y - chance.mean(0), tau)

    def probabilities(self, belief: Belief) -> Tensor:
        return self._log_chances(belief, 64).exp().mean(0)
