"""The predictive distribution of a real target: the output plus Student or Gaussian noise."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from nrd_pyro.predict import kernels
from nrd_pyro.predict.mixture import Moments, NumberMixture, by_target

# Below this, Student's variance is infinite or too fickle to report.
LEAST_FREEDOM = 3.0
# Student noise of so many degrees of freedom is Gaussian.
GAUSSIAN_FREEDOM = 1e12
# Gauss-Hermite places and weights, for a mean on a log scale.
_PLACES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


class Branch(NamedTuple):
    """The usual rows, or those of the skew. `chance` is for each target.

    `noise` is the squared scale that a new row adds to the function's own variance.
    """

    chance: np.ndarray
    centre: Tensor
    noise: Tensor


class RealMixture(NumberMixture):
    """In standard units, each branch of each part is a Student-t."""

    @cached_property
    def noise(self) -> Tensor:
        """The squared scale of the likelihood's own noise."""
        shape = self.likelihood.location_scale(self.parts.spread, self.parts.latents)
        assert shape is not None
        scales = self.targets.scales
        if not any(scale.bend for scale in scales):
            return shape[0]
        # The log of the noise is linear in the inputs, so a rare, large input can send it anywhere.
        most = [scale.most_noise(self.parts.output[..., k]) for k, scale in enumerate(scales)]
        return torch.minimum(shape[0], torch.stack(most, -1))

    @cached_property
    def freedom(self) -> np.ndarray:
        """Parts × targets."""
        freedom = np.minimum(self.parts.constants.get("freedom", np.inf), GAUSSIAN_FREEDOM)
        return np.broadcast_to(freedom, (len(self.parts.output), self.targets.count))

    @cached_property
    def branches(self) -> list[Branch]:
        output = self.parts.output
        if self.skew is None:
            return [Branch(np.ones(self.targets.count), output, self.noise)]
        share, shift, sd = self.skew
        usual = Branch(1 - share, output, self.noise)
        skewed = Branch(
            share, output + output.new_tensor(shift), self.noise + output.new_tensor(sd**2)
        )
        return [branch for branch in (usual, skewed) if branch.chance.any()]

    def in_user_units(self, k: int, standard: Tensor) -> Tensor:
        return self.targets.scales[k].inverse(standard)

    def _target_moments(self, k: int, centre: Tensor, noise: Tensor | None) -> Moments:
        """Of one target, as parts × rows. Without `noise` they are the function's."""
        variance = self.parts.variance.expand(-1, -1, self.targets.count)[..., k]
        freedom = self.freedom[:, k, None].clip(min=LEAST_FREEDOM)
        if noise is None:
            noise = torch.zeros_like(variance)
            freedom = np.full((1, 1), GAUSSIAN_FREEDOM)
        middle = self.in_user_units(k, centre)
        if not self.targets.scales[k].bend:
            variance = variance + noise / centre.new_tensor(1 - 2 / freedom)
            return Moments(middle, variance.expand_as(middle))
        width = (variance + noise).sqrt()
        unit = self.targets.units[k]
        first = second = centre.new_zeros(())
        for place, weight in zip(_PLACES, (_WEIGHTS / _WEIGHTS.sum()).tolist(), strict=True):
            point = centre.new_tensor(special.stdtrit(freedom, special.ndtr(place)))
            offset = (self.in_user_units(k, centre + width * point) - middle) / unit
            first = first + weight * offset
            second = second + weight * offset * offset
        return Moments(middle + unit * first, (second - first**2).clamp(min=0))

    def _branch_moments(self, branch: Branch, with_noise: bool) -> Moments:
        each = [
            self._target_moments(
                k, branch.centre[..., k], branch.noise[..., k] if with_noise else None
            )
            for k in range(self.targets.count)
        ]
        return Moments._make(torch.stack(field, -1) for field in zip(*each, strict=True))

    def part_moments(self, with_noise: bool) -> Moments:
        each = [self._branch_moments(branch, with_noise) for branch in self.branches]
        if len(each) == 1:
            return each[0]
        usual, skewed = each
        chance = usual.mean.new_tensor(self.branches[1].chance)
        gap = skewed.mean - usual.mean
        variance = usual.variance + chance * (skewed.variance - usual.variance)
        if with_noise:
            variance = variance + chance * (1 - chance) * (gap / self.units) ** 2
        return Moments(usual.mean + chance * gap, variance)

    def part_means(self) -> Tensor:
        return self.part_moments(True).mean

    def _centre_and_width(self, branch: Branch) -> tuple[np.ndarray, np.ndarray]:
        width = (self.parts.variance + branch.noise).sqrt().expand_as(branch.centre)
        return by_target(branch.centre), by_target(width)

    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        standard = self.targets.forward(values).T
        freedom = self.freedom[..., None]
        at_zero = stats.t.logpdf(0, freedom)
        logs = []
        for branch in self.branches:
            centre, width = self._centre_and_width(branch)
            z = (standard - centre) / width
            with np.errstate(divide="ignore"):
                height = at_zero + np.log(branch.chance[:, None] / width)
            logs.append(height - (freedom + 1) / 2 * np.log1p(z * z / freedom))
        return np.asarray(np.logaddexp.reduce(logs) + self.targets.log_slopes(values).T)

    def cdfs(self, values: np.ndarray) -> np.ndarray:
        standard = self.targets.forward(values).T
        total = np.zeros(())
        for branch in self.branches:
            centre, width = self._centre_and_width(branch)
            below = special.stdtr(self.freedom[..., None], (standard - centre) / width)
            total = total + branch.chance[:, None] * below
        return total

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        count = len(self.branches)
        return [kernels.tail_tables(np.tile(freedom, count)) for freedom in self.freedom.T]

    def quantile(self, level: float) -> np.ndarray:
        shapes = [self._centre_and_width(branch) for branch in self.branches]
        centres, widths = map(np.concatenate, zip(*shapes, strict=True))
        solutions = []
        for k, tables in enumerate(self._tables):
            shares = np.concatenate([branch.chance[k] * self.share for branch in self.branches])
            by_row = (np.array(each.T, order="C") for each in (centres[:, k], widths[:, k], shares))
            of_noise = np.tile(special.stdtrit(self.freedom[:, k], level), len(self.branches))
            solutions.append(kernels.quantiles(*by_row, tables, of_noise, level))
        return self.targets.to_user(np.array(solutions))

    def draws(self, rng: np.random.Generator) -> np.ndarray:
        centre, width = self._centre_and_width(self.branches[0])
        unit = rng.standard_t(self.freedom[..., None], centre.shape)
        drawn = centre + width * unit
        for branch in self.branches[1:]:
            centre, width = self._centre_and_width(branch)
            is_skewed = rng.random(centre.shape) < branch.chance[:, None]
            drawn = np.where(is_skewed, centre + width * unit, drawn)
        return self.targets.to_user(drawn)

    def noise_scale(self) -> np.ndarray:
        output = self.parts.output
        above = self.targets.to_user(by_target(output + self.noise.sqrt()))
        below = self.targets.to_user(by_target(output - self.noise.sqrt()))
        return self.average(above - below) / 2
