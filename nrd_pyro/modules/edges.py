"""Which precisions govern each weight of a module."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.core.graph import Node, Weight
from nrd_pyro.modules.anatomy import Anatomy
from nrd_pyro.nrd.priors import NRD, Prior
from nrd_pyro.nrd.tying import Tying, tie

# Each edge is named once to the prior, in Python.
MOST_EDGES = 20_000_000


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


def _pairs_of_weights(layer: nn.Module, pairs: int, weights: int) -> Tensor:
    """Which pair of nodes each weight joins. A kernel's weights, or a table's, share their pair."""
    if isinstance(layer, nn.Embedding):
        return torch.arange(pairs).repeat(weights // pairs)
    return torch.arange(pairs).repeat_interleave(weights // pairs)


def tied(anatomy: Anatomy, prior: Prior) -> tuple[Tying, Tensor]:
    """The tying, and for each weight the numbers of the nodes that it enters and leaves."""
    sides = {name: (anatomy.axes[name, "out"], anatomy.axes[name, "in"]) for name in anatomy.layers}
    if sum(math.prod(map(len, pair)) for pair in sides.values()) > MOST_EDGES:
        raise ValueError(f"The module joins over {MOST_EDGES:,} pairs of nodes, which is the limit")
    edges: list[Weight] = []
    places = []
    ends = []
    for number, (name, (out, into)) in enumerate(sides.items()):
        layer = anatomy.layer(name)
        sources = [anatomy.nodes[at] for at in into.tolist()]
        targets = [anatomy.nodes[at] for at in out.tolist()]
        pairs = _pairs_of_weights(layer, len(out) * len(into), layer.weight.numel())
        places.append(len(edges) + pairs)
        ends.append(torch.cartesian_prod(out, into)[pairs])
        edges += [Weight(source, target) for target in targets for source in sources]
        if getattr(layer, "bias", None) is not None:
            is_last = targets[0].kind == "output"
            bias = Node("hidden bias") if is_last else Node("input bias", number)
            places.append(len(edges) + torch.arange(len(out)))
            ends.append(torch.stack([out, torch.full_like(out, len(anatomy.nodes))], 1))
            edges += [Weight(bias, target) for target in targets]
    device = anatomy.layer(anatomy.layers[0]).weight.device
    of_edges = tie(_Looped(inner=prior), edges, device=device)
    return of_edges.taken(torch.cat(places).to(device))[0], torch.cat(ends).to(device)
