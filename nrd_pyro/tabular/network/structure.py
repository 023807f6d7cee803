"""Which nodes and weights a network has, and where each weight sits in the flat vector."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from nrd_pyro.core.graph import SKIP, Node, Part, Weight
from nrd_pyro.tabular.network.activation import activation
from nrd_pyro.tabular.network.steps import Step


class Layers(NamedTuple):
    """The flat weights as matrices, one row for each node that they enter."""

    hidden: Tensor  # columns: the inputs that feed hidden nodes, bias
    output: Tensor  # columns: hidden nodes, the inputs that have skip weights, bias
    spread: Tensor  # columns: the inputs that drive the noise


class DeepLayers(NamedTuple):
    """The matrices that only a sampled network has. They follow `Layers` in the flat vector."""

    deep: Tensor  # columns: hidden nodes, bias
    output: Tensor  # columns: deep nodes
    spread: Tensor  # columns: hidden nodes, if they drive the noise
    steps: Tensor  # columns: steps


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


def _nodes(kind: str, ids: Iterable[int]) -> list[Node]:
    return [Node(kind, id) for id in ids]


def _units(nodes: Iterable[Node]) -> list[Unit]:
    return [(node, 0) for node in nodes]


@dataclass(frozen=True)
class Structure:
    """A network with one hidden layer. `widths` counts the table's columns for every input.

    A weight in `cut` keeps its place in the flat vector but has no effect on the network. An
    input in `direct` has a skip weight whatever `skip` says, and one in `linear` has nothing else.
    The rest is for samplers alone. `deep` and `deeper` count the nodes of further layers, each of
    which also feeds the outputs. `curved_noise` lets hidden nodes drive the noise. `steps` are
    fixed nodes along single inputs; they feed the outputs, and make so many `curves` of each
    input, which feed the hidden nodes. The last `ramps` hidden nodes are rectifiers in place of
    erfs, and with any such node so are all deeper ones.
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
    deep: int = 0
    curved_noise: bool = False
    steps: tuple[Step, ...] = ()
    curves: int = 0
    ramps: int = 0
    deeper: int = 0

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

    @property
    def rectifiers(self) -> frozenset[Node]:
        if not self.ramps:
            return frozenset()
        deeper = _nodes("deep", range(self.deep)) + _nodes("deeper", range(self.deeper))
        return frozenset(_nodes("hidden", self.hidden[-self.ramps :]) + deeper)

    def columns(self, inputs: Iterable[int]) -> list[int]:
        """Where these inputs lie in the table."""
        starts = list(accumulate(self.widths, initial=0))
        return [column for id in inputs for column in range(starts[id], starts[id + 1])]

    @property
    def step_columns(self) -> list[int]:
        """The table's column that each step reads."""
        starts = list(accumulate(self.widths, initial=0))
        return [starts[step.input] for step in self.steps]

    def stepped(self, x: Tensor) -> Tensor:
        """The steps' values, as rows × steps."""
        centre, width = x.new_tensor([step[1:] for step in self.steps]).view(-1, 2).T
        return activation((x[..., self.step_columns] - centre) / width)

    @cached_property
    def curved(self) -> list[int]:
        """The input of each curve."""
        stepped = sorted({step.input for step in self.steps})
        return [id for id in stepped for _ in range(self.curves)]

    @cached_property
    def blocks(self) -> list[Block]:
        """Every matrix, in the order of the flat vector. That order is part of the file format."""

        def columns(kind: str, ids: tuple[int, ...]) -> list[Unit]:
            return [(Node(kind, id), column) for id in ids for column in range(self.widths[id])]

        hidden = _nodes("hidden", self.hidden)
        outputs = _nodes("output", range(self.outputs))
        noise = _nodes("noise", range(self.outputs))
        deep = _nodes("deep", range(self.deep))
        deeper = _nodes("deeper", range(self.deeper))
        curves = _nodes("curve", range(len(self.curved)))
        steps = [(Node("steps", step.input), at) for at, step in enumerate(self.steps)]
        skipping = columns("input", self.skipping)
        blocks = [
            Block("hidden", hidden, columns("input", self.fed) + _units([Node("input bias")])),
            Block("output", outputs, _units(hidden) + skipping + _units([Node("hidden bias")])),
            Block("spread", noise, columns("spread", self.spread)),
            Block("deep", deep, _units([*hidden, Node("deep bias")])),
            Block("deep output", outputs, _units(deep)),
            Block("curved noise", noise, _units(hidden if self.curved_noise else [])),
            Block("step output", outputs, steps),
            Block("deeper", deeper, _units([*deep, Node("deeper bias")])),
            Block("deeper output", outputs, _units(deeper)),
            Block("curved hidden", hidden, _units(curves)),
        ]
        for curve, id in zip(curves, self.curved, strict=True):
            along = [step for step in steps if step[0].id == id]
            blocks.append(Block(f"curve {curve.id}", [curve], along))
        return blocks

    @cached_property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """Of the three blocks that a variational network has."""
        return tuple(block.shape for block in self.blocks[:3])

    @cached_property
    def weights(self) -> tuple[Weight, ...]:
        """Every weight, in the order of the flat vector.

        A prior sees a curve's value as one more column of its input, so that the input's
        precision governs it too.
        """

        def as_seen(source: Node, column: int) -> Unit:
            if source.kind != "curve":
                return source, column
            id = self.curved[source.id]
            return Node("input", id), self.widths[id] + source.id % self.curves

        weights = []
        for block in self.blocks:
            sources = [as_seen(*unit) for unit in block.sources] if block.targets else []
            weights += [
                Weight(s, target, column) for target in block.targets for s, column in sources
            ]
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

    def masked(self, flat: Tensor) -> Tensor:
        return flat * self.mask.to(flat.device) if self.cut else flat

    def matrices(self, flat: Tensor) -> dict[str, Tensor]:
        """Each block of a flat vector (or of a batch of them) by name, with cut weights at zero."""
        pieces = self.masked(flat).split(self._sizes, -1)
        return {
            block.name: piece.view(*flat.shape[:-1], *block.shape)
            for block, piece in zip(self.blocks, pieces, strict=True)
        }

    def split(self, flat: Tensor) -> Layers:
        """The three blocks that a variational network has."""
        matrices = self.matrices(flat)
        return Layers(matrices["hidden"], matrices["output"], matrices["spread"])

    def split_deep(self, flat: Tensor) -> DeepLayers:
        """The four blocks after those."""
        return DeepLayers._make(list(self.matrices(flat).values())[3:7])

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
