"""A prior's precisions: their distribution, their compiled update, and their part of the bound."""

from collections.abc import Sequence

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from nrd_pyro.core import gamma
from nrd_pyro.core.arrays import Array, namespace, with_last
from nrd_pyro.core.compiling import compiled
from nrd_pyro.nrd.tying import Tying

# Draws from a broad Gamma underflow. Products within this range fit single precision.
LEAST = 1e-10
MOST = 1e12


@compiled
def compiled_sweep(
    key_in_turn: np.ndarray,
    turns: np.ndarray,
    hyper_rate: np.ndarray,
    rate_of: np.ndarray,
    precisions: np.ndarray,
    squares: np.ndarray,
    numerators: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The guide's `in_turns`, on a tying's `arrays`, and each weight's prior precision after it."""
    size = len(precisions)
    now = np.ones(size + 1)
    for key in range(size):
        now[key] = precisions[key]
    products = np.ones(len(squares))
    for turn in range(len(turns)):
        for weight in range(len(squares)):
            products[weight] *= now[key_in_turn[turn, weight]]
    for turn in range(len(turns)):
        sums = np.zeros(size + 1)
        for weight in range(len(squares)):
            sums[key_in_turn[turn, weight]] += 0.5 * products[weight] * squares[weight]
        for key in range(size):
            if rate_of[key] < size:
                sums[rate_of[key]] += hyper_rate[key] * now[key] * now[rate_of[key]]
        change = np.ones(size + 1)
        for key in range(size):
            if turns[turn, key]:
                rate = hyper_rate[key] * now[rate_of[key]] + sums[key] / now[key]
                updated = min(max(numerators[key] / rate, LEAST), MOST)
                change[key] = updated / now[key]
                now[key] = updated
        for weight in range(len(squares)):
            products[weight] *= change[key_in_turn[turn, weight]]
    return now[:size], products


def best_gauge(tying: Tying, precisions: Array) -> Array:
    """Slide along each direction that changes no product, to where the hyper-priors are best.

    Scaling one side by r and the other by 1/r adds d·ln r − p·r − q/r to the bound.
    """
    for sides, (direction, d) in zip(tying.gauges, tying.gauge_directions, strict=True):
        p, q = (sides @ (tying.rates(precisions) * precisions)).tolist()
        precisions = precisions * ((d + (d * d + 4 * p * q) ** 0.5) / (2 * p)) ** direction
    return precisions


def bound_terms(tying: Tying, shape: Array, rate: Array) -> tuple[Array, Array]:
    """For each precision, its share of Σ ½⟨ln prior precision⟩, and its divergence."""
    mean_log = gamma.mean_log(shape, rate)
    hyper_rate = tying.hyper_rate
    jensen = None
    if tying.learns_rates:
        hyper_rate = tying.rates(shape / rate)
        gaps = namespace(rate).log(shape / rate) - mean_log
        jensen = tying.hyper_shape * with_last(gaps, 0.0)[tying.rate_of]
    divergence = gamma.divergence(shape, rate, tying.hyper_shape, hyper_rate)
    return 0.5 * tying.counts * mean_log, divergence if jensen is None else divergence + jensen


def penalties(
    tying: Tying, shape: Array, rate: Array, squares: Array, sds: Array
) -> tuple[Array, Array]:
    """The parts of the bound that need no rows: −KL of the weights, and of the precisions.

    `squares` is each weight's ⟨w²⟩, and `sds` the diagonal of their covariance's triangular root.
    """
    log_precisions, divergence = bound_terms(tying, shape, rate)
    misfit = tying.product(shape / rate) @ squares
    weights = log_precisions.sum() + namespace(sds).log(sds).sum() + 0.5 * (len(sds) - misfit)
    return weights, -divergence.sum()


class Precisions(dist.TorchDistribution):
    """The hyper-prior of all a network's precisions: Gammas, some with learned rates."""

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.independent(constraints.positive, 1)
    has_rsample = True

    def __init__(self, tying: Tying, batch_shape: tuple[int, ...] = ()) -> None:
        self.tying = tying
        super().__init__(torch.Size(batch_shape), tying.hyper_shape.shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "Precisions":
        return Precisions(self.tying, tuple(batch_shape))

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        shape = self.tying.hyper_shape.expand(self._extended_shape(torch.Size(sample_shape)))
        standard = dist.Gamma(shape, torch.ones_like(shape)).rsample()
        return (standard / self.tying.rates(standard / self.tying.hyper_rate)).clamp(LEAST, MOST)

    def log_prob(self, value: Tensor) -> Tensor:
        return dist.Gamma(self.tying.hyper_shape, self.tying.rates(value)).log_prob(value).sum(-1)
