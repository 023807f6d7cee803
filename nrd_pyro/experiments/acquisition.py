"""What a run is worth, for a function that is Gaussian at each row. Larger is better."""

import numpy as np
from scipy import special

_ROOT_TWO_PI = np.sqrt(2 * np.pi)


def log_improvement(gain: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """ln E[max(0, gain + sd·z)], which stays informative far into the tail (Ament et al. 2023)."""
    z = (gain / sd).clip(-1e4, 1e8)
    above = z.clip(min=-1)
    direct = np.log(above * special.ndtr(above) + np.exp(-(above**2) / 2) / _ROOT_TWO_PI)
    below = -z.clip(max=-1)
    mills = below * special.erfcx(below / np.sqrt(2)) * np.sqrt(np.pi / 2)
    tail = -(below**2) / 2 - np.log(_ROOT_TWO_PI) + np.log1p(-mills)
    return np.asarray(np.log(sd) + np.where(z > -1, direct, tail))


def log_nearing(miss: np.ndarray, sd: np.ndarray, best_miss: float) -> np.ndarray:
    """ln E[max(0, best_miss − |miss + sd·z|)], by the midpoint rule over that triangle."""
    points = (np.arange(16) - 7.5) / 8
    heights = np.log(best_miss * (1 - np.abs(points)) * best_miss / 8)
    # The rule's own spacing widens the density, so that a narrow one cannot slip between points.
    width = np.hypot(sd, best_miss / 16)[:, None]
    densities = -0.5 * ((best_miss * points - miss[:, None]) / width) ** 2 - np.log(
        width * _ROOT_TWO_PI
    )
    return np.asarray(special.logsumexp(heights + densities, 1))


def share_of_variance_left(
    draws: np.ndarray, draws_at_runs: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """For each row, once the runs' results are known. Both arrays have a first axis of draws."""
    rows = draws - draws.mean(0)
    runs = draws_at_runs - draws_at_runs.mean(0)
    unit = runs.std(0) + 1e-300
    runs = runs / unit
    covariance = runs.T @ runs / len(runs) + np.diag((noise / unit**2).clip(1e-8, 1e12))
    across = runs.T @ rows / len(rows)
    explained = (across * np.linalg.solve(covariance, across)).sum(0)
    return np.asarray((1 - explained / (rows.var(0) + 1e-300)).clip(1e-12, 1))
