"""The kinds of layer, and how each loses nodes.

A weighted layer gets the prior. A follower holds a few numbers for each node, and shrinks with it.
"""

import copy
from collections import Counter
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.utils import parametrize

from nrd_pyro.modules.attention import SlimAttention

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
# These normalise across nodes, so that a node matters to them even if no layer reads it.
MIXING = (nn.LayerNorm, nn.GroupNorm)
_SIZES = ("num_features", "num_channels", "num_parameters", "in_channels", "out_channels", "groups")
# What a hook of torch's leaves on a layer, and the call that undoes it.
_HOOKED = {
    "_mask": "torch.nn.utils.prune.remove",
    "_g": "torch.nn.utils.remove_weight_norm",
    "_u": "torch.nn.utils.remove_spectral_norm",
}


def _refuse_hooked(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        for parameter in ("weight", "bias"):
            for suffix, remedy in _HOOKED.items():
                if layer._forward_pre_hooks and hasattr(layer, parameter + suffix):
                    raise ValueError(
                        f"A hook computes the {parameter} of layer {name or '(root)'!r}. "
                        f"First call {remedy}(layer, {parameter!r})."
                    )


def replace_layer(module: nn.Module, name: str, layer: nn.Module) -> None:
    parent, _, child = name.rpartition(".")
    setattr(module.get_submodule(parent), child, layer)


def is_frozen(layer: nn.Module) -> bool:
    return any(not value.requires_grad for value in layer.parameters(recurse=False))


def _can_lose_heads(layer: Any) -> bool:
    if type(layer) is not nn.MultiheadAttention or layer.bias_k is not None or layer.add_zero_attn:
        return False
    return not is_frozen(layer) and not is_frozen(layer.out_proj)


def working_copy(given: nn.Module) -> nn.Module:
    """In evaluation mode, with attention that can be pruned. One that is all frozen is thawed."""
    _refuse_hooked(given)
    module = copy.deepcopy(nn.Sequential(given) if is_weighted(given) else given)
    if not any(value.requires_grad for value in module.parameters()):
        module.requires_grad_()
    slim: dict[nn.Module, SlimAttention] = {}
    for name, layer in list(module.named_modules(remove_duplicate=False)):
        if name and _can_lose_heads(layer):
            replace_layer(module, name, slim.setdefault(layer, SlimAttention(layer)))
        if isinstance(layer, nn.TransformerEncoder):
            # Its nested path reads the fused weights of torch's own attention.
            layer.use_nested_tensor = False
        if isinstance(layer, nn.Embedding):
            layer.sparse = False
    return module.eval()


def is_weighted(layer: Any) -> bool:
    if type(layer) is nn.Embedding:
        return layer.max_norm is None
    return type(layer) is nn.Linear or (type(layer) in CONVOLUTIONS and layer.groups == 1)


def is_follower(layer: Any) -> bool:
    if type(layer) in CONVOLUTIONS:
        return 1 < layer.groups == layer.in_channels == layer.out_channels
    if isinstance(layer, nn.LayerNorm):
        return len(layer.normalized_shape) == 1
    if isinstance(layer, nn.PReLU):
        return layer.num_parameters > 1
    return isinstance(layer, _NormBase | nn.GroupNorm)


def kept_whole(module: nn.Module) -> dict[str, str]:
    """The layers whose parameters cannot be cut, each with the reason."""
    owners = Counter(value for layer in module.modules() for value in layer.parameters(False))
    reasons = {}
    for name, layer in module.named_modules():
        parameters = list(layer.parameters(recurse=False))
        if parametrize.is_parametrized(layer):
            reasons[name] = "parametrised; remove_parametrizations would free it"
        elif is_frozen(layer):
            reasons[name] = "frozen"
        elif any(owners[value] > 1 for value in parameters):
            reasons[name] = "tied to another layer"
        elif parameters and not (is_weighted(layer) or is_follower(layer) or "parametri" in name):
            reasons[name] = "its own parameters are of an unknown kind"
    return reasons


def node_dimension(layer: nn.Module) -> int:
    """Of the tensors that a layer reads and gives."""
    return -1 if isinstance(layer, nn.Linear | nn.Embedding | nn.LayerNorm) else 1


def widths(layer: Any) -> tuple[int, int]:
    """A weighted layer's inputs and outputs."""
    rows, columns = layer.weight.shape[:2]
    return (rows, columns) if isinstance(layer, nn.Embedding) else (columns, rows)


def _keep(layer: nn.Module, name: str, dimension: int, kept: Tensor) -> None:
    old = getattr(layer, name, None)
    if old is not None:
        new = old.detach().index_select(dimension, kept.to(old.device))
        setattr(layer, name, nn.Parameter(new) if isinstance(old, nn.Parameter) else new)


def cut(layer: Any, side: str, kept: Tensor) -> None:
    """Leave only these places on a layer's "in" or "out" side. A follower has only the first."""
    if isinstance(layer, nn.Embedding):
        _keep(layer, "weight", 1, kept)
        layer.embedding_dim = len(kept)
    elif is_weighted(layer):
        _keep(layer, "weight", int(side == "in"), kept)
        if side == "out":
            _keep(layer, "bias", 0, kept)
        noun = "features" if isinstance(layer, nn.Linear) else "channels"
        setattr(layer, f"{side}_{noun}", len(kept))
    else:
        for name in ("weight", "bias", "running_mean", "running_var"):
            _keep(layer, name, 0, kept)
        for name in filter(vars(layer).__contains__, _SIZES):
            setattr(layer, name, len(kept))
        if isinstance(layer, nn.LayerNorm):
            layer.normalized_shape = (len(kept),)


def selecting(layer: nn.Linear, columns: Tensor) -> nn.Module:
    """A module of torch's own classes that gives the layer just these columns."""
    graph = fx.Graph()
    arguments = (graph.placeholder("input"), -1, graph.get_attr("inputs"))
    chosen = graph.call_function(torch.index_select, arguments)
    graph.output(graph.call_module("linear", (chosen,)))
    holder = nn.ModuleDict({"linear": layer})
    holder.register_buffer("inputs", columns.to(layer.weight.device))
    return fx.GraphModule(holder, graph, "SelectingLinear")


def parameter_count(module: nn.Module) -> int:
    return sum(value.numel() for value in module.parameters())
