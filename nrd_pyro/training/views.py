"""A view is one way to present the rows: an encoding of inputs and targets, and a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from nrd_pyro.inference.rows import BATCH_ROWS, Batch, Rows, batches_of
from nrd_pyro.model.likelihood import Likelihood
from nrd_pyro.results.fitted import Sample
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.targets import Targets

# Rows for the pilot's choices, for the search, and for one last round of growth.
PILOT_ROWS, SEARCH_ROWS, SAMPLE_ROWS = 2 * BATCH_ROWS, 4 * BATCH_ROWS, 32 * BATCH_ROWS
_ENCODING_ROWS = 16 * BATCH_ROWS


@dataclass(frozen=True)
class View:
    encoder: Encoder
    targets: Targets
    likelihood: Likelihood

    def batches(self, sample: Sample, device: str = "cpu") -> list[Batch]:
        batches = []
        for start in range(0, len(sample.weight), _ENCODING_ROWS):
            codes, values, weight = sample.take(slice(start, start + _ENCODING_ROWS))
            parts = (
                self.encoder.for_training(codes).T,
                self.targets.for_training(values).T,
                weight.copy(),
            )
            batches += batches_of(*(torch.from_numpy(part).to(device) for part in parts))
        return batches

    def rows(self, sample: Sample, device: str = "cpu", threads: int = 1) -> Rows:
        return Rows(
            self.batches(sample, device), len(sample.weight), float(sample.weight.sum()), threads
        )

    def log_jacobian(self, sample: Sample) -> float:
        return float(self.targets.log_jacobian(sample.values) @ sample.weight)


class Everything(NamedTuple):
    """All the rows of a table too long to search, made only when they are needed."""

    rows: Callable[[View], Rows]
    log_jacobian: Callable[[View], float]


def canonical(sample: Sample) -> Sample:
    """Each distinct row once, with its total weight, in a fixed shuffled order.

    The fit then depends neither on the order of rows nor on whether repeats come as weights.
    """
    table = np.hstack([sample.values, sample.codes])
    # Sorting bytes would depend on the units, so the rows are sorted by value.
    table = np.where(np.isnan(table), np.inf, table)
    order = np.lexsort(table.T[::-1])
    table = table[order]
    starts = np.flatnonzero(np.append(True, (table[1:] != table[:-1]).any(1)))
    merged = sample.take(order[starts])._replace(
        weight=np.add.reduceat(sample.weight[order], starts)
    )
    return merged.take(np.random.default_rng(0).permutation(len(starts)))
