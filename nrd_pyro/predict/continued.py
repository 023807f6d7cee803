"""Where a limit holds a prediction back, its interval must hold the trend's continuation too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nrd_pyro.predict.mixture import NumberMixture
from nrd_pyro.tables.arrays import Array, namespace

# A trend is read over this share of an input's range, back from its limit.
_WAY_BACK = 0.3
# The trend's own slope is in doubt, so an interval reaches this much further.
_ALLOWANCE = 1.25


def continued_output(
    output: Callable[[Array], Array], x: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """The `output` at the limits, and on its straight line from there out to x.

    x is rows × columns, and the results are rows × outputs.
    """
    xp = namespace(x)
    edge = xp.minimum(xp.maximum(x, low), high)
    over = x - edge
    lengths = xp.amax(xp.abs(over) / (_WAY_BACK * (high - low) + 1e-30), 1)[:, None]
    at_edge = output(edge)
    inside = output(edge - over / (lengths + 1e-30))
    return at_edge, at_edge + _ALLOWANCE * lengths * (at_edge - inside)


def shifted(quantile: np.ndarray, level: float, gap: np.ndarray) -> np.ndarray:
    """The end of an interval that lies towards the continuation moves out by the gap."""
    return np.asarray(quantile + gap * (np.sign(gap) == np.sign(level - 0.5)))


@dataclass(frozen=True)
class Continued:
    """A prediction that is `held` at any limits. Its mean stays there, safe from wild cells.

    `find_gap` gives targets × rows: from the held prediction to the continuation.
    """

    held: NumberMixture
    find_gap: Callable[[], np.ndarray]

    @cached_property
    def gap(self) -> np.ndarray:
        return self.find_gap()

    def mean(self) -> np.ndarray:
        return self.held.mean()

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation."""
        mean, sd = self.held.moments()
        return mean, np.hypot(sd, self.gap)

    def quantile(self, level: float) -> np.ndarray:
        quantile = self.held.quantile(level)
        if not self.gap.any():
            return quantile
        moved = self.held.possible(shifted(quantile, level, self.gap))
        return np.where(self.gap == 0, quantile, moved)
