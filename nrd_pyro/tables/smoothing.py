"""Exponential smoothing of level, trend and season, averaged over a grid of its rates.

Each model is additive: with e the one-step error, the level gains `level_rate`·e, and so on.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

_LEVEL_RATES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0)
# Of what the level leaves of an error.
_SEASON_RATES = (0.0, 0.15, 0.4, 0.8)
# The slope's rate as a share of the level's, its damping, and its start as a share of the mean
# slope. Half of that, held, is the theta method (Hyndman and Billah 2003).
_SLOPES = (
    (0.0, 1.0, 0.0),
    (0.0, 1.0, 0.5),
    (0.0, 1.0, 1.0),
    (0.1, 0.9, 0.0),
    (0.1, 0.98, 1.0),
    (0.4, 0.85, 0.0),
    (0.4, 0.98, 1.0),
    (1.0, 0.85, 0.0),
)
# One-step errors say little of later steps, so the likelihood counts for only this much.
_TEMPERING = 0.5
_MOST_STEPS = 1000


class Rates(NamedTuple):
    """Each has a value for every model."""

    level: np.ndarray
    slope: np.ndarray
    damping: np.ndarray
    season: np.ndarray


@dataclass
class State:
    """Of many models, or paths. `season` is period × models, with the next step's first."""

    level: np.ndarray
    slope: np.ndarray
    season: np.ndarray

    def expected(self, rates: Rates) -> np.ndarray:
        return np.asarray(self.level + rates.damping * self.slope + self.season[0])

    def advance(self, rates: Rates, error: np.ndarray) -> None:
        self.level = self.level + rates.damping * self.slope + rates.level * error
        self.slope = rates.damping * self.slope + rates.slope * error
        self.season = np.vstack([self.season[1:], self.season[0] + rates.season * error])


def _first_state(values: np.ndarray, period: int, slope_shares: np.ndarray) -> State:
    """From the mean change at each place in the season."""
    known = np.flatnonzero(~np.isnan(values))
    steps = np.arange(len(values))
    filled = np.interp(steps, known, values[known])
    place = steps[1:] % period
    changes = np.bincount(place, np.diff(filled)) / np.bincount(place)
    slope = changes.mean()
    season = np.cumsum(changes - slope)
    season -= season.mean()
    first = steps[: max(period, 4)]
    plain = filled[first] - season[first % period]
    slopes = slope * slope_shares
    level = plain.mean() - slopes * (first.mean() + 1)
    return State(level, slopes, np.tile(season[:, None], len(slopes)))


@dataclass(frozen=True)
class Smoothing:
    """The models after the last value. `errors` are their mixture's, one step ahead."""

    rates: Rates
    state: State
    sd: np.ndarray
    shares: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, period: int) -> "Smoothing":
        """`values` may have gaps. Only the latest are used."""
        values = values[-_MOST_STEPS:]
        grid = product(_LEVEL_RATES, _SEASON_RATES if period > 1 else (0.0,), _SLOPES)
        level, season, slope, damping, start = np.array([(a, b, *c) for a, b, c in grid]).T
        rates = Rates(level, level * slope, damping, season * (1 - level))
        state = _first_state(values, period, start)
        errors = np.empty((len(values), len(level)))
        for step, value in enumerate(values):
            errors[step] = value - state.expected(rates)
            state.advance(rates, np.nan_to_num(errors[step]))
        count = int(np.count_nonzero(~np.isnan(values)))
        # The first state was fitted to these values too.
        errors *= np.sqrt(count / max(1, count - period - 1))
        sd = np.sqrt(np.nanmean(errors**2, 0)) + 1e-300
        shares = special.softmax(-_TEMPERING * count * np.log(sd))
        return cls(rates, state, sd, shares, errors @ shares)

    def paths(self, steps: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Paths × steps, each from one model."""
        chosen = rng.choice(len(self.shares), count, p=self.shares)
        rates = Rates._make(rate[chosen] for rate in self.rates)
        last = self.state
        state = State(last.level[chosen], last.slope[chosen], last.season[:, chosen])
        paths = np.empty((count, steps))
        for step in range(steps):
            error = self.sd[chosen] * rng.standard_normal(count)
            paths[:, step] = state.expected(rates) + error
            state.advance(rates, error)
        return paths
