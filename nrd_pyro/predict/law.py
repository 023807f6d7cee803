"""A law as a component. It has its own units and noise, which are carried to the predictor's."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from nrd_pyro.core.arrays import Array
from nrd_pyro.laws.posterior import Law
from nrd_pyro.likelihoods.quadrature import gauss_hermite
from nrd_pyro.predict.component import Component, FunctionSet
from nrd_pyro.predict.left_out import LeftOut, TrainingRows
from nrd_pyro.predict.parts import Parts, as_tensor
from nrd_pyro.predict.process import gaussian_parts
from nrd_pyro.tables.encoding import Encoder, LevelCoder
from nrd_pyro.tables.scaling import Scale

# A step this much shorter than a posterior sd sees only the law's linear part.
_LINEARISING = 1e-3
# Few rows give Student's tails. A Gaussian is widened to agree with them at this level.
_MATCHED_LEVEL = 0.95
# Newton steps to the output whose mean, on a log scale, is the law's.
_MEAN_STEPS = 2
_MOST_LEVERAGE = 0.99
_INFLUENTIAL = 0.7
_SLOPE_STEP = 1e-3
# Over the target's typical size. Past this, squares would overflow.
_LARGEST = 1e100
# For each range past the inputs' limits, a law may grow by more decades than most targets span.
_GROWTH_A_RANGE = 1e4


def law_inputs(columns: tuple[tuple[int, int], ...], encoder: Encoder, x: Array) -> list[Array]:
    """From encoded rows × columns, each number in the user's units, or each level as 0 or 1."""
    starts = np.cumsum([0, *encoder.widths]).tolist()
    inputs = []
    for id, column in columns:
        coder = encoder.coders[id]
        cells = x[:, starts[id] + column]
        if isinstance(coder, LevelCoder):
            inputs.append(cells / coder.gain + coder.shares[column])
        else:
            # A column that was never negative may be under a root.
            inputs.append(coder.scale.inverse(cells).clip(0 if coder.low >= 0 else -np.inf, None))
    return inputs


class Linked(NamedTuple):
    """On the law's own scale of even noise: its value at each row, and its move along each sd."""

    value: Tensor
    moves: Tensor


@dataclass(frozen=True, eq=False)
class Lawful(Component):
    """`scale` is the predictor's, for the target.

    A law may have a pole close to the rows. Given the `target_range`, its value is held within one
    such range of it, or more where the inputs are past their own limits.
    """

    name = "law"
    reach = 3.0
    law: Law
    encoder: Encoder
    scale: Scale
    target_range: tuple[float, float] | None = None

    @property
    def part_count(self) -> int:
        return 1 + self.law.weights

    @property
    def inputs(self) -> list[int]:
        return self.law.ids

    def described(self) -> str:
        return f"a law of {self.law.weights} fitted number{'s' * (self.law.weights > 1)}"

    def users_inputs(self, x: Array) -> Tensor:
        return torch.stack(law_inputs(self.law.columns, self.encoder, as_tensor(x)), 1)

    def _held(self, f: Tensor, x: Tensor) -> Tensor:
        """`f` is over the target's typical size, at encoded rows."""
        if self.target_range is None:
            return f.clamp(-_LARGEST, _LARGEST)
        first, last = x.new_tensor(self.encoder.limits()[..., 0])
        past = (x - torch.minimum(torch.maximum(x, first), last)).abs()
        is_read = np.isin(np.arange(len(self.encoder.widths)), self.inputs)
        read_columns = x.new_tensor(is_read.repeat(self.encoder.widths))
        ranges = (read_columns * past / (last - first + 1e-300)).amax(1)
        low, high = (float(each / self.law.model.units.target) for each in self.target_range)
        margin = (high - low) * _GROWTH_A_RANGE ** ranges.clamp(max=self.reach)
        return torch.minimum(torch.maximum(f, low - margin), high + margin)

    def linked(self, x: Array) -> Linked:
        """Where the law is held it has all the target's spread, and with no value, its centre."""
        model = self.law.model
        inputs = self.users_inputs(x)
        weights = self.law.mean + _LINEARISING * np.vstack([0 * self.law.mean, self.law.root.T])
        f = model.function(inputs.new_tensor(weights), inputs)
        held = self._held(f, as_tensor(x))
        values = model.linked(held)
        has_value = values[0] == values[0]
        is_followed = (held - f).abs().sum(0) == 0
        centre = model.standard(self.scale.inverse(values.new_zeros(1)))
        slopes = (values[1:] - values[:1]) / _LINEARISING
        moves = torch.where(is_followed, slopes, self.law.weights**-0.5)
        return Linked(torch.where(has_value, values[0], centre), moves)

    def _in_user_units(self, linked: Tensor) -> tuple[Tensor, Tensor]:
        """The target's mean, and its slope along the linked scale."""
        model = self.law.model
        unit = model.units.target * self.law.mean_factor
        z = linked * model.spread
        if not model.knee:
            return unit * z, torch.full_like(z, unit * model.spread)
        rise = z.clamp(-300, 300).exp()
        half = unit * model.knee / 2
        return half * (rise - 1 / rise), half * model.spread * (rise + 1 / rise)

    def parts_of(self, linked: Tensor, variance: Tensor) -> Parts:
        """For parts × rows on the linked scale."""
        scale = self.scale
        mean, slope = self._in_user_units(linked)
        output = scale.forward(mean)
        to_output = scale.slope(mean)
        widening = stats.t.ppf(_MATCHED_LEVEL, self.law.freedom) / stats.norm.ppf(_MATCHED_LEVEL)
        factor = (float(widening) * slope * to_output).clamp(1e-100, 1e100) ** 2
        noise = torch.minimum(factor * self.law.noise_variance, scale.most_noise(output))
        variance = factor * variance
        places, weights = (each.to(output) for each in gauss_hermite(7))
        for _ in range(_MEAN_STEPS if scale.bend else 0):
            points = output[..., None] + (noise + variance).sqrt()[..., None] * places
            reached = (scale.inverse(points) * weights).sum(-1)
            output = output + scale.forward(mean) - scale.forward(reached)
        parts = gaussian_parts(output, variance, np.ones(len(output)))
        return parts._replace(spread=-noise.log()[..., None])

    def parts(self, x: Array) -> Parts:
        value, moves = self.linked(x)
        return self.parts_of(value[None], (moves**2).sum(0)[None])

    def functions(self, most: int, rng: np.random.Generator) -> "LawDraws":
        normal = rng.standard_normal((-(-most // 2), self.law.weights))
        return LawDraws(self, np.concatenate([normal, -normal])[rng.permutation(most)])

    def mean_output(self, x: Array) -> Tensor:
        return self.parts(x).output[0]

    def slope_squares(self, x: np.ndarray) -> np.ndarray:
        squares = np.zeros(x.shape[1])
        starts = np.cumsum([0, *self.encoder.widths])
        here = self.mean_output(x)
        for id in self.inputs:
            for column in range(starts[id], starts[id + 1]):
                moved = self.mean_output(x + _SLOPE_STEP * (np.arange(x.shape[1]) == column))
                squares[column] = (((moved - here) / _SLOPE_STEP) ** 2).clamp(max=1e12).mean()
        return squares

    def left_out(self, rows: TrainingRows) -> LeftOut:
        """In closed form. The rows also chose the law's form, so their errors are widened for
        that.
        """
        law = self.law
        value, moves = self.linked(rows.x)
        residuals = law.model.standard(self.scale.inverse(rows.y[:, 0])) - value
        variance = (moves**2).sum(0)
        leverage = (torch.tensor(rows.weight) * variance / law.noise_variance).clamp(
            max=_MOST_LEVERAGE
        )
        choosing = law.form / (law.freedom + law.weights)
        without = value + residuals - residuals / (1 - leverage) * (1 + choosing) ** 0.5
        influential = float(np.average(leverage.numpy() > _INFLUENTIAL, weights=rows.weight))
        return LeftOut(self.parts_of(without[None], (variance / (1 - leverage))[None]), influential)


@dataclass(frozen=True, eq=False)
class LawDraws(FunctionSet):
    """`normal` is draws × weights, in the posterior's own sds."""

    component: Lawful
    normal: np.ndarray

    def __len__(self) -> int:
        return len(self.normal)

    def parts(self, x: Array) -> Parts:
        value, moves = self.component.linked(x)
        drawn = value + moves.new_tensor(self.normal) @ moves
        return self.component.parts_of(drawn, torch.zeros_like(drawn))

    def taken(self, places: np.ndarray) -> Self:
        return replace(self, normal=self.normal[places])
