"""Draws from a posterior, whether sampled or variational."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from nrd_pyro.likelihoods.values import Latents


class Draws(NamedTuple):
    """Each tensor is draws × its own size, one chain after another."""

    weights: Tensor
    precisions: Tensor
    latents: Latents
    diverging: Tensor
    chains: int = 1
    linearised: bool = False

    def thinned(self, most: int) -> "Draws":
        """Evenly, to at most so many in all."""
        length = len(self.weights) // self.chains
        if most >= len(self.weights):
            return self
        steps = np.linspace(length - 1, 0, min(length, max(1, most // self.chains)))[::-1].round()
        return self._at(steps)

    def halves(self) -> tuple["Draws", "Draws"]:
        """The earlier half of each chain, and the later."""
        earlier, later = np.array_split(np.arange(len(self.weights) // self.chains), 2)
        return self._at(earlier), self._at(later)

    def _at(self, steps: np.ndarray) -> "Draws":
        length = len(self.weights) // self.chains
        places = (length * np.arange(self.chains)[:, None] + steps).astype(int).ravel()
        return self.taken(places)._replace(chains=self.chains)

    def taken(self, places: np.ndarray) -> "Draws":
        """The draws at these places, as one chain."""
        return self._replace(
            chains=1,
            weights=self.weights[places],
            precisions=self.precisions[places],
            latents={name: value[places] for name, value in self.latents.items()},
            diverging=self.diverging[places],
        )
