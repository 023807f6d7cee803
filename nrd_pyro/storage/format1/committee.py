"""How a model of format 1 predicts: a committee of variational networks, with added uncertainty."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.core.arrays import Array
from nrd_pyro.likelihoods import Categorical, Gaussian
from nrd_pyro.likelihoods.values import Marginals
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.predict.component import Component
from nrd_pyro.predict.general import mixture_of
from nrd_pyro.predict.mixture import Mixture, Moments, Skew
from nrd_pyro.predict.networks import Variational
from nrd_pyro.predict.parts import Parts
from nrd_pyro.predict.real import GAUSSIAN_FREEDOM, LEAST_FREEDOM, RealMixture
from nrd_pyro.storage.capped import Capped, output_limits

_DOUBT_GAIN = 1.5
_MOST_UNCERTAINTY = 1.5
_FREEDOM_BESIDE_STUDENT = 1e6
_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


class _Members(RealMixture):
    """Its moments took each part for a Gaussian of the same variance."""

    def part_moments(self, with_noise: bool) -> Moments:
        freedom = torch.tensor(self.freedom.clip(min=LEAST_FREEDOM))[:, None]
        sd = (self.parts.variance + with_noise * self.noise / (1 - 2 / freedom)).sqrt()
        standard = self.parts.output + torch.tensor(_POINTS)[:, None, None, None] * sd
        values = torch.tensor(self.targets.to_user(standard.mT.numpy())).mT
        weights = torch.tensor(_WEIGHTS / _WEIGHTS.sum())[:, None, None, None]
        mean = (weights * values).sum(0)
        return Moments(mean, (weights * ((values - mean) / self.units) ** 2).sum(0))


@dataclass(frozen=True)
class Committee(Capped):
    """`network` is the first of the `members`."""

    members: tuple[Posterior, ...] = ()

    @property
    def inputs(self) -> list[int]:
        return sorted({id for m in self.members for id in m.structure.inputs + m.structure.spread})

    def alone(self, component: Component, skew: Skew | None = None) -> Self:
        assert isinstance(component, Variational)
        return replace(super().alone(component, skew), members=(component.posterior,))

    def _overshoot(self, mean: Tensor) -> Tensor:
        if self.extrapolate or self.targets.classes:
            return mean.new_zeros(1, 1)
        low, high = mean.new_tensor(list(map(output_limits, self.targets.scales))).T[:, :, None]
        return mean - mean.clamp(low, high)

    def _marginals(self, x: np.ndarray) -> list[Marginals]:
        uncertainty = np.zeros(len(x))
        each_marginals = []
        if near := self.neighbourhood:
            uncertainty = (_DOUBT_GAIN * (near.distances(x).min(1) - near.radius)).clip(
                0, _MOST_UNCERTAINTY
            )
        for member in self.members:
            marginals = Variational(member).marginals(self.held(x))
            over = self._overshoot(marginals.mean)
            variance = marginals.variance + torch.from_numpy(uncertainty**2) + over * over
            each_marginals.append(marginals._replace(mean=marginals.mean - over, variance=variance))
        return each_marginals

    def _voted(self, pairs: list[tuple[Posterior, Marginals]]) -> Mixture:
        chances = [
            member.model.likelihood.expectations.probabilities(marginals)  # type: ignore[attr-defined]
            for member, marginals in pairs[1:] or pairs
        ]
        logits = torch.stack(chances).clamp(min=1e-300).log().mT
        return mixture_of(self.targets, Categorical(), Parts.of_draws(logits, {}))

    def mixture_at(self, x: Array, given: Array | None = None) -> Mixture:
        pairs = list(zip(self.members, self._marginals(np.asarray(x)), strict=True))
        if self.targets.classes:
            return self._voted(pairs)
        means = torch.stack([marginals.mean for _, marginals in pairs]).mT
        variances = torch.stack([marginals.variance for _, marginals in pairs]).mT
        noises = [
            m.model.likelihood.expectations.noise_variance(b, m.noise).expand_as(b.mean)
            for m, b in pairs
        ]
        heavy = any("freedom" in member.noise for member in self.members)
        gaussian = np.full(means.shape[-1], _FREEDOM_BESIDE_STUDENT if heavy else GAUSSIAN_FREEDOM)
        freedom = np.array([np.asarray(m.noise.get("freedom", gaussian)) for m in self.members])
        most = means.new_tensor([scale.half_range**2 for scale in self.targets.scales])
        constants = {"noise_precision": np.ones_like(freedom), "freedom": freedom}
        spread = -torch.stack(noises).mT.clamp(max=most).log()
        parts = Parts.of_draws((means + means.mean(0)) / 2, constants, spread)
        parts = parts._replace(variance=variances.clamp(max=most))
        return _Members(self.targets, Gaussian(), parts, torch.ones_like(means[0, :, :1]))
