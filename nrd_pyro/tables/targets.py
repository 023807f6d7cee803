"""Targets, real or classes, as the outputs that a likelihood reads."""

from dataclasses import dataclass

import numpy as np

from nrd_pyro.tables.encoding import on_grid
from nrd_pyro.tables.scaling import PIVOTS, Scale, skewness, tame


@dataclass(frozen=True)
class Targets:
    """Real targets have a scale each. A target of classes has their labels, and codes from 0."""

    names: tuple[str, ...]
    scales: tuple[Scale, ...] = ()
    classes: tuple[str, ...] = ()

    @property
    def outputs(self) -> int:
        return len(self.scales) or (1 if len(self.classes) == 2 else len(self.classes))

    def encode(self, values: np.ndarray) -> np.ndarray:
        """From rows × targets to outputs × rows."""
        if self.classes:
            return (values[:, 0] == np.arange(len(self.classes))[-self.outputs :, None]).astype(
                float
            )
        return np.array([scale.forward(v) for scale, v in zip(self.scales, values.T, strict=True)])

    def for_training(self, values: np.ndarray) -> np.ndarray:
        # Past this size a wild target changes nothing but the rounding.
        return on_grid(self.encode(values).clip(-1e6, 1e6))

    def log_jacobian(self, values: np.ndarray) -> np.ndarray:
        """For each row, what turns a density in standard units into one in the user's."""
        slopes = (scale.log_slope(v) for scale, v in zip(self.scales, values.T, strict=False))
        return sum(slopes, np.zeros(len(values)))


def real_targets(names: tuple[str, ...], values: np.ndarray) -> Targets:
    return Targets(names, tuple(Scale.of(tame(column)) for column in values.T))


def heavily_tied(values: np.ndarray) -> bool:
    """Whether one value fills a tenth of a target. A density could then gain without limit."""
    return any(np.unique(v, return_counts=True)[1].max() > max(3, len(v) / 10) for v in values.T)


def warped_targets(plain: Targets, values: np.ndarray) -> list[Targets]:
    """The logarithmic versions worth a trial."""
    columns = [tame(column) for column in values.T]
    skewed = [abs(skewness(column)) > 0.3 for column in columns]
    if plain.classes or not any(skewed) or heavily_tied(values):
        return []
    return [
        Targets(
            plain.names,
            tuple(Scale.of(c, pivot if s else None) for c, s in zip(columns, skewed, strict=True)),
        )
        for pivot in reversed(PIVOTS)
    ]
