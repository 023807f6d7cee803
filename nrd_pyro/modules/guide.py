"""The mean-field guide of a torch module."""

import math

import pyro
import torch
from torch import Tensor

from nrd_pyro.likelihoods.values import Noise
from nrd_pyro.modules.inputs import Inputs
from nrd_pyro.modules.model import ModuleNetwork
from nrd_pyro.nrd.diagonal import Diagonal, stored

# A weight's first sd, as a share of the typical weight.
_FIRST_SD = 0.02


class ModuleGuide:
    """A Gaussian for each weight, starting at the module's own, and Gamma precisions."""

    def __init__(
        self, model: ModuleNetwork, start: Diagonal | None = None, noise: Noise | None = None
    ) -> None:
        self.model = model
        tying = model.tying
        if start is None:
            mean = model.weights()
            log_sd = torch.full_like(
                mean, math.log(_FIRST_SD * float(mean.square().mean().sqrt()) + 1e-8)
            )
            start = Diagonal(mean, log_sd, tying.shape, tying.shape)
        self.noise = (
            model.likelihood.expectations.initial(tying.shape.new_ones(model.outputs))
            if noise is None
            else noise
        )
        self.start = start
        self._first = start.parameters() | {
            f"noise_log_{name}": value.log() for name, value in self.noise.items()
        }

    def parameters(self) -> dict[str, Tensor]:
        """The tensors in Pyro's store, all unconstrained."""
        return stored(self._first)

    def posterior(self) -> tuple[Diagonal, Noise]:
        """The weights and precisions, and the likelihood's own parameters."""
        values = self.parameters()
        return Diagonal.of(values), {name: values[f"noise_log_{name}"].exp() for name in self.noise}

    def __call__(self, x: Inputs = None, y: Tensor | None = None) -> dict[str, Tensor]:
        posterior, noise = self.posterior()
        posteriors = self.model.likelihood.expectations.latent_posteriors(noise)
        return posterior.sample_sites() | {
            name: pyro.sample(name, posterior) for name, posterior in posteriors.items()
        }
