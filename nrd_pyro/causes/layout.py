"""Which causes, loadings and links a network has, and where each weight sits in the flat vector."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nrd_pyro.core.graph import Node, Part, Weight


class Matrices(NamedTuple):
    """`links[i, j]` is the weight from item j to a later item i."""

    loadings: Tensor  # causes × items
    item_bias: Tensor
    cause_bias: Tensor
    links: Tensor


@cache
def states(count: int) -> Tensor:
    """Every row of 0 and 1 of this length."""
    return (torch.arange(2**count)[:, None] >> torch.arange(count) & 1).double()


@dataclass(frozen=True)
class Layout:
    """Causes load on the items that are `reached`. A link is a pair of items, the later first."""

    items: int
    hidden: tuple[int, ...] = ()
    reached: tuple[int, ...] = ()
    links: tuple[tuple[int, int], ...] = ()

    def __str__(self) -> str:
        return f"{len(self.hidden)} causes of {len(self.reached)} items, {len(self.links)} links"

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        return tuple((i, j) for i in range(self.items) for j in range(i))

    @property
    def sizes(self) -> list[int]:
        return [len(self.hidden) * len(self.reached), self.items, len(self.hidden), len(self.links)]

    @cached_property
    def weights(self) -> tuple[Weight, ...]:
        items = [Node("visible", id) for id in range(self.items)]
        causes = [Node("hidden", id) for id in self.hidden]
        return (
            *(Weight(cause, items[id]) for cause in causes for id in self.reached),
            *(Weight(Node("item bias"), Node("biases"), id) for id in range(self.items)),
            *(Weight(Node("cause bias"), Node("biases"), id) for id in self.hidden),
            *(Weight(items[j], items[i]) for i, j in self.links),
        )

    @cached_property
    def places(self) -> dict[Part, list[int]]:
        """A cause's weights, an item's loadings, and each link."""
        places: dict[Part, list[int]] = {}
        for place, weight in enumerate(self.weights):
            owners = {
                "hidden": weight[:2],
                "cause bias": [Node("hidden", weight.column)],
                "visible": [weight],
            }
            for part in owners.get(weight.source.kind, ()):  # type: ignore[attr-defined]
                places.setdefault(part, []).append(place)  # type: ignore[arg-type]
        return places

    @cached_property
    def _indices(self) -> tuple[Tensor, Tensor]:
        cells = [i * self.items + j for i, j in self.links]
        return torch.tensor(self.reached, dtype=torch.long), torch.tensor(cells, dtype=torch.long)

    def split(self, flat: Tensor) -> Matrices:
        loadings, item_bias, cause_bias, links = flat.split(self.sizes)
        reached, cells = self._indices
        wide = flat.new_zeros(len(self.hidden), self.items)
        return Matrices(
            wide.index_copy(1, reached, loadings.view(len(self.hidden), len(reached))),
            item_bias,
            cause_bias,
            flat.new_zeros(self.items**2).index_copy(0, cells, links).view(self.items, self.items),
        )

    def joined(self, matrices: Matrices) -> Tensor:
        loadings, item_bias, cause_bias, links = matrices
        reached, cells = self._indices
        return torch.cat(
            [loadings[:, reached].reshape(-1), item_bias, cause_bias, links.reshape(-1)[cells]]
        )

    def without(self, parts: Iterable[Part]) -> "Layout":
        gone = set(parts)
        hidden = tuple(id for id in self.hidden if Node("hidden", id) not in gone)
        reached = tuple(id for id in self.reached if hidden and Node("visible", id) not in gone)
        cut = {(part.target.id, part.source.id) for part in gone if isinstance(part, Weight)}
        links = tuple(pair for pair in self.links if pair not in cut)
        return replace(self, hidden=hidden if reached else (), reached=reached, links=links)
