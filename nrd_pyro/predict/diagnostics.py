"""Checks of a fit on its own rows: whether chains agree, and which rows are written off."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from nrd_pyro.predict.general import observed
from nrd_pyro.predict.networks import Variational
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample, chosen_rows

_ROWS = 30
# A row is named once it has less than this share of a typical row's weight.
_DISCOUNTED = 0.1
# Past this R-hat, chains differ from each other by about as much as each one wanders. Under so
# many effective draws, a mean's own error is over a quarter of its posterior sd.
_DISAGREEING = 1.4
_FEW_DRAWS = 16
_LEAST_LENGTH = 8
_MOST_JUDGED = 100


class Mixing(NamedTuple):
    """Of the function at a median row, since weights need not mix."""

    effective_draws: float
    r_hat: float

    @property
    def is_poor(self) -> bool:
        return self.r_hat > _DISAGREEING or self.effective_draws < _FEW_DRAWS


def mixing_of_each(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ArviZ's effective draws and R-hat for each quantity, from chains × draws × quantities."""
    # ArviZ takes a second to load, and warns of its own future.
    with warnings.catch_warnings(action="ignore"):
        import arviz
        import xarray

        draws = xarray.Dataset({"f": (("chain", "draw", "quantity"), values)})
        effective = arviz.ess(draws)["f"].to_numpy()
        r_hat = arviz.rhat(draws)["f"].to_numpy() if len(values) > 1 else np.nan * effective
    return effective, r_hat


def mixing_of_values(values: np.ndarray) -> Mixing:
    """For the median quantity."""
    effective, r_hat = mixing_of_each(values[..., :_MOST_JUDGED])
    return Mixing(float(pd.Series(effective).median()), float(pd.Series(r_hat).median()))


def mixing_of(predictor: Predictor, sample: Sample) -> Mixing | None:
    """None unless chains give most of the predictions. Very short ones count as a draw each."""
    x = predictor.encoded(sample.codes[chosen_rows(len(sample.codes), _ROWS)])
    values = predictor.leader.by_chain(x)
    if values is None:
        return None
    if values.shape[1] < _LEAST_LENGTH:
        return Mixing(float(len(values)), float("nan"))
    return mixing_of_values(values)


def poor_mixing(chains: Mixing | None) -> list[str]:
    if chains is None or not chains.is_poor:
        return []
    return [
        f"The chains disagree about the function, and are worth {chains.effective_draws:.0f} "
        "independent draws, so its error bars are rough. "
        'effort="thorough" (--effort thorough) samples for longer.'
    ]


def discounted(small: Predictor, sample: Sample) -> np.ndarray:
    """The places of the rows that a variational network's likelihood all but ignores."""
    network = small.network
    likelihood = small.likelihood
    places = [np.zeros(0, int)]
    assert isinstance(network, Variational)
    if "freedom" not in network.posterior.noise:
        return places[0]
    for start in range(0, len(sample.weight), small.chunk_rows):
        codes, values, _, given = sample.take(slice(start, start + small.chunk_rows))
        y = observed(likelihood, small.targets, values, given).T.clamp(-1e6, 1e6)
        trust = likelihood.expectations.trust(
            y, network.marginals(small.encoded(codes)), network.posterior.noise
        )
        places.append(start + np.flatnonzero(trust.amin(0).numpy() < _DISCOUNTED))
    return np.concatenate(places)
