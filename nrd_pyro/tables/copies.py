"""Rows that are copies of each other, and so add no evidence.

A real repeat of some inputs would now and then give another target. Twins, which agree in the
target too, are copies only where chance cannot explain that agreement.
"""

import numpy as np
import pandas as pd
from scipy import stats

# Inputs are taken for independent on so many rows and columns, to say how often they would repeat.
_ROWS = 5000
_COLUMNS = 60
_OVER_CHANCE = 3
# Fewer distinct rows than this are a design, and say little of how targets vary.
_LEAST_ORIGINALS = 15
# Agreement is beyond chance below this probability.
_UNLIKELY = 0.01
# Inputs explain some agreement. They seldom leave under this share of the expected disagreement.
_LEAST_DISAGREEMENT = 0.1


def row_numbers(table: np.ndarray) -> np.ndarray:
    """A number for each distinct row, from 0 in order of appearance."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(table + 0.0), index=False)
    return np.asarray(pd.factorize(hashes)[0])


def _firsts(numbers: np.ndarray) -> np.ndarray:
    return np.asarray(np.unique(numbers, return_index=True)[1])


def repeat_beyond_chance(distinct_rows: np.ndarray, counts: np.ndarray) -> bool:
    """Whether far more pairs of rows match than would if the columns were independent."""
    frame = pd.DataFrame(distinct_rows[:_ROWS, -_COLUMNS:])
    shares = (cells.value_counts(normalize=True, dropna=False) for _, cells in frame.items())
    chance = np.prod([(each**2).sum() for each in shares])
    return bool(counts @ (counts - 1) > _OVER_CHANCE * chance * counts.sum() ** 2)


def _never_disagree(targets: np.ndarray, set_sizes: np.ndarray, is_mixed: np.ndarray) -> bool:
    """Of sets of rows with the same inputs. `targets` numbers the distinct rows' values."""
    shares, frequencies = np.unique(np.bincount(targets) / len(targets), return_counts=True)
    sizes, sets = np.unique(set_sizes[set_sizes > 1], return_counts=True)
    expected = sets @ (1 - shares ** sizes[:, None] @ frequencies)
    if is_mixed.sum() >= _LEAST_DISAGREEMENT * expected:
        return False
    return bool(stats.binom.cdf(is_mixed.sum(), sets.sum(), expected / sets.sum()) < _UNLIKELY)


def _tie_beyond_chance(
    values: np.ndarray, inputs: np.ndarray, counts: np.ndarray, set_sizes: np.ndarray
) -> np.ndarray:
    """For each distinct row, whether it has more twins than the target's rounding would give it."""
    order = np.lexsort([values, inputs])
    gaps = np.diff(values[order])[np.diff(inputs[order]) == 0]
    distinct, which, uses = np.unique(values, return_inverse=True, return_counts=True)
    if not gaps.any():
        return np.zeros(len(values), bool)
    chance = min(1.0, np.diff(distinct).min() / np.median(gaps[gaps > 0]))
    # A value that other inputs give too, such as a class or a zero, may be a common one.
    return (uses[which] == 1) & (
        stats.binom.sf(counts - 2, set_sizes[inputs] - 1, chance) < _UNLIKELY
    )


def original_shares(codes: np.ndarray, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """For each row, 1 over the number of its copies. Whole weights count as repeats."""
    ones = np.ones(len(weight))
    if (weight % 1).any() or not codes.shape[1]:
        return ones
    inputs = row_numbers(codes)
    twins = row_numbers(np.column_stack([inputs, values]))
    counts = np.bincount(twins, weight)
    if counts.max() == 1 or len(counts) < _LEAST_ORIGINALS:
        return ones
    originals = _firsts(twins)
    set_sizes = np.bincount(inputs, weight)
    is_mixed = np.bincount(inputs[originals]) > 1
    targets = row_numbers(values[originals])
    if _never_disagree(targets, set_sizes, is_mixed):
        is_copied = repeat_beyond_chance(codes[_firsts(inputs)], set_sizes)
    else:
        is_copied = _tie_beyond_chance(values[originals, 0], inputs[originals], counts, set_sizes)  # type: ignore[assignment]
    return np.asarray(np.where(is_copied, 1 / counts, 1.0)[twins])
