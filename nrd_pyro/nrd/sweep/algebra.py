"""Sums over rows of products of the network's Jacobian, without forming the Jacobian.

An output's derivative by the weight u_hd is v_h·g'_h·x_d. A product of two such terms is
symmetric in the two nodes and in the two inputs, so a quarter of the entries suffice.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor


class Pairs(NamedTuple):
    first: Tensor
    second: Tensor
    place: Tensor  # for each cell of the flattened square, the number of its pair


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # the cache outlives a step, and autograd reads it too
def pairs(size: int, device: torch.device) -> Pairs:
    first, second = torch.triu_indices(size, size, device=device)
    place = torch.empty(size, size, dtype=torch.long, device=device)
    place[first, second] = place[second, first] = torch.arange(len(first), device=device)
    return Pairs(first, second, place.view(-1))


def pair_products(features: Tensor) -> Tensor:
    first, second, _ = pairs(len(features), features.device)
    return features.index_select(0, first).mul_(features.index_select(0, second))


def fold(matrices: Tensor) -> Tensor:
    """Coefficients c such that c @ pair_products(x) is the quadratic form xᵀMx."""
    count, size, _ = matrices.shape
    first, _, place = pairs(size, matrices.device)
    return matrices.new_zeros(count, len(first)).index_add_(1, place, matrices.flatten(1))


def unfold(sums: Tensor, size: int) -> Tensor:
    """Symmetric matrices from their values at pairs."""
    return sums.index_select(1, pairs(size, sums.device).place).view(len(sums), size, size)


def gram(features: Tensor, weights: Tensor) -> Tensor:
    """Σ_n weight·φφᵀ, for each row of `weights`."""
    return (weights[:, None] * features) @ features.T


def quadratic(matrices: Tensor, features: Tensor) -> Tensor:
    """φᵀMφ, for each matrix and row."""
    return ((matrices @ features) * features).sum(1)


class Squares:
    """`count` quadratic forms in x, or as many weighted sums of xxᵀ, with values at pairs.

    Products of pairs halve the arithmetic, but pay for their memory only if used often enough.
    """

    def __init__(self, x: Tensor, count: int) -> None:
        self.x = x
        self.products = pair_products(x) if count * 2 > len(x) or count > 24 else None

    def forms(self, folded: Tensor) -> Tensor:
        if self.products is not None:
            return folded @ self.products
        size = len(self.x)
        first, second, _ = pairs(size, self.x.device)
        matrices = folded.new_zeros(len(folded), size * size).index_copy(
            1, first * size + second, folded
        )
        return quadratic(matrices.view(-1, size, size), self.x)

    def sums(self, weights: Tensor) -> Tensor:
        if self.products is not None:
            return weights @ self.products.T
        first, second, _ = pairs(len(self.x), self.x.device)
        return gram(self.x, weights)[:, first, second]


def outer(slopes: Tensor, x: Tensor) -> Tensor:
    return (slopes[:, None] * x).flatten(0, 1)


def hidden_sums(
    x: Tensor, slopes: Tensor, features: Tensor, tau: Tensor, coupling: Tensor
) -> tuple[Tensor, Tensor]:
    """The sums from which `curvature` builds the hidden weights' rows.

    `coupling` is ⟨v_h v_h'⟩ for each output and pair of nodes.
    """
    paired = pair_products(slopes)
    squares = Squares(x, len(paired))
    if len(tau) == 1:
        within = squares.sums(paired.mul_(tau)) * coupling.T
    else:
        within = squares.sums(paired.mul_(coupling.T @ tau))
    return within, (outer(slopes, x) @ outer(tau, features).T)


def curvature(within: Tensor, across: Tensor, grams: Tensor, into_output: Tensor) -> Tensor:
    """The Gauss-Newton matrix Σ τ JJᵀ over hidden and output weights."""
    outputs, nodes = into_output.shape
    lower = grams[0] if outputs == 1 else torch.block_diag(*grams)
    if nodes == 0:
        return lower
    size = len(across)
    columns = len(across) // nodes
    upper = unfold(within, columns).index_select(0, pairs(nodes, within.device).place)
    matrix = lower.new_empty(size + len(lower), size + len(lower))
    corner = matrix[:size, :size].view(nodes, columns, nodes, columns)
    corner.copy_(upper.view(nodes, nodes, columns, columns).transpose(1, 2))
    across = across.view(nodes, columns, outputs, -1) * into_output.T[:, None, :, None]
    matrix[:size, size:] = across.view(size, -1)
    matrix[size:, :size] = across.view(size, -1).T
    matrix[size:, size:] = lower
    return matrix


class Folded(NamedTuple):
    """A covariance over hidden and output weights, arranged to give JᵀΣJ for each row."""

    within: Tensor
    coupling: Tensor
    across: Tensor
    lower: Tensor

    @classmethod
    def of(cls, covariance: Tensor, into_output: Tensor, columns: int) -> "Folded":
        outputs, nodes = into_output.shape
        size = nodes * columns
        features = (len(covariance) - size) // outputs
        first, second, _ = pairs(nodes, covariance.device)
        corner = covariance[:size, :size].reshape(nodes, columns, nodes, columns)
        across = covariance[size:, :size].reshape(outputs, features, nodes, columns)
        lower = covariance[size:, size:].reshape(outputs, features, outputs, features)
        return cls(
            fold(corner.transpose(1, 2)[first, second]),
            fold(into_output[:, :, None] * into_output[:, None]),
            (across * (2 * into_output[:, None, :, None])).view(outputs * features, size),
            lower.diagonal(dim1=0, dim2=2).permute(2, 0, 1).reshape(-1, features),
        )

    def variance(self, x: Tensor, slopes: Tensor, features: Tensor) -> Tensor:
        hidden = self.coupling @ (
            Squares(x, len(self.within)).forms(self.within) * pair_products(slopes)
        )
        mixed = torch.addmm(self.lower @ features, self.across, outer(slopes, x))
        return (hidden + (mixed.view(-1, *features.shape) * features).sum(1)).clamp(min=0)


def cholesky(matrix: Tensor) -> Tensor:
    """A Cholesky factor. Where rounding has spoilt the matrix, its diagonal is raised a little."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    for power in range(-14, 1, 2):
        if not failed.any():
            return factor
        lift = torch.diag_embed(matrix.diagonal(dim1=-2, dim2=-1).abs()) * 10.0**power
        factor, failed = torch.linalg.cholesky_ex(matrix + lift)
    raise FloatingPointError("The fit met a number that is not finite")


def solve(matrix: Tensor, vector: Tensor) -> Tensor:
    factor = cholesky(matrix)
    half = torch.linalg.solve_triangular(factor, vector[..., None], upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]


def triangular_inverse(lower: Tensor) -> Tensor:
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False)


def root_of(precision: Tensor, diagonal: bool = False) -> Tensor:
    """The lower-triangular R with RRᵀ = precision⁻¹, or the best diagonal one."""
    if diagonal or precision.numel() == 0:
        return torch.diag_embed(precision.diagonal(dim1=-2, dim2=-1).rsqrt())
    # Factoring in reverse order makes the inverse's root lower triangular.
    return triangular_inverse(cholesky(precision.flip(-2, -1))).mT.flip(-2, -1)


def precision_of(root: Tensor) -> Tensor:
    inverse = triangular_inverse(root)
    return inverse.mT @ inverse


def plus_diagonal(matrices: Tensor, diagonal: Tensor) -> Tensor:
    result = matrices.clone()
    result.diagonal(dim1=-2, dim2=-1).add_(diagonal)
    return result
