"""Past the training range, the trend's continuation is a component of the mixture.

Half of the chance stays where the inputs are held, at their limits. The other half moves along
the straight line that the function followed on its way there. Near the range it moves onward.
Further out, where a cell is as likely to be mistyped, it moves either way, so that the interval
goes on widening while the mean returns to the edge.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from nrd_pyro.predict.mixture import Mixture
from nrd_pyro.predict.parts import Parts, joined
from nrd_pyro.tables.scaling import MARGIN, MOST_NATS
from nrd_pyro.tables.targets import Targets

# A trend is read over this share of an input's range, back from its limit.
_WAY_BACK = 0.3
_MOVING_SHARE = 0.5
# The trend's slope is uncertain by this share of it. So many parts stand for that uncertainty, and
# each is blurred by about the gap to the next, or a density would have holes.
_SLOPE_SD = 0.3
_LEAST_PARTS = 32
_BLUR = 0.1
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Trend(NamedTuple):
    """`rise` is rows × outputs, from the limits out to each row, which is `ranges` past them."""

    rise: Tensor
    ranges: Tensor


def trend_of(output: Callable[[Tensor], Tensor], x: Tensor, low: Tensor, high: Tensor) -> Trend:
    """Of a function from rows × columns to rows × outputs."""
    edge = torch.minimum(torch.maximum(x, low), high)
    over = x - edge
    ranges = (over.abs() / (high - low + 1e-30)).amax(1)
    lengths = ranges[:, None] / _WAY_BACK
    inside = edge - over / (lengths + 1e-30)
    return Trend(lengths * (output(edge) - output(inside)), ranges)


def trusted_share(ranges: Tensor, reach: float) -> Tensor:
    """For a component that knows the trend. It takes over at the limits, and fades by its reach."""
    return torch.minimum(ranges / MARGIN, 2 - 2 * ranges / reach).clamp(0, 1)


def _slope_factors(count: int) -> np.ndarray:
    """Evenly spread normal quantiles, in an order that no order of the parts can follow."""
    ranks = np.argsort(np.arange(count) * _GOLDEN_RATIO % 1)
    return np.asarray(1 + _SLOPE_SD * special.ndtri((ranks + 0.5) / count))


def _moved(parts: Parts, rise: Tensor, targets: Targets, is_real: bool) -> Parts:
    if not is_real:
        return parts._replace(output=parts.output + rise.clamp(-MOST_NATS, MOST_NATS))
    move = targets.continued(parts.output + rise) - targets.continued(parts.output)
    return parts._replace(output=parts.output + move, variance=parts.variance + (_BLUR * move) ** 2)


def continued(
    held: Parts, trend: Trend, mixture_of: Callable[[Parts], Mixture], keeps_mean: bool
) -> Parts:
    """With `keeps_mean`, the two ways balance at any distance."""
    count = len(held.output)
    copies = held.taken(np.tile(np.arange(count), -(-_LEAST_PARTS // count)))
    # Outputs that part ways could lower the mean in both directions, which nothing would balance.
    rise = trend.rise.abs() if keeps_mean else trend.rise
    rise = rise * rise.new_tensor(_slope_factors(len(copies.output)))[:, None, None]
    at_edge = mixture_of(held)
    targets = at_edge.targets
    onward = _moved(copies, rise, targets, at_edge.likelihood.is_real)
    back = _moved(copies, -rise, targets, at_edge.likelihood.is_real)
    mean = at_edge.expected()

    def distance(parts: Parts) -> Tensor:
        gaps = (mixture_of(parts).expected() - mean) / mean.new_tensor(targets.units)
        return gaps.abs().sum(1) + 1e-12

    balance = 1.0 if keeps_mean else trend.ranges**2 / (1 + trend.ranges**2)
    odds_of_back = balance * distance(onward) / distance(back)
    onward_share = _MOVING_SHARE / (1 + odds_of_back)
    return joined(
        [(1 - _MOVING_SHARE, held), (onward_share, onward), (onward_share * odds_of_back, back)]
    )
