"""From a module to its anatomy: trace the wiring, number the nodes, and check every group."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn

from nrd_pyro.core.graph import Node
from nrd_pyro.modules import layers as kinds
from nrd_pyro.modules.anatomy import Anatomy
from nrd_pyro.modules.attention import SlimAttention
from nrd_pyro.modules.inputs import Inputs, output_of, row_count, tensors_of
from nrd_pyro.modules.tracing import FAILURES, MIXED, OUTPUT, UNREACHED, Source, reach_of

Reach = dict[str, Tensor]


class Call(NamedTuple):
    """The shapes of what a layer was given and gave."""

    given: torch.Size
    output: torch.Size


def _by_place(
    layer: nn.Module, given: tuple[Any, ...], named: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A hook that passes a layer's input by place, which is all that other hooks see."""
    return (given, named) if given or len(named) != 1 else (tuple(named.values()), {})


@torch.no_grad()
def _calls(module: nn.Module, x: Inputs) -> dict[str, list[Call]]:
    """In the order in which layers first run. This also gives lazy layers their weights."""
    calls: dict[str, list[Call]] = {}
    by_keyword: set[nn.Module] = set()

    def record(
        name: str, layer: nn.Module, given: tuple[Tensor], named: dict[str, Tensor], output: Tensor
    ) -> None:
        if kinds.is_weighted(layer) or kinds.is_follower(layer):
            first = given[0] if given else next(iter(named.values()))
            calls.setdefault(name, []).append(Call(first.shape, output.shape))
            if not given:
                by_keyword.add(layer)

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            hooks.enter_context(
                layer.register_forward_hook(partial(record, name), with_kwargs=True)
            )
        output = output_of(module, x)
    for layer in by_keyword:
        layer.register_forward_pre_hook(_by_place, with_kwargs=True)
    if not isinstance(output, Tensor):
        raise TypeError(f"The module must return one tensor, not {type(output).__name__}")
    return calls


def _along(units: Tensor, dimension: int, dimensions: int) -> Tensor:
    return units if dimension == -1 else units.view(-1, *[1] * (dimensions - 2))


def _layer_source(module: nn.Module, name: str, call: Call) -> Source:
    layer = module.get_submodule(name)
    parent = module.get_submodule(name.rpartition(".")[0])
    units = torch.arange(kinds.widths(layer)[1])
    if isinstance(parent, SlimAttention) and layer is not parent.out_proj:
        units = units // parent.head_dim
    return Source(name, _along(units, kinds.node_dimension(layer), len(call.output)))


def _input_source(place: int, values: Tensor, first: nn.Module, call: Call) -> Source:
    """Its nodes are a row's elements, or the features or channels that the first layer reads."""
    if len(call.given) == 2 or values.ndim <= 2:
        return Source(place, torch.arange(values[0].numel()).view(values.shape[1:]))
    dimension = kinds.node_dimension(first)
    return Source(place, _along(torch.arange(values.shape[dimension]), dimension, values.ndim))


def _numbered(
    sources: list[Source], reaches: list[Reach], columns: dict[str, int]
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """The node of each source's units, and of each reader's columns. What meets is one node."""
    sizes = [source.count for source in sources] + list(columns.values())
    starts = np.cumsum([0, *sizes])
    column_start = dict(zip(columns, starts[len(sources) :], strict=False))
    links = [np.zeros((2, 0), int)]
    for start, reach in zip(starts, reaches, strict=False):
        for name in reach.keys() & columns.keys():
            places = np.flatnonzero(reach[name] >= 0)
            links.append(
                np.array([start + reach[name].numpy()[places], column_start[name] + places])
            )
    ends = np.hstack(links)
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (starts[-1], starts[-1]))
    numbers = torch.from_numpy(connected_components(graph, directed=False)[1]).long().split(sizes)
    return list(numbers[: len(sources)]), dict(zip(columns, numbers[len(sources) :], strict=True))


def _joined(numbers: list[Tensor]) -> list[list[int]]:
    """Sets of sources that share nodes, as those that a sum joins do."""
    shares = np.array([[bool(torch.isin(a, b).any()) for b in numbers] for a in numbers])
    count, labels = connected_components(shares, directed=False)
    return [np.flatnonzero(labels == label).tolist() for label in range(count)]


def _is_plainly_read(reach: Reach) -> bool:
    return OUTPUT not in reach and not any((units == MIXED).any() for units in reach.values())


@torch.no_grad()
def _output_unmixed(anatomy: Anatomy, x: Inputs) -> Tensor:
    """With normalisation across nodes switched off, since that feels even a silent node."""
    module = anatomy.plain()
    for layer in module.modules():
        if isinstance(layer, kinds.MIXING):
            layer.register_forward_hook(lambda layer, given, output: given[0])
    return torch.as_tensor(output_of(module, x))


@torch.no_grad()
def _goes_unnoticed(anatomy: Anatomy, nodes: Tensor, x: Inputs) -> bool:
    """Whether nodes that no layer listens to can be removed without moving any output."""
    silenced = anatomy.without([])
    for name in anatomy.layers:
        columns = torch.isin(anatomy.axes[name, "in"], nodes)
        if columns.any():
            silenced.layer(name).weight[:, columns] = 0
    try:
        before = _output_unmixed(silenced, x)
        after = _output_unmixed(silenced.without(nodes.tolist()), x)
    except FAILURES:
        return False
    tolerance = 1e-4 * float(before.abs().max())
    return before.shape == after.shape and torch.allclose(before, after, 0, tolerance)


def _is_sound(anatomy: Anatomy, group: Tensor, x: Inputs) -> bool:
    return len(group) > 1 and all(
        _goes_unnoticed(anatomy, nodes, x) for nodes in (group[:1], group[1::3])
    )


def _may_drop_inputs(module: nn.Module, reach: Reach) -> bool:
    """Only a Linear layer can be handed fewer columns than arrive."""
    readers = [module.get_submodule(name) for name in reach]
    return not any(isinstance(layer, (*kinds.CONVOLUTIONS, *kinds.MIXING)) for layer in readers)


def _nodes(count: int, inputs: int, outputs: Tensor) -> tuple[Node, ...]:
    is_output = torch.isin(torch.arange(count), outputs).tolist()
    seen = {"input": 0, "hidden": 0, "output": 0}
    nodes = []
    for number in range(count):
        kind = "input" if number < inputs else "output" if is_output[number] else "hidden"
        nodes.append(Node(kind, seen[kind]))
        seen[kind] += 1
    return tuple(nodes)


def anatomy_of(given: nn.Module, x: Inputs) -> Anatomy:
    """`given` is copied. `x` is a few rows."""
    module = kinds.working_copy(given)
    calls = _calls(module, x)
    whole = kinds.kept_whole(module)
    cuttable = {name: module.get_submodule(name) for name in calls if name not in whole}
    weighted = [name for name, layer in cuttable.items() if kinds.is_weighted(layer)]
    followers = [name for name in cuttable if name not in weighted]
    if not weighted:
        reasons = "".join(f" Layer {name!r}: {reason}." for name, reason in whole.items() if name)
        raise ValueError(f"The module runs no Linear or Conv layer that can be pruned.{reasons}")

    # 1. Follow each real input, and each layer's output, to the layers that read it.
    inputs = [
        _input_source(place, values, cuttable[weighted[0]], calls[weighted[0]][0])
        for place, values in enumerate(tensors_of(x))
        if values.is_floating_point()
    ]
    sources = inputs + [_layer_source(module, name, calls[name][0]) for name in weighted]
    reaches = [reach_of(module, x, weighted, followers, source) for source in sources]

    # 2. Number the nodes. An embedding reads one, which is its table.
    columns = {
        name: 1
        if isinstance(layer, nn.Embedding)
        else calls[name][0].given[kinds.node_dimension(layer)]
        for name, layer in cuttable.items()
    }
    of_sources, of_columns = _numbered(sources, reaches, columns)
    axes = {(name, "in"): nodes for name, nodes in of_columns.items()}
    raw = {name: torch.ones(columns[name], dtype=torch.bool) for name in weighted}
    for at, name in enumerate(weighted, len(inputs)):
        axes[name, "out"] = of_sources[at][sources[at].units.flatten()]
        for reader in reaches[at].keys() & raw.keys():
            raw[reader] &= reaches[at][reader] == UNREACHED
    count = max(int(nodes.max()) for nodes in axes.values()) + 1
    input_count = max((int(nodes.max()) + 1 for nodes in of_sources[: len(inputs)]), default=0)
    has_one_input = len(inputs) == len(tensors_of(x)) == 1
    anatomy = Anatomy(
        module=module,
        layers=tuple(weighted),
        local=frozenset(
            name
            for name in weighted
            if [call.given for call in calls[name]] == [(row_count(x), columns[name])]
            and isinstance(cuttable[name], nn.Linear)
        ),
        nodes=_nodes(count, input_count, axes[weighted[-1], "out"]),
        axes=axes,
        arriving={name: axes[name, "in"] for name in weighted},
        raw=raw,
        groups=(),
        left_whole={},
        names_inputs=has_one_input
        and input_count == inputs[0].count
        and (tensors_of(x)[0].ndim <= 2 or _is_plainly_read(reaches[0])),
    )

    # 3. A group may be pruned if its silenced nodes can be taken out.
    groups = []
    for members in _joined(of_sources):
        group = torch.cat([of_sources[at] for at in members]).unique()
        is_free = all(reaches[at] and _is_plainly_read(reaches[at]) for at in members)
        if members[0] < len(inputs):
            is_free = (
                is_free and len(members) == 1 and _may_drop_inputs(module, reaches[members[0]])
            )
        if is_free and _is_sound(anatomy, group, x):
            groups.append(group)
        elif len(group) > 1 and len(sources) - 1 not in members:
            names = [str(sources[at].key) for at in members if at >= len(inputs)]
            whole |= dict.fromkeys(names, "what follows it needs all its outputs")
    left_whole = {name or "(root)": reason for name, reason in whole.items()}
    return replace(anatomy, groups=tuple(groups), left_whole=left_whole)
