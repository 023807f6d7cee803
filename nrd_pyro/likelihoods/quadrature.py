"""Fixed points for expectations under a standard normal."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.quasirandom import SobolEngine


@cache
@torch.inference_mode(False)
def gauss_hermite(points: int) -> tuple[Tensor, Tensor]:
    """Places and weights."""
    places, weights = np.polynomial.hermite_e.hermegauss(points)
    return torch.from_numpy(places), torch.from_numpy(weights / weights.sum())


@cache
@torch.inference_mode(False)
def mirrored_points(dimensions: int, pairs: int) -> Tensor:
    """Points × dimensions of equal weight, whitened so that their first three moments are exact."""
    pairs = max(pairs, 2 * dimensions)
    uniform = SobolEngine(dimensions, scramble=True, seed=0).draw(pairs, dtype=torch.float64)
    points = torch.special.ndtri(uniform)
    root = torch.linalg.cholesky(points.T @ points / pairs)
    points = torch.linalg.solve_triangular(root, points.T, upper=False).T
    return torch.cat([points, -points])


def normal_points(dimensions: int, count: int) -> tuple[Tensor, Tensor]:
    """Points × dimensions and their weights: `count` in one dimension, and twice that in more."""
    if dimensions == 1:
        places, weights = gauss_hermite(count)
        return places[:, None], weights
    points = mirrored_points(dimensions, count)
    return points, points.new_full((len(points),), 1 / len(points))
