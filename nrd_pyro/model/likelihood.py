"""What a likelihood must provide. Tensors are outputs × rows, except in Pyro sites."""

from dataclasses import dataclass
from typing import NamedTuple

import pyro.distributions as dist
from torch import Tensor

# A likelihood's own variational parameters: positive, with one value for each output.
Noise = dict[str, Tensor]


class Belief(NamedTuple):
    """The moments of the network's output, and of the log factor on the noise precision."""

    mean: Tensor
    variance: Tensor
    spread_mean: Tensor | None = None
    spread_variance: Tensor | None = None


class Terms(NamedTuple):
    """Each row's expected log density L, with ∂L/∂mean and τ = −2 ∂L/∂variance."""

    value: Tensor
    gradient: Tensor
    tau: Tensor
    spread_gradient: Tensor | None = None
    spread_tau: Tensor | None = None


@dataclass(frozen=True)
class Likelihood:
    """The defaults suit a likelihood with no parameters of its own."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def even(self) -> bool:
        """Whether τ is the same in every row."""
        return False

    @property
    def has_spread(self) -> bool:
        """Whether inputs may drive the noise."""
        return False

    def initial(self, ones: Tensor) -> Noise:
        return {}

    def sample_latents(self, ones: Tensor) -> dict[str, Tensor]:
        """The model's Pyro sites for the likelihood's own unknowns."""
        return {}

    def latent_posteriors(self, noise: Noise) -> dict[str, dist.TorchDistribution]:
        """The guide's distribution at each of those sites."""
        return {}

    def distribution(
        self, output: Tensor, spread: Tensor, latents: dict[str, Tensor]
    ) -> dist.TorchDistribution:
        """The distribution of each row's targets. Here tensors are rows × outputs."""
        raise NotImplementedError

    def terms(self, y: Tensor, belief: Belief, noise: Noise, bound: bool) -> Terms:
        """With `bound`, the value must not exceed the truth for any output with these moments."""
        raise NotImplementedError

    def noise_variance(self, belief: Belief, noise: Noise) -> Tensor:
        """The squared scale of the noise on a real target."""
        raise NotImplementedError

    def trust(self, y: Tensor, belief: Belief, noise: Noise) -> Tensor:
        """The share of its full weight that each row gets."""
        return y.new_ones(y.shape)

    def statistics(self, y: Tensor, belief: Belief, noise: Noise, weight: Tensor) -> Tensor:
        """The sums over rows that `update` needs."""
        return y.new_zeros(())

    def update(self, statistics: Tensor, count: float, noise: Noise) -> Noise:
        return noise

    def divergence(self, noise: Noise) -> Tensor | float:
        return 0.0
