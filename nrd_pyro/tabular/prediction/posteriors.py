"""The two forms of a fitted network, variational and sampled, behind one face.

`x` is rows × encoded columns, and outputs are draws × rows × outputs. No Pyro sites are run.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.core.compiling import CAN_COMPILE
from nrd_pyro.likelihoods.quadrature import normal_points
from nrd_pyro.likelihoods.values import Marginals
from nrd_pyro.predict.draws import Draws, drawn_latents, gamma_draws
from nrd_pyro.tabular.network.model import Network, forward
from nrd_pyro.tabular.network.structure import Structure
from nrd_pyro.tabular.sampling.compiled_engine import compiled_outputs
from nrd_pyro.tabular.sampling.plan import Packing, packing_of
from nrd_pyro.tabular.variational.families import objective_for
from nrd_pyro.tabular.variational.posterior import Posterior
from nrd_pyro.tabular.variational.rows import Batch, narrowing

_CHUNK = 50
# A step this much shorter than a draw's sees only the linear part of the network.
_LINEARISING = 1e-5


def _layers(structure: Structure) -> str:
    counts = len(structure.hidden), structure.deep, structure.deeper
    return " + ".join(str(count) for count in counts if count) or "no"


@dataclass(frozen=True, eq=False)
class Sampled:
    model: Network
    kept: Draws

    @property
    def structure(self) -> Structure:
        return self.model.structure

    def described(self) -> str:
        draws = len(self.kept.weights)
        return f"{_layers(self.structure)} nodes, by {draws} draws in {self.kept.chains} chains"

    def draws(self, most: int, rng: np.random.Generator) -> Draws:
        return self.kept.thinned(most)

    @cached_property
    def _packing(self) -> Packing:
        return packing_of(self.structure, self.model.likelihood.has_spread)

    @cached_property
    def _packed(self) -> np.ndarray:
        return self._packing.packed(self.kept.weights.numpy())

    def outputs(self, draws: Draws, x: np.ndarray) -> tuple[Tensor, Tensor]:
        if not CAN_COMPILE:
            return in_chunks(self.structure, draws.weights.double(), x, None)
        packed = self._packed if draws is self.kept else self._packing.packed(draws.weights.numpy())
        f = torch.from_numpy(compiled_outputs(self._packing, packed, x).astype(float))
        outputs = self.structure.outputs
        if self.model.likelihood.has_spread:
            return f[..., :outputs], f[..., outputs:]
        return f, f.new_zeros(1, 1, outputs)

    def mean_output(self, x: np.ndarray) -> np.ndarray:
        """Rows × outputs."""
        return self.outputs(self.kept, x)[0].mean(0).numpy()


@dataclass(frozen=True, eq=False)
class Variational:
    """`points` is the order of the quadrature over a row's output, where one is needed."""

    posterior: Posterior
    points: int = 48

    @property
    def model(self) -> Network:
        return self.posterior.model

    @property
    def structure(self) -> Structure:
        return self.model.structure

    def described(self) -> str:
        return f"{_layers(self.structure)} nodes, by SVI"

    def quadrature(self) -> tuple[Tensor, Tensor]:
        """Standard normal points × outputs, and their weights. A single point is the mean."""
        outputs = self.structure.outputs
        if self.points == 1:
            return self.posterior.mean.new_zeros(1, outputs), self.posterior.mean.new_ones(1)
        return normal_points(outputs, self.points)

    def marginals(self, x: np.ndarray) -> Marginals:
        columns = torch.from_numpy(x.T)
        batch = narrowing(self.structure)(Batch(columns, columns[:1], columns[:1]))
        with torch.no_grad():
            return objective_for(self.posterior).forward_pass(self.posterior)(batch)

    def draws(self, most: int, rng: np.random.Generator) -> Draws:
        """Weights come in mirrored pairs, so that their mean is exact."""
        posterior = self.posterior
        normal = rng.standard_normal((-(-most // 2), len(posterior.mean)))
        normal = np.concatenate([normal, -normal])[rng.permutation(most)]
        return Draws(
            posterior.mean + torch.from_numpy(normal) @ posterior.dense_root().T,
            gamma_draws(posterior.shape, posterior.rate, most, rng),
            drawn_latents(self.model.likelihood, posterior.noise, most, rng),
            torch.zeros(most, dtype=torch.bool),
            linearised=posterior.family == "joint",
        )

    def outputs(self, draws: Draws, x: np.ndarray) -> tuple[Tensor, Tensor]:
        mean = self.posterior.mean if draws.linearised else None
        return in_chunks(self.structure, draws.weights, x, mean)

    def mean_output(self, x: np.ndarray) -> np.ndarray:
        """Rows × outputs, at the mean weights."""
        return self.model.function(self.posterior.mean, torch.from_numpy(x))[0].numpy()


def in_chunks(
    structure: Structure, weights: Tensor, x: np.ndarray, about: Tensor | None
) -> tuple[Tensor, Tensor]:
    """`drawn_outputs` for a few draws at a time, which bounds its memory."""
    parts = [
        drawn_outputs(structure, some, torch.from_numpy(x), about) for some in weights.split(_CHUNK)
    ]
    output, spread = map(torch.cat, zip(*parts, strict=True))
    return output, spread


def drawn_outputs(
    structure: Structure, weights: Tensor, x: Tensor, about: Tensor | None
) -> tuple[Tensor, ...]:
    """A joint posterior holds only for the network linearised `about` its mean."""
    if about is None:
        return forward(structure, weights, x)
    near = forward(structure, about + _LINEARISING * (weights - about), x)
    pairs = zip(forward(structure, about, x), near, strict=True)
    return tuple(at_mean + (moved - at_mean) / _LINEARISING for at_mean, moved in pairs)
