"""An average effect, corrected by the residuals: the mathematics, on plain arrays.

For draw s, with t the input, u what the other inputs do not predict of t, and r the residuals,

    effect_s = mean(change_s) + step · Σ u·r_s / Σ u·t·∂mean/∂effect

This is the one-step posterior of Yiu, Fong, Holmes and Rousseau, in its partialling-out form. Its
variance is the draws' own, plus that of sampling the rows or groups, from their influence.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

# Ridge penalties, over the rows' total weight.
_PENALTIES = np.logspace(-6, 2, 17)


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


def average(
    change: np.ndarray, size: np.ndarray, units: SamplingUnits
) -> tuple[np.ndarray, np.ndarray]:
    """Σ w·change / Σ w·size for each draw and quantity, and each row's influence on their mean."""
    total = units.weight @ size
    means = change @ (units.weight * (size > 0)) / total
    influence = (change.mean(0) - means.mean(0)[:, None] * size) * (size > 0) / total
    return means, influence


def correction(
    free: np.ndarray, t: np.ndarray, residual: np.ndarray, reach: np.ndarray, units: SamplingUnits
) -> tuple[np.ndarray, np.ndarray]:
    """The slope on t that the residuals still call for, and each row's influence on it.

    `residual` is draws × quantities × rows, and `reach` is how far a unit of effect moves each.
    The influence takes in how the residuals vary among draws, which undoes their overfitting.
    """
    information = (reach * free * t) @ units.weight
    information = np.where(information > 0, information, np.inf)
    slopes = residual @ (units.weight * free) / information
    left = residual - slopes[..., None] * reach * free
    influence = left.mean(0)
    if units.group is None:
        influence = np.copysign(np.sqrt((left**2).mean(0)), influence)
    return slopes, influence * free / information[:, None]
