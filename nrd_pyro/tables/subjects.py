"""Rows that must not be parted between folds: one subject's, and those of a lagged series."""

import numpy as np

from nrd_pyro.tables.repeats import copies

_COLUMNS = 60
_LEAST_ROWS = 24
# At least this share of the rows must share their subject with another.
_LEAST_SHARE = 0.2
# A column tells subjects apart if it has so many values.
_TELLING_VALUES = 15
_LONGEST_LAG = 12
_LAG_ROWS = 300
_LEAST_LAG_VALUES = 8
# Gaps in a series spoil up to this share of the matches.
_MISMATCHED = 0.2


def _many_copies(table: np.ndarray) -> np.ndarray | None:
    which = copies(table)
    is_common = which is not None and np.mean(np.bincount(which)[which] > 1) >= _LEAST_SHARE
    return which if is_common else None


def subjects_of(codes: np.ndarray) -> np.ndarray | None:
    """A number for each row's subject, where rows repeat some or all inputs exactly."""
    table = np.nan_to_num(codes[:, :_COLUMNS])
    values = np.array([len(np.unique(column)) for column in table.T])
    if len(table) < _LEAST_ROWS or values.max(initial=0) < _TELLING_VALUES:
        return None
    # A subject's own measurements stay the same from one visit to the next.
    shared = (values >= _TELLING_VALUES) & (values <= len(table) / 2)
    subjects = _many_copies(table[:, shared]) if shared.sum() > 1 else None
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
