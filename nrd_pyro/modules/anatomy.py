"""Which axes of a module's layers are the same nodes, and a copy without some of them.

A node is an input, a unit, a channel, an embedding's dimension or an attention head.
"""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from nrd_pyro.core.graph import Node
from nrd_pyro.modules.layers import cut, replace_layer, selecting, widths


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A module of our own. `axes` maps a layer's name and "in" or "out" to its nodes' numbers.

    Inputs come first in `nodes`. They still arrive at a layer that no longer reads them.
    """

    module: nn.Module
    layers: tuple[str, ...]  # those that get the prior, in the order in which they run
    local: frozenset[str]  # those that use each weight just once for each row
    nodes: tuple[Node, ...]
    axes: dict[tuple[str, str], Tensor]
    arriving: dict[str, Tensor]  # the nodes in the tensor that each layer is given
    raw: dict[str, Tensor]  # which columns of the whole layer no weighted layer feeds
    groups: tuple[Tensor, ...]  # the nodes that may go, a layer's worth at a time
    left_whole: dict[str, str]  # with the reasons
    names_inputs: bool  # whether input nodes are columns of the module's one input

    def layer(self, name: str) -> Any:
        return self.module.get_submodule(name)

    @property
    def input_count(self) -> int:
        return sum(node.kind == "input" for node in self.nodes)

    def selection(self, name: str) -> Tensor | None:
        """The places of the columns that a layer still reads. None means all that arrive."""
        arriving = self.arriving[name]
        if len(arriving) == len(self.axes[name, "in"]):
            return None
        return torch.isin(arriving, self.axes[name, "in"]).nonzero()[:, 0]

    def dropped_inputs(self) -> list[int]:
        arriving = torch.cat(list(self.arriving.values()))
        read = torch.cat([self.axes[name, "in"] for name in self.layers])
        return list(arriving[~torch.isin(arriving, read)].unique().tolist())

    def __str__(self) -> str:
        sizes = [widths(self.layer(name)) for name in self.layers]
        return "-".join(map(str, [sizes[0][0], *(outputs for _, outputs in sizes)]))

    def without(self, gone: Collection[int]) -> "Anatomy":
        module = copy.deepcopy(self.module)
        numbers = torch.tensor(sorted(gone), dtype=torch.long)
        inner = numbers[numbers >= self.input_count]
        axes = {}
        for (name, side), nodes in self.axes.items():
            kept = ~torch.isin(nodes, numbers if name in self.layers else inner)
            if not kept.all():
                cut(module.get_submodule(name), side, kept.nonzero()[:, 0])
            axes[name, side] = nodes[kept]
        return replace(
            self,
            module=module,
            axes=axes,
            arriving={name: n[~torch.isin(n, inner)] for name, n in self.arriving.items()},
            groups=tuple(group[~torch.isin(group, numbers)] for group in self.groups),
        )

    def plain(self) -> nn.Module:
        """A copy that takes the original inputs."""
        module = copy.deepcopy(self.module)
        for name in self.layers:
            if (columns := self.selection(name)) is not None:
                layer: Any = module.get_submodule(name)
                replace_layer(module, name, selecting(layer, columns))
        return module.eval()
