"""A view is one way to present the rows: an encoding of inputs and targets, and a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.nrd.sweep.rows import BATCH_ROWS, Batch, Rows, batches_of
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.general import log_jacobian, observed
from nrd_pyro.predict.sample import Sample
from nrd_pyro.tables.encoding import Encoder, on_grid
from nrd_pyro.tables.targets import Targets
from nrd_pyro.wide.priors import Keeping
from nrd_pyro.wide.sampling.chains import Pages

# Rows for the search, and for the sample that sets the encoding.
SEARCH_ROWS = 2 * BATCH_ROWS
SAMPLE_ROWS = 32 * BATCH_ROWS
# A sweep's cost grows with the outputs, so past this many the search sees fewer rows.
_FULL_ROWS_TO_OUTPUTS = 4
_LEAST_ROWS_AN_OUTPUT = 40
_ENCODING_ROWS = 16 * BATCH_ROWS


@dataclass(frozen=True)
class View:
    encoder: Encoder
    targets: Targets
    likelihood: Likelihood
    groups: tuple[int, ...] = ()
    keep: tuple[int, ...] = ()
    signs: tuple[int, ...] = ()  # of each input, if any is constrained

    @property
    def fixed(self) -> tuple[int, ...]:
        """The inputs that never go."""
        return tuple(sorted({*self.groups, *self.keep}))

    def searched(self, sample: Sample, most: int = SEARCH_ROWS) -> Sample:
        """The first of the shuffled rows, as many as a search can afford."""
        outputs = self.likelihood.outputs(self.targets.count)
        affordable = most * _FULL_ROWS_TO_OUTPUTS // max(outputs, _FULL_ROWS_TO_OUTPUTS)
        return sample.take(slice(min(most, max(affordable, _LEAST_ROWS_AN_OUTPUT * outputs))))

    def prior(self, prior: Prior) -> Prior:
        return Keeping(prior.hyper, prior, self.keep) if self.keep else prior

    def tensors(self, sample: Sample, device: str = "cpu") -> tuple[Tensor, Tensor, Tensor]:
        """x, y and the rows' weights."""
        y = observed(self.likelihood, self.targets, sample.values, sample.given)
        if self.likelihood.support(self.targets.count) is constraints.real:
            # Past this size an outlier changes nothing but the rounding.
            y = torch.from_numpy(on_grid(y.numpy().clip(-1e6, 1e6)))
        x = torch.from_numpy(self.encoder.for_training(sample.codes).T)
        return x.to(device), y.to(device), torch.tensor(sample.weight, device=device)

    def batches(self, sample: Sample) -> list[Batch]:
        starts = range(0, len(sample.weight), _ENCODING_ROWS)
        stretches = (sample.take(slice(start, start + _ENCODING_ROWS)) for start in starts)
        return [batch for some in stretches for batch in batches_of(*self.tensors(some))]

    def rows(self, sample: Sample, threads: int = 1) -> Rows:
        return Rows(self.batches(sample), len(sample.weight), float(sample.weight.sum()), threads)

    def log_jacobian(self, sample: Sample) -> float:
        by_cell = log_jacobian(self.likelihood, self.targets, sample.values, sample.given)
        return float(by_cell.sum(1) @ sample.weight)


class Everything(NamedTuple):
    """All the rows of a table too long to search, encoded only when they are needed.

    `pages` takes a view and a device. Each page is a random part of the table, or all of it.
    """

    size: int
    rows: Callable[[View], Rows]
    pages: Callable[[View, str], Pages]
    log_jacobian: Callable[[View], float]

    @classmethod
    def in_memory(cls, whole: Sample, threads: int) -> "Everything":
        return cls(
            size=len(whole.weight),
            rows=lambda view: view.rows(whole, threads),
            pages=lambda view, device: lambda number: view.tensors(whole, device),
            log_jacobian=lambda view: view.log_jacobian(whole),
        )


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


def fitted_view(fitted: Fitted) -> View:
    """The view in which a fit's small network saw its rows."""
    predictor = fitted.predictor
    groups = tuple(fitted.group_ids)
    keep = tuple(id for id in fitted.evidence.structure.direct if id not in groups)
    likelihood = fitted.evidence.model.likelihood
    signs = fitted.signs if any(fitted.signs) else ()
    return View(predictor.encoder, predictor.targets, likelihood, groups, keep, signs)
