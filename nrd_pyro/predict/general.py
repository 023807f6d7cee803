"""The predictive distribution of any likelihood for numbers, from its Pyro distribution."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyro.distributions as dist
import torch
from scipy.optimize.elementwise import find_root
from torch import Tensor

from nrd_pyro.core.isolation import seeded
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.values import Latents, elementwise
from nrd_pyro.predict.mixture import Mixture, NumberMixture, class_mixture, real_mixture
from nrd_pyro.tables.scaling import MOST_NATS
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


@dataclass(frozen=True)
class GeneralMixture(NumberMixture):
    """`output` is parts × rows × outputs. The targets' scales are straight lines."""

    likelihood: Likelihood
    output: Tensor
    latents: Latents
    given: np.ndarray

    def _parts(self, rows: np.ndarray | slice = slice(None)) -> dist.TorchDistribution:
        output = self.output[:, rows]
        given = torch.tensor(self.given[rows] * self.targets.given_scale)[:, None]
        return self.likelihood.observe(output, 0 * output, self.latents, given)[0]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        parts = self._parts()
        return parts.mean.mT.numpy(), parts.variance.mT.numpy()

    @property
    def _units(self) -> np.ndarray:
        return np.array([[scale.spread] for scale in self.targets.scales])

    def means(self) -> np.ndarray:
        return self.targets.to_user(self._moments[0])

    def _standard_moments(self, with_noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        means, variances = self._moments
        mean = self.average(means)
        return mean, np.sqrt(self.average((means - mean) ** 2 + (variances if with_noise else 0)))

    def moments(self, with_noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        mean, sd = self._standard_moments(with_noise)
        return self.targets.to_user(mean), self._units * sd

    def noise_scale(self) -> np.ndarray:
        return self._units * self.average(np.sqrt(self._moments[1]))

    def is_limited(self) -> np.ndarray:
        logarithms = self.output[..., : self.targets.count].numpy()
        return np.asarray((logarithms >= self.targets.ceiling).any((0, 2)))

    def trend_gap(self, held: np.ndarray, free: np.ndarray, rows: np.ndarray) -> np.ndarray:
        ends = ends_of_trend(self.targets, torch.from_numpy(held), torch.from_numpy(free))
        latents = {name: value.mean(0, keepdim=True) for name, value in self.latents.items()}
        start, end = replace(self, output=ends, latents=latents, given=self.given[rows]).means()
        return np.asarray(end - start)

    def possible(self, values: np.ndarray) -> np.ndarray:
        support = self.likelihood.support(self.targets.count)
        most = _end(support, "upper", np.inf)
        ends = self._units * _end(support, "lower", -np.inf), self._units * most
        if self.targets.given and self.likelihood.wording.ratio == "odds":
            ends = ends[0], self.given
        return values.round().clip(*ends) if support.is_discrete else values.clip(*ends)

    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        given = self.likelihood, self.targets, values, self.given
        parts, y = self.likelihood.observe(
            self.output, 0 * self.output, self.latents, observed(*given)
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
        mean, sd = self._standard_moments()
        # Cantelli's inequality brackets it.
        low = (mean - 1.01 * sd * (1 / level - 1) ** 0.5).clip(min=_end(support, "lower", -np.inf))
        high = (mean + 1.01 * sd * (1 / level - 1) ** -0.5).clip(max=_end(support, "upper", np.inf))
        solve = self._whole_root if support.is_discrete else self._root
        each = [solve(k, low[k], high[k], level) for k in range(len(mean))]
        return self.targets.to_user(np.array(each))

    def _chance(self, k: int, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.average(self._cdfs(np.tile(y[:, None], self.targets.count), rows)[:, k])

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


def under_ceiling(targets: Targets, output: Tensor) -> Tensor:
    """The outputs, with each target's logarithm held. Any further outputs are left alone."""
    if np.isinf(targets.ceiling):
        return output
    logarithms = output[..., : targets.count].clamp(max=targets.ceiling)
    return torch.cat([logarithms, output[..., targets.count :]], -1)


def ends_of_trend(targets: Targets, held: Tensor, free: Tensor) -> Tensor:
    """2 × rows × outputs: the `held` ones under the ceiling, and the `free` ones kept finite."""
    held = under_ceiling(targets, held)
    return torch.stack([held, held + (free - held).clamp(-MOST_NATS, MOST_NATS)])


def mixture_of(
    targets: Targets,
    likelihood: Likelihood,
    output: Tensor,
    spread: Tensor,
    latents: Latents,
    share: np.ndarray,
    given: np.ndarray | None = None,
    in_range: bool = False,
) -> Mixture:
    """From parts × rows × outputs."""
    if targets.classes:
        return class_mixture(targets, share, likelihood, output, latents)
    if noise := likelihood.location_scale(spread, latents):
        return real_mixture(
            targets, share, output, output.new_zeros(1, 1, targets.count), *noise, in_range
        )
    given = np.ones(output.shape[1]) if given is None else given
    return GeneralMixture(
        targets, share, likelihood, under_ceiling(targets, output), latents, given
    )
