"""An average effect, corrected by the residuals: the mathematics, on plain arrays.

For draw s, with r the residuals and h the effect's Riesz representer,

    effect_s = mean(change_s) + Σ h·r_s

Between two levels, h is each one's indicator over its propensity. For a number, it is the part that
the other inputs do not predict, over that part's variance. This is the one-step posterior of Yiu,
Fong, Holmes and Rousseau. Its variance is the draws' own, plus that of sampling the rows or groups.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special, stats

# Ridge penalties, over the rows' total weight.
_PENALTIES = np.logspace(-6, 2, 17)
_NEWTON_STEPS = 8
# Log odds that move by less than this have settled.
_SETTLED = 0.25
# Among n rows, a propensity is held above its mean times this over √n·ln n (Gruber et al. 2022).
_TRUNCATION = 10.0
# A variance from few residuals is often far too small. The variance of all the rows counts beside
# it as so many residuals, for each unit of their kurtosis.
_POOLED_ROWS = 4.0


class SamplingUnits(NamedTuple):
    """What was sampled: rows, or the `group` that each row is in.

    With `repeats`, a row of weight w stands for w independent rows.
    """

    weight: np.ndarray
    group: np.ndarray | None
    repeats: bool

    def variance(self, influence: np.ndarray) -> np.ndarray:
        """Of a weighted sum over rows, from one copy's influence, which is quantities × rows."""
        if self.group is None:
            return np.asarray(influence**2 @ (self.weight if self.repeats else self.weight**2))
        members = sparse.csr_array((self.weight, (self.group, np.arange(len(self.group)))))
        return np.asarray(((members @ influence.T) ** 2).sum(0))

    def independent(self, used: np.ndarray) -> float:
        if self.group is not None:
            return float(len(np.unique(self.group[used])))
        weight = self.weight[used]
        return float(weight.sum() if self.repeats else weight.sum() ** 2 / (weight @ weight))


class Estimate(NamedTuple):
    """Draws × quantities, with the variance that sampling `units` rows or groups adds to each."""

    draws: np.ndarray
    sampling_variance: np.ndarray
    units: float

    def distribution(self) -> stats.rv_continuous:
        """Student's, which few units widen."""
        freedom = max(self.units - 1, 1.0)
        variance = self.draws.var(0, ddof=1) + self.sampling_variance * self.units / freedom
        return stats.t(freedom, loc=self.draws.mean(0), scale=np.sqrt(variance) + 1e-300)


@dataclass(frozen=True)
class Residuals:
    """`values` is draws × quantities × rows, and the other arrays are quantities × rows.

    `reach` is how far one unit of effect moves a row. Its variance is in proportion to `shape`.
    """

    values: np.ndarray
    reach: np.ndarray
    shape: np.ndarray
    units: SamplingUnits

    @cached_property
    def typical(self) -> np.ndarray:
        """One residual for each row. Its spread among the draws undoes their overfitting."""
        mean: np.ndarray = self.values.mean(0)
        if self.units.group is not None:
            return mean
        return np.asarray(np.copysign(np.sqrt((self.values**2).mean(0)), mean))

    @cached_property
    def pooled(self) -> np.ndarray:
        """Each row's variance, at the dispersion of all the rows."""
        shape = self.shape.clip(min=1e-12)
        dispersion = (self.typical**2 @ self.units.weight) / (shape @ self.units.weight)
        return np.asarray(dispersion[:, None] * shape + 1e-300)

    @cached_property
    def kurtosis(self) -> np.ndarray:
        share = self.units.weight / self.units.weight.sum()
        squares = self.typical**2 / (self.pooled @ share)[:, None]
        return np.asarray((squares**2 @ share).clip(min=3.0))


class Correction(NamedTuple):
    """Draws × quantities; quantities × rows; and a variance that the influence does not show."""

    shift: np.ndarray
    influence: np.ndarray
    unseen_variance: np.ndarray

    def times(self, factor: np.ndarray | float) -> "Correction":
        """In other units. `factor` is one number, or one for each quantity."""
        factor = np.atleast_1d(factor)
        return Correction(
            self.shift * factor, self.influence * factor[:, None], self.unseen_variance * factor**2
        )

    def minus(self, other: "Correction") -> "Correction":
        return Correction(
            self.shift - other.shift,
            self.influence - other.influence,
            self.unseen_variance + other.unseen_variance,
        )


class Arm(NamedTuple):
    """The rows at one level, each weighted by its inverse propensity.

    `unmatched` is the share of the population in which the level all but never occurs.
    """

    weight: np.ndarray
    unmatched: float

    @classmethod
    def of(cls, at_level: np.ndarray, propensity: np.ndarray, weight: np.ndarray) -> "Arm":
        """`weight` is zero outside the population."""
        rows = max(weight.sum(), 3.0)
        share = np.average(at_level, weights=weight)
        if not share:
            return cls(np.zeros(len(weight)), 1.0)
        least = share * min(0.5, _TRUNCATION / (rows**0.5 * np.log(rows)))
        unmatched = np.average((1 - propensity / least).clip(min=0), weights=weight)
        return cls(at_level * (weight > 0) / propensity.clip(min=least), float(unmatched))


def overlapping(propensities: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The rows on which a contrast of two levels is surest (Crump et al. 2009).

    A part of the population is a poorer answer than the whole, so it must halve the variance.
    """
    cost = (1 / propensities.clip(min=1 / max(weight.sum(), 1.0))).sum(0)
    order = np.flatnonzero(weight > 0)
    order = order[np.argsort(cost[order], kind="stable")]
    variances = (weight * cost)[order].cumsum() / weight[order].cumsum() ** 2
    if variances.min() > variances[-1] / 2:
        return weight > 0
    return np.asarray((weight > 0) & (cost <= cost[order[variances.argmin()]]))


def ridge_coefficients(basis: np.ndarray, t: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Of t on the basis and then a constant. Generalised cross-validation picks the penalty."""
    share = weight / weight.sum()
    centre = share @ basis
    rooted = (basis - centre) * np.sqrt(share)[:, None]
    scale = np.linalg.norm(rooted, axis=0) + 1e-9
    rooted /= scale
    target = (t - share @ t) * np.sqrt(share)
    sizes, axes = np.linalg.eigh(rooted.T @ rooted)
    sizes = sizes.clip(min=0)
    along = target @ rooted @ axes
    inverse = 1 / (sizes + _PENALTIES[:, None])
    left = target @ target - (2 * inverse - sizes * inverse**2) @ along**2
    spare = 1 - (1 + inverse @ sizes) * (share @ share)
    best = np.argmin(np.where(spare > 0.05, left / spare**2, np.inf)[::-1])
    slopes = axes @ (along * inverse[::-1][best]) / scale
    return np.append(slopes, share @ t - centre @ slopes)


def logistic_coefficients(basis: np.ndarray, hit: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """As `ridge_coefficients`, for the log odds of `hit`, by reweighted least squares."""
    share = np.clip(np.average(hit, weights=weight), 1e-6, 1 - 1e-6)
    log_odds = np.full(len(hit), special.logit(share))
    for _ in range(_NEWTON_STEPS):
        chance = special.expit(log_odds)
        # The floor keeps a step from overshooting where a level is rare.
        variance = (chance * (1 - chance)).clip(min=0.002)
        working = log_odds + (hit - chance) / variance
        coefficients = ridge_coefficients(basis, working, weight * variance)
        earlier = log_odds
        log_odds = basis @ coefficients[:-1] + coefficients[-1]
        if np.quantile(np.abs(log_odds - earlier), 0.95) < _SETTLED:
            break
    return coefficients


def average(
    change: np.ndarray, size: np.ndarray, units: SamplingUnits
) -> tuple[np.ndarray, np.ndarray]:
    """Σ w·change / Σ w·size for each draw and quantity, and each row's influence on their mean."""
    total = units.weight @ size
    means = change @ (units.weight * (size > 0)) / total
    influence = (change.mean(0) - means.mean(0)[:, None] * size) * (size > 0) / total
    return means, influence


def correction(instrument: np.ndarray, t: np.ndarray, residuals: Residuals) -> Correction:
    """The slope on t that the residuals still call for, when they are weighed by `instrument`."""
    units = residuals.units
    information = (residuals.reach * instrument * t) @ units.weight
    representer = instrument / np.where(information > 0, information, np.inf)[:, None]
    shift = np.einsum("sqn,qn->sq", residuals.values, representer * units.weight)
    influence = residuals.typical * representer

    as_rows = units._replace(group=None)
    expected = representer * np.sqrt(residuals.pooled)
    pooled = as_rows.variance(expected)
    shares = expected**2 / (pooled[:, None] + 1e-300)
    effective_rows = 1 / (as_rows.variance(shares) + 1e-300)
    prior_rows = _POOLED_ROWS * residuals.kurtosis
    shortfall = (pooled - as_rows.variance(influence)).clip(min=0)
    return Correction(shift, influence, shortfall * prior_rows / (prior_rows + effective_rows))


def arm_correction(arm: Arm, residuals: Residuals) -> Correction:
    """Of the mean at one level, by Hájek's estimator.

    The rows say nothing of the unmatched share, which is therefore as uncertain as a single row.
    """
    matched = correction(arm.weight, np.ones(len(arm.weight)), residuals)
    share = residuals.units.weight / residuals.units.weight.sum()
    of_one_row = (residuals.pooled @ share) / (residuals.reach @ share).clip(min=1e-12) ** 2
    return matched._replace(unseen_variance=matched.unseen_variance + arm.unmatched**2 * of_one_row)
