"""A prior compiled for one structure: index tensors that tie weights to their precisions."""

from collections.abc import Hashable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from nrd_pyro.model.priors import Prior
from nrd_pyro.model.structure import Structure


@dataclass(frozen=True)
class Tying:
    keys: tuple[Hashable, ...]
    index: Tensor  # weights × factors, padded with len(keys)
    hyper_shape: Tensor
    hyper_rate: Tensor
    counts: Tensor  # the number of weights that each precision governs
    turns: tuple[Tensor, ...]  # masks of precisions that share no weight
    gauges: Tensor  # gauges × 2 × precisions: sets to scale up and down, leaving all products

    def product(self, precisions: Tensor) -> Tensor:
        """Each weight's prior precision."""
        return pad(precisions, (0, 1), value=1.0)[..., self.index].prod(-1)

    def total(self, per_weight: Tensor) -> Tensor:
        """For each precision, the sum over the weights that it governs."""
        spread = per_weight[:, None].expand(self.index.shape).reshape(-1)
        sums = per_weight.new_zeros(len(self.keys) + 1).index_add_(0, self.index.view(-1), spread)
        return sums[:-1]


def tie(prior: Prior, structure: Structure, device: torch.device | str = "cpu") -> Tying:
    numbers: dict[Hashable, int] = {}
    groups = []
    for weight in structure.weights:
        keys = [] if weight in structure.cut else prior.factors(weight)
        if isinstance(keys, str) or len(set(keys)) < len(keys):
            raise ValueError(f"factors({weight}) must be a list of distinct keys, not {keys!r}")
        groups.append([numbers.setdefault(key, len(numbers)) for key in keys])
    size, width = len(numbers), max(1, *map(len, groups))
    index = torch.tensor([group + [size] * (width - len(group)) for group in groups], device=device)

    def floats(values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=device)

    hyper = floats([tuple(prior.hyper_prior(key)) for key in numbers]).view(size, 2)
    if not (hyper.isfinite() & (hyper > 0)).all():
        raise ValueError("A hyper-prior's shape and rate must be positive numbers")
    colours, gauges = _colour(size, {tuple(group) for group in groups})
    return Tying(
        tuple(numbers),
        index,
        hyper[:, 0],
        hyper[:, 1],
        floats(index.view(-1).bincount(minlength=size + 1)[:size]),
        tuple(floats(colours) == colour for colour in sorted(set(colours))),
        floats(gauges).view(len(gauges), 2, size),
    )


def _colour(size: int, groups: set[tuple[int, ...]]) -> tuple[list[int], list[list[list[bool]]]]:
    """Colour the graph of precisions that share a weight, breadth first.

    A component of two colours in which every weight has two factors is a gauge.
    """
    neighbours: list[set[int]] = [set() for _ in range(size)]
    for group in groups:
        for key in group:
            neighbours[key].update(other for other in group if other != key)
    unpaired = {key for group in groups if len(group) != 2 for key in group}
    colours, gauges = [-1] * size, []
    for first in range(size):
        if colours[first] >= 0:
            continue
        queue, component = [first], {first}
        for key in queue:
            taken = {colours[other] for other in neighbours[key]}
            colours[key] = min(set(range(len(taken) + 1)) - taken)
            queue.extend(sorted(neighbours[key] - component))
            component |= neighbours[key]
        if not component & unpaired and {colours[key] for key in component} == {0, 1}:
            sides = [
                [k in component and colours[k] == side for k in range(size)] for side in (0, 1)
            ]
            gauges.append(sides)
    return colours, gauges
