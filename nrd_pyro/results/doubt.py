"""Doubt away from the training rows, where pruning has removed the nodes that would carry it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_ANCHORS = 96
_ROWS = 2000
_GAIN, _MOST = 1.5, 1.5


def _squared_distances(rows: Tensor, anchors: Tensor) -> Tensor:
    """Rows × anchors, less each row's own squared length."""
    return torch.addmm((anchors * anchors).sum(1), rows, anchors.T, alpha=-2)


@dataclass(frozen=True)
class Doubt:
    """Distance is to the nearest of some well-spread training rows, the `anchors`.

    Each column counts by how steeply the prediction follows it. Within `radius`, which covers
    the training rows, there is no extra doubt; past it, the extra sd grows with the distance.
    """

    slopes: np.ndarray
    anchors: np.ndarray
    radius: float

    @classmethod
    def of(cls, x: Tensor, slopes: Tensor) -> "Doubt":
        """`x` is columns × rows, in random order."""
        size = float(slopes.norm())
        slopes = slopes * (min(max(size, 1.0), 4.0) / size if size else 0.0)
        rows = x.T * slopes
        chosen, nearest = [], rows.new_full((len(rows),), torch.inf)
        for _ in range(min(_ANCHORS, len(rows))):
            chosen.append(int(nearest.argmax()))
            nearest = torch.minimum(nearest, (rows - rows[chosen[-1]]).norm(dim=1))
        some = rows[:_ROWS]
        apart = _squared_distances(some, some).fill_diagonal_(torch.inf).amin(1) + (
            some * some
        ).sum(1)
        lonely = float(apart.clamp(0, 1e6).sqrt().quantile(0.99))
        return cls(slopes.numpy(), rows[chosen].numpy(), 1.2 * max(float(nearest.max()), lonely))

    def extra_sd(self, x: np.ndarray) -> np.ndarray:
        rows = torch.from_numpy(x.T * self.slopes)
        squares = _squared_distances(rows, torch.tensor(self.anchors)).amin(1) + (rows * rows).sum(
            1
        )
        return (_GAIN * (squares.clamp(min=0).sqrt() - self.radius)).clamp(0, _MOST).numpy()

    def culprits(self, x: np.ndarray) -> np.ndarray:
        """For each row, the column in which it lies farthest from its anchor."""
        rows = x.T * self.slopes
        nearest = _squared_distances(torch.from_numpy(rows), torch.tensor(self.anchors)).argmin(1)
        return np.abs(rows - self.anchors[nearest.numpy()]).argmax(1)
