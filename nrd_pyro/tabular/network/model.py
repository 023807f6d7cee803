"""The Pyro model."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import pyro
import torch
from torch import Tensor
from torch.nn.functional import pad

from nrd_pyro.core.diagonal import sample_weights
from nrd_pyro.core.priors import Prior, as_prior
from nrd_pyro.core.tying import tie
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.gaussian import Gaussian
from nrd_pyro.tabular.network.activation import activation
from nrd_pyro.tabular.network.structure import Structure


def forward(
    structure: Structure,
    weights: Tensor,
    x: Tensor,
    activation: Callable[[Tensor], Tensor] = activation,
) -> tuple[Tensor, Tensor]:
    """The output and the log factor on the noise precision, each … × rows × outputs."""

    def read(inputs: tuple[int, ...]) -> Tensor:
        return pad(x[:, structure.columns(inputs)], (0, 1), value=1.0)

    layers, nodes = structure.split(weights), len(structure.hidden)
    hidden = activation(read(structure.fed) @ layers.hidden.mT)
    output = hidden @ layers.output[..., :nodes].mT
    output = output + read(structure.skipping) @ layers.output[..., nodes:].mT
    spread = x[:, structure.columns(structure.spread)] @ layers.spread.mT
    if structure.deep:
        deep, into_output, *_ = structure.split_deep(weights)
        output = output + activation(pad(hidden, (0, 1), value=1.0) @ deep.mT) @ into_output.mT
    if structure.curved_noise:
        spread = spread + hidden @ structure.split_deep(weights).spread.mT
    if structure.steps:
        output = output + structure.stepped(x) @ structure.split_deep(weights).steps.mT
    return output, spread


class Network:
    """f(x) = Σ_h v_h erf(u_h·x/√2) + s·x + v_0, with weight scales from products of precisions.

    Call it with standardised tensors: `x` of rows × columns, and `y` of rows or of
    rows × outputs. `weight` counts how often each row is repeated. The sites are `precisions`
    (labelled by `tying.keys`), `weights` (labelled by `structure.weights`), the likelihood's
    own, such as `noise_precision`, and `y`.
    """

    def __init__(
        self,
        structure: Structure,
        prior: str | Prior = "nrd",
        likelihood: Likelihood | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.structure = structure
        self.prior = as_prior(prior)
        self.likelihood = likelihood or Gaussian()
        self.device = device
        self.tying = tie(self.prior, structure.weights, structure.cut, device)
        if (structure.spread or structure.curved_noise) and not self.likelihood.has_spread:
            raise ValueError(f"The {self.likelihood.name} likelihood takes no spread inputs")

    def rebuilt(self, **changes: Any) -> Self:
        """A copy, of the same subclass, with another structure, prior, likelihood or device."""
        other = copy.copy(self)
        given = {
            name: getattr(self, name) for name in ("structure", "prior", "likelihood", "device")
        }
        Network.__init__(other, **given | changes)
        return other

    def activation(self, z: Tensor) -> Tensor:
        """Override this for another activation."""
        return activation(z)

    @property
    def own_activation(self) -> Callable[[Tensor], Tensor] | None:
        """`activation`, if a subclass has replaced it."""
        return None if type(self).activation is Network.activation else self.activation

    def function(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the log factor on the noise precision, each rows × outputs."""
        return forward(self.structure, weights, x.to(weights), self.activation)

    def __call__(self, x: Tensor, y: Tensor | None = None, weight: Tensor | None = None) -> Tensor:
        weights = sample_weights(self.tying)
        latents = self.likelihood.sample_latents(weights.new_ones(self.structure.outputs))
        # Vectorised particles arrive with a unit dimension where the rows go, but `Predictive`
        # leaves it out.
        output, spread = self.function(weights.squeeze(-2) if weights.ndim > 1 else weights, x)
        latents = {n: v if v.ndim < 2 else v.squeeze(-2).unsqueeze(-2) for n, v in latents.items()}
        y = None if y is None else y.reshape(len(x), -1).to(output)
        with pyro.plate("rows", len(x), dim=-1), ExitStack() as repeats:
            if weight is not None:
                repeats.enter_context(pyro.poutine.mask(mask=weight > 0))  # type: ignore[call-overload]
                repeats.enter_context(pyro.poutine.scale(scale=weight.clamp(min=1e-30)))
            targets, observed = self.likelihood.observe(output, spread, latents, y)
            return pyro.sample("y", targets, obs=observed)
