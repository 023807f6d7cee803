"""The sums over the causes' states, on which a fit spends its time."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from nrd_pyro.causes.answers import Answers
from nrd_pyro.core.compiling import compiled

# Each part of the log odds is held within this, so that a product of `_RUN` terms stays finite.
_MOST, _RUN = 20.0, 16
# A state this improbable for a row adds nothing to the gradient.
_NEGLIGIBLE = 1e-7
# Rows × states in one block, which stays in cache.
_CELLS = 2**17


def plain(by_state: Tensor, by_row: Tensor) -> Tensor:
    """Rows × states: Σ over items of ln(1 + odds)."""
    return softplus(by_state + by_row[:, None]).sum(2)


@compiled
def _sums(state_odds: np.ndarray, row_odds: np.ndarray) -> np.ndarray:
    items, count = state_odds.shape
    sums, product = np.zeros((len(row_odds), count)), np.ones(count)
    for n in range(len(row_odds)):
        for i in range(items):
            for s in range(count):
                product[s] *= 1 + state_odds[i, s] * row_odds[n, i]
            if i % _RUN == _RUN - 1 or i == items - 1:
                for s in range(count):
                    sums[n, s] += math.log(product[s])
                    product[s] = 1
    return sums


@compiled
def _gradients(
    state_odds: np.ndarray, row_odds: np.ndarray, by_sum: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    by_state, by_row = np.zeros_like(state_odds), np.zeros_like(row_odds)
    for n in range(len(row_odds)):
        for s in range(len(state_odds)):
            if abs(by_sum[n, s]) > _NEGLIGIBLE:
                for i in range(row_odds.shape[1]):
                    odds = state_odds[s, i] * row_odds[n, i]
                    term = by_sum[n, s] * odds / (1 + odds)
                    by_state[s, i] += term
                    by_row[n, i] += term
    return by_state, by_row


class _Normalisers(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, by_state: Tensor, by_row: Tensor) -> Tensor:
        context.odds = [part.detach().exp().contiguous().numpy() for part in (by_state, by_row)]
        return torch.from_numpy(_sums(np.ascontiguousarray(context.odds[0].T), context.odds[1]))

    @staticmethod
    def backward(context: Any, *by_sum: Tensor) -> tuple[Tensor, ...]:
        return tuple(
            map(torch.from_numpy, _gradients(*context.odds, by_sum[0].contiguous().numpy()))
        )


def bounded(log_odds: Tensor) -> Tensor:
    return log_odds.clamp(-_MOST, _MOST)


def normalisers(by_state: Tensor, by_row: Tensor) -> Tensor:
    """`plain`, for parts that are `bounded`. Odds multiply, so the loop needs no exponential."""
    log_normalisers: Tensor = _Normalisers.apply(by_state, by_row)
    return log_normalisers


class Marginal(torch.autograd.Function):
    """With no links: the counted sum of the rows' log likelihoods, in single precision."""

    @staticmethod
    def forward(context: Any, logits: Tensor, prior: Tensor, answers: Answers) -> Tensor:
        rows = answers.single
        whole = bool(answers.whole.all())
        absent = softplus(logits)
        columns = [logits, (prior - absent.sum(1))[:, None], *([] if whole else [absent])]
        table = torch.cat(columns, 1).float().T.contiguous()
        sums = prior.new_zeros(table.shape, dtype=torch.float64)
        total = 0.0
        size = max(64, _CELLS // len(logits))
        for some, count in zip(rows.split(size), answers.count.split(size), strict=True):
            joint = some @ table
            top = joint.amax(1, keepdim=True)
            mass = joint.sub_(top).clamp_(min=-50).exp_().sum(1)
            total = total + (mass.log() + top[:, 0]).double() @ count
            sums = sums + ((some.T * (count.float() / mass)) @ joint).double()
        items = logits.shape[1]
        yes = sums[:items].T
        by_prior = sums[items]
        gaps = 0 if whole else sums[items + 1 :].T
        context.save_for_backward(yes - (by_prior[:, None] - gaps) * logits.sigmoid(), by_prior)
        return total  # type: ignore[return-value]

    @staticmethod
    def backward(context: Any, *by_total: Tensor) -> tuple[Tensor | None, ...]:
        return *(by_total[0] * part for part in context.saved_tensors), None
