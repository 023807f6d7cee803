"""Soft steps: nodes that read one input, stay where they are put, and feed only the outputs.

Free nodes start smooth, and a short chain seldom sharpens one. Steps give each input a rough curve
of its own at the cost of one weight apiece, and one precision can switch that curve off.
"""

from typing import NamedTuple

import numpy as np

# Five predicted worse, and each one costs about as much as one more hidden node.
STEPS_PER_INPUT = 8
# A step's width, over the distance to the nearest other. Neighbours then add up to a smooth rise.
_WIDTH = 0.5


class Step(NamedTuple):
    """erf((x - centre) / (width·√2)) of an input's first column."""

    input: int
    centre: float
    width: float


def steps_along(input: int, values: np.ndarray, weight: np.ndarray) -> list[Step]:
    """Steps between distinct values, with about as many rows after each. A line needs none."""
    distinct, place = np.unique(values, return_inverse=True)
    between = (distinct[:-1] + distinct[1:]) / 2
    if len(between) > STEPS_PER_INPUT:
        below = np.bincount(place, weight).cumsum()[:-1] / weight.sum()
        wanted = (np.arange(STEPS_PER_INPUT) + 0.5) / STEPS_PER_INPUT
        between = between[np.unique(np.abs(below - wanted[:, None]).round(9).argmin(1))]
    if len(between) < 2:
        return []
    gaps = np.diff(between, prepend=-np.inf, append=np.inf)
    widths = _WIDTH * np.minimum(gaps[:-1], gaps[1:])
    return [Step(input, *pair) for pair in zip(between.tolist(), widths.tolist(), strict=True)]
