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


@dataclass(frozen=True)
class Structure:
    """A network with one hidden layer. `widths` counts the table's columns for every input.

    A weight in `cut` keeps its place in the flat vector but has no effect on the network. An
    input in `direct` has a skip weight whatever `skip` says, and one in `linear` has nothing else.
    `deep` counts the nodes of a second layer, whose output is added to the first one's,
    `curved_noise` lets hidden nodes drive the noise, and `steps` are fixed nodes along single
    inputs. Only `GibbsHMC` fits those three.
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

    def columns(self, inputs: Iterable[int]) -> list[int]:
        """Where these inputs lie in the table."""
        starts = list(accumulate(self.widths, initial=0))
        return [column for id in inputs for column in range(starts[id], starts[id + 1])]

    def stepped(self, x: Tensor) -> Tensor:
        """The steps' values, as rows × steps."""
        starts = list(accumulate(self.widths, initial=0))
        centre, width = x.new_tensor([step[1:] for step in self.steps]).view(-1, 2).T
        return activation((x[:, [starts[step.input] for step in self.steps]] - centre) / width)

    @cached_property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        fed, skipping, spread = (
            sum(self.widths[id] for id in ids) for ids in (self.fed, self.skipping, self.spread)
        )
        nodes = len(self.hidden)
        return (nodes, fed + 1), (self.outputs, nodes + skipping + 1), (self.outputs, spread)

    @cached_property
    def _all_shapes(self) -> tuple[tuple[int, int], ...]:
        nodes = len(self.hidden)
        driving = nodes if self.curved_noise else 0
        deep = (self.deep, nodes + 1), (self.outputs, self.deep), (self.outputs, driving)
        return *self.shapes, *deep, (self.outputs, len(self.steps))

    @cached_property
    def weights(self) -> tuple[Weight, ...]:
        """Every weight, in the order of the flat vector."""

        def sources(kind: str, ids: tuple[int, ...]) -> list[tuple[Node, int]]:
            return [(Node(kind, id), column) for id in ids for column in range(self.widths[id])]

        def nodes(kind: str, ids: Iterable[int]) -> list[tuple[Node, int]]:
            return [(Node(kind, id), 0) for id in ids]

        hidden, deep = nodes("hidden", self.hidden), nodes("deep", range(self.deep))
        outputs, noise = nodes("output", range(self.outputs)), nodes("noise", range(self.outputs))
        layers = [
            (hidden, sources("input", self.fed) + nodes("input bias", [0])),
            (outputs, hidden + sources("input", self.skipping) + nodes("hidden bias", [0])),
            (noise, sources("spread", self.spread)),
            (deep, hidden + nodes("deep bias", [0])),
            (outputs, deep),
            (noise, hidden if self.curved_noise else []),
            (outputs, [(Node("steps", step.input), at) for at, step in enumerate(self.steps)]),
        ]
        return tuple(
            Weight(source, target, column)
            for targets, entering in layers
            for target, _ in targets
            for source, column in entering
        )

    @property
    def size(self) -> int:
        """The number of weights that have an effect."""
        return sum(rows * columns for rows, columns in self._all_shapes) - len(self.cut)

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

    def _matrices(self, flat: Tensor, shapes: slice) -> list[Tensor]:
        pieces = self.masked(flat).split([rows * columns for rows, columns in self._all_shapes], -1)
        pairs = zip(pieces[shapes], self._all_shapes[shapes], strict=True)
        return [piece.view(*flat.shape[:-1], *shape) for piece, shape in pairs]

    def split(self, flat: Tensor) -> Layers:
        """The matrices of a flat vector (or a batch of them), with cut weights at zero."""
        return Layers._make(self._matrices(flat, slice(3)))

    def split_deep(self, flat: Tensor) -> DeepLayers:
        return DeepLayers._make(self._matrices(flat, slice(3, None)))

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
