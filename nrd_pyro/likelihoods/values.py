"""What a likelihood is handed, and what it hands back."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from nrd_pyro.core.arrays import Array
from nrd_pyro.core.gamma import HyperPrior

# A likelihood's own variational parameters, all positive.
Noise = dict[str, Array]
Latents = dict[str, Tensor]
# An output that is a logarithm is held within this, so that nothing overflows.
MOST_LOG = 30.0


class Marginals(NamedTuple):
    """The moments of the network's output, and of the log factor on the noise precision."""

    mean: Array
    variance: Array
    spread_mean: Array | None = None
    spread_variance: Array | None = None


class Terms(NamedTuple):
    """Each row's expected log density L, with ∂L/∂mean and τ = −2 ∂L/∂variance."""

    value: Array
    gradient: Array
    tau: Array
    spread_gradient: Array | None = None
    spread_tau: Array | None = None


class Parameter(NamedTuple):
    """A positive unknown, such as a scale: `size` values that start at `first`.

    It is a sample site with this Gamma `prior`. SVI gives it a Gamma guide.
    """

    first: float = 1.0
    prior: HyperPrior = HyperPrior(1.0, 0.1)
    size: int = 1


def elementwise(distribution: Any) -> Any:
    return (
        distribution.base_dist
        if isinstance(distribution, torch.distributions.Independent)
        else distribution
    )


def by_scipy(function: Any, *arguments: Tensor) -> Tensor:
    """For the special functions that torch lacks, or has too slowly."""
    return torch.as_tensor(function(*(argument.numpy() for argument in arguments)))
