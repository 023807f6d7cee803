"""Predictive distributions, in the user's units: mixtures with a part for each draw.

Arrays are targets × rows, or parts × targets × rows. For classes, read classes for targets.
Moments are first worked out as tensors of … × rows × targets, which an export can trace.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from torch import Tensor

from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.predict.parts import Parts
from nrd_pyro.tables.targets import Targets

_LEAST_CHANCE = 1e-15


class Skew(NamedTuple):
    """What keeps a mean a mean where the likelihood's noise is too even. Each is for a target.

    A `share` of the rows lie off the output by `shift`, give or take `sd`, in the output's units.
    """

    share: np.ndarray
    shift: np.ndarray
    sd: np.ndarray


class Moments(NamedTuple):
    """The variance is in squares of `Targets.units`, which keeps it finite."""

    mean: Tensor
    variance: Tensor


def by_target(values: Tensor) -> np.ndarray:
    return values.mT.numpy()


@dataclass(frozen=True)
class Mixture(ABC):
    """`given` is rows × 1: what the likelihood is told of each row, such as an exposure."""

    targets: Targets
    likelihood: Likelihood
    parts: Parts
    given: Tensor
    skew: Skew | None = None

    @abstractmethod
    def part_means(self) -> Tensor:
        """Each part's expected target, or probability of each class."""

    @abstractmethod
    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        """Of each cell, for targets given as rows × targets."""

    @abstractmethod
    def draws(self, rng: np.random.Generator) -> np.ndarray:
        """New targets from each part."""

    def expected(self) -> Tensor:
        return self.parts.average(self.part_means())

    @cached_property
    def share(self) -> np.ndarray:
        """Parts × rows."""
        return np.broadcast_to(self.parts.share.numpy(), self.parts.output.shape[:2])

    def average(self, by_part: np.ndarray) -> np.ndarray:
        return np.asarray((self.share[:, None] * by_part).sum(0))

    def means(self) -> np.ndarray:
        return by_target(self.part_means())

    def mean(self) -> np.ndarray:
        return by_target(self.expected())

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return special.logsumexp(self.log_likelihoods(values).sum(1), 0, self.share)


class ClassMixture(Mixture):
    @cached_property
    def log_chances(self) -> Tensor:
        parts = self.parts
        return self.likelihood.log_chances(parts.output, parts.latents, self.targets.count)

    def part_means(self) -> Tensor:
        return self.log_chances.exp()

    def expected(self) -> Tensor:
        chances = super().expected().clamp(min=_LEAST_CHANCE)
        return chances / chances.sum(-1, keepdim=True)

    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        of_observed = self.log_chances.numpy()[:, np.arange(len(values)), values[:, 0].astype(int)]
        return of_observed[:, None].clip(min=np.log(_LEAST_CHANCE))

    def draws(self, rng: np.random.Generator) -> np.ndarray:
        log_chances = by_target(self.log_chances)
        return (log_chances + rng.gumbel(size=log_chances.shape)).argmax(1, keepdims=True)


class NumberMixture(Mixture):
    @abstractmethod
    def part_moments(self, with_noise: bool) -> Moments: ...

    @abstractmethod
    def cdfs(self, values: np.ndarray) -> np.ndarray:
        """Each part's chance of a target up to these values, given as rows × targets."""

    @abstractmethod
    def quantile(self, level: float) -> np.ndarray: ...

    @abstractmethod
    def noise_scale(self) -> np.ndarray: ...

    @property
    def units(self) -> Tensor:
        return self.parts.output.new_tensor(self.targets.units)

    def pooled(self, each: Moments) -> Moments:
        """The law of total variance."""
        mean = self.parts.average(each.mean)
        between = ((each.mean - mean) / self.units) ** 2
        return Moments(mean, self.parts.average(each.variance + between))

    def mean_and_sd(self, with_noise: bool = True) -> tuple[Tensor, Tensor]:
        mean, variance = self.pooled(self.part_moments(with_noise))
        return mean, self.units * variance.sqrt()

    def moments(self, with_noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation."""
        mean, sd = self.mean_and_sd(with_noise)
        return by_target(mean), by_target(sd)

    def cdf(self, values: np.ndarray) -> np.ndarray:
        return self.average(self.cdfs(values))
