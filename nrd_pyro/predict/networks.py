"""The two forms of a finite network as a component: sampled, and variational."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.core.arrays import Array
from nrd_pyro.core.compiling import CAN_COMPILE
from nrd_pyro.core.graph import Node
from nrd_pyro.likelihoods import Categorical
from nrd_pyro.likelihoods.base import drawn_latents, gamma_draws
from nrd_pyro.likelihoods.quadrature import normal_points
from nrd_pyro.likelihoods.values import Marginals
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.nrd.sweep.families import objective_for
from nrd_pyro.nrd.sweep.rows import Batch, narrowing
from nrd_pyro.predict.component import Component, FunctionSet
from nrd_pyro.predict.parts import Constants, Parts, as_constants, as_tensor
from nrd_pyro.wide.draws import Draws
from nrd_pyro.wide.sampling.compiled_engine import compiled_outputs
from nrd_pyro.wide.sampling.plan import Packing, packing_of

_CHUNK = 50
# A step this much shorter than a draw's sees only the linear part of the network.
_LINEARISING = 1e-5
# Narrowed draws are pulled this near to their mean, as in the delta method.
_PULLED = 0.1
_SLOPE_ROWS = 300
_SLOPE_DRAWS = 10


class WeightDraws(FunctionSet):
    """Functions that are `draws` of a Pyro `model`'s weights."""

    model: Network
    draws: Draws

    def __len__(self) -> int:
        return len(self.draws.weights)

    def with_draws(self, draws: Draws) -> Self:
        return replace(self, draws=draws)  # type: ignore[type-var]

    def taken(self, places: np.ndarray) -> Self:
        return self.with_draws(self.draws.taken(places))


class FiniteNetwork(Component):
    """A component that has a Pyro `model` of weights."""

    model: Network
    # Whether the training rows chose its nodes, which flatters a row that is then left out.
    was_searched: ClassVar[bool] = False

    @abstractmethod
    def functions(self, most: int, rng: np.random.Generator) -> WeightDraws: ...

    @property
    def structure(self) -> Structure:
        return self.model.structure

    @property
    def layers(self) -> str:
        blocks = (
            block for block in self.structure.blocks if block.name in self.structure.layer_names
        )
        counts = [len(block.targets) for block in blocks]
        return " + ".join(str(count) for count in counts if count) or "no"


def _slope_squares(model: Network, weights: Tensor, x: np.ndarray) -> np.ndarray:
    with torch.inference_mode(False), torch.enable_grad():
        total = torch.zeros(x.shape[1], dtype=torch.float64)
        rows = torch.tensor(x[:_SLOPE_ROWS], requires_grad=True)
        for output in model.function(weights.double().clone(), rows)[0].mean(0).T:
            (slopes,) = torch.autograd.grad(output.sum(), rows, retain_graph=True)
            total += (slopes**2).mean(0) / model.structure.outputs
    return total.numpy()


@dataclass(frozen=True, eq=False)
class Sampled(FiniteNetwork, WeightDraws):
    name = "sampled"

    model: Network
    draws: Draws

    @property
    def part_count(self) -> int:
        return len(self)

    @property
    def most_functions(self) -> float:
        return len(self)

    def described(self) -> str:
        return f"{self.layers} nodes, by {len(self)} draws in {self.draws.chains} chains"

    def functions(self, most: int, rng: np.random.Generator) -> Self:
        return self if most >= len(self) else replace(self, draws=self.draws.thinned(most))

    @cached_property
    def _packing(self) -> Packing:
        return packing_of(self.structure, self.model.likelihood.has_spread)

    @cached_property
    def _packed(self) -> np.ndarray:
        return self._packing.as_used(self.draws.weights.numpy())

    @cached_property
    def _constants(self) -> Constants:
        return as_constants(self.draws.latents)

    def parts(self, x: Array) -> Parts:
        if isinstance(x, Tensor) or not CAN_COMPILE:
            output, spread = in_chunks(self.model, self.draws.weights, as_tensor(x), None)
            return Parts.of_draws(output, self._constants, spread)
        f = torch.from_numpy(compiled_outputs(self._packing, self._packed, x)).double()
        outputs = self.structure.outputs
        of_noise = f[..., outputs:] if self.model.likelihood.has_spread else None
        return Parts.of_draws(f[..., :outputs], self._constants, of_noise)

    def mean_output(self, x: Array) -> Tensor:
        return self.parts(x).output.mean(0)

    def by_chain(self, x: np.ndarray) -> np.ndarray:
        output = self.parts(x).output.numpy()
        if isinstance(self.model.likelihood, Categorical):
            # Adding one number to all the classes' outputs changes nothing.
            output = output - output.mean(-1, keepdims=True)
        return output.reshape(self.draws.chains, len(self) // self.draws.chains, -1)

    def slope_squares(self, x: np.ndarray) -> np.ndarray:
        return _slope_squares(self.model, self.draws.thinned(_SLOPE_DRAWS).weights, x)


@dataclass(frozen=True, eq=False)
class GuideDraws(WeightDraws):
    posterior: Posterior
    draws: Draws

    @property
    def model(self) -> Network:  # type: ignore[override]
        return self.posterior.model

    def parts(self, x: Array) -> Parts:
        about = self.posterior.mean if self.draws.linearised else None
        output, spread = in_chunks(self.model, self.draws.weights, as_tensor(x), about)
        return Parts.of_draws(output, as_constants(self.draws.latents), spread)

    def narrowed(self) -> tuple[Self, float]:
        posterior = self.posterior
        weights = posterior.mean + _PULLED * (self.draws.weights - posterior.mean)
        means = posterior.model.likelihood.expectations.latents(posterior.noise)
        latents = {name: value.expand(len(self), -1) for name, value in means.items()}
        return replace(self, draws=self.draws._replace(weights=weights, latents=latents)), _PULLED


@dataclass(frozen=True, eq=False)
class Variational(FiniteNetwork):
    """`points` is the order of the quadrature over a row's output, where one is needed."""

    name = "variational"
    was_searched = True
    posterior: Posterior
    points: int = 48

    @property
    def model(self) -> Network:  # type: ignore[override]
        return self.posterior.model

    @property
    def part_count(self) -> int:
        return self.points

    def described(self) -> str:
        return f"{self.layers} nodes, by SVI"

    def marginals(self, x: Array) -> Marginals:
        columns = as_tensor(x).T
        posterior = self.posterior
        if columns.device != posterior.mean.device:
            posterior = posterior.copied(columns.device)
        batch = narrowing(self.structure)(Batch(columns, columns[:1], columns[:1]))
        return objective_for(posterior).forward_pass(posterior)(batch)

    @cached_property
    def _constants(self) -> Constants:
        latents = self.model.likelihood.expectations.latents(self.posterior.noise)
        return as_constants({name: value[None] for name, value in latents.items()})

    def _spread(self, marginals: Marginals, at_mean: Parts) -> Tensor:
        """The spread that gives a real target's noise its expected variance."""
        likelihood = self.model.likelihood
        noise = {name: value.to(marginals.mean) for name, value in self.posterior.noise.items()}
        expected = likelihood.expectations.noise_variance(marginals, noise).T[None]
        even = likelihood.location_scale(at_mean.spread, at_mean.latents)
        assert even is not None
        return (even[0] / expected).log()

    def parts(self, x: Array) -> Parts:
        marginals = self.marginals(x)
        if self.structure.signs:
            # A variance can move the mean, so it must not change along an input that has a sign.
            is_free = as_tensor(x).new_tensor(self.structure.signs) == 0
            marginals = marginals._replace(variance=self.marginals(as_tensor(x) * is_free).variance)
        variance = marginals.variance.T[None]
        at_mean = Parts.of_draws(marginals.mean.T[None], self._constants)
        if self.model.likelihood.is_real:
            at_mean = at_mean._replace(spread=self._spread(marginals, at_mean))
            # Gaussian noise absorbs the uncertainty about the function exactly.
            if "freedom" not in self._constants:
                return at_mean._replace(variance=variance)
        if self.points == 1:
            return at_mean
        points, shares = (
            each.to(variance) for each in normal_points(self.structure.outputs, self.points)
        )
        output = at_mean.output + variance.sqrt() * points[:, None]
        return at_mean._replace(share=shares[:, None], output=output)

    def functions(self, most: int, rng: np.random.Generator) -> GuideDraws:
        """Weights come in mirrored pairs, so that their mean is exact."""
        posterior = self.posterior
        normal = rng.standard_normal((-(-most // 2), len(posterior.mean)))
        normal = np.concatenate([normal, -normal])[rng.permutation(most)]
        draws = Draws(
            posterior.mean + torch.from_numpy(normal) @ posterior.dense_root().T,
            gamma_draws(posterior.shape, posterior.rate, most, rng),
            drawn_latents(self.model.likelihood, posterior.noise, most, rng),
            torch.zeros(most, dtype=torch.bool),
            linearised=posterior.family == "joint",
        )
        return GuideDraws(posterior, draws)

    def mean_output(self, x: Array) -> Tensor:
        rows = as_tensor(x)
        return self.model.function(self.posterior.mean.to(rows), rows)[0]

    def slope_squares(self, x: np.ndarray) -> np.ndarray:
        return _slope_squares(self.model, self.posterior.mean[None], x)

    def exportable(self) -> Self:
        """With an idle node if it had none, as ONNX takes no empty layer."""
        if self.structure.hidden:
            return self
        node = Node("hidden")
        larger = self.structure.with_nodes([node])
        idle = larger.without(weight for weight in larger.weights if node in weight[:2])
        model = self.model.rebuilt(structure=idle)
        return replace(self, posterior=self.posterior.moved(model, np.random.default_rng(0)))


def in_chunks(
    model: Network, weights: Tensor, x: Tensor, about: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The outputs and spreads of a few draws at a time, which bounds their memory."""
    function = model.function if about is None else partial(linearised, model.function, about)
    parts = [function(some.to(x), x) for some in weights.split(_CHUNK)]
    output, spread = map(torch.cat, zip(*parts, strict=True))
    return output, spread


def linearised(
    function: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    about: Tensor,
    weights: Tensor,
    x: Tensor,
) -> tuple[Tensor, Tensor]:
    """A joint posterior holds only for the network linearised `about` its mean."""
    near = function(about + _LINEARISING * (weights - about), x)
    pairs = zip(function(about, x), near, strict=True)
    output, spread = (at_mean + (moved - at_mean) / _LINEARISING for at_mean, moved in pairs)
    return output, spread
