"""The predictive distribution of any likelihood for numbers, from its Pyro distribution."""

from functools import cached_property

import numpy as np
import pyro.distributions as dist
import torch
from scipy.optimize.elementwise import find_root
from torch import Tensor

from nrd_pyro.core.arrays import Array
from nrd_pyro.core.isolation import seeded
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.values import elementwise
from nrd_pyro.predict.mixture import ClassMixture, Mixture, Moments, NumberMixture, Skew, by_target
from nrd_pyro.predict.parts import Parts, as_tensor
from nrd_pyro.predict.real import RealMixture
from nrd_pyro.tables.targets import Targets

# Where a distribution has no cdf, intervals come from about this many draws a row.
_DRAWS = 4000


def observed(
    likelihood: Likelihood, targets: Targets, values: np.ndarray, given: np.ndarray
) -> Tensor:
    """Rows as the Pyro model takes them."""
    y = likelihood.encode(torch.tensor(targets.forward(values)), targets.count)
    if not likelihood.conditioned:
        return y
    return torch.cat([y, torch.tensor(given * targets.given_scale)[:, None]], 1)


def log_jacobian(
    likelihood: Likelihood, targets: Targets, values: np.ndarray, given: np.ndarray
) -> np.ndarray:
    """For each cell, what turns `log_prob` into the user's units."""
    if targets.classes:
        return np.zeros(values.shape)
    y = torch.tensor(targets.forward(values))
    is_density = likelihood.is_density(y, torch.tensor(given)[:, None]).numpy()
    return np.asarray(targets.log_slopes(values) * is_density)


class GeneralMixture(NumberMixture):
    """The targets' scales are straight, so they add only their units and their origins."""

    @property
    def _origins(self) -> Tensor:
        return self.parts.output.new_tensor([scale.centre for scale in self.targets.scales])

    @cached_property
    def _output(self) -> Tensor:
        """A skew moves every row alike here."""
        output = self.parts.output
        if self.skew is None:
            return output
        further = output.shape[-1] - self.targets.count
        return output + output.new_tensor(np.pad(self.skew.share * self.skew.shift, (0, further)))

    def _parts(self, rows: np.ndarray | slice = slice(None)) -> dist.TorchDistribution:
        output = self._output[:, rows]
        given = self.given[rows] * self.targets.given_scale
        return self.likelihood.observe(output, 0 * output, self.parts.latents, given)[0]

    def part_means(self) -> Tensor:
        return self._origins + self.units * self._parts().mean

    def part_moments(self, with_noise: bool) -> Moments:
        parts = self._parts()
        return Moments(self._origins + self.units * parts.mean, parts.variance * with_noise)

    def noise_scale(self) -> np.ndarray:
        return by_target(self.units * self.parts.average(self._parts().variance.sqrt()))

    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        given = self.likelihood, self.targets, values, self.given[:, 0].numpy()
        parts, y = self.likelihood.observe(
            self._output, 0 * self._output, self.parts.latents, observed(*given)
        )
        assert y is not None
        # A value that the likelihood does not allow has no chance.
        each = elementwise(parts)
        possible = each.support.check(y)
        logs = each.log_prob(y.where(possible, 1.0 if each.support.is_discrete else 0.5))
        return logs.where(possible, -torch.inf).mT.numpy() + log_jacobian(*given).T

    def _drawn(self, seed: int, repeats: int) -> Tensor:
        with seeded(seed):
            return self._parts().sample((repeats,))

    def draws(self, rng: np.random.Generator) -> np.ndarray:
        return self.targets.to_user(self._drawn(int(rng.integers(2**62)), 1)[0].mT.numpy())

    @cached_property
    def _many(self) -> Tensor:
        return self._drawn(0, -(-_DRAWS // len(self.share)))

    def _cdfs(self, y: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For y of rows × targets in standard units."""
        try:
            return self.likelihood.cdf(self._parts(rows), torch.tensor(y)).mT.numpy()
        except NotImplementedError:
            return (self._many[:, :, rows] <= torch.tensor(y)).double().mean(0).mT.numpy()

    def cdfs(self, values: np.ndarray) -> np.ndarray:
        return self._cdfs(self.targets.forward(values))

    def quantile(self, level: float) -> np.ndarray:
        support = self.likelihood.support(self.targets.count)
        users_mean, users_sd = self.mean_and_sd()
        mean = by_target((users_mean - self._origins) / self.units)
        sd = by_target(users_sd / self.units)
        # Cantelli's inequality brackets it.
        low = (mean - 1.01 * sd * (1 / level - 1) ** 0.5).clip(min=_end(support, "lower", -np.inf))
        high = (mean + 1.01 * sd * (1 / level - 1) ** -0.5).clip(max=_end(support, "upper", np.inf))
        solve = self._whole_root if support.is_discrete else self._root
        each = [solve(k, low[k], high[k], level) for k in range(len(mean))]
        return self.targets.to_user(np.array(each))

    def _chance(self, k: int, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        below = self._cdfs(np.tile(y[:, None], self.targets.count), rows)[:, k]
        return np.asarray((self.share[:, rows] * below).sum(0))

    def _root(self, k: int, low: np.ndarray, high: np.ndarray, level: float) -> np.ndarray:
        solution = find_root(
            lambda y, rows: self._chance(k, y, rows.astype(int)) - level,
            (low, high),
            args=(np.arange(len(low)),),
            tolerances={"xrtol": 1e-7, "xatol": 1e-12},
        )
        # With no change of sign, the quantile lies in a point mass at an end.
        at_end = np.where(solution.f_bracket[0] >= 0, low, high)
        return np.where(solution.status == -1, at_end, solution.x)

    def _whole_root(self, k: int, low: np.ndarray, high: np.ndarray, level: float) -> np.ndarray:
        low, high = np.ceil(low), np.floor(high).clip(np.ceil(low), 2.0**52)
        while len(rows := np.flatnonzero(low < high)):
            middle = (low[rows] + high[rows]) // 2
            enough = self._chance(k, middle, rows) >= level
            low[rows], high[rows] = np.where(enough, (low[rows], middle), (middle + 1, high[rows]))
        return low


def _end(support: object, side: str, otherwise: float) -> float:
    """A bound that differs from row to row is left to the cdf."""
    bound = getattr(support, f"{side}_bound", otherwise)
    return otherwise if isinstance(bound, Tensor) else float(bound)


def mixture_of(
    targets: Targets,
    likelihood: Likelihood,
    parts: Parts,
    given: Array | None = None,
    skew: Skew | None = None,
) -> Mixture:
    """`given` has a number for each row, and is 1 by default."""
    ones = torch.ones_like(parts.output[0, :, :1])
    told = ones if given is None else ones * as_tensor(given)[:, None]
    if targets.classes:
        return ClassMixture(targets, likelihood, parts, told)
    kind = RealMixture if likelihood.is_real else GeneralMixture
    return kind(targets, likelihood, parts, told, skew)
