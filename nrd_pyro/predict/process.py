"""The Gaussian process as a component."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.core.arrays import Array
from nrd_pyro.predict.component import Component, FunctionSet
from nrd_pyro.predict.left_out import LeftOut, TrainingRows
from nrd_pyro.predict.parts import Constants, Parts
from nrd_pyro.predict.synthetic import made_up_rows
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.wide.process.anchoring import anchor_count, anchored
from nrd_pyro.wide.process.covariance import Inputs, Scales
from nrd_pyro.wide.process.functions import (
    FUNCTIONS_EACH,
    Conditioned,
    ProcessFit,
    moments,
    rough_mean,
)

# Its noise is Gaussian, which to a Student likelihood is so many degrees of freedom.
_FREEDOM = 1e6
# Synthetic rows at which its mean is matched, once it has lost its own.
_PROBES = 800
_OUTWARDS = 0.3


def _constants(noise: np.ndarray) -> Constants:
    return {"noise_precision": 1 / noise[:, None], "freedom": np.full((len(noise), 1), _FREEDOM)}


def gaussian_parts(mean: Array, variance: Array, noise: np.ndarray) -> Parts:
    """From the function's moments as draws × rows, and each draw's noise variance."""
    parts = Parts.of_draws(torch.as_tensor(mean)[..., None], _constants(noise))
    return parts._replace(variance=torch.as_tensor(variance)[..., None])


@dataclass(frozen=True, eq=False)
class Paths(FunctionSet):
    fit: ProcessFit
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def parts(self, x: Array) -> Parts:
        values = torch.from_numpy(self.fit.functions(self.numbers, x))
        noise = self.fit.noise[self.numbers // FUNCTIONS_EACH]
        return Parts.of_draws(values[..., None], _constants(noise))

    def taken(self, places: np.ndarray) -> Self:
        return replace(self, numbers=self.numbers[places])


@dataclass(frozen=True, eq=False)
class Process(Component):
    """Its parts are exact, as a density from its functions would be ragged."""

    name = "process"

    fit: ProcessFit

    @property
    def part_count(self) -> int:
        return len(self.fit.points)

    @property
    def most_functions(self) -> float:
        return FUNCTIONS_EACH * len(self.fit.points)

    def described(self) -> str:
        return "a Gaussian process"

    def _as_tensors(self, x: Tensor) -> tuple[Inputs, Scales, Conditioned]:
        fit = self.fit
        return (
            Inputs._make(map(x.new_tensor, fit.inputs)),
            Scales._make(map(x.new_tensor, fit.scales)),
            Conditioned._make(map(x.new_tensor, fit.conditioned)),
        )

    def parts(self, x: Array) -> Parts:
        if isinstance(x, Tensor):
            return gaussian_parts(*moments(torch, x, *self._as_tensors(x)), self.fit.noise)
        return gaussian_parts(*self.fit.moments(x), self.fit.noise)

    def functions(self, most: int, rng: np.random.Generator) -> Paths:
        return Paths(self.fit, self.fit.numbers(most))

    def mean_output(self, x: Array) -> Tensor:
        if isinstance(x, Tensor):
            return rough_mean(torch, x, *self._as_tensors(x))[:, None]
        return torch.from_numpy(self.fit.rough_mean(x))[:, None]

    def slope_squares(self, x: np.ndarray) -> np.ndarray:
        return self.fit.slope_squares

    def left_out(self, rows: TrainingRows) -> LeftOut:
        """In closed form. The rows start with those that it was fitted to, and it saw no others."""
        fit = self.fit
        if fit.is_anchored:
            # It no longer knows which row said what.
            return super().left_out(rows)
        mean, variance = fit.left_out()
        variance = (variance - fit.noise[:, None]).clip(min=0)
        if len(unseen := rows.x[len(fit.x) :]):
            unseen_mean, unseen_variance = fit.moments(unseen)
            mean = np.hstack([mean, unseen_mean])
            variance = np.hstack([variance, unseen_variance])
        return LeftOut(gaussian_parts(mean, variance, fit.noise), 0.0)

    def anonymous(self, encoder: Encoder) -> Self:
        fit = self.fit
        if fit.is_anchored:
            return self
        count = anchor_count(fit)
        rng = np.random.default_rng(0)
        made = made_up_rows(
            fit.x, fit.weight, ~encoder.holds_numbers, fit.slope_squares, count + _PROBES, rng
        )
        # Synthetic rows stop short of the real extremes, so half of them are moved outwards.
        outwards = (made - made.mean(0)) * encoder.holds_numbers * _OUTWARDS
        made[::2] = (made + outwards).clip(*encoder.limits()[..., 0])[::2]
        return replace(self, fit=anchored(fit, made[:count], made[count:]))
