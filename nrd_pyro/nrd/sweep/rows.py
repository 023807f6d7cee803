"""The training rows in batches. Every data term is a sum over them, taken in a fixed order."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from nrd_pyro.core.arrays import Array
from nrd_pyro.nrd.structure import Structure

# Large enough to hide the cost of a call, and small enough for a batch's products to stay in cache.
BATCH_ROWS = 2048
Sums = TypeVar("Sums", bound=tuple[Any, ...])


class Batch(NamedTuple):
    """Rows run along the last axis, which makes products of features contiguous."""

    x: Array
    y: Array
    weight: Array
    plain: bool = False  # whether every weight is one
    direct: Array = None  # the columns that have skip weights, once narrowed
    spread: Array = None  # the columns that drive the noise, if any do
    variance: Array = None  # of the output, which the joint sweep fixes while the mean moves


def _narrow(fed: list[int], skipping: list[int], spread: list[int], batch: Batch) -> Batch:
    x = pad(batch.x[fed], (0, 0, 0, 1), value=1.0)
    direct = x if skipping == fed else pad(batch.x[skipping], (0, 0, 0, 1), value=1.0)
    return Batch(x, batch.y, batch.weight, batch.plain, direct, batch.x[spread] if spread else None)


def narrowing(structure: Structure) -> Callable[[Batch], Batch]:
    """A function that keeps the columns that a structure reads, and adds a row of ones."""
    groups = structure.fed, structure.skipping, structure.spread
    fed, skipping, spread = map(structure.columns, groups)
    return partial(_narrow, fed, skipping, spread)


def batches_of(x: Tensor, y: Tensor, weight: Tensor | None = None) -> list[Batch]:
    weight = x.new_ones(len(x)) if weight is None else weight
    pieces = (part.split(BATCH_ROWS) for part in (x, y.reshape(len(x), -1), weight))
    return [
        Batch(x.T, y.T.contiguous(), w, bool((w == 1).all()))
        for x, y, w in zip(*pieces, strict=True)
    ]


def add_up(parts: Iterable[Sums]) -> Sums:
    def add(total: Any, part: Any) -> Any:
        return type(total)(*map(operator.add, total, part))

    return reduce(add, parts)


@dataclass(frozen=True)
class Rows:
    """Batches in memory. `size` counts their rows, and `count` is their total weight."""

    batches: list[Any]
    size: int
    count: float
    threads: int = 1

    @classmethod
    def of(cls, x: Tensor, y: Tensor, weight: Tensor | None = None, threads: int = 1) -> "Rows":
        if x.ndim != 2 or len(x) != len(y):
            raise ValueError(f"x must be rows × columns, with a row for each of {len(y)} targets")
        count = len(x) if weight is None else float(weight.sum())
        weight = None if weight is None else weight.double()
        return cls(batches_of(x.double(), y.double(), weight), len(x), count, threads)

    def map(self, function: Callable[[Batch], Batch]) -> "Rows":
        # In this thread: tensors kept from others pin many times their size in their heaps.
        return replace(self, batches=[function(batch) for batch in self.batches])

    def sum(self, function: Callable[[Batch], Sums]) -> Sums:
        """Add up the named tuples of tensors that `function` returns."""
        return add_up(self._each(function))

    def _each(self, function: Callable[[Batch], Any]) -> Iterator[Any]:
        if self.threads < 2 or len(self.batches) < 4:
            yield from map(function, self.batches)
            return
        # The mode is each thread's own, and torch orders some sums by it.
        function = torch.inference_mode(torch.is_inference_mode_enabled())(function)
        with ThreadPoolExecutor(self.threads) as pool:
            # A short queue keeps the memory constant.
            running: deque[Future[Any]] = deque()
            for batch in self.batches:
                running.append(pool.submit(function, batch))
                if len(running) > 4 * self.threads:
                    yield running.popleft().result()
            yield from (task.result() for task in running)
