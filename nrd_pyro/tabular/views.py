"""A view is one way to present the rows: an encoding of inputs and targets, and a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from nrd_pyro.core.priors import Prior
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.predict.general import log_jacobian, observed
from nrd_pyro.tables.encoding import Encoder, on_grid
from nrd_pyro.tables.targets import Targets
from nrd_pyro.tabular.network.priors import Keeping
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.variational.rows import BATCH_ROWS, Batch, Rows, batches_of

# Rows for the pilot's choices, for the search, and for one last round of growth.
PILOT_ROWS, SEARCH_ROWS, SAMPLE_ROWS = 2 * BATCH_ROWS, 4 * BATCH_ROWS, 32 * BATCH_ROWS
_ENCODING_ROWS = 16 * BATCH_ROWS


@dataclass(frozen=True)
class View:
    encoder: Encoder
    targets: Targets
    likelihood: Likelihood
    groups: tuple[int, ...] = ()
    keep: tuple[int, ...] = ()

    @property
    def fixed(self) -> tuple[int, ...]:
        """The inputs that never go."""
        return tuple(sorted({*self.groups, *self.keep}))

    def prior(self, prior: Prior) -> Prior:
        return Keeping(prior.hyper, prior, self.keep) if self.keep else prior

    def tensors(self, sample: Sample, device: str = "cpu") -> tuple[Tensor, Tensor, Tensor]:
        """x, y and the rows' weights."""
        y = observed(self.likelihood, self.targets, sample.values, sample.given)
        if self.likelihood.support(self.targets.count) is constraints.real:
            # Past this size a wild target changes nothing but the rounding.
            y = torch.from_numpy(on_grid(y.numpy().clip(-1e6, 1e6)))
        x = torch.from_numpy(self.encoder.for_training(sample.codes).T)
        return x.to(device), y.to(device), torch.tensor(sample.weight, device=device)

    def batches(self, sample: Sample, device: str = "cpu") -> list[Batch]:
        starts = range(0, len(sample.weight), _ENCODING_ROWS)
        stretches = (sample.take(slice(start, start + _ENCODING_ROWS)) for start in starts)
        return [batch for some in stretches for batch in batches_of(*self.tensors(some, device))]

    def rows(self, sample: Sample, device: str = "cpu", threads: int = 1) -> Rows:
        return Rows(
            self.batches(sample, device), len(sample.weight), float(sample.weight.sum()), threads
        )

    def log_jacobian(self, sample: Sample) -> float:
        by_cell = log_jacobian(self.likelihood, self.targets, sample.values, sample.given)
        return float(by_cell.sum(1) @ sample.weight)


class Everything(NamedTuple):
    """All the rows of a table too long to search, made only when they are needed."""

    rows: Callable[[View], Rows]
    log_jacobian: Callable[[View], float]


def canonical(sample: Sample) -> Sample:
    """Each distinct row once, with its total weight, in a fixed shuffled order.

    The fit then depends neither on the order of rows nor on whether repeats come as weights.
    """
    table = np.column_stack([sample.values, sample.codes, sample.given])
    # Sorting bytes would depend on the units, so the rows are sorted by value.
    table = np.where(np.isnan(table), np.inf, table)
    order = np.lexsort(table.T[::-1])
    table = table[order]
    starts = np.flatnonzero(np.append(True, (table[1:] != table[:-1]).any(1)))
    merged = sample.take(order[starts])._replace(
        weight=np.add.reduceat(sample.weight[order], starts)
    )
    return merged.take(np.random.default_rng(0).permutation(len(starts)))
