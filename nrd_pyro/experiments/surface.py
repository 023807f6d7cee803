"""One target's mean as a function of the inputs, and the search for its best rows."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from nrd_pyro.experiments.region import Region
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.mixture import Mixture, by_target
from nrd_pyro.predict.real import RealMixture
from nrd_pyro.tables.errors import TableError, find_column

GOALS = ("max", "min", "learn")
_DRAWS = 200
# A search starts from 2**this even rows. Each round then varies its best few, by ever less.
_POWER = 9
_MOST_POWER = 15
_REACHES = (0.3, 0.15, 0.08, 0.04, 0.02, 0.01, 0.003)
_PARENTS = 8
_CHILDREN = 20
# A child varies about so many of the inputs.
_VARIED = 3
Score = Callable[[np.ndarray], np.ndarray]


def checked_goal(goal: Any) -> str | float:
    if isinstance(goal, Real) and not isinstance(goal, bool) and np.isfinite(float(goal)):
        return float(goal)
    if goal not in GOALS:
        raise ValueError(f'goal must be "max", "min", "learn" or a value to hit, not {goal!r}')
    return str(goal)


def target_place(fitted: Fitted, target: str | int | None) -> int:
    names = fitted.predictor.targets.names
    if target is None and len(names) > 1:
        raise ValueError("The model has several targets: name one with target=")
    return names.index(find_column(target, names)) if isinstance(target, str) else target or 0


class Surface:
    """Values are on the network's own scale for a real target, where they are nearly Gaussian.

    It follows the network past the training range, since that is where uncertainty grows.
    """

    def __init__(self, fitted: Fitted, target: str | int | None) -> None:
        self.target = target_place(fitted, target)
        self.predictor = replace(fitted.predictor, extrapolate=True)
        self.functions = self.predictor.functions(_DRAWS, np.random.default_rng(0))
        self.is_real = self.predictor.likelihood.is_real

    def on_own_scale(self, value: float) -> float:
        scale = self.predictor.targets.scales[self.target]
        return float(scale.forward(np.array(value))) if self.is_real else value

    def _values(self, mixture: Mixture) -> np.ndarray:
        """Parts × targets × rows."""
        return by_target(mixture.parts.output) if self.is_real else mixture.means()

    def _chunks(self, codes: np.ndarray) -> list[np.ndarray]:
        return np.array_split(codes, 1 + len(codes) // self.predictor.chunk_rows)

    def moments(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The function's mean and sd."""
        parts = []
        for mixture in map(self.predictor.mixture, self._chunks(codes)):
            values = self._values(mixture)
            mean = mixture.average(values)
            variance = mixture.average((values - mean) ** 2 + by_target(mixture.parts.variance))
            parts.append([mean[self.target], np.sqrt(variance[self.target])])
        mean, sd = np.hstack(parts)
        return mean, sd + 1e-12

    def noise(self, codes: np.ndarray) -> np.ndarray:
        """The variance of a run's result about the function."""
        mixture = self.predictor.numbers(codes)
        if isinstance(mixture, RealMixture):
            return np.asarray(mixture.average(by_target(mixture.noise))[self.target])
        return np.asarray(mixture.noise_scale()[self.target] ** 2)

    def draws(self, codes: np.ndarray) -> np.ndarray:
        """Draws × rows of whole functions."""
        mixtures = map(self.functions.mixture, self._chunks(codes))
        return np.hstack([self._values(mixture)[:, self.target] for mixture in mixtures])


def _first_rows(region: Region, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Even rows that meet the constraint, and the seeds that do. A tight one needs more tries."""
    for power in range(_POWER, _MOST_POWER + 1, 3):
        shares = np.vstack([region.spread_evenly(power, rng), region.shares(seeds)])
        shares = shares[region.allows(region.codes(shares))]
        if len(shares) >= _PARENTS * _CHILDREN:
            break
    if not len(shares):
        raise TableError(
            "No row within the bounds was found to meet `where`, and the runs' own equalities"
        )
    return shares[-(2 ** (_POWER + 1)) :]


def searched(
    region: Region, score: Score, seeds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The distinct rows that an evolutionary search tried, best first. It needs no gradient."""
    shares = _first_rows(region, seeds, rng)
    scores = score(region.codes(shares))
    is_listed = np.array([each.codes is not None for each in region.ranges])
    for reach in _REACHES:
        parents = shares[np.argsort(-scores, kind="stable")[:_PARENTS]].repeat(_CHILDREN, 0)
        varied = rng.random(parents.shape) < _VARIED / parents.shape[1]
        moved = parents + varied * reach * rng.standard_normal(parents.shape)
        # Levels have no order, so one is as near as another.
        redrawn = is_listed & (rng.random(parents.shape) < reach)
        children = np.where(redrawn, rng.random(parents.shape), moved).clip(0, 1)
        children = children[region.allows(region.codes(children))]
        if len(children):
            shares = np.vstack([shares, children])
            scores = np.append(scores, score(region.codes(children)))
    ranked = region.codes(shares[np.argsort(-scores, kind="stable")])
    return ranked[np.sort(np.unique(ranked, axis=0, return_index=True)[1])]
