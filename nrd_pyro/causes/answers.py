"""Rows of yes, no and missing, merged where they are equal."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.causes.layout import states

# With links, a row's missing cells are enumerated up to this many, and sampled beyond.
MOST_ENUMERATED = 6


class Completions(NamedTuple):
    """Whole rows. A row's probability is the sum of its own ones', each times exp(`offset`)."""

    values: Tensor
    owner: Tensor
    offset: Tensor

    def summed(self, logs: Tensor, rows: int) -> Tensor:
        if len(logs) == rows:
            return logs
        logs = logs + self.offset
        top = logs.new_full((rows,), -torch.inf).scatter_reduce(
            0, self.owner, logs.detach(), "amax"
        )
        return (
            top
            + torch.zeros_like(top).index_add(0, self.owner, (logs - top[self.owner]).exp()).log()
        )

    def shares(self, logs: Tensor, rows: int) -> Tensor:
        """Each one's posterior probability within its row."""
        return (logs + self.offset - self.summed(logs, rows)[self.owner]).exp()


@dataclass(frozen=True, eq=False)
class Answers:
    """`yes` and `seen` are rows × items of 0 and 1. `centre` is each item's usual share of yes."""

    yes: Tensor
    seen: Tensor
    count: Tensor
    centre: Tensor

    @classmethod
    def of(cls, codes: np.ndarray, centre: Tensor | None = None) -> tuple["Answers", np.ndarray]:
        """From 0, 1 and NaN. With each row's place among the merged ones."""
        distinct, which = np.unique(
            np.nan_to_num(codes, nan=-1).astype(np.int8), axis=0, return_inverse=True
        )
        yes, seen, count = (
            torch.tensor(p).double()
            for p in (distinct == 1, distinct >= 0, np.bincount(which.ravel()))
        )
        centre = (count @ yes + 0.5) / (count @ seen + 1) if centre is None else centre
        return cls(yes, seen, count, centre), which.ravel()

    @cached_property
    def whole(self) -> Tensor:
        return self.seen.bool().all(1)

    @cached_property
    def single(self) -> Tensor:
        """The answers, a column of ones, and the gaps if there are any, in single precision."""
        gaps = [] if self.whole.all() else [1 - self.seen]
        return torch.cat([self.yes, torch.ones(len(self.yes), 1), *gaps], 1).float()

    @property
    def is_enumerated(self) -> bool:
        return bool((1 - self.seen).sum(1).max() <= MOST_ENUMERATED)

    @cached_property
    def completions(self) -> Completions:
        values = [self.yes[self.whole]]
        owners = [self.whole.nonzero()[:, 0]]
        offsets = [self.count.new_zeros(len(values[0]))]
        # All rows share their random numbers, so that none depends on the others.
        uniform = torch.from_numpy(
            np.random.default_rng(0).random((2**MOST_ENUMERATED, len(self.centre)))
        )
        for row in (~self.whole).nonzero()[:, 0].tolist():
            gaps = self.seen[row] == 0
            if (count := int(gaps.sum())) <= MOST_ENUMERATED:
                fills = states(count)
                offset = uniform.new_zeros(2**count)
            else:
                chance = self.centre[gaps].clamp(0.1, 0.9)
                fills = (uniform[:, gaps] < chance).double()
                offset = -(fills * chance + (1 - fills) * (1 - chance)).log().sum(1) - np.log(
                    len(fills)
                )
            values.append(
                self.yes[row].repeat(len(fills), 1).index_copy(1, gaps.nonzero()[:, 0], fills)
            )
            owners.append(torch.full((len(fills),), row))
            offsets.append(offset)
        return Completions(torch.cat(values), torch.cat(owners), torch.cat(offsets))
