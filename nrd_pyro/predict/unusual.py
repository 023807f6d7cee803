"""Rows that lie within each input's range, and yet are unlike the training rows."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

_ANCHORS = 96
_ROWS = 1000
# A row is far once it is this much past the radius, in sds of the prediction.
_MARGIN = 1 / 6


@dataclass(frozen=True)
class Neighbourhood:
    """Distance is to the nearest of some well-spread training rows, the `anchors`.

    Each column counts by how steeply the prediction follows it. `radius` covers the training rows.
    Arrays of rows are rows × encoded columns.
    """

    slopes: np.ndarray
    anchors: np.ndarray
    radius: float

    @classmethod
    def of(cls, x: np.ndarray, slopes: np.ndarray) -> "Neighbourhood":
        size = float(np.linalg.norm(slopes))
        slopes = slopes * (min(max(size, 1.0), 4.0) / size if size else 0.0)
        rows = x * slopes
        chosen, nearest = [], np.full(len(rows), np.inf)
        for _ in range(min(_ANCHORS, len(rows))):
            chosen.append(int(nearest.argmax()))
            nearest = np.minimum(nearest, cdist(rows[chosen[-1:]], rows)[0])
        some = rows[:_ROWS]
        lengths = (some * some).sum(1)
        apart = lengths + lengths[:, None] - 2 * some @ some.T + np.diag(np.full(len(some), 1e6))
        lonely = float(np.quantile(apart.min(1).clip(0, 1e6) ** 0.5, 0.99))
        return cls(slopes, rows[chosen], 1.2 * max(float(nearest.max()), lonely))

    def distances(self, x: np.ndarray) -> np.ndarray:
        """Rows × anchors."""
        return np.asarray(cdist(x * self.slopes, self.anchors))

    def strays(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are far, and for each the column that is most to blame."""
        distances = self.distances(x)
        rows = np.flatnonzero(distances.min(1) > self.radius + _MARGIN)
        offsets = x[rows] * self.slopes - self.anchors[distances[rows].argmin(1)]
        return rows, np.abs(offsets).argmax(1)
