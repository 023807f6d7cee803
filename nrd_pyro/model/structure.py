"""Which nodes and weights a network has, and where each weight sits in the flat vector."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor


class Node(NamedTuple):
    """A node, with an id that stays the same while other nodes come and go.

    The kinds are `input`, `hidden`, `output`, `input bias` and `hidden bias`; `skip`, which
    stands for all skip weights; and, where noise varies, `spread` (an input as it drives the
    noise) and `noise` (an output's log precision).
    """

    kind: str
    id: int = 0

    def __repr__(self) -> str:
        return f"{self.kind} {self.id}"


BLOCKS = {
    ("input", "hidden"): "input-hidden",
    ("input bias", "hidden"): "hidden biases",
    ("hidden", "output"): "hidden-output",
    ("hidden bias", "output"): "output bias",
    ("input", "output"): "skip",
    ("spread", "noise"): "spread",
}
SKIP = Node("skip")


class Weight(NamedTuple):
    """An edge. `column` tells apart the columns of one input, such as a category's levels."""

    source: Node
    target: Node
    column: int = 0

    @property
    def block(self) -> str:
        return BLOCKS[self.source.kind, self.target.kind]

    def __repr__(self) -> str:
        return f"{self.source}{f'[{self.column}]' if self.column else ''} → {self.target}"


Part = Node | Weight


class Layers(NamedTuple):
    """The flat weights as matrices, one row for each node that they enter."""

    hidden: Tensor  # columns: kept inputs, bias
    output: Tensor  # columns: hidden nodes, kept inputs if there are skip weights, bias
    spread: Tensor  # columns: the inputs that drive the noise


@dataclass(frozen=True)
class Structure:
    """A network with one hidden layer. `widths` counts the table's columns for every input.

    A weight in `cut` keeps its place in the flat vector but has no effect on the network.
    """

    widths: tuple[int, ...]
    inputs: tuple[int, ...]
    hidden: tuple[int, ...]
    outputs: int = 1
    skip: bool = False
    spread: tuple[int, ...] = ()
    cut: frozenset[Weight] = frozenset()

    @classmethod
    def full(cls, inputs: int, hidden: int, outputs: int = 1, skip: bool = False) -> "Structure":
        """A fully connected network, one column for each input."""
        return cls((1,) * inputs, tuple(range(inputs)), tuple(range(hidden)), outputs, skip)

    def __str__(self) -> str:
        return f"{len(self.inputs)}×{len(self.hidden)}×{self.outputs}"

    def __getstate__(self) -> dict[str, object]:
        # The cached lists would be most of the bytes sent to a worker.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def nodes(self) -> list[Node]:
        """The nodes that may be removed."""
        groups = {"input": self.inputs, "hidden": self.hidden, "spread": self.spread}
        nodes = [Node(kind, id) for kind, ids in groups.items() for id in ids]
        return nodes + [SKIP] * (self.skip and bool(self.inputs))

    def columns(self, inputs: Iterable[int]) -> list[int]:
        """Where these inputs lie in the table."""
        starts = torch.tensor((0, *self.widths)).cumsum(0).tolist()
        return [column for id in inputs for column in range(starts[id], starts[id + 1])]

    @cached_property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        kept, spread = (sum(self.widths[id] for id in ids) for ids in (self.inputs, self.spread))
        features = len(self.hidden) + kept * self.skip + 1
        return (len(self.hidden), kept + 1), (self.outputs, features), (self.outputs, spread)

    @cached_property
    def weights(self) -> tuple[Weight, ...]:
        """Every weight, in the order of the flat vector."""

        def sources(kind: str, ids: tuple[int, ...]) -> list[tuple[Node, int]]:
            return [(Node(kind, id), column) for id in ids for column in range(self.widths[id])]

        inputs, hidden = sources("input", self.inputs), [Node("hidden", id) for id in self.hidden]
        features = [(node, 0) for node in hidden] + inputs * self.skip + [(Node("hidden bias"), 0)]
        layers = [
            (hidden, [*inputs, (Node("input bias"), 0)]),
            ([Node("output", k) for k in range(self.outputs)], features),
            ([Node("noise", k) for k in range(self.outputs)], sources("spread", self.spread)),
        ]
        return tuple(
            Weight(source, target, column)
            for targets, entering in layers
            for target in targets
            for source, column in entering
        )

    @property
    def size(self) -> int:
        """The number of weights that have an effect."""
        return sum(rows * columns for rows, columns in self.shapes) - len(self.cut)

    @cached_property
    def places(self) -> dict[Part, list[int]]:
        """For each node and each weight, its uncut places in the flat vector."""
        places: dict[Part, list[int]] = {node: [] for node in self.nodes}
        for place, weight in enumerate(self.weights):
            if weight not in self.cut:
                for part in (weight, weight.source, weight.target):
                    places.setdefault(part, []).append(place)
                if weight.block == "skip":
                    places[SKIP].append(place)
        return places

    @cached_property
    @torch.inference_mode(False)
    def mask(self) -> Tensor:
        return torch.tensor([weight not in self.cut for weight in self.weights])

    def masked(self, flat: Tensor) -> Tensor:
        return flat * self.mask.to(flat.device) if self.cut else flat

    def split(self, flat: Tensor) -> Layers:
        """The matrices of a flat vector (or a batch of them), with cut weights at zero."""
        pieces = self.masked(flat).split([rows * columns for rows, columns in self.shapes], -1)
        batch = flat.shape[:-1]
        return Layers(*(p.view(*batch, *s) for p, s in zip(pieces, self.shapes, strict=True)))

    def without(self, parts: Iterable[Part]) -> "Structure":
        gone = set(parts)

        def remaining(kind: str, ids: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(id for id in ids if Node(kind, id) not in gone)

        smaller = replace(
            self,
            inputs=remaining("input", self.inputs),
            hidden=remaining("hidden", self.hidden),
            spread=remaining("spread", self.spread),
            skip=self.skip and SKIP not in gone,
        )
        cut = self.cut | {part for part in gone if isinstance(part, Weight)}
        return replace(smaller, cut=cut & set(smaller.weights)) if cut else smaller

    def with_nodes(self, nodes: Iterable[Node]) -> "Structure":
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
