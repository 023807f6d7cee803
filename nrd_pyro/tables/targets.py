"""Targets in the user's units, and in the units that a likelihood reads."""

from dataclasses import dataclass, replace

import numpy as np

from nrd_pyro.tables.arrays import Array, namespace
from nrd_pyro.tables.scaling import PIVOTS, Scale, skewness, without_wild

# In fewer rows, a target can stay on one side of zero by chance.
_LEAST_FOR_BOUNDS = 20
# In lengths of the training range.
_REACH = 3.0


@dataclass(frozen=True)
class Targets:
    """Real targets have a scale each. A target of classes has their labels, and codes from 0.

    No prediction of a target leaves its pair of `bounds`. `given` names a column of X that the
    likelihood reads, such as an exposure, and `given_scale` multiplies it. Where an output is the
    logarithm of a mean, predictions hold it under `ceiling`, as an exponential magnifies errors.
    """

    names: tuple[str, ...]
    scales: tuple[Scale, ...] = ()
    classes: tuple[str, ...] = ()
    bounds: tuple[tuple[float, float], ...] = ()
    given: str | None = None
    given_scale: float = 1.0
    ceiling: float = np.inf

    @property
    def count(self) -> int:
        return len(self.classes or self.names)

    def output_names(self, outputs: int) -> list[str]:
        if outputs == self.count:
            return list(self.classes or self.names)
        if outputs == 1:
            return [self.classes[1] if len(self.classes) == 2 else self.names[0]]
        return [f"{self.names[0]} {number}" for number in range(1, outputs + 1)]

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Rows × targets, both ways."""
        if self.classes:
            return values
        return np.column_stack([s.forward(v) for s, v in zip(self.scales, values.T, strict=True)])

    def to_user(self, standard: np.ndarray) -> np.ndarray:
        """For an array whose last axes are targets × rows."""
        each = [scale.inverse(standard[..., k, :]) for k, scale in enumerate(self.scales)]
        return self.bounded(np.stack(each, -2))

    def bounded(self, values: np.ndarray) -> np.ndarray:
        return values.clip(*np.array(self.bounds).T[:, :, None]) if self.bounds else values

    def reach(self, k: int) -> tuple[float, float]:
        """Where a mean stops counting a tail, which on a log scale could otherwise swamp it."""
        low, high = self.bounds[k] if self.bounds else (-np.inf, np.inf)
        bend = self.scales[k].bend
        if bend is None:
            return low, high
        return max(low, bend.pivot - _REACH * bend.far), min(high, bend.pivot + _REACH * bend.far)

    def trend_gap(self, held: Array, free: Array) -> Array:
        """In the user's units, from the `held` outputs under their limits to the `free` ones.

        All three are rows × targets.
        """
        gaps = []
        for k, scale in enumerate(self.scales):
            low, high = self.bounds[k] if self.bounds else (-np.inf, np.inf)
            start = scale.continued(held[:, k].clip(*scale.limits())).clip(low, high)
            gaps.append(scale.continued(free[:, k]).clip(low, high) - start)
        return namespace(held).stack(gaps, 1)

    def log_slopes(self, values: np.ndarray) -> np.ndarray:
        """For each cell, what turns a density in standard units into one in the user's."""
        if self.classes:
            return np.zeros(values.shape)
        return np.column_stack([s.log_slope(v) for s, v in zip(self.scales, values.T, strict=True)])


def real_targets(names: tuple[str, ...], values: np.ndarray) -> Targets:
    """A target that nears 0 and never passes it is held there. No other end is free of units."""
    lows = values.min(0).tolist()
    spans = np.ptp(values, axis=0).tolist()
    bounds = tuple(
        (0.0 if 0 <= low < span else -np.inf, np.inf) for low, span in zip(lows, spans, strict=True)
    )
    scales = tuple(Scale.of(without_wild(column)) for column in values.T)
    return Targets(names, scales, bounds=bounds if len(values) >= _LEAST_FOR_BOUNDS else ())


def heavily_tied(values: np.ndarray) -> bool:
    """Whether a density could gain without limit on one value of a target.

    That value fills a tenth of the rows, and is a spike or lies on a coarse grid. The commonest of
    many rounded values is neither.
    """

    def tied(column: np.ndarray) -> bool:
        distinct, counts = np.unique(column, return_counts=True)
        at = int(counts.argmax())
        beside = [other for other in (at - 1, at + 1) if 0 <= other < len(counts)]
        spike = counts[at] > 3 * counts[beside].max(initial=0)
        coarse = np.abs(distinct[beside] - distinct[at]).min(initial=np.inf) > np.std(column / 2)
        return bool(counts[at] > max(3, len(column) / 10) and (spike or coarse))

    return any(map(tied, values.T))


def warped_targets(
    plain: Targets, values: np.ndarray, pivots: tuple[float, ...] = PIVOTS
) -> list[Targets]:
    """The logarithmic versions worth a trial."""
    columns = [without_wild(column) for column in values.T]
    skewed = [abs(skewness(column)) > 0.3 for column in columns]
    if not any(skewed) or heavily_tied(values):
        return []
    pairs = list(zip(columns, skewed, strict=True))
    return [
        replace(plain, scales=tuple(Scale.of(c, pivot if s else None) for c, s in pairs))
        for pivot in reversed(pivots)
    ]
