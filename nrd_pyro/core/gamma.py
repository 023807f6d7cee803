"""Expectations under Gamma distributions, given by shape and rate."""

from typing import NamedTuple

import torch
from torch import Tensor


class HyperPrior(NamedTuple):
    """A Gamma distribution over one precision."""

    shape: float
    rate: float


def mean_log(shape: Tensor, rate: Tensor) -> Tensor:
    return torch.digamma(shape) - rate.log()


def divergence(shape: Tensor, rate: Tensor, prior_shape: Tensor, prior_rate: Tensor) -> Tensor:
    """KL(Gamma(shape, rate) ‖ Gamma(prior_shape, prior_rate))."""
    ratio = prior_rate / rate
    return (
        (shape - prior_shape) * torch.digamma(shape)
        - shape.lgamma()
        + prior_shape.lgamma()
        - prior_shape * ratio.log()
        + shape * (ratio - 1)
    )
