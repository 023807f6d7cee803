"""How a model of format 1 predicts: a committee of variational networks, with added doubt."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from nrd_pyro.likelihoods.values import Marginals
from nrd_pyro.predict.mixture import ClassMixture, Mixture, RealMixture
from nrd_pyro.tabular.prediction.posteriors import Variational
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.variational.posterior import Posterior

_DOUBT_GAIN = 1.5
_MOST_DOUBT = 1.5
_GAUSSIAN_FREEDOM = 1e6
_LEAST_FREEDOM = 3.0


class _Parts(RealMixture):
    """Its moments took each part for a Gaussian of the same variance."""

    def moments(self, with_noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        noise = self.noise / (1 - 2 / self.freedom.clip(min=_LEAST_FREEDOM))
        sd = np.sqrt(self.function + noise if with_noise else self.function)
        points, weights = np.polynomial.hermite_e.hermegauss(9)
        values = self.targets.to_user(self.centre + np.multiply.outer(points, sd))
        weights = weights[:, None, None, None] / weights.sum() / len(self.centre)
        mean = (weights * values).sum((0, 1))
        unit = np.array([[s.bend.far if s.bend else s.spread] for s in self.targets.scales])
        return mean, unit * np.sqrt((weights * ((values - mean) / unit) ** 2).sum((0, 1)))


@dataclass(frozen=True)
class Committee(Predictor):
    """`network` is the first of the `members`."""

    members: tuple[Posterior, ...] = ()

    @property
    def inputs(self) -> list[int]:
        return sorted({id for m in self.members for id in m.structure.inputs + m.structure.spread})

    def alone(self, posterior: Posterior) -> Self:
        return replace(super().alone(posterior), members=(posterior,))

    def _overshoot(self, mean: torch.Tensor) -> torch.Tensor:
        if self.extrapolate or self.targets.classes:
            return mean.new_zeros(1, 1)
        low, high = mean.new_tensor([scale.limits() for scale in self.targets.scales]).T[:, :, None]
        return mean - mean.clamp(low, high)

    def _marginals(self, codes: np.ndarray) -> list[Marginals]:
        x = self.encoded(codes)
        doubt = np.zeros(len(codes))
        each_marginals = []
        if near := self.neighbourhood:
            past = near.distances(self.encoder.encode(codes).T).min(1) - near.radius
            doubt = (_DOUBT_GAIN * past).clip(0, _MOST_DOUBT)
        for member in self.members:
            marginals = Variational(member).marginals(x)
            over = self._overshoot(marginals.mean)
            variance = marginals.variance + torch.from_numpy(doubt**2) + over * over
            each_marginals.append(marginals._replace(mean=marginals.mean - over, variance=variance))
        return each_marginals

    def mixture(self, codes: np.ndarray, given: np.ndarray | None = None) -> Mixture:
        pairs = list(zip(self.members, self._marginals(codes), strict=True))
        if self.targets.classes:
            voters = pairs[1:] or pairs
            chances = torch.stack(
                [
                    member.model.likelihood.expectations.probabilities(marginals)  # type: ignore[attr-defined]
                    for member, marginals in voters
                ]
            )
            share = np.full(len(voters), 1 / len(voters))
            return ClassMixture(self.targets, share, chances.clamp(min=1e-300).log().numpy())
        means = np.stack([marginals.mean.numpy() for _, marginals in pairs])
        noises = [
            m.model.likelihood.expectations.noise_variance(b, m.noise).expand_as(b.mean)
            for m, b in pairs
        ]
        heavy = any("freedom" in member.noise for member in self.members)
        gaussian = torch.full((means.shape[1],), _GAUSSIAN_FREEDOM if heavy else np.inf).double()
        most = np.array([[scale.most_variance] for scale in self.targets.scales])
        return _Parts(
            self.targets,
            np.full(len(pairs), 1 / len(pairs)),
            (means + means.mean(0)) / 2,
            np.stack([marginals.variance.numpy() for _, marginals in pairs]).clip(max=most),
            torch.stack(noises).numpy().clip(max=most),
            torch.stack([m.noise.get("freedom", gaussian) for m in self.members])[
                :, :, None
            ].numpy(),
        )
