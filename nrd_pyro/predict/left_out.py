"""Each training row as predicted without it, from draws that have seen it.

Over the draws, a row's outputs are taken for Gaussian, and the row's own pull on them is undone.
That is the cavity of expectation propagation, and is exact for a linear model with Gaussian noise.
Importance sampling would need far more draws.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.predict.parts import Parts

# Few draws give noisy leverages, and 1/(1 - h) magnifies that. With this cap, leave-one-out errors
# match test errors on average. Above `_INFLUENTIAL` a row sways the fit too much to be judged.
_MOST_LEVERAGE = 0.6
_INFLUENTIAL = 0.7
# A row's pull is undone to first order, which overshoots once its log density varies by more than
# so many nats over the draws, as an outlier's does under uneven noise.
_LINEAR_NATS = 1.0


class TrainingRows(NamedTuple):
    """Distinct rows in the fit's own order, as the Pyro model takes them."""

    likelihood: Likelihood
    x: np.ndarray
    y: Tensor
    weight: np.ndarray
    classes: int


class LeftOut(NamedTuple):
    """`influential` is the share of the rows that sway the fit too much to be judged."""

    parts: Parts
    influential: float


def _without_own_pull(f: Tensor, fit: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The moved draws and the leverages. `fit` is draws × rows, and the others have columns too."""
    apart = f - f.mean(0)
    leverage = -torch.einsum("snj,snk->njk", apart, gradient) / len(f)
    total = leverage.diagonal(dim1=1, dim2=2).sum(1)
    sizes = torch.linalg.matrix_norm(leverage).clamp(min=_MOST_LEVERAGE)
    left = torch.eye(f.shape[-1]) - leverage * (_MOST_LEVERAGE / sizes)[:, None, None]
    fit = fit * (_LINEAR_NATS / fit.std(0, correction=0)).clamp(max=1)
    # For Gaussian draws this is their covariance times the mean gradient (Stein's lemma), but
    # that product runs wild on the skewed logits of classes that are well apart.
    shift = torch.linalg.solve(left, (apart * fit[..., None]).mean(0))
    widening = left.diagonal(dim1=1, dim2=2).rsqrt()
    # Widened about their mean, the smaller of skewed logits would change their sign.
    centre = f.median(0).values
    return centre - shift + (f - centre) * widening, total


@torch.inference_mode(False)
def by_cavity(parts: Parts, rows: TrainingRows) -> LeftOut:
    """`parts` are whole functions at the rows."""
    likelihood = rows.likelihood
    output = parts.output.clone()
    count = output.shape[-1]
    if count == rows.classes:
        output = output - output.mean(-1, keepdim=True)
    if likelihood.has_spread:
        output = torch.cat([output, parts.spread.expand_as(output)], -1)
    with torch.enable_grad():
        f = output.requires_grad_()
        of_noise = f[..., -count:] * likelihood.has_spread
        y = rows.y.clamp(-1e15, 1e15)
        distribution, seen = likelihood.observe(f[..., :count], of_noise, parts.latents, y)
        fit = distribution.log_prob(seen) * torch.tensor(rows.weight)
        (gradient,) = torch.autograd.grad(fit.sum(), f)
    f, leverage = _without_own_pull(f.detach(), fit.detach(), gradient)
    spread = f[..., count:] if likelihood.has_spread else parts.spread
    influential = float(np.average(leverage.numpy() > _INFLUENTIAL, weights=rows.weight))
    return LeftOut(parts._replace(output=f[..., :count], spread=spread), influential)
