"""Which absent inputs the residual depends on: through x, x², its size or a product."""

import math

import torch
from torch import Tensor

from nrd_pyro.nrd.structure import Structure
from nrd_pyro.nrd.sweep import algebra

# Products are tested with this many columns: the kept ones, then the strongest.
_PARTNERS = 128


def _standardised(values: Tensor, weight: Tensor) -> Tensor:
    centred = values - (values @ weight / weight.sum())[:, None]
    return centred / ((centred * centred) @ weight / weight.sum() + 1e-12).sqrt()[:, None]


def _linear(features: Tensor, weighted: Tensor, weight: Tensor) -> Tensor:
    """Half the squared z-score of each feature's correlation with the most telling residual."""
    return ((_standardised(features, weight) @ weighted.T) ** 2).amax(1) / (2 * weight.sum())


def dependence(
    structure: Structure, kept: tuple[int, ...], x: Tensor, residual: Tensor, weight: Tensor
) -> Tensor:
    """For each input, the nats of its best test, less the log of the number of such tests.

    `x` is columns × rows. The linear test sees only what the kept inputs do not explain.
    """
    x = _standardised(x, weight)
    columns = structure.columns(kept)
    weighted = _standardised(residual, weight).clamp(-4, 4) * weight
    known = x[columns]
    gram = algebra.plus_diagonal((known * weight) @ known.T, 1e-8 * weight.sum())
    unexplained = x - torch.linalg.solve(gram, (known * weight) @ x.T).T @ known
    x = x.clamp(-4, 4)
    single = torch.maximum(*(_linear(f, weighted, weight) for f in (unexplained, x * x)))
    # Inputs that act only as a product of three or more still swell the residual.
    sizes = _standardised(residual.abs(), weight).clamp(-4, 4) * weight
    single = torch.maximum(single, _linear(x.abs(), sizes, weight))
    price = x.new_full((len(x),), math.log(len(x) * min(len(x) / 2, _PARTNERS) + 1))
    price[columns] = math.log(len(x) * max(1, len(columns)))
    partners = (single - 1e6 * price).argsort(descending=True, stable=True)[:_PARTNERS]
    paired = _products(x, x[partners], weighted, weight, price[partners])
    return _by_input(structure, torch.maximum(single - math.log(3 * len(x)), paired))


def linear_dependence(structure: Structure, x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    weighted = _standardised(residual, weight) * weight
    return _by_input(structure, _linear(x, weighted, weight) - math.log(len(x)))


def _products(block: Tensor, x: Tensor, weighted: Tensor, weight: Tensor, price: Tensor) -> Tensor:
    variance = (block * block * weight) @ (x * x).T + 1e-9
    best = torch.zeros_like(variance)
    for residual in weighted:
        best = torch.maximum(best, ((block * residual) @ x.T) ** 2)
    return (best / (2 * variance) - price).amax(1)


def _by_input(structure: Structure, by_column: Tensor) -> Tensor:
    owner = torch.repeat_interleave(torch.tensor(structure.widths, device=by_column.device))
    empty = by_column.new_zeros(len(structure.widths))
    return empty.scatter_reduce(0, owner, by_column, "amax", include_self=False)


def strongest(scores: Tensor, among: list[int], least: int, most: int) -> list[int]:
    """The `least` best inputs, and up to `most` if their tests are significant."""
    values = scores.tolist()
    ranked = sorted(among, key=lambda id: -values[id])[:most]
    return [id for place, id in enumerate(ranked) if place < least or values[id] > 1]
