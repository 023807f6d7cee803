"""Which axes of a module's layers are the same nodes, and a copy without some of them.

A node is a unit or a channel. Torch-Pruning traces which axes belong together.
"""

import copy
import warnings
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch_pruning
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from nrd_pyro.core.graph import Node

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
# These hold a number or two for each node, and so shrink with it.
_FOLLOWERS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.LayerNorm, nn.GroupNorm, nn.PReLU)
_FOLLOWERS += (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)  # type: ignore[assignment]


class Axis(NamedTuple):
    """`nodes` numbers each index of the axis, and `cut(layer, indices)` removes some."""

    nodes: Tensor
    cut: Callable[..., Any] | None = None


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A module of our own, with axes keyed by a layer's name and "in" or "out".

    `layers` get the prior. `first` reads the module's inputs, of which it takes those `selected`.
    `groups` lists the nodes that may go, a layer's worth at a time.
    """

    module: nn.Module
    layers: tuple[str, ...]
    axes: dict[tuple[str, str], Axis]
    nodes: tuple[Node, ...]
    groups: tuple[Tensor, ...]
    first: str | None
    left_whole: tuple[str, ...]

    def layer(self, name: str) -> Any:
        return self.module.get_submodule(name)

    @property
    def selected(self) -> Tensor | None:
        """Inputs are the first nodes, so their numbers are their places."""
        return self.axes[self.first, "in"].nodes if self.first else None

    def __str__(self) -> str:
        widths = [self.layer(name).weight.shape for name in self.layers]
        return "-".join(map(str, [widths[0][1], *(shape[0] for shape in widths)]))

    def without(self, gone: Collection[int]) -> "Anatomy":
        module, axes, numbers = copy.deepcopy(self.module), {}, torch.tensor(sorted(gone))
        for (name, side), (nodes, cut) in self.axes.items():
            lost = torch.isin(nodes, numbers)
            if cut and lost.any():
                cut(module.get_submodule(name), lost.nonzero()[:, 0].tolist())
            axes[name, side] = Axis(nodes[~lost], cut)
        groups = tuple(group[~torch.isin(group, numbers)] for group in self.groups)
        return replace(self, module=module, axes=axes, groups=groups)

    def plain(self) -> nn.Module:
        """A copy that takes the original inputs, made of torch's own classes and the user's."""
        module = copy.deepcopy(self.module)
        if (
            self.first
            and self.selected is not None
            and len(self.selected) < sum(n.kind == "input" for n in self.nodes)
        ):
            layer, graph = module.get_submodule(self.first), fx.Graph()
            chosen = graph.call_function(
                torch.index_select, (graph.placeholder("x"), -1, graph.get_attr("inputs"))
            )
            graph.output(graph.call_module("linear", (chosen,)))
            holder = nn.ModuleDict({"linear": layer})
            holder.register_buffer("inputs", self.selected.to(self.layer(self.first).weight.device))
            parent, _, own = self.first.rpartition(".")
            setattr(
                module.get_submodule(parent), own, fx.GraphModule(holder, graph, "SelectingLinear")
            )
        return module.eval()


def _called(module: nn.Module, x: Tensor) -> tuple[list[str], Tensor]:
    """The layers that can take the prior, in the order in which they run; and the output."""
    names, hooks = list[str](), []
    for name, layer in module.named_modules():
        if type(layer) in _LAYERS and getattr(layer, "groups", 1) == 1:
            hooks.append(layer.register_forward_hook(lambda *_, name=name: names.append(name)))
    try:
        output = module(x)
    finally:
        for hook in hooks:
            hook.remove()
    if not isinstance(output, Tensor):
        raise TypeError(f"The module must return one tensor, not {type(output).__name__}")
    if not names:
        raise ValueError("The module runs no Linear or Conv layer, so there is nothing to prune")
    return list(dict.fromkeys(names)), output


def _traced(module: nn.Module, x: Tensor, opaque: list[str]) -> Any:
    """The trace is broken at opaque layers: Torch-Pruning never leaves a recurrent one's loops."""
    ends: list[Tensor] = []

    def broken(layer: nn.Module, inputs: Any, output: Any) -> Any:
        ends.extend(v for v in tree_leaves(inputs) if isinstance(v, Tensor) and v.requires_grad)
        return tree_map_only(Tensor, Tensor.detach, output)

    with ExitStack() as stack, torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        for name in opaque:
            stack.enter_context(module.get_submodule(name).register_forward_hook(broken))
        return torch_pruning.DependencyGraph().build_dependency(
            module,
            x,
            output_transform=lambda output: [output, *ends],
            ignored_params=[v for name in opaque for v in module.get_submodule(name).parameters()],
            verbose=False,
        )


def _members(graph: Any, root: Any, names: dict[nn.Module, str]) -> dict[tuple[str, str], Axis]:
    """The axes that go with a layer's outputs, numbered by those. -1 is another layer's node."""
    cut = graph.get_pruner_of_module(root).prune_out_channels
    members: dict[tuple[str, str], Axis] = {}
    for item in graph.get_pruning_group(root, cut, list(range(len(root.weight)))):
        layer, handler = item.dep.target.module, item.dep.handler
        if item.dep.target.type == torch_pruning.ops.OPTYPE.PARAMETER:
            members["", "out"] = Axis(torch.zeros(0).long())
        elif isinstance(layer, nn.Module) and layer in names and len(item.idxs):
            side = "out" if graph.is_out_channel_pruning_fn(handler) else "in"
            size = (graph.get_out_channels if side == "out" else graph.get_in_channels)(layer)
            nodes = members.setdefault(
                (names[layer], side), Axis(torch.full((size or 0,), -1), handler)
            ).nodes
            if max(item.idxs) < len(nodes):
                nodes[item.idxs] = torch.tensor(item.root_idxs)
    return members


def _survives(anatomy: Anatomy, node: int, x: Tensor, shape: torch.Size) -> bool:
    """A module may fix a size in its own code, where no trace can see it."""
    try:
        smaller = anatomy.without([node]).plain()
        return bool(smaller(x).shape == shape)
    except (RuntimeError, ValueError, AssertionError, IndexError):
        return False


def anatomy_of(given: nn.Module, x: Tensor) -> Anatomy:
    """`given` is copied. `x` is a few rows."""
    module = (
        copy.deepcopy(nn.Sequential(given) if type(given) in _LAYERS else given)
        .eval()
        .requires_grad_()
    )
    layers, output = _called(module, x)
    names = {layer: name for name, layer in module.named_modules()}
    whole = [
        n
        for layer, n in names.items()
        if n not in layers
        and not isinstance(layer, _FOLLOWERS)
        and list(layer.parameters(recurse=False))
    ]
    opaque = [n for n in whole if n and not any(name.startswith(f"{n}.") for name in layers)]
    graph = _traced(module, x, opaque)
    traced: list[dict[tuple[str, str], Axis]] = []
    for name in layers:
        root = module.get_submodule(name)
        if not any((name, "out") in members for members in traced):
            own = {(name, "out"): Axis(torch.arange(len(root.weight)))}  # type: ignore[arg-type]
            traced.append(_members(graph, root, names) if root in graph.module2node else own)
    nodes, axes, groups = list[Node](), dict[tuple[str, str], Axis](), list[Tensor]()

    def numbered(kind: str, count: int) -> Tensor:
        start = sum(node.kind == kind for node in nodes)
        nodes.extend(Node(kind, start + at) for at in range(count))
        return torch.arange(len(nodes) - count, len(nodes))

    reader: Any = module.get_submodule(layers[0])
    first = layers[0] if type(reader) is nn.Linear else None
    axes[layers[0], "in"] = Axis(
        numbered("input", reader.weight.shape[1]), torch_pruning.prune_linear_in_channels
    )
    groups += [axes[layers[0], "in"].nodes] if first else []
    for members in traced:
        is_last = (layers[-1], "out") in members
        own_nodes = numbered(
            "output" if is_last else "hidden",
            max(int(a.nodes.max()) for a in members.values() if len(a.nodes)) + 1,
        )
        for key, (local, cut) in members.items():
            known = axes.get(key, Axis(torch.full_like(local, -1))).nodes
            axes[key] = Axis(torch.where((local >= 0) & (known < 0), own_nodes[local], known), cut)
        handled = all(
            n in layers or isinstance(module.get_submodule(n), _FOLLOWERS) for n, _ in members
        )
        if not is_last and handled and (layers[0], "in") not in members and len(own_nodes) > 1:
            groups.append(own_nodes)
        elif not is_last:
            whole += [name for name, side in members if name in layers and side == "out"]
    for name in layers:
        # What an unknown layer feeds in has nodes of its own, which stay.
        width = module.get_submodule(name).weight.shape[1]  # type: ignore[index]
        own_nodes = axes.setdefault((name, "in"), Axis(torch.full((int(width),), -1))).nodes
        own_nodes[own_nodes < 0] = numbered("hidden", int((own_nodes < 0).sum()))
    found = Anatomy(module, tuple(layers), axes, tuple(nodes), tuple(groups), first, ())
    with torch.no_grad():
        sound = [
            len(group) > 1 and _survives(found, int(group[-1]), x, output.shape) for group in groups
        ]
    for group in (group for group, ok in zip(groups, sound, strict=True) if not ok):
        whole += [name for name in layers if torch.isin(axes[name, "out"].nodes, group).any()]
    groups = [group for group, ok in zip(groups, sound, strict=True) if ok]
    return replace(
        found,
        groups=tuple(groups),
        left_whole=tuple(dict.fromkeys(name or "(root)" for name in whole)),
    )
