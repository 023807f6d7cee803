"""Linear equalities that all the runs obey, such as shares that add up to 1."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nrd_pyro.tables.errors import listed

# An equality may be off by this share of its terms' spread, as rounded shares are.
_ROUNDING = 0.01
# It is no chance once it holds on so many more distinct runs than there are inputs.
_SPARE_RUNS = 3
_NEGLIGIBLE = 0.02


class Equalities(NamedTuple):
    """`matrix @ row = totals`, to within the `slack` of each. `spreads` are the inputs' scales."""

    matrix: np.ndarray
    totals: np.ndarray
    slack: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, runs: np.ndarray, is_number: np.ndarray) -> "Equalities | None":
        """`runs` is rows × inputs. Only inputs that are numbers, with no gaps, take part."""
        runs = np.unique(runs, axis=0)
        spreads = np.nan_to_num(runs.std(0))
        used = is_number & (spreads > 0)
        if used.sum() < 2 or len(runs) < used.sum() + _SPARE_RUNS:
            return None
        standard = (runs[:, used] - runs[:, used].mean(0)) / spreads[used]
        axes = np.linalg.svd(standard, full_matrices=False)[2]
        axes = axes[np.abs(standard @ axes.T).max(0) < _ROUNDING]
        if not len(axes):
            return None
        matrix = np.zeros((len(axes), len(used)))
        matrix[:, used] = axes * (np.abs(axes).max(0) > _NEGLIGIBLE) / spreads[used]
        sums = np.nan_to_num(runs) @ matrix.T
        return cls(matrix, sums.mean(0), np.ptp(sums, axis=0) + 1e-9, spreads)

    def hold(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray((np.abs(rows @ self.matrix.T - self.totals) <= self.slack).all(1))

    def nearest(self, rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The rows, moved to obey them. An input that meets its `low` or `high` stays there."""
        freedom = np.tile(self.spreads**2, (len(rows), 1)) * (low < high)
        for _ in range(np.count_nonzero(self.matrix.any(0))):
            pulls = freedom[:, None] * self.matrix
            lacking = self.totals - rows @ self.matrix.T
            amounts = np.linalg.pinv(pulls @ self.matrix.T, 1e-10) @ lacking[..., None]
            moved = rows + (amounts * pulls).sum(1)
            rows = moved.clip(low, high)
            if (rows == moved).all():
                break
            freedom = freedom * (rows == moved)
        return rows

    def described(self, names: Sequence[str]) -> str:
        ids: list[int] = np.flatnonzero(self.matrix.any(0)).tolist()
        if len(self.matrix) > 1:
            return f"{len(self.matrix)} linear equalities among {listed(names[id] for id in ids)}"
        unit = self.matrix[0, ids[0]]
        terms = (f"{self.matrix[0, id] / unit:.3g}·{names[id]}".removeprefix("1·") for id in ids)
        total = self.totals[0] / unit * (abs(self.totals[0]) > self.slack[0])
        return f"the sum {' + '.join(terms).replace('+ -', '- ')} = {total + 0:.3g}"
