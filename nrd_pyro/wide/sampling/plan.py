"""A structure's blocks as a plan that the compiled passes follow.

The passes know units, each of which is a value for every row, and products between runs of units.
The *given* units come from the table: its dense columns, a constant 1, and the sigmoids. The
*computed* ones are the curves, each layer's nodes, and last the outputs and the noise.
"""

from typing import NamedTuple

import numpy as np

from nrd_pyro.core.graph import Node
from nrd_pyro.nrd.structure import Structure, Unit
from nrd_pyro.wide.network import WideStructure

# Where a product's sources lie. A sparse column is read by index.
GIVEN, COMPUTED, SPARSE = range(3)
_CONSTANT: Unit = (Node("constant"), 0)


class Plan(NamedTuple):
    """Only arrays and counts, so that a kernel can read it.

    A row of `products` is: first weight, first target, targets, kind of source, first source,
    sources. A row of `layers` is: first product, end product, first unit, first rectified unit,
    end unit. The last layer is the outputs. The first is the curves, and neither is activated.
    """

    products: np.ndarray
    layers: np.ndarray
    first_output: int
    units: int
    sigmoid_sources: np.ndarray
    sigmoid_centres: np.ndarray
    sigmoid_slopes: np.ndarray
    signs: np.ndarray  # of the weights, in the plan's order. It is empty if none is fixed.


class Packing(NamedTuple):
    """`places` says where the plan keeps each of the structure's weights, among `size`."""

    plan: Plan
    places: np.ndarray
    size: int
    dense: list[int]
    sparse: list[int]
    # Each weight's computed unit; and its source, among the given units and then the computed.
    targets: np.ndarray
    sources: np.ndarray

    @property
    def outputs(self) -> int:
        """The columns of f: the outputs, and then any log factors on the noise."""
        return self.plan.units - self.plan.first_output

    def packed(self, values: np.ndarray, spare: float = 0.0) -> np.ndarray:
        """In the plan's order. A product may have `spare` places, where there is no weight."""
        packed = np.full((*values.shape[:-1], self.size), spare, np.float32)
        packed[..., self.places] = values
        return packed

    def as_used(self, weights: np.ndarray) -> np.ndarray:
        """Packed, and with any sign that is fixed."""
        packed = self.packed(weights)
        if len(self.plan.signs):
            packed[self.plan.signs * packed < 0] *= -1
        return packed


def _computed_groups(structure: WideStructure, varying: bool) -> list[list[list[Node]]]:
    """For each layer, the groups of nodes that read the same sources."""
    blocks = {block.name: block for block in structure.blocks}
    curves: dict[int, list[Node]] = {}
    for number, id in enumerate(structure.curved):
        curves.setdefault(id, []).append(Node("curve", number))
    layers = [[blocks[name].targets] for name in structure.layer_names]
    last = blocks["output"].targets + (blocks["spread"].targets if varying else [])
    return [list(curves.values()), *layers, [last]]


def packing_of(structure: Structure, varying: bool, rare: frozenset[int] = frozenset()) -> Packing:
    """Lay out one dense product for each pair of groups that some weight joins.

    `rare` lists the columns that seldom leave their usual value.
    """
    structure = WideStructure.of(structure)
    fed = structure.columns(structure.fed)
    unfed = sorted(set(structure.columns([*structure.skipping, *structure.spread])) - set(fed))
    rare = rare - set(structure.sigmoid_columns)
    dense = [column for column in fed + unfed if column not in rare]
    sparse = [column for column in fed + unfed if column in rare]
    layers = _computed_groups(structure, varying)

    # Each unit's kind of source, its group, and its place among the units of its kind.
    def of_columns(columns: list[int]) -> list[Unit]:
        return [(Node("column"), column) for column in columns]

    dense_fed = len([column for column in fed if column not in rare])
    sigmoids = [(Node("steps", sigmoid.input), at) for at, sigmoid in enumerate(structure.sigmoids)]
    groups = [
        (GIVEN, [_CONSTANT, *of_columns(dense[:dense_fed])]),
        (GIVEN, of_columns(dense[dense_fed:])),
        (GIVEN, sigmoids),
        (SPARSE, of_columns(sparse)),
        *((COMPUTED, [(node, 0) for node in group]) for layer in layers for group in layer),
    ]
    counts = [0, 0, 0]
    where: dict[Unit, tuple[int, int]] = {}
    for number, (kind, units) in enumerate(groups):
        for unit in units:
            where[unit] = number, counts[kind]
            counts[kind] += 1
    starts = np.cumsum([0, *structure.widths]).tolist()

    def located(node: Node, column: int) -> tuple[int, int]:
        if node.kind in ("input", "spread"):
            return where[Node("column"), starts[node.id] + column]
        return where[_CONSTANT if node.kind.endswith("bias") else (node, column)]

    # For each weight: its target's group and place, and its source's.
    ends = []
    for block in structure.blocks:
        if block.targets and block.sources:
            targets = np.array([located(node, 0) for node in block.targets])
            sources = np.array([located(*unit) for unit in block.sources])
            ends.append(
                np.hstack([targets.repeat(len(sources), 0), np.tile(sources, (len(targets), 1))])
            )
    target_group, target, source_group, source = np.vstack(ends).T

    places = np.empty(len(target), int)
    products = []
    size = 0
    pairs = target_group * len(groups) + source_group
    for pair in np.unique(pairs):
        joined = pairs == pair
        top = target[joined].min()
        left = source[joined].min()
        count = target[joined].max() + 1 - top
        depth = source[joined].max() + 1 - left
        places[joined] = size + (target[joined] - top) * depth + source[joined] - left
        products.append([size, top, count, groups[pair % len(groups)][0], left, depth])
        size += count * depth

    unit_ends = np.cumsum([0, *(sum(map(len, layer)) for layer in layers)])
    product_ends = np.searchsorted([product[1] for product in products], unit_ends)
    all_ramps = np.diff(unit_ends) * bool(structure.ramps)
    ramps = [0, structure.ramps, *all_ramps[2:-1], 0]
    table = [
        product_ends[:-1],
        product_ends[1:],
        unit_ends[:-1],
        unit_ends[1:] - ramps,
        unit_ends[1:],
    ]
    signs = np.zeros(size if structure.signs else 0, np.float32)
    if structure.signs:
        signs[places] = structure.weight_signs
    plan = Plan(
        signs=signs,
        products=np.array(products, np.int64),
        layers=np.ascontiguousarray(np.column_stack(table), np.int64),
        first_output=int(unit_ends[-2]),
        units=int(unit_ends[-1]),
        sigmoid_sources=np.array(
            [1 + dense.index(at) for at in structure.sigmoid_columns], np.int64
        ),
        sigmoid_centres=np.array([sigmoid.centre for sigmoid in structure.sigmoids], np.float32),
        sigmoid_slopes=np.array([1 / sigmoid.width for sigmoid in structure.sigmoids], np.float32),
    )
    is_computed = np.array([kind == COMPUTED for kind, _ in groups])[source_group]
    return Packing(
        plan, places, int(size), dense, sparse, target, source + counts[GIVEN] * is_computed
    )
