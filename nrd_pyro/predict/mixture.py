"""Predictive distributions, in the user's units: mixtures with a part for each draw.

Results are targets × rows, or parts × targets × rows. For classes, read classes for targets.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.quadrature import gauss_hermite
from nrd_pyro.likelihoods.values import Latents
from nrd_pyro.predict import kernels
from nrd_pyro.tables.targets import Targets

# Below this, Student's variance is infinite or too fickle to report.
LEAST_FREEDOM = 3.0
_LEAST_CHANCE = 1e-15
_POINTS = 7


def noise_points(freedom: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Quadrature points of Student noise along a last axis, and their weights."""
    places, weights = (part.numpy() for part in gauss_hermite(_POINTS))
    return special.stdtrit(np.clip(freedom, LEAST_FREEDOM, 1e12), special.ndtr(places)), weights


@dataclass(frozen=True)
class Mixture(ABC):
    targets: Targets
    share: np.ndarray

    @abstractmethod
    def means(self) -> np.ndarray:
        """Each part's expected target, or probability of each class."""

    @abstractmethod
    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        """Of each cell, for targets given as rows × targets."""

    @abstractmethod
    def draws(self, rng: np.random.Generator) -> np.ndarray:
        """New targets from each part."""

    def average(self, by_part: np.ndarray) -> np.ndarray:
        return np.einsum("s,s...->...", self.share, by_part)

    def mean(self) -> np.ndarray:
        return self.average(self.means())

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return special.logsumexp(self.log_likelihoods(values).sum(1), 0, self.share[:, None])


@dataclass(frozen=True)
class ClassMixture(Mixture):
    log_chances: np.ndarray

    def means(self) -> np.ndarray:
        return np.exp(self.log_chances)

    def mean(self) -> np.ndarray:
        chances = super().mean().clip(min=_LEAST_CHANCE)
        return chances / chances.sum(0)

    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        of_observed = self.log_chances[:, values[:, 0].astype(int), np.arange(len(values))]
        return of_observed[:, None].clip(min=np.log(_LEAST_CHANCE))

    def draws(self, rng: np.random.Generator) -> np.ndarray:
        return (self.log_chances + rng.gumbel(size=self.log_chances.shape)).argmax(1, keepdims=True)


class NumberMixture(Mixture):
    @abstractmethod
    def moments(self, with_noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation."""

    @abstractmethod
    def cdfs(self, values: np.ndarray) -> np.ndarray:
        """Each part's chance of a target up to these values, given as rows × targets."""

    @abstractmethod
    def quantile(self, level: float) -> np.ndarray: ...

    @abstractmethod
    def noise_scale(self) -> np.ndarray: ...

    @abstractmethod
    def is_limited(self) -> np.ndarray:
        """For each row, whether a limit on the outputs holds any part back."""

    @abstractmethod
    def trend_gap(self, held: np.ndarray, free: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """From one output under its limits to another without. Each is these rows × outputs."""

    @abstractmethod
    def possible(self, values: np.ndarray) -> np.ndarray:
        """The nearest values that the target can take."""


@dataclass(frozen=True)
class RealMixture(NumberMixture):
    """Parts are Student-t in standard units, with squared scale `function` + `noise`.

    `freedom` is parts × targets × 1, and is infinite for a Gaussian.
    """

    centre: np.ndarray
    function: np.ndarray
    noise: np.ndarray
    freedom: np.ndarray

    @cached_property
    def width(self) -> np.ndarray:
        return np.broadcast_to(np.sqrt(self.function + self.noise), self.centre.shape)

    def mixed_with(self, other: "RealMixture", share: float) -> "RealMixture":
        """One mixture, in which this one's parts have that `share`."""

        def joined(name: str, rows: int) -> np.ndarray:
            shapes = ((*each.centre.shape[:2], rows) for each in (self, other))
            pairs = zip((self, other), shapes, strict=True)
            return np.concatenate(
                [np.broadcast_to(getattr(each, name), shape) for each, shape in pairs]
            )

        rows = self.centre.shape[2]
        return RealMixture(
            self.targets,
            np.append(share * self.share, (1 - share) * other.share),
            joined("centre", rows),
            joined("function", rows),
            joined("noise", rows),
            joined("freedom", 1),
        )

    def _part_moments(self, with_noise: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each part's mean and sd, in a unit for each target that keeps squares finite."""
        means, variances = np.empty((2, *self.centre.shape))
        units = np.array(
            [[scale.bend.far if scale.bend else scale.spread] for scale in self.targets.scales]
        )
        freedom = self.freedom.clip(min=LEAST_FREEDOM)
        for k, scale in enumerate(self.targets.scales):
            centre = self.centre[:, k]
            if not scale.bend:
                noise = self.noise[:, k] / (1 - 2 / freedom[:, k]) if with_noise else 0.0
                means[:, k], variances[:, k] = scale.inverse(centre), self.function[:, k] + noise
                continue
            points, weights = noise_points(freedom[:, k] if with_noise else np.full((1, 1), np.inf))
            width = self.width[:, k] if with_noise else np.sqrt(self.function[:, k])
            ends = self.targets.reach(k)
            middle = scale.inverse(centre)
            first = 0.0
            second = 0.0
            for point, weight in zip(points.T, weights, strict=True):
                value = scale.inverse(centre + width * point[:, None]).clip(*ends)
                offset = (value - middle) / units[k]
                first = first + weight * offset
                second = second + weight * offset * offset
            means[:, k], variances[:, k] = middle + units[k] * first, second - first**2
        return means, variances.clip(min=0), units

    def means(self) -> np.ndarray:
        return self.targets.bounded(self._part_moments(True)[0])

    def mean(self) -> np.ndarray:
        return self.moments()[0]

    def moments(self, with_noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        means, variances, units = self._part_moments(with_noise)
        mean = self.average(means)
        variance = self.average(variances + ((means - mean) / units) ** 2)
        return self.targets.bounded(mean), units * np.sqrt(variance)

    def _standard(self, values: np.ndarray) -> np.ndarray:
        return (self.targets.forward(values).T - self.centre) / self.width

    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        z = self._standard(values)
        freedom = self.freedom.clip(max=1e12)
        unit = stats.t.logpdf(0, self.freedom) - (freedom + 1) / 2 * np.log1p(z * z / freedom)
        return unit - np.log(self.width) + self.targets.log_slopes(values).T

    def cdfs(self, values: np.ndarray) -> np.ndarray:
        return special.stdtr(self.freedom, self._standard(values))

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        return [kernels.tail_tables(freedom) for freedom in self.freedom[:, :, 0].T]

    def quantile(self, level: float) -> np.ndarray:
        by_target = []
        for k, tables in enumerate(self._tables):
            centre, width = (np.array(p[:, k].T, order="C") for p in (self.centre, self.width))
            noise_quantile = stats.t.ppf(level, self.freedom[:, k, 0])
            by_target.append(
                kernels.quantiles(centre, width, self.share, tables, noise_quantile, level)
            )
        return self.targets.to_user(np.array(by_target))

    def draws(self, rng: np.random.Generator) -> np.ndarray:
        unit = rng.standard_t(self.freedom.clip(max=1e12), self.centre.shape)
        return self.targets.to_user(self.centre + self.width * unit)

    def noise_scale(self) -> np.ndarray:
        ends = (self.targets.to_user(self.centre + side * np.sqrt(self.noise)) for side in (1, -1))
        return self.average(np.subtract(*ends)) / 2

    def is_limited(self) -> np.ndarray:
        low, high = np.array([scale.limits() for scale in self.targets.scales]).T[:, :, None]
        return np.asarray(((self.centre <= low) | (self.centre >= high)).any((0, 1)))

    def trend_gap(self, held: np.ndarray, free: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.targets.trend_gap(held, free).T

    def possible(self, values: np.ndarray) -> np.ndarray:
        return self.targets.bounded(values)


def real_mixture(
    targets: Targets,
    share: np.ndarray,
    centre: Tensor,
    function: Tensor,
    noise: Tensor,
    freedom: Tensor,
    in_range: bool,
) -> RealMixture:
    """From tensors of parts × rows × targets. An exponential magnifies errors, so they are held."""
    most = np.array([[scale.most_variance] for scale in targets.scales])
    limits = np.array([scale.limits() for scale in targets.scales]).T[:, :, None]
    centres, functions, noises, freedoms = (
        p.mT.numpy() for p in (centre, function, noise, freedom)
    )
    return RealMixture(
        targets,
        share,
        centres.clip(*limits) if in_range else centres,
        functions.clip(max=most),
        noises.clip(max=most),
        np.broadcast_to(freedoms, (*centres.shape[:2], 1)),
    )


def class_mixture(
    targets: Targets, share: np.ndarray, likelihood: Likelihood, output: Tensor, latents: Latents
) -> ClassMixture:
    with torch.no_grad():
        log_chances = likelihood.log_chances(output, latents, targets.count)
    return ClassMixture(targets, share, log_chances.mT.numpy())
