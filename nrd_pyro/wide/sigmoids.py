"""Sigmoids: nodes that read one input, and stay where they are put.

Free nodes start smooth, and a short chain seldom sharpens one. Sigmoids give each input a rough
curve of its own at the cost of one weight apiece, and one precision can switch that curve off.
"""

from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeRegressor

# A sigmoid's width, over the distance to the nearest other. Neighbours then add up to a smooth
# rise.
_WIDTH = 0.5
# A tree puts no sigmoid that sets apart fewer rows than this.
_LEAST_LEAF = 20


class Sigmoid(NamedTuple):
    """erf((x - centre) / (width·√2)) of an input's first column."""

    input: int
    centre: float
    width: float


def _by_rows(mass: np.ndarray, count: int) -> np.ndarray:
    """Gaps that share out the rows. A tied value counts by its root, or it takes every sigmoid."""
    roots = np.sqrt(mass)
    below = roots.cumsum()[:-1] / roots.sum()
    wanted = (np.arange(count) + 0.5) / count
    return np.asarray(np.abs(below - wanted[:, None]).round(9).argmin(1))


def _by_tree(ranks: np.ndarray, y: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """The gaps at which a tree on this one input splits."""
    tree = DecisionTreeRegressor(
        max_leaf_nodes=count + 1, min_samples_leaf=_LEAST_LEAF, random_state=0
    )
    splits = tree.fit(ranks[:, None], y, weight).tree_
    return np.asarray(splits.threshold[splits.feature >= 0], int)


def sigmoids_along(
    input: int, values: np.ndarray, y: np.ndarray, weight: np.ndarray, count: int, by_tree: int
) -> list[Sigmoid]:
    """Up to `count` sigmoids between distinct values, of which a tree places `by_tree`.

    An input of two values needs none.
    """
    distinct, ranks = np.unique(values, return_inverse=True)
    between = (distinct[:-1] + distinct[1:]) / 2
    if len(between) > count:
        gaps = _by_rows(np.bincount(ranks, weight), count - by_tree)
        if by_tree:
            gaps = np.append(gaps, _by_tree(ranks, y, weight, by_tree))
        between = between[np.unique(gaps)]
    if len(between) < 2:
        return []
    distances = np.diff(between, prepend=-np.inf, append=np.inf)
    widths = _WIDTH * np.minimum(distances[:-1], distances[1:])
    return [Sigmoid(input, *pair) for pair in zip(between.tolist(), widths.tolist(), strict=True)]
