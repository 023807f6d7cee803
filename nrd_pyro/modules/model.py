"""A torch module as a Pyro model, and its guide."""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyro
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from nrd_pyro.core.diagonal import Diagonal, sample_weights, stored
from nrd_pyro.core.graph import Node, Weight
from nrd_pyro.core.priors import NRD, HyperPrior, Prior, as_prior
from nrd_pyro.core.tying import tie
from nrd_pyro.likelihoods import Gaussian, Likelihood
from nrd_pyro.likelihoods.values import Noise
from nrd_pyro.modules.anatomy import Anatomy, anatomy_of

# Each edge is named once to the prior, in Python.
MOST_EDGES = 20_000_000
# A weight's first sd, as a share of the typical weight.
_FIRST_SD = 0.02
# For a layer's name and the shape of its output, standard normal noise.
NoiseSource = Callable[[str, Tensor], Tensor]


@dataclass(frozen=True)
class _Looped(Prior):
    """A residual sum can join a node to itself, and its precision then counts once."""

    inner: Prior = NRD()

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        keys = self.inner.factors(weight)
        return list(dict.fromkeys(keys)) if weight.source == weight.target else keys

    def hyper_prior(self, key: Hashable) -> HyperPrior:
        return self.inner.hyper_prior(key)

    def learned_rate(self, key: Hashable) -> Hashable | None:
        return self.inner.learned_rate(key)


class ModuleNetwork:
    """`module`, with the prior on the weights and biases of its Linear and Conv layers.

    It works on a copy. `example` is a few rows of input. Call it with a batch: `rows` is the size
    of the whole data set, for which the batch then stands. y is as the likelihood observes it.
    The sites are `precisions`, `weights`, the likelihood's own, and `y`.
    """

    def __init__(
        self,
        module: nn.Module,
        example: Tensor,
        prior: str | Prior = "nrd",
        likelihood: Likelihood | None = None,
        rows: int | None = None,
    ) -> None:
        self.anatomy = anatomy = anatomy_of(module, example[:2])
        self.prior, self.likelihood, self.rows = as_prior(prior), likelihood or Gaussian(), rows
        if (
            sum(math.prod(anatomy.layer(name).weight.shape[:2]) for name in anatomy.layers)
            > MOST_EDGES
        ):
            raise ValueError(
                f"The module joins over {MOST_EDGES:,} pairs of nodes, which is the limit"
            )
        edges, ends, places = list[Weight](), [], []
        for number, name in enumerate(anatomy.layers):
            layer, into, out = (
                anatomy.layer(name),
                *(anatomy.axes[name, side].nodes for side in ("in", "out")),
            )
            sources, targets = ([anatomy.nodes[at] for at in axis.tolist()] for axis in (into, out))
            repeats = layer.weight[0, 0].numel()
            places.append(
                (len(edges) + torch.arange(len(out) * len(into))).repeat_interleave(repeats)
            )
            edges += [Weight(source, target) for target in targets for source in sources]
            ends.append(torch.cartesian_prod(out, into).repeat_interleave(repeats, 0))
            if layer.bias is not None:
                bias = (
                    Node("hidden bias")
                    if targets[0].kind == "output"
                    else Node("input bias", number)
                )
                places.append(len(edges) + torch.arange(len(out)))
                edges += [Weight(bias, target) for target in targets]
                ends.append(torch.stack([out, torch.full_like(out, len(anatomy.nodes))], 1))
        device = anatomy.layer(anatomy.layers[0]).weight.device
        whole = tie(_Looped(inner=self.prior), edges, device=device)
        self.tying = whole.taken(torch.cat(places).to(device))[0]
        # For each weight, the numbers of the node that it enters and the node that it leaves.
        self.ends = torch.cat(ends).to(device)
        with torch.no_grad():
            self.outputs = self.function(self.weights(), example[:2]).shape[1]

    def _named(self) -> dict[str, Tensor]:
        layers = ((name, self.anatomy.layer(name)) for name in self.anatomy.layers)
        return {
            f"{name}.{own}": getattr(layer, own)
            for name, layer in layers
            for own in ("weight", "bias")
            if getattr(layer, own) is not None
        }

    def weights(self) -> Tensor:
        """The module's own, as one flat vector."""
        return torch.cat([value.detach().reshape(-1) for value in self._named().values()])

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
            if name not in named
        }

    def register(self) -> None:
        for name, value in self.other_parameters().items():
            pyro.param(f"module.{name}", value)

    def function(
        self,
        weights: Tensor,
        x: Tensor,
        variance: Tensor | None = None,
        noise: NoiseSource | None = None,
    ) -> Tensor:
        """Rows × outputs. With the weights' `variance`, each layer's output is drawn instead.

        That is Kingma, Salimans and Welling's local reparameterisation.
        """
        anatomy, hooks = self.anatomy, []
        variances = {} if variance is None else self.split(variance)

        def drawn(name: str) -> Callable[..., Tensor]:
            def hook(layer: Any, given: tuple[Tensor], output: Tensor) -> Tensor:
                apply = linear if isinstance(layer, nn.Linear) else layer._conv_forward
                doubt = apply(
                    given[0] ** 2, variances[f"{name}.weight"], variances.get(f"{name}.bias")
                )
                normal = noise(name, output) if noise else torch.randn_like(output)
                return torch.addcmul(output, (doubt + 1e-12).sqrt(), normal)

            return hook

        if anatomy.first and anatomy.selected is not None:
            chosen = anatomy.selected.to(x.device)
            hooks.append(
                anatomy.layer(anatomy.first).register_forward_pre_hook(
                    lambda _, given: (
                        given[0].index_select(-1, chosen)
                        if given[0].shape[-1] > len(chosen)
                        else None
                    )
                )
            )
        hooks += [
            anatomy.layer(name).register_forward_hook(drawn(name))
            for name in anatomy.layers
            if variances
        ]
        try:
            output = torch.func.functional_call(anatomy.module, self.split(weights), (x,))
        finally:
            for hook in hooks:
                hook.remove()
        return output.reshape(len(x), -1)

    @torch.no_grad()
    def input_moments(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """For each weight, the mean and mean square of what it multiplies. A bias gets zeros."""
        moments = torch.zeros(2, len(weights)).to(weights)

        def record(name: str, layer: nn.Module, given: tuple[Tensor], output: Tensor) -> None:
            values = given[0].movedim(-1 if isinstance(layer, nn.Linear) else 1, 0).flatten(1)
            for power, flat in enumerate(moments, 1):
                self.split(flat)[f"{name}.weight"].movedim(1, -1).copy_((values**power).mean(1))

        with ExitStack() as hooks:
            for name in self.anatomy.layers:
                hooks.enter_context(
                    self.anatomy.layer(name).register_forward_hook(partial(record, name))
                )
            self.function(weights, x)
        return moments[0], moments[1]

    def observe(self, output: Tensor, latents: dict[str, Tensor], y: Tensor | None) -> Any:
        y = None if y is None else y.reshape(len(output), -1).to(output)
        return self.likelihood.observe(
            output, torch.zeros_like(output), {n: v.to(output) for n, v in latents.items()}, y
        )

    def __call__(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        self.register()
        weights = sample_weights(self.tying)
        latents = self.likelihood.sample_latents(weights.new_ones(self.outputs))
        targets, observed = self.observe(self.function(weights.reshape(-1), x), latents, y)
        with (
            pyro.plate("rows", len(x), dim=-1),
            pyro.poutine.scale(scale=(self.rows or len(x)) / len(x)),
        ):
            return pyro.sample("y", targets, obs=observed)

    def without(self, nodes: Sequence[int]) -> tuple[Self, Tensor, Tensor]:
        """A physically smaller copy, with the places of the weights and precisions left."""
        other, left = copy.copy(self), (~torch.isin(self.ends, self.ends.new_tensor(nodes))).all(1)
        other.anatomy, other.ends = self.anatomy.without(nodes), self.ends[left]
        other.tying, precisions = self.tying.taken(left.nonzero()[:, 0])
        return other, left, precisions

    def module_with(self, weights: Tensor) -> Anatomy:
        anatomy = self.anatomy.without(())
        with torch.no_grad():
            for name, value in self.split(weights).items():
                anatomy.module.get_parameter(name).copy_(value)
        return anatomy


class ModuleGuide:
    """A Gaussian for each weight, starting at the module's own, and Gamma precisions."""

    def __init__(
        self, model: ModuleNetwork, start: Diagonal | None = None, noise: Noise | None = None
    ) -> None:
        self.model, tying = model, model.tying
        if start is None:
            mean = model.weights()
            log_sd = torch.full_like(
                mean, math.log(_FIRST_SD * float(mean.square().mean().sqrt()) + 1e-8)
            )
            start = Diagonal(mean, log_sd, tying.shape, tying.shape)
        self.noise = (
            model.likelihood.initial(tying.shape.new_ones(model.outputs))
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
        found = self.parameters()
        return Diagonal.of(found), {name: found[f"noise_log_{name}"].exp() for name in self.noise}

    def __call__(self, x: Tensor | None = None, y: Tensor | None = None) -> dict[str, Tensor]:
        posterior, noise = self.posterior()
        own = self.model.likelihood.latent_posteriors(noise)
        return posterior.sample_sites() | {
            name: pyro.sample(name, found) for name, found in own.items()
        }
