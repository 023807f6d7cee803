"""Which parts to try removing, judged from the posterior alone."""

from collections.abc import Iterable

import numpy as np

from nrd_pyro.inference.posterior import Posterior
from nrd_pyro.model.structure import Part


def gamma(posterior: Posterior, parts: Iterable[Part]) -> float:
    """MacKay's count of well-determined weights among those that the parts touch."""
    places = {place for part in parts for place in posterior.structure.places.get(part, [])}
    return float(posterior.determined[sorted(places)].sum())


class LocalEstimate:
    """The gain from setting a part's weights to zero, by the Savage-Dickey ratio q(0)/p(0).

    `remove` conditions the Gaussian on that, so that of two stand-ins only one looks spare.
    """

    def __init__(self, posterior: Posterior) -> None:
        root = posterior.dense_root()
        self.places = posterior.structure.places
        self.weights = posterior.structure.weights
        self.mean = posterior.mean.cpu().numpy().copy()
        self.covariance = (root @ root.T).cpu().numpy()
        self.prior = posterior.prior_precision.cpu().numpy()
        self.alive = np.ones(len(self.mean), bool)
        tying = posterior.model.tying
        self.index, self.counts = tying.index.cpu().numpy(), tying.counts.cpu().numpy()
        log_precisions, divergence = posterior.precision_terms()
        price = divergence + 0.5 * tying.counts * posterior.precisions.log() - log_precisions
        self.price = price.cpu().numpy()

    def _living(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """The part's weights, and the change in them that ends its effect.

        A hidden node loses its outgoing weights while its incoming ones stay as they are.
        """
        places = np.array(self.places.get(part, []), int)
        places = places[self.alive[places]]
        zeroed = np.array([self.weights[place].target != part for place in places], bool)
        return places, -self.mean[places] * zeroed

    def gain(self, part: Part) -> float:
        places, change = self._living(part)
        block, left = self._block(places), self.mean[places] + change
        wald = change @ np.linalg.solve(block, change)
        volume = np.linalg.slogdet(block)[1] + np.log(self.prior[places]).sum()
        governed = np.bincount(self.index[places].ravel(), minlength=len(self.counts) + 1)[:-1]
        refund = self.price[governed == self.counts].sum()
        return float(0.5 * (self.prior[places] @ left**2 - wald - volume) + refund)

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
