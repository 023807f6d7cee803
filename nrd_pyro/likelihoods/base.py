"""What a likelihood is: a distribution and its parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.likelihoods.expectations import Expectations
from nrd_pyro.likelihoods.observation import first_latents
from nrd_pyro.likelihoods.values import Latents, Noise, Parameter, Wording, elementwise


@dataclass(frozen=True)
class Likelihood:
    """Define `distribution`, and `parameters` if it has unknowns of its own.

    All else has a default. It may offer `closed_forms` for SVI, a `kernel` for the sampler, and a
    `wording` for summaries. The target is scaled as the distribution's support allows.
    """

    # Whether the last column of y is no target, but reaches `distribution` as latents["given"].
    conditioned: ClassVar[bool] = False
    closed_forms: ClassVar[type[Expectations] | None] = None
    # kernel(f, y, θ, gradient, value) fills ∂ ln p/∂f, and ln p if `value` has rows. It is plain
    # loops for Numba, over rows × columns. Without one, the sampler differentiates `distribution`.
    kernel: ClassVar[Callable[..., None] | None] = None

    def __init_subclass__(cls) -> None:
        """A new distribution inherits no fast path, as each was derived for the old one."""
        if "distribution" in vars(cls):
            for name in {"closed_forms", "kernel", "location_scale"} - set(vars(cls)):
                setattr(cls, name, getattr(Likelihood, name))

    @cached_property
    def expectations(self) -> Expectations:
        """Its part of the variational objective: in closed form, or else by quadrature."""
        return (self.closed_forms or Expectations)(self)

    @property
    def wording(self) -> Wording:
        return Wording()

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def has_spread(self) -> bool:
        """Whether inputs may drive the noise."""
        return False

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        """Of each row's targets. `output` is rows × outputs, and `latents` holds the parameters."""
        raise NotImplementedError(
            f"{type(self).__name__} must define distribution(output, spread, latents)"
        )

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        """The likelihood's own unknowns, by the names of their sites."""
        return {}

    def outputs(self, count: int) -> int:
        """The network's outputs, for this many targets or classes."""
        return count

    def encode(self, values: Tensor, count: int) -> Tensor:
        """From rows × targets, with classes as codes, to what `distribution` observes."""
        return values

    def observe(
        self, output: Tensor, spread: Tensor, latents: Latents, y: Tensor | None
    ) -> tuple[dist.TorchDistribution, Any]:
        """The distribution of whole rows, and the part of y that it observes."""
        if self.conditioned and y is None:
            latents = latents | {"given": output.new_ones(1, 1)}
        elif self.conditioned and y is not None:
            latents = latents | {"given": y[..., -1:]}
            y = y[..., :-1]
        targets = self.distribution(output, spread, latents)
        return (targets if targets.event_shape else targets.to_event(1)), y

    def support(self, count: int = 1) -> Any:
        """The constraint on one target."""
        zeros = torch.zeros(1, self.outputs(count), dtype=torch.float64)
        latents = first_latents(self, zeros) | {"given": zeros[:, :1] + 1}
        return elementwise(self.distribution(zeros, zeros, latents)).support

    def is_density(self, y: Tensor, given: Tensor) -> Tensor:
        """Where `log_prob` is a density, which changes with the units, and not a probability."""
        return torch.full_like(y, not self.support(y.shape[-1]).is_discrete, dtype=torch.bool)

    def location_scale(self, spread: Tensor, latents: Latents) -> tuple[Tensor, Tensor] | None:
        """If y is the output plus Student noise: its squared scale, and degrees of freedom."""
        return None

    @property
    def is_real(self) -> bool:
        """Whether it has a `location_scale`. Any degrees of freedom are its parameter `freedom`."""
        return type(self).location_scale is not Likelihood.location_scale

    def cdf(self, targets: dist.TorchDistribution, y: Tensor) -> Tensor:
        """P(Y ≤ y) under `targets`, a result of `distribution`. Without it, intervals use draws."""
        return elementwise(targets).cdf(y)

    def log_chances(self, output: Tensor, latents: Latents, count: int) -> Tensor:
        """For a target of classes: … × rows × classes."""
        targets = self.observe(output, 0 * output, latents, None)[0]
        codes = torch.arange(count).to(output)[:, None, None]
        return torch.stack([targets.log_prob(self.encode(code, count)) for code in codes], -1)


def gamma_draws(shape: Tensor, rate: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.gamma(shape.numpy(), size=(count, len(shape)))) / rate


def drawn_latents(
    likelihood: Likelihood, noise: Noise, count: int, rng: np.random.Generator
) -> Latents:
    """Draws of those that have a posterior, and copies of the others."""
    latents = {
        name: value.expand(count, -1)
        for name, value in likelihood.expectations.latents(noise).items()
    }
    for name, posterior in likelihood.expectations.latent_posteriors(noise).items():
        latents[name] = gamma_draws(
            elementwise(posterior).concentration, elementwise(posterior).rate, count, rng
        )
    return latents
