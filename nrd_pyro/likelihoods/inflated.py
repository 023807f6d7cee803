"""A continuous distribution with point masses at its ends."""

from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

# The log odds of a point mass that the data never showed.
NEVER = -100.0


class Inflated(dist.TorchDistribution):
    """0 with log odds `zero`; or else 1 with log odds `one`, if given; or else from `inner`."""

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(
        self, inner: dist.TorchDistribution, zero: Tensor, one: Tensor | None = None
    ) -> None:
        self.inner = inner
        self.zero = zero
        self.has_ones = one is not None
        self.one = torch.full_like(zero, NEVER) if one is None else one
        super().__init__(inner.batch_shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "Inflated":
        return Inflated(
            self.inner.expand(batch_shape), self.zero, self.one if self.has_ones else None
        )

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.unit_interval if self.has_ones else constraints.nonnegative

    def _shares(self) -> tuple[Tensor, Tensor, Tensor]:
        rest = (-self.zero).sigmoid()
        return self.zero.sigmoid(), rest * (-self.one).sigmoid(), rest * self.one.sigmoid()

    @property
    def mean(self) -> Tensor:
        _, inside, at_one = self._shares()
        return inside * self.inner.mean + at_one

    @property
    def variance(self) -> Tensor:
        _, inside, at_one = self._shares()
        squares = inside * (self.inner.variance + self.inner.mean**2) + at_one
        return (squares - self.mean**2).clamp(min=0)

    def log_prob(self, value: Tensor) -> Tensor:
        at_zero = value == 0
        at_one = (value == 1) & self.has_ones
        inside = logsigmoid(-self.one) + self.inner.log_prob(
            value.masked_fill(at_zero | at_one, 0.5)
        )
        rest = logsigmoid(-self.zero) + torch.where(at_one, logsigmoid(self.one), inside)
        return torch.where(at_zero, logsigmoid(self.zero), rest)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        drawn = self.inner.sample(sample_shape)
        at_zero, _, at_one = self._shares()
        chance = torch.rand_like(drawn)
        return drawn.masked_fill(chance < at_zero, 0).masked_fill(1 - chance < at_one, 1)

    def cdf_from(self, inner_cdf: Tensor, value: Tensor) -> Tensor:
        at_zero, inside, at_one = self._shares()
        return at_zero * (value >= 0) + inside * inner_cdf + at_one * (value >= 1)
