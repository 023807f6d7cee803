"""Synthetic rows that are spread like the training rows, for a file that may hold none of those.

They are built from averages alone: of ten or more neighbouring rows, of ten or more neighbouring
values in a column, and of the whole table.
"""

import numpy as np
from scipy import special, stats
from sklearn.tree import DecisionTreeRegressor

# No average that leaves the process is of fewer rows than this, unless the table is shorter.
LEAST_AVERAGED = 10
_MOST_CLUSTERS = 96
# A tree costs the square of its columns.
_SPLITTING_COLUMNS = 20
# A column is discrete if values that ten rows share fill this much of it.
_DISCRETE_SHARE = 0.9


def clusters_of(rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Each row's cluster, numbered from 0. Columns with the largest `scales` decide."""
    deciding = rows[:, np.argsort(-scales, kind="stable")[:_SPLITTING_COLUMNS]]
    if not deciding.size:
        return np.zeros(len(rows), int)
    tree = DecisionTreeRegressor(
        min_samples_leaf=LEAST_AVERAGED, max_leaf_nodes=_MOST_CLUSTERS, random_state=0
    )
    leaves = tree.fit(deciding, deciding).apply(deciding)
    return np.asarray(np.unique(leaves, return_inverse=True)[1])


def cluster_means(rows: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """Clusters × columns."""
    return np.array([rows[cluster == number].mean(0) for number in range(cluster.max() + 1)])


def _made_up_ranks(
    table: np.ndarray, weight: np.ndarray, scales: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Shares from 0 to 1, drawn from a mixture of Gaussians over the columns' normal scores."""
    ranks = stats.rankdata(np.nan_to_num(table, nan=np.inf), axis=0)
    scores = special.ndtri(ranks / (len(table) + 1))
    cluster = clusters_of(scores, scales)
    centres = cluster_means(scores, cluster)
    # The left factor would give each row's own offset, so only the covariance's root is used.
    _, sizes, axes = np.linalg.svd(scores - centres[cluster], full_matrices=False)
    offsets = rng.standard_normal((count, len(sizes))) * sizes @ axes / len(table) ** 0.5
    chosen = rng.choice(len(centres), count, p=np.bincount(cluster, weight) / weight.sum())
    drawn = centres[chosen] + offsets + 1e-6 * rng.standard_normal(offsets.shape)
    return np.asarray((stats.rankdata(drawn, axis=0) - 0.5) / count)


def _smoothed_quantiles(values: np.ndarray, weight: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A line through the range's ends and the means of runs of sorted values."""
    runs = np.array_split(np.argsort(values), max(1, len(values) // LEAST_AVERAGED))
    mass = np.array([weight[run].sum() for run in runs]) / weight.sum()
    means = [(values[run] / len(run)).sum() for run in runs]
    places = [0, *(mass.cumsum() - mass / 2), 1]
    smoothed = np.interp(shares, places, [values.min(), *means, values.max()])
    return np.asarray(smoothed if (values % 1).any() else smoothed.round())


def _column(
    values: np.ndarray, weight: np.ndarray, shares: np.ndarray, is_category: bool
) -> np.ndarray:
    """The made-up value at each share of the way through a column. Missing ones come last."""
    known = ~np.isnan(values)
    if not known.any():
        return np.full(len(shares), np.nan)
    shares = shares * weight.sum() / weight[known].sum()
    distinct, which, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    listed = (counts >= LEAST_AVERAGED) | is_category | (len(distinct) <= 2)
    if counts[listed].sum() < _DISCRETE_SHARE * counts.sum():
        made = _smoothed_quantiles(values[known], weight[known], shares)
    else:
        mass = np.bincount(which, weight[known])[listed].cumsum()
        made = distinct[listed][np.searchsorted(mass / mass[-1], shares.clip(max=1))]
    return np.where(shares < 1, made, np.nan)


def made_up_rows(
    table: np.ndarray,
    weight: np.ndarray,
    categories: np.ndarray,
    scales: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """`count` rows like those of `table`. `categories` marks its columns of level codes.

    The joint shape is kept best for the columns with the largest `scales`.
    """
    shares = _made_up_ranks(table, weight, scales, count, rng)
    columns = zip(table.T, shares.T, categories, strict=True)
    return np.column_stack([_column(values, weight, at, kind) for values, at, kind in columns])
