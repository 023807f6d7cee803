"""A module's inputs: one tensor, a tuple of them, or a dict of them."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

Inputs = Any


def tensors_of(x: Inputs) -> list[Tensor]:
    return list(tree_leaves(x))


def row_count(x: Inputs) -> int:
    return len(tensors_of(x)[0])


def taken(x: Inputs, rows: Any) -> Inputs:
    return tree_map(lambda part: part[rows], x)


def as_input(module: nn.Module, x: Inputs) -> Inputs:
    """On the module's device, with real numbers in its precision."""
    like = next(module.parameters(), None)
    if like is None:
        raise ValueError("The module has no parameters, so there is nothing to prune")

    def moved(values: Any) -> Tensor:
        part = torch.as_tensor(values).detach()
        return part.to(like.device, like.dtype if part.is_floating_point() else part.dtype)

    if isinstance(x, list) and not hasattr(x[0], "shape"):
        return moved(x)
    return tree_map(moved, x)


def arguments_for(module: nn.Module, x: Inputs) -> tuple[tuple, dict]:
    """Several inputs are several arguments, unless the module's `forward` takes just one."""
    if isinstance(x, Tensor):
        return (x,), {}
    positional, named = ((), dict(x)) if isinstance(x, dict) else (tuple(x), {})
    try:
        inspect.signature(module.forward).bind(*positional, **named)
    except TypeError:
        return (x,), {}
    return positional, named


def output_of(module: nn.Module, x: Inputs) -> Any:
    positional, named = arguments_for(module, x)
    return module(*positional, **named)
