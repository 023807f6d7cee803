"""Rows that must not be parted between folds: one subject's, and those of a lagged series."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from nrd_pyro.tables.repeats import copies

_COLUMNS = 60
_LEAST_ROWS = 24
# Neighbours are counted for so many rows, up to so many each.
_PROBED_ROWS = 500
_NEIGHBOURS = 40
# Rows fall into tight sets if, from a radius to its double, their neighbours grow by less than
# this. Rows that are spread along even one line have twice as many there.
_PLATEAU = 1.3
# At least this share of the rows must be in such sets, and so many times what chance gives.
_LEAST_SHARE = 0.2
_OVER_CHANCE = 3.0
# A column tells subjects apart if it has so many values.
_TELLING_VALUES = 15
# Near copies are sought on tables of up to so many rows, since that costs their square.
_MOST_ROWS = 50_000
_LONGEST_LAG = 12
_LAG_ROWS = 300
_LEAST_LAG_VALUES = 8
# Gaps in a series spoil up to this share of the matches.
_MISMATCHED = 0.2


def _distances(x: np.ndarray, probed: np.ndarray) -> np.ndarray:
    """From each probed row to its nearest others."""
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(x) // 2)).fit(x)
    return np.asarray(search.kneighbors(x[probed])[0][:, 1:])


def _near_copies(table: np.ndarray) -> np.ndarray | None:
    """A number for each tight set of rows, if there are such sets beyond chance."""
    rng = np.random.default_rng(0)
    scaled = table / (np.abs(table).max(0) + 1e-300)
    x = (scaled - scaled.mean(0)) / (scaled.std(0) + 1e-300)
    probed = rng.permutation(len(x))[:_PROBED_ROWS]
    apart = _distances(x, probed)
    by_chance = _distances(rng.permuted(x, axis=0), probed)
    radii = np.quantile(apart, np.linspace(0.7, 0.005, 60)) + 1e-6
    for radius in radii:
        pairs = (apart < radius).sum()
        is_tight = (apart < 2 * radius).sum() < _PLATEAU * pairs
        is_common = (apart[:, 0] < radius).mean() >= _LEAST_SHARE
        # Where every counted neighbour is near, the count has only run out.
        is_counted = (apart[:, -1] < 2 * radius).mean() < _LEAST_SHARE / 2
        beats_chance = pairs > _OVER_CHANCE * (by_chance < radius).sum()
        if is_tight and is_common and is_counted and beats_chance:
            graph = NearestNeighbors(radius=1.5 * radius).fit(x).radius_neighbors_graph()
            return np.asarray(connected_components(graph, directed=False)[1])
    return None


def _many_copies(table: np.ndarray) -> np.ndarray | None:
    which = copies(table)
    is_common = which is not None and np.mean(np.bincount(which)[which] > 1) >= _LEAST_SHARE
    return which if is_common else None


def subjects_of(codes: np.ndarray) -> np.ndarray | None:
    """A number for each row's subject, where rows repeat some or all inputs, exactly or nearly."""
    table = np.nan_to_num(codes[:, :_COLUMNS])
    values = np.array([len(np.unique(column)) for column in table.T])
    if len(table) < _LEAST_ROWS or values.max(initial=0) < _TELLING_VALUES:
        return None
    # A subject's own measurements stay the same from one visit to the next.
    shared = (values >= _TELLING_VALUES) & (values <= len(table) / 2)
    subjects = _many_copies(table[:, shared]) if shared.sum() > 1 else None
    if subjects is None and len(table) <= _MOST_ROWS:
        subjects = _near_copies(table)
    return _many_copies(table) if subjects is None else subjects


def is_lagged(codes: np.ndarray, values: np.ndarray) -> bool:
    """Whether a column repeats a target, or its neighbour, some rows earlier or later."""
    x = codes[:_LAG_ROWS, :_COLUMNS]
    if len(x) < _LEAST_ROWS:
        return False
    pairs = [(x, values[:_LAG_ROWS, :1]), (x[:, 1:], x[:, :-1])]
    for first, second in pairs:
        unshifted = (first != second).mean(0)
        for lag in range(1, _LONGEST_LAG + 1):
            earlier = (first[lag:] != second[:-lag]).mean(0)
            later = (first[:-lag] != second[lag:]).mean(0)
            if (np.minimum(earlier, later) < unshifted * _MISMATCHED)[_is_varied(first)].any():
                return True
    return False


def _is_varied(columns: np.ndarray) -> np.ndarray:
    """The columns of a design are shifts of each other too, but have few values."""
    return np.array([len(np.unique(column)) >= _LEAST_LAG_VALUES for column in columns.T], bool)
