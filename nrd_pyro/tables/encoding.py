"""From numbers and level codes to the standardised columns that the network reads."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nrd_pyro.core.arrays import Array, like, namespace
from nrd_pyro.tables.scaling import MARGIN, Scale, straightest, without_outliers
from nrd_pyro.tables.schema import NO_LEVEL, Column, is_constant

_GRID = 2.0**20


def on_grid(standard: np.ndarray) -> np.ndarray:
    """Round away the last digits, which differ with the units and would steer the search."""
    return np.round(standard * _GRID) / _GRID


@dataclass(frozen=True)
class NumberCoder:
    """A missing value becomes the median. If any was seen, a second column marks them."""

    scale: Scale
    low: float
    high: float
    median: float
    share_missing: float

    @classmethod
    def of(cls, codes: np.ndarray, warp: bool) -> "NumberCoder":
        present = codes[~np.isnan(codes)]
        values = without_outliers(present) if len(present) else np.zeros(1)
        scale = straightest(values) if warp else Scale.of(values)
        low, high = (values[0], values[0]) if is_constant(values) else (values.min(), values.max())
        middle = np.sort(values)[(len(values) - 1) // 2 : len(values) // 2 + 1]
        median = float(middle[0] / 2 + middle[-1] / 2)
        return cls(scale, float(low), float(high), median, 1 - len(present) / len(codes))

    @property
    def width(self) -> int:
        return 1 + (self.share_missing > 0)

    @property
    def limits(self) -> tuple[float, float]:
        low, high = self.scale.forward(np.array([self.low, self.high]))
        return float(low - MARGIN * (high - low)), float(high + MARGIN * (high - low))

    def column_limits(self) -> list[tuple[float, float]]:
        return [self.limits, (-1.0, 1.0)][: self.width]

    def encode(self, codes: Array) -> Array:
        """Columns × rows."""
        xp = namespace(codes)
        absent = codes != codes
        standard = self.scale.forward(xp.where(absent, self.median, codes))
        if self.width == 1:
            return standard[None]
        return xp.stack(
            [standard, xp.where(absent, xp.ones_like(standard), 0.0) - self.share_missing]
        )

    def is_past(self, codes: np.ndarray) -> np.ndarray:
        low, high = self.scale.inverse(np.array(self.limits))
        return np.asarray((codes < low) | (codes > high))

    def strange(self, codes: np.ndarray) -> np.ndarray:
        """Rows unlike any in training: well outside the range, or missing where none was."""
        return self.is_past(codes) | (np.isnan(codes) & (self.width == 1))

    def freed(self, codes: np.ndarray) -> "NumberCoder":
        """With a range that takes in the far cells too, on the same scale."""
        low = float(np.nanmin(codes))
        high = float(np.nanmax(codes))
        return replace(self, scale=self.scale.covering(np.array([low, high])), low=low, high=high)


@dataclass(frozen=True)
class LevelCoder:
    """A centred indicator for each level. A level never seen gets the average, zero.

    With `grouping` it gets the last column instead, which no training row has, so that its weights
    are a draw from the prior. The first `cumulative` columns each mark a level and all above it,
    so that a weight is the step from the level below.
    """

    shown: tuple[int, ...]
    shares: tuple[float, ...]
    gain: float
    grouping: bool = False
    cumulative: int = 0

    @classmethod
    def in_order(cls, codes: np.ndarray, levels: Sequence[str]) -> "LevelCoder":
        shown = tuple(range(1, len(levels)))
        steps = len(shown) - (NO_LEVEL in levels)
        uncentred = cls(shown, (0.0,) * len(shown), 1.0, cumulative=steps)
        return replace(uncentred, shares=tuple(uncentred.encode(codes).mean(1).tolist()), gain=2.0)

    @classmethod
    def of(cls, codes: np.ndarray, levels: int, grouping: bool = False) -> "LevelCoder":
        if grouping:
            return cls(tuple(range(levels + 1)), (0.0,) * (levels + 1), 2.0, True)
        shares = np.bincount(codes[codes >= 0].astype(int), minlength=levels) / len(codes)
        if levels == 2:
            return cls((1,), (float(shares[1]),), float(max(shares.prod(), 1e-6) ** -0.5))
        return cls(tuple(range(levels)), tuple(shares.tolist()), 2.0)

    @property
    def width(self) -> int:
        return len(self.shown)

    def column_limits(self) -> list[tuple[float, float]]:
        return [(-self.gain, self.gain)] * self.width

    def encode(self, codes: Array) -> Array:
        """Columns × rows."""
        xp = namespace(codes)
        if self.grouping:
            codes = xp.where(codes < 0, float(self.shown[-1]), codes)
        shares = like(codes, self.shares)[:, None]
        shown = like(codes, self.shown)[:, None]
        is_marked = codes == shown
        if self.cumulative:
            is_marked = is_marked | ((codes > shown) & (codes <= self.cumulative))
        centred = xp.where(is_marked, 1 - shares, -shares)
        return xp.where(codes >= 0, self.gain * centred, 0.0)

    def strange(self, codes: np.ndarray) -> np.ndarray:
        return (codes < 0) & (not self.grouping)


Coder = NumberCoder | LevelCoder


@dataclass(frozen=True)
class Encoder:
    coders: tuple[Coder, ...]

    @classmethod
    def of(
        cls,
        columns: Sequence[Column],
        codes: np.ndarray,
        warp: bool = False,
        groups: Collection[int] = (),
        signs: Sequence[int] = (),
    ) -> "Encoder":
        def coder(id: int, column: Column) -> Coder:
            if not column.levels:
                return NumberCoder.of(codes[:, id], warp)
            if signs and signs[id]:
                return LevelCoder.in_order(codes[:, id], column.levels)
            return LevelCoder.of(codes[:, id], len(column.levels), id in groups)

        return cls(tuple(coder(id, column) for id, column in enumerate(columns)))

    def column_signs(self, signs: Sequence[int]) -> tuple[int, ...]:
        """From each input's. A column that marks a gap has none."""
        is_signed = self._columns(lambda coder, at: at < getattr(coder, "cumulative", 1))
        return tuple((np.repeat(signs, self.widths) * is_signed).tolist()) if signs else ()

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(coder.width for coder in self.coders)

    def _columns(self, test: Callable[[Coder, int], bool]) -> np.ndarray:
        return np.array(
            [test(coder, at) for coder in self.coders for at in range(coder.width)], bool
        )

    @property
    def holds_numbers(self) -> np.ndarray:
        return self._columns(lambda coder, at: isinstance(coder, NumberCoder) and at == 0)

    @property
    def marks_gaps(self) -> np.ndarray:
        return self._columns(lambda coder, at: isinstance(coder, NumberCoder) and at == 1)

    @property
    def marks_groups(self) -> np.ndarray:
        return self._columns(lambda coder, at: isinstance(coder, LevelCoder) and coder.grouping)

    def encode(self, codes: np.ndarray, inputs: Sequence[int] | None = None) -> np.ndarray:
        """Columns × rows, for all inputs or the given ones, not yet held within limits."""
        ids = range(len(self.coders)) if inputs is None else inputs
        with np.errstate(over="ignore"):
            columns = [column for id in ids for column in self.coders[id].encode(codes[:, id])]
        return np.array(columns).reshape(len(columns), len(codes)).clip(-1e100, 1e100)

    def limits(self, inputs: Sequence[int] | None = None) -> np.ndarray:
        """The lower and the upper limit of each encoded column, as 2 × columns × 1."""
        ids = range(len(self.coders)) if inputs is None else inputs
        pairs = [pair for id in ids for pair in self.coders[id].column_limits()]
        return np.array(pairs).reshape(-1, 2).T[:, :, None]

    def for_training(self, codes: np.ndarray) -> np.ndarray:
        return on_grid(self.encode(codes).clip(*self.limits()))
