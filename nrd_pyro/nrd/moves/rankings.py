"""Which parts to try removing, judged from a Gaussian posterior alone."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from torch import Tensor

from nrd_pyro.core.graph import Part, Weight
from nrd_pyro.nrd import precisions
from nrd_pyro.nrd.tying import Tying


def precision_prices(tying: Tying, shape: Tensor, rate: Tensor) -> np.ndarray:
    """What each precision costs the bound, beyond a known one of the same mean."""
    log_precisions, divergence = precisions.bound_terms(tying, shape, rate)
    return (divergence + 0.5 * tying.counts * (shape / rate).log() - log_precisions).cpu().numpy()


class LocalEstimate:
    """The gain from setting a part's weights to zero, by the Savage-Dickey ratio q(0)/p(0).

    `remove` conditions the Gaussian on that, so that of two stand-ins only one looks spare.
    `bonus` is the change in the structure's prior.
    """

    def __init__(
        self,
        weights: Sequence[Weight],
        places: Mapping[Part, list[int]],
        mean: Tensor,
        covariance: Tensor,
        tying: Tying,
        gammas: tuple[Tensor, Tensor],
        bonus: Callable[[Part], float] = lambda part: 0.0,
    ) -> None:
        self.weights = weights
        self.places = places
        self.bonus = bonus
        self.mean, self.covariance = (part.cpu().numpy().copy() for part in (mean, covariance))
        self.prior = tying.product(gammas[0] / gammas[1]).cpu().numpy()
        self.alive = np.ones(len(self.mean), bool)
        self.index = tying.index.cpu().numpy()
        self.counts = tying.counts.cpu().numpy()
        self.price = precision_prices(tying, *gammas) * (self.counts > 0)

    def _living(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """The part's weights, and the change in them that ends its effect.

        A hidden node loses its outgoing weights while its incoming ones stay as they are.
        """
        places = np.array(self.places.get(part, []), int)
        places = places[self.alive[places]]
        zeroed = np.array([self.weights[place].target != part for place in places], bool)
        return places, -self.mean[places] * zeroed

    def cost(self, part: Part) -> float:
        """The nats of fit that go with the part, once the other weights have made up for it."""
        places, change = self._living(part)
        return float(change @ np.linalg.solve(self._block(places), change) / 2)

    def costs(self) -> np.ndarray:
        """`cost` of every single weight."""
        return np.asarray(self.mean**2 / (2 * np.abs(self.covariance.diagonal()) + 1e-30))

    def gain(self, part: Part) -> float:
        places, change = self._living(part)
        block = self._block(places)
        left = self.mean[places] + change
        volume = np.linalg.slogdet(block)[1] + np.log(self.prior[places]).sum()
        governed = np.bincount(self.index[places].ravel(), minlength=len(self.counts) + 1)[:-1]
        refund = self.price[governed == self.counts].sum()
        freed = 0.5 * (self.prior[places] @ left**2 - volume) + refund
        return float(freed) - self.cost(part) + self.bonus(part)

    def remove(self, part: Part) -> None:
        places, change = self._living(part)
        carried = np.linalg.solve(self._block(places), self.covariance[places])
        self.mean += change @ carried
        self.covariance -= self.covariance[:, places] @ carried
        self.alive[places] = False

    def _block(self, places: np.ndarray) -> np.ndarray:
        block = self.covariance[places[:, None], places]
        # Conditioning cancels digits, and could leave a block singular.
        return block + np.diag(1e-12 * np.abs(block.diagonal()) + 1e-30)
