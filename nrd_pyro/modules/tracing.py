"""Where each node's value arrives, found by making it NaN and running the module.

That follows any wiring: sums, concatenations, slices, permutations and flattening. Nodes are
marked by the bits of their numbers, so a layer of n nodes takes 2·log₂ n runs.
"""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from nrd_pyro.modules.inputs import Inputs, output_of
from nrd_pyro.modules.layers import node_dimension

UNREACHED = -1
MIXED = -2
OUTPUT = "(output)"
# What a module's own code raises when a size or a value is not as it expects.
FAILURES = (RuntimeError, ValueError, AssertionError, IndexError)


class Source(NamedTuple):
    """A layer by its name, or an input by its place. `units` numbers the elements that it gives.

    It broadcasts against the tensor. The columns of an attention head share a number.
    """

    key: str | int
    units: Tensor

    @property
    def count(self) -> int:  # type: ignore[override]
        return int(self.units.max()) + 1


def _marked(values: Tensor, marks: Tensor) -> Tensor:
    return values.masked_fill(marks.to(values.device), torch.nan)


@torch.no_grad()
def _tainted(
    module: nn.Module,
    x: Inputs,
    weighted: Collection[str],
    followers: Collection[str],
    key: str | int,
    marks: Tensor,
) -> dict[str, Tensor]:
    """For each reading layer, the columns that the marked elements reach."""
    tainted: dict[str, Tensor] = {}

    def passed_on(name: str, layer: nn.Module, given: tuple[Tensor], output: Tensor) -> Tensor:
        if not isinstance(layer, nn.Embedding):
            columns = given[0].isnan().movedim(node_dimension(layer), -1)
            reached = columns.reshape(-1, columns.shape[-1]).any(0).cpu()
            tainted[name] = reached | tainted.get(name, reached)
        if name in followers:
            return given[0] if given[0].shape == output.shape else _spread(given[0], output)
        # Varied and positive, so that no logarithm or scaling makes a NaN of its own.
        clean = torch.linspace(0.5, 1.5, output.numel()).to(output).view(output.shape)
        return _marked(clean, marks) if name == key else clean

    leaves, layout = tree_flatten(x)
    leaves = [_marked(leaf, marks) if at == key else leaf.clone() for at, leaf in enumerate(leaves)]
    with ExitStack() as hooks:
        for name in (*weighted, *followers):
            hook = partial(passed_on, name)
            hooks.enter_context(module.get_submodule(name).register_forward_hook(hook))
        output = output_of(module, tree_unflatten(leaves, layout))
    return tainted | {OUTPUT: output.isnan().any().view(1).cpu()}


def _spread(given: Tensor, output: Tensor) -> Tensor:
    """A depthwise convolution's output, with NaN in just the channels that had any."""
    others = [at for at in range(given.ndim) if at != 1]
    return _marked(torch.ones_like(output), given.isnan().sum(others, keepdim=True) > 0)


def _decoded(run: Callable[[Tensor], dict[str, Tensor]], source: Source) -> dict[str, Tensor]:
    numbers: dict[str, Tensor] = {}
    mixed: dict[str, Tensor] = {}
    for bit in range(max(1, (source.count - 1).bit_length())):
        has_bit = (source.units >> bit) % 2 == 1
        by_ones = run(has_bit)
        by_zeros = run(~has_bit)
        for name, ones in by_ones.items():
            numbers[name] = numbers.get(name, 0) + (ones.long() << bit)
            mixed[name] = (ones & by_zeros[name]) | mixed.get(name, False)
    for name, number in numbers.items():
        number[~(by_ones[name] | by_zeros[name])] = UNREACHED
        number[mixed[name]] = MIXED
    return {name: number for name, number in numbers.items() if (number != UNREACHED).any()}


def reach_of(
    module: nn.Module,
    x: Inputs,
    weighted: Collection[str],
    followers: Collection[str],
    source: Source,
) -> dict[str, Tensor]:
    """For each layer that reads the source, the unit in each column, or UNREACHED or MIXED.

    `OUTPUT` is among the keys if the source reaches that, or if the module refuses a NaN.
    """
    try:
        return _decoded(partial(_tainted, module, x, weighted, followers, source.key), source)
    except FAILURES:
        return {OUTPUT: torch.tensor([MIXED])}
