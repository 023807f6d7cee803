"""The rows that a module is pruned on. A DataLoader is streamed, and never held whole."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset, Subset

from nrd_pyro.modules.inputs import Inputs, as_input, row_count, taken, tensors_of

# Tensors are cut into the smaller batches, or from so many rows on into the larger.
_SMALL_BATCH = 128
_LARGE_BATCH = 256
_LARGE_BATCH_ROWS = 10_000
_LEAST_LOADER_BATCH = 32
# One row in so many is held back, up to a limit. With fewer than that, none is.
_HELD_BACK_EVERY = 10
_MOST_HELD_BACK = 2000
# Structures are compared on at most so many rows, which are kept in memory.
_MOST_SCORED = 3000
_LEAST_ROWS = 3


class Batch(NamedTuple):
    """x is as the module takes it, and y is rows × targets on the CPU, in the user's units."""

    x: Inputs
    y: Tensor


class Data(NamedTuple):
    """`passing()` goes once through the training rows. `sample` is some of them."""

    passing: Callable[[], Iterable[Batch]]
    rows: int
    sample: list[Batch]
    held_back: list[Batch]
    targets: Tensor  # of all the rows, in their order

    def endless(self) -> Iterator[Batch]:
        while True:
            batches = 0
            for batch in self.passing():
                # Normalisation cannot train on a lone row.
                if len(batch.y) > 1:
                    batches += 1
                    yield batch
            if not batches:
                raise ValueError("The DataLoader must give batches of 2 rows or more on every pass")

    @property
    def steps_a_pass(self) -> float:
        return self.rows / len(self.sample[0].y)


def _batch(module: nn.Module, pair: Any) -> Batch:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(
            "The data must be pairs of inputs and targets. Put several inputs in a tuple or a "
            "dict, as in ((codes, numbers), y)."
        )
    try:
        x = as_input(module, pair[0])
        y = torch.as_tensor(pair[1]).detach()
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"Inputs and targets must be tensors or arrays: {error}") from error
    for part in tensors_of(x):
        if part.shape[:1] != y.shape[:1] or not y.ndim or not len(y):
            raise ValueError(
                f"The data have inputs of shape {tuple(part.shape)} and targets of shape "
                f"{tuple(y.shape)}; they need as many rows, and {_LEAST_ROWS} or more"
            )
    return Batch(x, y.reshape(len(y), -1).double().cpu())


def _checked_targets(batches: Iterable[Batch]) -> list[Tensor]:
    """Each batch's targets, once all its values are seen to be finite."""
    targets = []
    first_row = 0
    for x, y in batches:
        for name, part in [*(("inputs", part) for part in tensors_of(x)), ("targets", y)]:
            if (bad := ~part.reshape(len(y), -1).isfinite().all(1)).any():
                row = first_row + int(bad.nonzero()[0])
                raise ValueError(f"The {name} are not finite on row {row}")
        targets.append(y)
        first_row += len(y)
    if first_row < _LEAST_ROWS:
        raise ValueError(f"The data have {first_row} rows; they need {_LEAST_ROWS} or more")
    return targets


Reader = Callable[[np.ndarray], Iterator[Batch]]


def _from_tensors(whole: Batch, rows: np.ndarray) -> Iterator[Batch]:
    size = _LARGE_BATCH if len(whole.y) >= _LARGE_BATCH_ROWS else _SMALL_BATCH
    for some in torch.from_numpy(rows).tensor_split(-(-len(rows) // size)):
        yield Batch(taken(whole.x, some), whole.y[some])


def _from_dataset(
    module: nn.Module, loader: DataLoader, indices: list[Any], rows: np.ndarray
) -> Iterator[Batch]:
    """A loader like the user's, over just these rows."""
    again = DataLoader(
        Subset(loader.dataset, [indices[row] for row in rows]),
        max(loader.batch_size or 0, _LEAST_LOADER_BATCH),
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        worker_init_fn=loader.worker_init_fn,
    )
    return (_batch(module, pair) for pair in again)


def _by_rows(read: Reader, count: int, holds_back: bool, rng: np.random.Generator) -> Data:
    targets = torch.cat(_checked_targets(read(np.arange(count)) if count else []))
    order = rng.permutation(count)
    aside = min(count // _HELD_BACK_EVERY, _MOST_HELD_BACK) if holds_back else 0
    used = order[aside:]
    return Data(
        passing=lambda: read(rng.permutation(used)),
        rows=len(used),
        sample=list(read(used[:_MOST_SCORED])),
        held_back=list(read(order[:aside])) if aside else [],
        targets=targets,
    )


def _by_batches(module: nn.Module, loader: DataLoader, holds_back: bool) -> Data:
    """A stream has no row numbers, so whole batches are held back, by their place in it."""

    def stream() -> Iterator[Batch]:
        return (_batch(module, pair) for pair in loader)

    targets = _checked_targets(stream())
    count = sum(map(len, targets))
    every = max(_HELD_BACK_EVERY, count // _MOST_HELD_BACK)
    aside = set(range(every - 1, len(targets), every) if holds_back else ())

    def passing() -> Iterator[Batch]:
        return (batch for place, batch in enumerate(stream()) if place not in aside)

    return Data(
        passing=passing,
        rows=count - sum(len(targets[place]) for place in aside),
        sample=list(islice(passing(), 0, None, -(-count // _MOST_SCORED))),
        held_back=[batch for place, batch in enumerate(stream()) if place in aside],
        targets=torch.cat(targets),
    )


def data_for(module: nn.Module, given: Any, holds_back: bool, rng: np.random.Generator) -> Data:
    """`given` is a pair of inputs and targets, or a DataLoader of such pairs."""
    if isinstance(given, tuple | list):
        whole = _batch(module, given)
        return _by_rows(partial(_from_tensors, whole), row_count(whole.x), holds_back, rng)
    if not isinstance(given, DataLoader):
        raise TypeError(
            f"data must be a pair of tensors or a DataLoader, not {type(given).__name__}"
        )
    if isinstance(given.dataset, IterableDataset) or given.batch_sampler is None:
        return _by_batches(module, given, holds_back)
    indices = sorted({int(index) for batch in given.batch_sampler for index in batch})
    return _by_rows(partial(_from_dataset, module, given, indices), len(indices), holds_back, rng)
