"""Inputs that determine each other, such as a full set of dummies, or a column and its square."""

import numpy as np
from scipy import stats
from scipy.sparse.csgraph import connected_components

# The share of a column's variance that rounding may leave unexplained.
_ROUNDING = 1e-9
_CURVED_ROUNDING = 1e-6
# A relation is no chance once it holds on so many more distinct rows than it has coefficients.
_SPARE_ROWS = 15
_DEGREE = 3


def _unit(columns: np.ndarray) -> np.ndarray:
    """Each column with mean 0 and length 1."""
    scaled = columns / (np.abs(columns).max(0) + 1e-300)
    centred = scaled - scaled.mean(0)
    return np.asarray(centred / (np.linalg.norm(centred, axis=0) + 1e-300))


def _linear_links(unit: np.ndarray) -> np.ndarray:
    """Columns × columns: whether the two share an exact linear equation."""
    if len(unit) < unit.shape[1] + _SPARE_ROWS:
        return np.asarray(np.abs(unit.T @ unit) > 1 - _ROUNDING)
    variances, axes = np.linalg.eigh(unit.T @ unit)
    equations = axes[:, variances < _ROUNDING]
    return np.asarray(np.abs(equations @ equations.T) > 1e-4)


def _curved_links(unit: np.ndarray) -> np.ndarray:
    """Columns × columns: whether one is a cubic, or a monotone function, of the other."""
    ranks = _unit(stats.rankdata(unit, axis=0))
    links = np.abs(ranks.T @ ranks) > 1 - _ROUNDING
    for at, column in enumerate(unit.T):
        if len(np.unique(column)) < _DEGREE + _SPARE_ROWS:
            links[at] = False
            continue
        powers = np.linalg.qr(np.vander(column / np.abs(column).max(), _DEGREE + 1))[0]
        links[at] |= ((powers.T @ unit) ** 2).sum(0) > 1 - _CURVED_ROUNDING
    return np.asarray(links)


def determined_sets(columns: np.ndarray, owners: np.ndarray) -> list[tuple[int, ...]]:
    """Each set of two or more inputs. `owners` has the input of each of the `columns`."""
    if len(columns) < _SPARE_ROWS or len(set(owners)) < 2:
        return []
    unit = _unit(columns)
    links = _linear_links(unit) | _curved_links(unit) | (owners == owners[:, None])
    count, component = connected_components(links, directed=False)
    sets = (tuple(np.unique(owners[component == number]).tolist()) for number in range(count))
    return [members for members in sets if len(members) > 1]
