"""A prior compiled for one set of edges: index tensors that tie weights to their precisions."""

from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from nrd_pyro.core.arrays import Array, as_array, namespace, with_last
from nrd_pyro.core.graph import Weight
from nrd_pyro.nrd.priors import Prior


@dataclass(frozen=True)
class Tying:
    """Its fields are tensors, or in `on_arrays` NumPy's arrays. Its arithmetic serves for both."""

    keys: tuple[Hashable, ...]
    index: Array  # weights × factors, padded with len(keys)
    hyper_shape: Array
    hyper_rate: Array
    counts: Array  # the number of weights that each precision governs
    turns: tuple[Array, ...]  # masks of precisions that are independent, given the others
    gauges: Array  # gauges × 2 × precisions: sets to scale up and down, leaving all products
    rate_of: Array  # for each precision, the one that multiplies its rate, or len(keys)

    @cached_property
    def on_arrays(self) -> "Tying":
        """For small networks, on which torch would spend its time on calls."""
        tensors = ("index", "hyper_shape", "hyper_rate", "counts", "gauges", "rate_of")
        arrays: dict[str, Any] = {name: as_array(getattr(self, name)) for name in tensors}
        return replace(self, turns=tuple(map(as_array, self.turns)), **arrays)

    def product(self, precisions: Array) -> Array:
        """Each weight's prior precision."""
        padded = with_last(precisions, 1.0)
        if isinstance(padded, np.ndarray):
            return padded[..., self.index].prod(-1)
        return reduce(torch.mul, (padded.index_select(-1, keys) for keys in self._by_factor))

    @cached_property
    @torch.inference_mode(False)
    def _by_factor(self) -> tuple[Tensor, ...]:
        return tuple(self.index.T.contiguous())

    def total(self, per_weight: Array) -> Array:
        """For each precision, the sum over the weights that it governs."""
        each = namespace(per_weight).broadcast_to(per_weight[:, None], self.index.shape)
        return self._gathered(self.index, each)

    def rates(self, precisions: Array) -> Array:
        """Each hyper-prior's rate, given those that are learned."""
        if not self.learns_rates:
            return self.hyper_rate
        return self.hyper_rate * with_last(precisions, 1.0)[..., self.rate_of]

    def from_children(self, per_precision: Array) -> Array:
        """For each learned rate, the sum over the precisions whose rate it is."""
        return self._gathered(self.rate_of, per_precision)

    def _gathered(self, index: Array, values: Array) -> Array:
        if isinstance(values, np.ndarray):
            return np.bincount(index.ravel(), values.ravel(), len(self.keys) + 1)[:-1]
        sums = values.new_zeros(len(self.keys) + 1)
        return sums.index_add_(0, index.reshape(-1), values.reshape(-1))[:-1]

    @cached_property
    def learns_rates(self) -> bool:
        return bool((self.rate_of < len(self.keys)).any())

    @cached_property
    @torch.inference_mode(False)
    def inherited_shape(self) -> Tensor:
        """Each Gamma's shape before any weight is seen."""
        return self.hyper_shape + self.from_children(self.hyper_shape)

    @cached_property
    @torch.inference_mode(False)
    def shape(self) -> Tensor:
        """Each Gamma's shape given the weights, whatever their values."""
        return self.inherited_shape + self.counts / 2

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """What the compiled update reads. The first has each weight's one key in each turn."""
        if isinstance(self.index, Tensor):
            return self.on_arrays.arrays
        turns = np.array(self.turns)
        in_turn = with_last(turns, False)[:, self.index]
        key_in_turn = np.where(in_turn, self.index, len(self.keys)).min(2)
        hyper_rate = np.ascontiguousarray(self.hyper_rate)
        return np.ascontiguousarray(key_in_turn, np.uint32), turns, hyper_rate, self.rate_of

    @cached_property
    @torch.inference_mode(False)
    def gauge_directions(self) -> list[tuple[Tensor, float]]:
        """For each gauge: 1 where it scales up and -1 where down; and the shapes' signed sum."""
        directions = self.gauges[:, 0] - self.gauges[:, 1]
        return list(zip(directions, (directions @ self.hyper_shape).tolist(), strict=True))

    def taken(self, weights: Tensor) -> tuple["Tying", Tensor]:
        """For the weights at these places, with the places of the precisions that are left."""
        size = len(self.keys)
        index = self.index[weights]
        counts = index.reshape(-1).bincount(minlength=size + 1)[:size]
        used = counts > 0
        used |= self.from_children(used.to(self.counts)) > 0
        left = used.nonzero()[:, 0]
        renumbered = pad(used.cumsum(0) - 1, (0, 1), value=len(left))
        gauges = self.gauges[..., left]
        smaller = replace(
            self,
            keys=tuple(self.keys[at] for at in left.tolist()),
            index=renumbered[index],
            hyper_shape=self.hyper_shape[left],
            hyper_rate=self.hyper_rate[left],
            counts=counts[left].to(self.counts),
            turns=tuple(turn[left] for turn in self.turns),
            gauges=gauges[gauges.sum(2).amin(1) > 0],
            rate_of=renumbered[self.rate_of[left]],
        )
        return smaller, left


def tie(
    prior: Prior,
    weights: Iterable[Weight],
    cut: Container[Weight] = (),
    device: torch.device | str = "cpu",
) -> Tying:
    """Precisions are numbered as they first appear, with learned rates last."""
    numbers: dict[Hashable, int] = {}
    groups = []
    for weight in weights:
        keys = [] if weight in cut else prior.factors(weight)
        if isinstance(keys, str) or len(set(keys)) < len(keys):
            raise ValueError(f"factors({weight}) must be a list of distinct keys, not {keys!r}")
        groups.append(tuple([numbers.setdefault(key, len(numbers)) for key in keys]))
    factors = len(numbers)
    rates = [prior.learned_rate(key) for key in numbers]
    if any(rate in numbers for rate in rates if rate is not None):
        raise ValueError("A key that governs weights cannot also be a learned rate")
    parents = [None if rate is None else numbers.setdefault(rate, len(numbers)) for rate in rates]
    size = len(numbers)
    width = max(1, *map(len, groups))
    index = torch.tensor([group + (size,) * (width - len(group)) for group in groups])
    rate_of = [size if parent is None else parent for parent in parents] + [size] * (size - factors)

    def floats(values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=device)

    hyper = np.array([prior.hyper_prior(key) for key in numbers], float).reshape(size, 2)
    if not (np.isfinite(hyper) & (hyper > 0)).all():
        raise ValueError("A hyper-prior's shape and rate must be positive numbers")
    colours, gauges = _colour(factors, set(groups))
    colours += [factors] * (size - factors)
    return Tying(
        tuple(numbers),
        index.to(device),
        floats(hyper[:, 0].copy()),
        floats(hyper[:, 1].copy()),
        floats(index.view(-1).bincount(minlength=size + 1)[:size]),
        tuple(floats(colours) == colour for colour in sorted(set(colours))),
        pad(floats(gauges).view(len(gauges), 2, factors), (0, size - factors)),
        torch.tensor(rate_of, dtype=torch.long, device=device),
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
    colours = [-1] * size
    gauges = []
    for first in range(size):
        if colours[first] >= 0:
            continue
        queue = [first]
        component = {first}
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
