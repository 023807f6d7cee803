"""Which nodes and weights a network has, and where each weight sits in the flat vector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor

from nrd_pyro.core.graph import SKIP, Node, Part, Weight


class Layers(NamedTuple):
    """The flat weights as matrices, one row for each node that they enter."""

    hidden: Tensor  # columns: the inputs that feed hidden nodes, bias
    output: Tensor  # columns: hidden nodes, the inputs that have skip weights, bias
    spread: Tensor  # columns: the inputs that drive the noise


# A node, and which of its columns.
Unit = tuple[Node, int]


class Block(NamedTuple):
    """A matrix of weights, with a row for each target and a column for each source."""

    name: str
    targets: list[Node]
    sources: list[Unit]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.targets), len(self.sources)


def nodes_of(kind: str, ids: Iterable[int]) -> list[Node]:
    return [Node(kind, id) for id in ids]


def units_of(nodes: Iterable[Node]) -> list[Unit]:
    return [(node, 0) for node in nodes]


@dataclass(frozen=True)
class Structure:
    """A network's nodes, by their ids. `widths` counts the table's columns for every input.

    `hidden` is the first hidden layer, and `later` any further ones. `skip` adds weights straight
    from the inputs to the outputs, and the inputs in `spread` drive the noise.

    A weight in `cut` keeps its place in the flat vector but has no effect on the network. An
    input in `direct` has a skip weight whatever `skip` says, and one in `linear` has nothing else.

    `signs` has a 1 for each of the table's columns that may only raise the outputs, a -1 for each
    that may only lower them, and otherwise a 0. Each weight on a path from such a column then
    enters the network as its size times a fixed sign, so that its normal prior is a half-normal.
    """

    widths: tuple[int, ...]
    inputs: tuple[int, ...]
    hidden: tuple[int, ...]
    outputs: int = 1
    skip: bool = False
    spread: tuple[int, ...] = ()
    cut: frozenset[Weight] = frozenset()
    direct: tuple[int, ...] = ()
    linear: tuple[int, ...] = ()
    later: tuple[tuple[int, ...], ...] = ()
    signs: tuple[int, ...] = ()

    @classmethod
    def full(
        cls, inputs: int, hidden: int | Sequence[int], outputs: int = 1, skip: bool = False
    ) -> Self:
        """Fully connected, with one column for each input. `hidden=(8, 4)` makes two layers."""
        sizes = list(hidden) if isinstance(hidden, Sequence) else [hidden]
        ends = pairwise(accumulate(sizes or [0], initial=0))
        first, *later = (tuple(range(start, end)) for start, end in ends)
        return cls((1,) * inputs, tuple(range(inputs)), first, outputs, skip, later=tuple(later))

    def __str__(self) -> str:
        layers = self.inputs, self.hidden, *self.later, range(self.outputs)
        return "×".join(str(len(layer)) for layer in layers)

    def __getstate__(self) -> dict[str, object]:
        # The cached lists would be most of the bytes sent to a worker.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def nodes(self) -> list[Node]:
        """The nodes that may be removed."""
        hidden = sum(self.later, self.hidden)
        groups = {"input": self.inputs, "hidden": hidden, "spread": self.spread}
        nodes = [Node(kind, id) for kind, ids in groups.items() for id in ids]
        return [*nodes, SKIP] if self.skip and set(self.fed) - set(self.direct) else nodes

    @cached_property
    def fed(self) -> tuple[int, ...]:
        """The inputs that feed hidden nodes."""
        linear = set(self.linear)
        return tuple(id for id in self.inputs if id not in linear)

    @cached_property
    def skipping(self) -> tuple[int, ...]:
        """The inputs that have skip weights."""
        always = {*self.direct, *self.linear}
        return tuple(id for id in self.inputs if self.skip or id in always)

    @cached_property
    def read(self) -> tuple[int, ...]:
        """The inputs that some weight leaves, for the mean or for the noise."""
        sources = (node for node in self.nodes if node.kind in ("input", "spread"))
        return tuple(sorted({node.id for node in sources if self.places[node]}))

    @property
    def absent(self) -> list[int]:
        return sorted(set(range(len(self.widths))) - set(self.inputs))

    def columns(self, inputs: Iterable[int]) -> list[int]:
        """Where these inputs lie in the table."""
        starts = list(accumulate(self.widths, initial=0))
        return [column for id in inputs for column in range(starts[id], starts[id + 1])]

    def cells(self, x: Tensor, inputs: Iterable[int]) -> Tensor:
        """These inputs' columns of x."""
        return x[..., self.columns(inputs)]

    @property
    def drives_noise(self) -> bool:
        return bool(self.spread)

    def _column_units(self, kind: str, ids: tuple[int, ...]) -> list[Unit]:
        return [(Node(kind, id), column) for id in ids for column in range(self.widths[id])]

    @cached_property
    def blocks(self) -> list[Block]:
        """Every matrix, in the order of the flat vector. That order is part of the file format."""
        layers = [nodes_of("hidden", ids) for ids in (self.hidden, *self.later)]
        into_hidden = self._column_units("input", self.fed) + units_of([Node("input bias")])
        skipping = self._column_units("input", self.skipping)
        into_outputs = units_of(layers[-1]) + skipping + units_of([Node("hidden bias")])
        drivers = self._column_units("spread", self.spread)
        blocks = [
            Block("hidden", layers[0], into_hidden),
            Block("output", nodes_of("output", range(self.outputs)), into_outputs),
            Block("spread", nodes_of("noise", range(self.outputs)), drivers),
        ]
        for number, (below, layer) in enumerate(pairwise(layers), 2):
            sources = units_of([*below, Node("layer bias", number)])
            blocks.append(Block(f"layer {number}", layer, sources))
        return blocks

    @property
    def layer_names(self) -> list[str]:
        """The blocks that enter the hidden layers, from the inputs' side."""
        return ["hidden", *(f"layer {number + 2}" for number in range(len(self.later)))]

    @cached_property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """Of the hidden, output and spread blocks."""
        return tuple(block.shape for block in self.blocks[:3])

    def _as_the_prior_sees(self, unit: Unit) -> Unit:
        return unit

    @cached_property
    def weights(self) -> tuple[Weight, ...]:
        """Every weight, in the order of the flat vector."""
        weights = []
        for block in self.blocks:
            sources = list(map(self._as_the_prior_sees, block.sources)) if block.targets else []
            for target in block.targets:
                weights += [Weight(source, target, column) for source, column in sources]
        return tuple(weights)

    @cached_property
    def _sizes(self) -> list[int]:
        return [len(block.targets) * len(block.sources) for block in self.blocks]

    @property
    def size(self) -> int:
        """The number of weights that have an effect."""
        return sum(self._sizes) - len(self.cut)

    @cached_property
    def places(self) -> dict[Part, list[int]]:
        """For each node and each weight, its uncut places in the flat vector."""
        places: dict[Part, list[int]] = {node: [] for node in self.nodes}
        always = {*self.direct, *self.linear}
        for place, weight in enumerate(self.weights):
            if weight not in self.cut:
                for part in (weight, weight.source, weight.target):
                    places.setdefault(part, []).append(place)
                if SKIP in places and weight.block == "skip" and weight.source.id not in always:
                    places[SKIP].append(place)
        return places

    @cached_property
    @torch.inference_mode(False)
    def mask(self) -> Tensor:
        return torch.tensor([weight not in self.cut for weight in self.weights])

    @cached_property
    def constrained(self) -> dict[int, int]:
        """The sign of each input that has one."""
        starts = list(accumulate(self.widths, initial=0))[:-1] if self.signs else []
        return {id: self.signs[start] for id, start in enumerate(starts) if self.signs[start]}

    @property
    def may_drive_noise(self) -> tuple[int, ...]:
        """No input with a sign does, since on a log scale the noise moves the mean."""
        return tuple(id for id in self.fed if id not in self.constrained)

    def _sign_from(self, unit: Unit) -> int:
        """The sign that a weight from this unit must have, or 0 for any."""
        source, column = unit
        if source.kind == "input":
            return self.signs[sum(self.widths[: source.id]) + column]
        return int(source.kind == "hidden")

    @cached_property
    @torch.inference_mode(False)
    def weight_signs(self) -> Tensor:
        signs = []
        for block in self.blocks:
            row = [self._sign_from(unit) if self.signs else 0 for unit in block.sources]
            signs += row * len(block.targets)
        return torch.tensor(signs)

    def masked(self, flat: Tensor) -> Tensor:
        """The weights as the network uses them: zero if cut, and with any sign that is fixed."""
        if self.signs:
            signs = self.weight_signs.to(flat)
            flat = torch.where(signs * flat < 0, -flat, flat)
        return flat * self.mask.to(flat.device) if self.cut else flat

    def matrices(self, flat: Tensor) -> dict[str, Tensor]:
        """Each block of a flat vector (or of a batch of them) by name, with cut weights at zero."""
        pieces = self.masked(flat).split(self._sizes, -1)
        return {
            block.name: piece.view(*flat.shape[:-1], *block.shape)
            for block, piece in zip(self.blocks, pieces, strict=True)
        }

    def split(self, flat: Tensor) -> Layers:
        """The hidden, output and spread blocks."""
        matrices = self.matrices(flat)
        return Layers(matrices["hidden"], matrices["output"], matrices["spread"])

    def without(self, parts: Iterable[Part]) -> Self:
        gone = set(parts)

        def remaining(kind: str, ids: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(id for id in ids if Node(kind, id) not in gone)

        smaller = replace(
            self,
            inputs=remaining("input", self.inputs),
            hidden=remaining("hidden", self.hidden),
            spread=remaining("spread", self.spread),
            skip=self.skip and SKIP not in gone,
            later=tuple(remaining("hidden", layer) for layer in self.later),
        )
        cut = self.cut | {part for part in gone if isinstance(part, Weight)}
        return replace(smaller, cut=cut & set(smaller.weights)) if cut else smaller

    def with_nodes(self, nodes: Iterable[Node]) -> Self:
        new = set(nodes)

        def joined(kind: str, ids: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(sorted({*ids, *(node.id for node in new if node.kind == kind)}))

        return replace(
            self,
            inputs=joined("input", self.inputs),
            hidden=joined("hidden", self.hidden),
            spread=joined("spread", self.spread),
            skip=self.skip or SKIP in new,
        )
