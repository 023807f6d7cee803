"""The Pyro model."""

from contextlib import nullcontext

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from nrd_pyro.model.activation import activation
from nrd_pyro.model.likelihood import Likelihood
from nrd_pyro.model.noise import Gaussian
from nrd_pyro.model.priors import Prior, as_prior
from nrd_pyro.model.structure import Structure
from nrd_pyro.model.tying import tie


class Network:
    """f(x) = Σ_h v_h erf(u_h·x/√2) + s·x + v_0, with weight scales from products of precisions.

    Call it with standardised float64 tensors: `x` of rows × columns, and `y` of rows or of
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
        self.tying = tie(self.prior, structure, device)
        if structure.spread and not self.likelihood.has_spread:
            raise ValueError(f"The {self.likelihood.name} likelihood takes no spread inputs")

    def activation(self, z: Tensor) -> Tensor:
        """Override this for another activation, and fit with a sampled ELBO."""
        return activation(z)

    def function(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the log factor on the noise precision, each rows × outputs."""
        structure = self.structure
        layers = structure.split(weights)
        kept = pad(x[:, structure.columns(structure.inputs)], (0, 1), value=1.0)
        hidden = self.activation(kept @ layers.hidden.mT)
        direct = kept if structure.skip else kept[:, -1:]
        into_output, direct_weights = layers.output.tensor_split([len(structure.hidden)], -1)
        output = hidden @ into_output.mT + direct @ direct_weights.mT
        return output, x[:, structure.columns(structure.spread)] @ layers.spread.mT

    def __call__(self, x: Tensor, y: Tensor | None = None, weight: Tensor | None = None) -> Tensor:
        tying = self.tying
        hyper_prior = dist.Gamma(tying.hyper_shape, tying.hyper_rate).to_event(1)
        # Draws from a broad Gamma underflow; the floor is far below any posterior value.
        precision = tying.product(pyro.sample("precisions", hyper_prior)).clamp(min=1e-100)
        prior = dist.Normal(torch.zeros_like(precision), precision.rsqrt()).to_event(1)
        weights = pyro.sample("weights", prior)
        latents = self.likelihood.sample_latents(precision.new_ones(self.structure.outputs))
        # Vectorised particles arrive with a unit dimension where the rows go.
        output, spread = self.function(weights.squeeze(-2) if weights.ndim > 1 else weights, x)
        observed = None if y is None else y.reshape(len(x), -1)
        repeats = nullcontext() if weight is None else pyro.poutine.scale(scale=weight)
        with pyro.plate("rows", len(x)), repeats:
            targets = self.likelihood.distribution(output, spread, latents)
            return pyro.sample("y", targets, obs=observed)
