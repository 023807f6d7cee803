"""Nodes, and the weights between them."""

from typing import NamedTuple


class Node(NamedTuple):
    """A node, with an id that stays the same while other nodes come and go.

    The kinds are `input`, `hidden`, `output`, `input bias` and `hidden bias`; `skip`, which
    stands for all skip weights; `deep` and `deeper`, for a table's further layers, with their
    biases; `steps`, for the fixed nodes along one input, and `curve`, for a sum of them;
    `visible`, for an item of a yes-or-no table; and, where noise varies,
    `spread` (an input as it drives the noise) and `noise` (an output's log precision).
    """

    kind: str
    id: int = 0

    def __repr__(self) -> str:
        return f"{self.kind} {self.id}"


_BLOCKS = {
    ("input bias", "hidden"): "hidden biases",
    ("hidden bias", "output"): "output bias",
    ("input", "output"): "skip",
    ("spread", "noise"): "spread",
    ("hidden", "noise"): "spread",
}
SKIP = Node("skip")


class Weight(NamedTuple):
    """An edge. `column` tells apart the columns of one input, such as a category's levels."""

    source: Node
    target: Node
    column: int = 0

    @property
    def block(self) -> str:
        kinds = self.source.kind, self.target.kind
        return _BLOCKS.get(kinds) or "-".join(kinds)

    def __repr__(self) -> str:
        return f"{self.source}{f'[{self.column}]' if self.column else ''} → {self.target}"


Part = Node | Weight
