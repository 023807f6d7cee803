"""Rows that lie within each input's range, and yet are unlike the training rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from nrd_pyro.predict.synthetic import cluster_means, clusters_of

_ROWS = 1000
# A row is far once it is this much past the radius, in sds of the prediction.
_MARGIN = 1 / 6
# Correlations are watched among the steepest so many numbers, given enough rows to know them.
_MOST_CORRELATED = 200
_LEAST_ROWS = 30


class Correlations(NamedTuple):
    """A row breaks them if its Mahalanobis distance, in these columns, is over `limit`."""

    columns: np.ndarray
    precision: np.ndarray
    limit: float

    @classmethod
    def of(cls, x: np.ndarray, slopes: np.ndarray) -> "Correlations | None":
        columns = np.argsort(-slopes, kind="stable")[:_MOST_CORRELATED]
        columns = columns[slopes[columns] > 0.02 * slopes.max(initial=0)]
        if len(columns) < 2 or len(x) < _LEAST_ROWS:
            return None
        # A third of the rows are held back, to show how far an ordinary new row lies.
        some = x[: 2 * len(x) // 3, columns]
        unsized = cls(
            columns, np.linalg.inv(some.T @ some / len(some) + 1e-6 * np.eye(len(columns))), 0.0
        )
        return unsized._replace(limit=1.5 * float(unsized.parts(x).sum(1).max()) ** 0.5)

    def parts(self, x: np.ndarray) -> np.ndarray:
        """Each column's part in each row's squared distance."""
        x = x[:, self.columns]
        return np.asarray(x @ self.precision * x)


@dataclass(frozen=True)
class Neighbourhood:
    """Distance is to the nearest of the `anchors`, each the mean of some neighbouring rows.

    Each column counts by how steeply the prediction follows it. `radius` covers the training rows.
    Arrays of rows are rows × encoded columns. Before format 4, `anchors_are_rows`.
    """

    slopes: np.ndarray
    anchors: np.ndarray
    radius: float
    correlations: Correlations | None = None
    anchors_are_rows: bool = False

    @classmethod
    def of(cls, x: np.ndarray, slopes: np.ndarray, numbers: np.ndarray) -> "Neighbourhood":
        size = float(np.linalg.norm(slopes))
        slopes = slopes * (min(max(size, 1.0), 4.0) / size if size else 0.0)
        rows = x * slopes
        anchors = cluster_means(rows[:_ROWS], clusters_of(rows[:_ROWS], rows.var(0)))
        nearest = cdist(rows, anchors).min(1)
        some = rows[:_ROWS]
        lengths = (some * some).sum(1)
        apart = lengths + lengths[:, None] - 2 * some @ some.T + np.diag(np.full(len(some), 1e6))
        lonely = float(np.quantile(apart.min(1).clip(0, 1e6) ** 0.5, 0.99))
        return cls(
            slopes,
            anchors,
            1.2 * max(float(nearest.max()), lonely),
            Correlations.of(x, slopes * numbers),
        )

    def distances(self, x: np.ndarray) -> np.ndarray:
        """Rows × anchors."""
        return np.asarray(cdist(x * self.slopes, self.anchors))

    def strays(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are far, and for each the column that is most to blame."""
        distances = self.distances(x)
        rows = np.flatnonzero(distances.min(1) > self.radius + _MARGIN)
        offsets = x[rows] * self.slopes - self.anchors[distances[rows].argmin(1)]
        columns = np.abs(offsets).argmax(1)
        if not self.correlations:
            return rows, columns
        parts = self.correlations.parts(x)
        broken = np.setdiff1d(np.flatnonzero(parts.sum(1) > self.correlations.limit**2), rows)
        blamed = self.correlations.columns[parts[broken].argmax(1)]
        return np.append(rows, broken), np.append(columns, blamed)
