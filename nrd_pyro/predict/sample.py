"""Rows in the user's units."""

from typing import NamedTuple

import numpy as np


class Sample(NamedTuple):
    """Rows in the user's units: inputs as numbers and level codes, targets, and repeat counts.

    `given` is what the likelihood is told of each row: an exposure, trials, or 0 if censored.
    """

    codes: np.ndarray
    values: np.ndarray
    weight: np.ndarray
    given: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Sample":
        return Sample._make(part[rows] for part in self)


def chosen_rows(total: int, most: int) -> np.ndarray:
    """A random few rows: the same whatever the seed, so that fits can be compared."""
    if total <= most:
        return np.arange(total)
    return np.sort(np.random.default_rng(0).choice(total, most, replace=False))
