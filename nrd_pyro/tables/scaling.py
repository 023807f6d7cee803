"""Monotone maps from a column's own units to standard ones. None depends on units or origin."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nrd_pyro.core.arrays import Array, namespace
from nrd_pyro.tables.schema import is_constant

# How far past the short end a logarithm's zero may lie, in that end's distance from the median.
PIVOTS = (0.02, 0.1, 0.5)
# Past the training range by this share of it, a value is held at the edge.
MARGIN = 0.1
# On a log scale, a trend is continued for at most so many nats past its range.
MOST_NATS = 15.0
_OUTLYING_FACTOR = 5


class Bend(NamedTuple):
    """ln d, for d = sign·(value − pivot) in [near, far]; straight lines continue it outside."""

    pivot: float
    sign: float
    near: float
    far: float


@dataclass(frozen=True)
class Scale:
    centre: float
    spread: float
    bend: Bend | None = None

    @classmethod
    def of(cls, values: np.ndarray, pivot: float | None = None) -> "Scale":
        """Mean 0 and sd 1; with `pivot`, after a logarithm that shortens the longer tail."""
        if is_constant(values):
            return cls(float(values[0]), 1e-6 * (abs(float(values[0])) or 1.0))
        bend = None
        if pivot is not None:
            sign = 1.0 if skewness(values) > 0 else -1.0
            signed = sign * values
            near = pivot * ((np.median(signed) - signed.min()) or (signed.mean() - signed.min()))
            bend = Bend(
                float(sign * (signed.min() - near)), sign, float(near), float(near + np.ptp(signed))
            )
        bent = cls(0.0, 1.0, bend).forward(values)
        # Working within the range keeps squares of very large or small values finite.
        low = bent.min()
        span = np.ptp(bent)
        unit = (bent - low) / span
        return replace(cls(float(low + span * unit.mean()), float(span * unit.std())), bend=bend)

    def forward(self, values: Array) -> Array:
        if self.bend:
            pivot, sign, near, far = self.bend
            distance = sign * (values - pivot)
            inside = distance.clip(near, far)
            values = sign * (namespace(inside).log(inside) + distance / inside - 1)
        return (values - self.centre) / self.spread

    def inverse(self, standard: Array) -> Array:
        values = self.centre + self.spread * standard
        if not self.bend:
            return values
        pivot, sign, near, far = self.bend
        inside = (sign * values).clip(math.log(near), math.log(far))
        return pivot + sign * namespace(inside).exp(inside) * (1 + sign * values - inside)

    def continued(self, standard: Array) -> Array:
        """`inverse`, with a logarithm that holds far past its range."""
        values = self.centre + self.spread * standard
        if not self.bend:
            return values
        pivot, sign, _, far = self.bend
        return pivot + sign * namespace(values).exp(
            (sign * values).clip(None, math.log(far) + MOST_NATS)
        )

    def reaching(self, factor: float) -> "Scale":
        """With a logarithm that holds so many times further at each end of its range."""
        if not self.bend:
            return self
        bend = self.bend._replace(near=self.bend.near / factor, far=self.bend.far * factor)
        return replace(self, bend=bend)

    def covering(self, values: np.ndarray) -> "Scale":
        """With a logarithm whose long end takes in these values."""
        if not self.bend:
            return self
        furthest = float(np.max(self.bend.sign * (values - self.bend.pivot)))
        return replace(self, bend=self.bend._replace(far=max(self.bend.far, furthest)))

    @property
    def half_range(self) -> float:
        """Of the training values on a log scale, in standard units. Any other scale has no end."""
        if not self.bend:
            return math.inf
        return math.log(self.bend.far / self.bend.near) / self.spread / 2

    def most_noise(self, standard: Array) -> Array:
        """The largest variance that noise can have about these outputs.

        On a log scale noise moves the mean, and no row can have shown an sd of over half the range.
        Past the long end, the limit grows with the output.
        """
        sign = self.bend.sign if self.bend else 0.0
        return (sign * standard).clip(self.half_range, None) ** 2

    def slope(self, values: Array) -> Array:
        """Of `forward`."""
        if not self.bend:
            return namespace(values).full_like(values, 1 / self.spread)
        pivot, sign, near, far = self.bend
        return 1 / self.spread / (sign * (values - pivot)).clip(near, far)

    def log_slope(self, values: np.ndarray) -> np.ndarray:
        """The log Jacobian of `forward`."""
        return np.asarray(np.log(self.slope(np.asarray(values, float))))


def skewness(values: np.ndarray) -> float:
    if is_constant(values):
        return 0.0
    centred = (values - values.mean()) / np.ptp(values)
    squares = centred * centred
    return round(float((squares * centred).mean() / squares.mean() ** 1.5), 6)


def without_outliers(values: np.ndarray) -> np.ndarray:
    """The values that are not outliers.

    Up to 2% (or one) at each end are outliers, if they lie five times farther from the median than
    the next value, and five times the span of the rest away.
    """
    ordered = np.sort(values)
    most = max(1, len(values) // 50)
    span = ordered[-1 - most] - ordered[most] if len(values) >= 10 else 0.0
    if span <= 0 or is_constant(ordered[most:-most]):
        return values
    if ordered[-1] - ordered[0] <= _OUTLYING_FACTOR * span:
        return ordered

    def count(distances: np.ndarray) -> int:
        outlying = distances[:most] > _OUTLYING_FACTOR * np.maximum(distances[1 : most + 1], span)
        return int(np.flatnonzero(outlying).max(initial=-1)) + 1

    middle = ordered[len(ordered) // 2]
    return ordered[count(middle - ordered) : len(ordered) - count(ordered[::-1] - middle)]


def straightest(values: np.ndarray) -> Scale:
    """For a skewed column of many values, the logarithm that leaves the least skew."""
    if abs(skewness(values)) < 1 or len(np.unique(values)) < 10:
        return Scale.of(values)
    scales = [Scale.of(values, pivot) for pivot in PIVOTS]
    return min(scales, key=lambda scale: abs(skewness(scale.forward(values))))
