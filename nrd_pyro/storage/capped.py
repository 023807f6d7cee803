"""How a model of formats 1 to 4 predicts: within the floors and caps that it was saved with."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from nrd_pyro.core.arrays import Array
from nrd_pyro.predict.mixture import Mixture
from nrd_pyro.predict.parts import Parts
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.real import RealMixture
from nrd_pyro.tables.scaling import MARGIN, Scale
from nrd_pyro.tables.targets import Targets

# On a log scale, a mean counted its tail up to so many lengths of the training range.
_REACH = 3.0


def output_limits(scale: Scale) -> tuple[float, float]:
    """In standard units, a margin past the long end of a log scale."""
    if not scale.bend:
        return -np.inf, np.inf
    pivot, sign, _, far = scale.bend
    end = float(scale.forward(np.array(pivot + sign * far * (1 + MARGIN))))
    return (-np.inf, end) if sign > 0 else (end, np.inf)


class Caps(NamedTuple):
    """As a file holds them."""

    bounds: tuple[tuple[float, float], ...]
    ceiling: float
    had_trend: bool


@dataclass(frozen=True)
class CappedTargets(Targets):
    """A prediction stays within `bounds`, and an output that is a logarithm under `ceiling`."""

    bounds: tuple[tuple[float, float], ...] = ()
    ceiling: float = np.inf

    def bounds_of(self, k: int) -> tuple[float, float]:
        return self.bounds[k] if self.bounds else (-np.inf, np.inf)

    def to_user(self, standard: np.ndarray) -> np.ndarray:
        values = super().to_user(standard)
        return values.clip(*np.array(self.bounds).T[:, :, None]) if self.bounds else values


class _CappedMixture(RealMixture):
    targets: CappedTargets

    @property
    def noise(self) -> Tensor:  # type: ignore[override]
        noise = super().noise
        return noise.clamp(
            max=noise.new_tensor([scale.half_range**2 for scale in self.targets.scales])
        )

    def in_user_units(self, k: int, standard: Tensor) -> Tensor:
        values = super().in_user_units(k, standard)
        if not (bend := self.targets.scales[k].bend):
            return values
        reach = _REACH * bend.far
        return values.clamp(bend.pivot - reach, bend.pivot + reach).clamp(
            *self.targets.bounds_of(k)
        )

    def _bounded(self, mean: Tensor) -> Tensor:
        bounds = self.targets.bounds
        return mean.clamp(*mean.new_tensor(bounds).T) if bounds else mean

    def expected(self) -> Tensor:
        return self._bounded(super().expected())

    def mean_and_sd(self, with_noise: bool = True) -> tuple[Tensor, Tensor]:
        mean, sd = super().mean_and_sd(with_noise)
        return self._bounded(mean), sd


@dataclass(frozen=True)
class Capped(Predictor):
    """Before format 4, no model `had_trend`."""

    targets: CappedTargets
    had_trend: bool = True

    @property
    def continues(self) -> bool:
        return self.had_trend and super().continues

    @property
    def caps(self) -> Caps:
        return Caps(self.targets.bounds, self.targets.ceiling, self.had_trend)

    def parts(self, x: Array) -> Parts:
        parts = super().parts(x)
        output = parts.output
        scales = self.targets.scales
        limits = np.tile([-np.inf, np.inf], (output.shape[-1], 1))
        limits[: len(scales), 1] = self.targets.ceiling
        if self.likelihood.is_real:
            most = output.new_tensor([scale.half_range**2 for scale in scales])
            parts = parts._replace(variance=parts.variance.clamp(max=most))
        if self.likelihood.is_real and not self.extrapolate:
            limits = np.array(list(map(output_limits, scales)))
        return parts._replace(output=output.clamp(*output.new_tensor(limits).T))

    def of_parts(self, parts: Parts, given: Array | None = None) -> Mixture:
        mixture = super().of_parts(parts, given)
        if not isinstance(mixture, RealMixture):
            return mixture
        return _CappedMixture(self.targets, self.likelihood, parts, mixture.given, self.skew)


def with_caps(predictor: Predictor, caps: Caps) -> Capped:
    targets = CappedTargets(**vars(predictor.targets), bounds=caps.bounds, ceiling=caps.ceiling)
    fields: dict[str, Any] = vars(predictor) | {"targets": targets}
    return Capped(**fields, had_trend=caps.had_trend)
