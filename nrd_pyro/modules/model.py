"""A torch module as a Pyro model."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Self

import pyro
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from nrd_pyro.likelihoods import Gaussian, Likelihood
from nrd_pyro.likelihoods.observation import sample_latents
from nrd_pyro.modules.anatomy import Anatomy
from nrd_pyro.modules.dissection import anatomy_of
from nrd_pyro.modules.edges import tied
from nrd_pyro.modules.inputs import Inputs, arguments_for, row_count, taken
from nrd_pyro.modules.layers import node_dimension
from nrd_pyro.nrd.model import sample_weights
from nrd_pyro.nrd.priors import Prior, as_prior

# For the name of a layer or of its parameter, standard normal noise in a tensor's shape.
NoiseSource = Callable[[str, Tensor], Tensor]
# A layer's inputs are described by at most about so many vectors from a batch.
_MOST_VECTORS = 4096


def _fresh_noise(name: str, like: Tensor) -> Tensor:
    return torch.randn_like(like)


class Units(NamedTuple):
    """A module's weights are `offset + unit × weights`. A layer reads inputs less its `centres`."""

    offset: Tensor
    unit: Tensor
    centres: dict[str, Tensor]

    def to_module(self, weights: Tensor) -> Tensor:
        return torch.addcmul(self.offset, self.unit, weights)

    def from_module(self, weights: Tensor) -> Tensor:
        """A weight whose unit is zero is fixed, as an embedding's padding is."""
        return torch.where(self.unit > 0, (weights - self.offset) / self.unit, 0.0)


class ModuleNetwork:
    """`module`, with the prior on the weights and biases of its Linear, Conv and Embedding layers.

    It works on a copy. `example` is a few rows of input. Call it with a batch: `rows` is the size
    of the whole data set, for which the batch then stands. y is as the likelihood observes it.
    The sites are `precisions`, `weights`, the likelihood's own, and `y`.
    """

    def __init__(
        self,
        module: nn.Module | Anatomy,
        example: Inputs,
        prior: str | Prior = "nrd",
        likelihood: Likelihood | None = None,
        rows: int | None = None,
    ) -> None:
        example = taken(example, slice(2))
        self.anatomy = module if isinstance(module, Anatomy) else anatomy_of(module, example)
        self.prior = as_prior(prior)
        self.likelihood = likelihood or Gaussian()
        self.rows = rows
        self.tying, self.ends = tied(self.anatomy, self.prior)
        like = self.anatomy.layer(self.anatomy.layers[0]).weight
        size = len(self.ends)
        self.units = Units(like.new_zeros(size), like.new_ones(size), {})
        # From what the module gives to what the likelihood reads.
        self.link: Callable[[Tensor], Tensor] = nn.Identity()
        # Each weight's place in the network that this one was cut from.
        self.places = torch.arange(size, device=like.device)
        with torch.no_grad():
            self.outputs = self.function(self.weights(), example).shape[1]

    def _named(self) -> dict[str, Tensor]:
        return {
            f"{name}.{kind}": value
            for name in self.anatomy.layers
            for kind in ("weight", "bias")
            if (value := getattr(self.anatomy.layer(name), kind, None)) is not None
        }

    def weights(self) -> Tensor:
        """The module's own, as one flat vector."""
        values = [value.detach().reshape(-1) for value in self._named().values()]
        return self.units.from_module(torch.cat(values))

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        named = self._named()
        pieces = flat.split([value.numel() for value in named.values()])
        return {
            name: piece.view_as(value).to(value)
            for (name, value), piece in zip(named.items(), pieces, strict=True)
        }

    def other_parameters(self) -> dict[str, Tensor]:
        """Those without a prior, such as a normalisation's. Pyro trains them in place."""
        named = self._named()
        return {
            name: value
            for name, value in self.anatomy.module.named_parameters()
            if name not in named and value.requires_grad
        }

    def register(self) -> None:
        for name, value in self.other_parameters().items():
            pyro.param(f"module.{name}", value)

    def _reading(self, name: str, layer: nn.Module, given: tuple[Tensor]) -> Tensor:
        """The columns that a layer still reads, less their centres."""
        values = given[0]
        if (columns := self.anatomy.selection(name)) is not None:
            values = values.index_select(-1, columns.to(values.device))
        if (centre := self.units.centres.get(name)) is not None:
            places = 0 if isinstance(layer, nn.Linear) else values.ndim - 2
            values = values - centre.view(-1, *[1] * places)
        return values

    def function(
        self,
        weights: Tensor,
        x: Inputs,
        variance: Tensor | None = None,
        noise: NoiseSource | None = None,
    ) -> Tensor:
        """Rows × outputs. With the weights' `variance`, it is a draw.

        A layer that uses each weight once for a row draws each row's output (Kingma, Salimans and
        Welling's local reparameterisation). The others draw their weights, once for the batch.
        """
        anatomy = self.anatomy
        normal = noise or _fresh_noise
        values = self.split(self.units.to_module(weights))
        variances = {} if variance is None else self.split(variance * self.units.unit**2)
        for name, its_variance in variances.items():
            if name.rpartition(".")[0] not in anatomy.local:
                values[name] = torch.addcmul(
                    values[name], (its_variance + 1e-30).sqrt(), normal(name, its_variance)
                )

        def drawn(name: str, layer: nn.Module, given: tuple[Tensor], output: Tensor) -> Tensor:
            its_variance = linear(
                given[0] ** 2, variances[f"{name}.weight"], variances.get(f"{name}.bias")
            )
            return torch.addcmul(output, (its_variance + 1e-30).sqrt(), normal(name, output))

        with ExitStack() as hooks:
            for name in anatomy.layers:
                layer = anatomy.layer(name)
                hooks.enter_context(layer.register_forward_pre_hook(partial(self._reading, name)))
                if variances and name in anatomy.local:
                    hooks.enter_context(layer.register_forward_hook(partial(drawn, name)))
            arguments = arguments_for(anatomy.module, x)
            output = torch.func.functional_call(anatomy.module, values, *arguments)
        return self.link(output.reshape(row_count(x), -1))

    @torch.no_grad()
    def layer_inputs(
        self, weights: Tensor, x: Inputs, variance: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Vectors × columns of what each layer reads, for all layers but embeddings."""
        seen = {}

        def record(name: str, layer: nn.Module, given: tuple[Tensor], output: Tensor) -> None:
            if not isinstance(layer, nn.Embedding):
                vectors = given[0].movedim(node_dimension(layer), -1).flatten(0, -2)
                # An odd stride does not fall on the same few places of every row.
                seen[name] = vectors[:: len(vectors) // _MOST_VECTORS | 1].clone()

        with ExitStack() as hooks:
            for name in self.anatomy.layers:
                layer = self.anatomy.layer(name)
                hooks.enter_context(layer.register_forward_hook(partial(record, name)))
            self.function(weights, x, variance)
        return seen

    def observe(self, output: Tensor, latents: dict[str, Tensor], y: Tensor | None) -> Any:
        y = None if y is None else y.reshape(len(output), -1).to(output)
        latents = {name: value.to(output) for name, value in latents.items()}
        return self.likelihood.observe(output, torch.zeros_like(output), latents, y)

    def __call__(self, x: Inputs, y: Tensor | None = None) -> Tensor:
        self.register()
        weights = sample_weights(self.tying)
        latents = sample_latents(self.likelihood, weights.new_ones(self.outputs))
        targets, observed = self.observe(self.function(weights.reshape(-1), x), latents, y)
        rows = row_count(x)
        with pyro.plate("rows", rows, dim=-1), pyro.poutine.scale(scale=(self.rows or rows) / rows):
            return pyro.sample("y", targets, obs=observed)

    def without(self, nodes: Sequence[int]) -> tuple[Self, Tensor, Tensor]:
        """A physically smaller copy, with the places of the weights and precisions left."""
        gone = self.ends.new_tensor(nodes)
        left = (~torch.isin(self.ends, gone)).all(1)
        other = copy.copy(self)
        other.anatomy = self.anatomy.without(nodes)
        other.ends = self.ends[left]
        other.places = self.places[left]
        centres = {
            name: centre[~torch.isin(self.anatomy.axes[name, "in"].to(gone), gone)]
            for name, centre in self.units.centres.items()
        }
        other.units = Units(self.units.offset[left], self.units.unit[left], centres)
        other.tying, precisions = self.tying.taken(left.nonzero()[:, 0])
        return other, left, precisions

    @torch.no_grad()
    def module_with(self, weights: Tensor) -> Anatomy:
        """A copy that holds these weights, in the module's own units."""
        anatomy = self.anatomy.without(())
        for name, value in self.split(self.units.to_module(weights)).items():
            anatomy.module.get_parameter(name).copy_(value)
        for name, centre in self.units.centres.items():
            layer = anatomy.layer(name)
            layer.bias -= response(layer.weight, centre)
        return anatomy


def response(weight: Tensor, columns: Tensor) -> Tensor:
    """What a layer's weights make of an input that is the same at every place."""
    return weight.reshape(*weight.shape[:2], -1).sum(2) @ columns
