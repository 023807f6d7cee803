"""Quantiles of a mixture of Student distributions, compiled. SciPy's `t.cdf` is the twin."""

import numpy as np
from scipy import stats

from nrd_pyro.core.compiling import compiled

# Cubic pieces over u = 2/(2 + |z|) give the tail probability to about 1e-8.
_PIECES = 256


def tail_tables(freedom: np.ndarray) -> np.ndarray:
    """For each part: the upper tail, and its slope for one piece of u, at the pieces' ends."""
    distinct, which = np.unique(freedom, return_inverse=True)
    u = np.linspace(0, 1, _PIECES + 1).clip(min=1e-9)
    unit, z = stats.t(distinct[:, None]), 2 / u - 2
    return np.stack([unit.sf(z), unit.pdf(z) * 2 / u**2 / _PIECES], 2)[which]


@compiled
def quantiles(
    centre: np.ndarray,
    width: np.ndarray,
    share: np.ndarray,
    tables: np.ndarray,
    noise_quantile: np.ndarray,
    level: float,
) -> np.ndarray:
    """By Newton's method, kept between the parts' own quantiles. Arrays are rows × parts."""
    solutions = np.empty(len(centre))
    for n in range(len(centre)):
        low = 1e300
        high = -1e300
        guess = 0.0
        for s in range(centre.shape[1]):
            point = centre[n, s] + width[n, s] * noise_quantile[s]
            low = min(low, point)
            high = max(high, point)
            guess += share[n, s] * point
        for _ in range(100):
            excess = -level
            density = 1e-200
            for s in range(centre.shape[1]):
                z = (guess - centre[n, s]) / width[n, s]
                u = 2 / (2 + abs(z))
                piece = min(int(u * _PIECES), _PIECES - 1)
                # Hermite's cubic through the piece's two ends, with their slopes.
                t = u * _PIECES - piece
                start = tables[s, piece, 0]
                a = tables[s, piece, 1]
                b = tables[s, piece + 1, 1]
                rise = tables[s, piece + 1, 0] - start
                square = 3 * rise - 2 * a - b
                cube = a + b - 2 * rise
                tail = start + t * (a + t * (square + t * cube))
                excess += share[n, s] * (1 - tail if z > 0 else tail)
                slope = (a + t * (2 * square + 3 * t * cube)) * _PIECES * u * u / 2
                density += share[n, s] * slope / width[n, s]
            if abs(excess) < 1e-10 or high <= low:
                break
            low, high = (guess, high) if excess < 0 else (low, guess)
            guess -= excess / density
            if not low <= guess <= high:
                guess = (low + high) / 2
        solutions[n] = guess
    return solutions
