"""What a likelihood is handed, and what it hands back."""

from typing import Any, ClassVar, NamedTuple, Protocol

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


class Observer(Protocol):
    """As much of a `Likelihood` as its sites and its expectations need."""

    conditioned: ClassVar[bool]

    @property
    def name(self) -> str: ...

    def parameters(self, outputs: int) -> dict[str, Parameter]: ...

    def observe(
        self, output: Tensor, spread: Tensor, latents: Latents, y: Tensor | None
    ) -> tuple[Any, Any]: ...


def elementwise(distribution: Any) -> Any:
    return (
        distribution.base_dist
        if isinstance(distribution, torch.distributions.Independent)
        else distribution
    )


def by_scipy(function: Any, *arguments: Tensor) -> Tensor:
    """For the special functions that torch lacks, or has too slowly."""
    return torch.as_tensor(function(*(argument.numpy() for argument in arguments)))


class Wording(NamedTuple):
    """The mean is a constant times the inverse of each output's link: "log" or "logit".

    Under "identity" it is the output itself, and with no `links` the formula gives the outputs.
    Effects are customarily a `ratio` of "odds", "rate", "time" or "mean". A `title` may have a
    parameter's name in braces.
    """

    links: tuple[str, ...] = ()
    ratio: str | None = None
    title: str = ""

    @property
    def is_of_times(self) -> bool:
        return self.ratio == "time"

    def described(self, name: str, latents: Latents) -> str:
        """The title, or else the name with each parameter's values."""
        values = {
            key: ", ".join(f"{value:.3g}" for value in each.tolist())
            for key, each in latents.items()
            if len(each)
        }
        if self.title:
            return self.title.format(**values)
        return "; ".join([name, *(f"{key} {words}" for key, words in values.items())])
