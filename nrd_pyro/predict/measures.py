"""Measures of predictions. Each takes weights of resamples × rows, and gives one value for each."""

import numpy as np
from scipy import special

_NEWTON_STEPS = 12
# A faint prior keeps a calibration finite where the classes are wholly apart.
_RIDGE = 1e-3
_LEAST_CHANCE = 1e-12


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(weights @ values / weights.sum(1))


def mean_and_error(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """For one set of weights, the mean and its standard error over the rows."""
    share = weight / weight.sum()
    centre = share @ values
    error = np.linalg.norm(share * (values - centre)) / np.sqrt(max(1 - share @ share, 1e-12))
    return float(centre), float(error)


def rmse(predicted: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    unit = np.abs(predicted - y).max() or 1.0
    return np.asarray(unit * np.sqrt(mean(((predicted - y) / unit) ** 2, weights)))


def r2(predicted: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    unit = np.ptp(y) or 1.0
    centred = (y - y.mean()) / unit
    variance = mean(centred**2, weights) - mean(centred, weights) ** 2
    return np.asarray(
        1 - (rmse(predicted, y, weights) / unit) ** 2 / np.where(variance > 1e-14, variance, np.nan)
    )


def roc(chance: np.ndarray, hit: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of false and true positives, as the threshold falls past each chance."""
    order = np.argsort(-chance, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(chance[order]) != 0, True))
    false, true = ((weights * side)[:, order].cumsum(1)[:, ends] for side in (~hit, hit))
    start = ((0, 0), (1, 0))
    return np.pad(false / false[:, -1:], start), np.pad(true / true[:, -1:], start)


def auc(chance: np.ndarray, hit: np.ndarray, weights: np.ndarray) -> np.ndarray:
    false, true = roc(chance, hit, weights)
    return np.asarray((np.diff(false) * (true[:, 1:] + true[:, :-1]) / 2).sum(1))


def _logistic(
    design: np.ndarray, offset: np.ndarray, hit: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Resamples × coefficients, by Newton's method from zero."""
    size = design.shape[1]
    coefficients = np.zeros((len(weights), size))
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    for _ in range(_NEWTON_STEPS):
        chance = special.expit(offset + coefficients @ design.T)
        gradient = (weights * (hit - chance)) @ design - _RIDGE * coefficients
        curvature = ((weights * chance * (1 - chance)) @ products).reshape(-1, size, size)
        step = np.linalg.solve(curvature + _RIDGE * np.eye(size), gradient[..., None])[..., 0]
        coefficients += step / np.maximum(1, np.abs(step).max(1, keepdims=True))
    return coefficients


def _logit(chance: np.ndarray) -> np.ndarray:
    return np.asarray(special.logit(chance.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)))


def calibration_slope(chance: np.ndarray, hit: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of the outcome's log odds on the predicted ones. Under 1, predictions are too extreme."""
    logit = _logit(chance)
    design = np.column_stack([logit - logit.mean(), np.ones(len(logit))])
    return 1 + _logistic(design, logit, hit, weights)[:, 0]


def calibration_intercept(chance: np.ndarray, hit: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With the slope fixed at 1. Above 0, the outcome is commoner than predicted."""
    return _logistic(np.ones((len(hit), 1)), _logit(chance), hit, weights)[:, 0]


def concordance(
    predicted: np.ndarray, time: np.ndarray, event: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Harrell's C: of the pairs whose order is known, the share that is predicted rightly."""
    right = np.zeros(len(weights))
    known = np.zeros(len(weights))
    events = np.flatnonzero(event)
    for some in np.array_split(events, 1 + len(events) * len(time) // 2**22):
        later = (time > time[some, None]) | ((time == time[some, None]) & ~event)
        agrees = later * (np.sign(predicted - predicted[some, None]) + 1) / 2
        right += (weights[:, some] * (weights @ agrees.T)).sum(1)
        known += (weights[:, some] * (weights @ later.T)).sum(1)
    return np.asarray(right / known)


def kaplan_meier(
    time: np.ndarray, event: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct time, and the share that survives past it."""
    times, place = np.unique(time, return_inverse=True)
    at_risk = np.bincount(place, weight)[::-1].cumsum()[::-1]
    return times, np.cumprod(1 - np.bincount(place, weight * event) / at_risk)
