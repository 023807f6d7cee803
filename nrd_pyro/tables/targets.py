"""Targets in the user's units, and in the units that a likelihood reads."""

from dataclasses import dataclass, replace

import numpy as np

from nrd_pyro.core.arrays import Array, namespace
from nrd_pyro.tables.scaling import PIVOTS, Scale, skewness, without_outliers


@dataclass(frozen=True)
class Targets:
    """Real targets have a scale each. A target of classes has their labels, and codes from 0.

    `given` names a column of X that the likelihood reads, such as an exposure, and `given_scale`
    multiplies it.
    """

    names: tuple[str, ...]
    scales: tuple[Scale, ...] = ()
    classes: tuple[str, ...] = ()
    given: str | None = None
    given_scale: float = 1.0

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
        return np.stack(each, -2)

    @property
    def units(self) -> list[float]:
        """For each target, about the size of its changes."""
        return [scale.bend.far if scale.bend else scale.spread for scale in self.scales]

    def continued(self, output: Array) -> Array:
        """Outputs along a last axis, as they would be if each logarithm held past its range."""
        each = [
            scale.forward(scale.continued(output[..., k])) if scale.bend else output[..., k]
            for k, scale in enumerate(self.scales)
        ]
        return namespace(output).stack(each, -1)

    def log_slopes(self, values: np.ndarray) -> np.ndarray:
        """For each cell, what turns a density in standard units into one in the user's."""
        if self.classes:
            return np.zeros(values.shape)
        return np.column_stack([s.log_slope(v) for s, v in zip(self.scales, values.T, strict=True)])


def real_targets(names: tuple[str, ...], values: np.ndarray) -> Targets:
    """On plain scales, which far cells do not stretch."""
    return Targets(names, tuple(Scale.of(without_outliers(column)) for column in values.T))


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
    columns = [without_outliers(column) for column in values.T]
    skewed = [abs(skewness(column)) > 0.3 for column in columns]
    if not any(skewed) or heavily_tied(values):
        return []
    pairs = list(zip(columns, skewed, strict=True))
    return [
        replace(plain, scales=tuple(Scale.of(c, pivot if s else None) for c, s in pairs))
        for pivot in reversed(pivots)
    ]
