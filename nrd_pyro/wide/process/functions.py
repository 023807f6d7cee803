"""The Gaussian process given its rows: exact moments, and draws of whole functions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from nrd_pyro.core.isolation import one_thread
from nrd_pyro.wide.process.covariance import (
    Inputs,
    Scales,
    covariance,
    noise_variance,
    prior_of,
    prior_variance,
    scaled,
)
from nrd_pyro.wide.process.inference import scales_at

# Functions for each draw of the precisions. They come in mirrored pairs, so their mean is exact.
FUNCTIONS_EACH = 12
# Cosine nodes of each kind in a draw of the prior. Matérn's need more, to reach their far tail.
_NODES = (64, 192, 64)
# Draws × rows × training rows × columns in one stretch.
_CELLS = 2**20
_ROUGH_DRAWS = 4


class Conditioned(NamedTuple):
    """For each draw: the training rows `scaled`, K⁻¹y, and the inverse of K's Cholesky factor."""

    rows: Any
    solved: Any
    whitener: Any


def moments(xp: Any, x: Any, inputs: Inputs, scales: Scales, given: Conditioned) -> tuple[Any, Any]:
    """The function's mean and variance, each draws × rows."""
    across = covariance(xp, given.rows, scaled(xp, x, inputs, scales), inputs, scales)
    explained = ((given.whitener @ across) ** 2).sum(1)
    mean = (given.solved[:, None, :] @ across)[:, 0]
    return mean, (prior_variance(scales)[:, None] - explained).clip(0, None)


def rough_mean(xp: Any, x: Any, inputs: Inputs, scales: Scales, given: Conditioned) -> Any:
    """The function's mean at each row, from a few of the draws."""
    few = slice(None, None, max(1, len(given.rows) // _ROUGH_DRAWS))
    scales = Scales._make(part[few] for part in scales)
    across = covariance(xp, given.rows[few], scaled(xp, x, inputs, scales), inputs, scales)
    return (given.solved[few][:, None, :] @ across)[:, 0].mean(0)


class _Paths(NamedTuple):
    """A draw of the prior by random cosine nodes, and what pulls it back through the data."""

    frequencies: np.ndarray
    phases: np.ndarray
    weights: np.ndarray
    pulls: np.ndarray


@dataclass(frozen=True, eq=False)
class ProcessFit:
    """`points` are draws of the precisions. The rows are in standard units.

    Where the rows are made-up anchors, `y` and `weight` have a first axis for the draws.
    """

    inputs: Inputs
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    points: np.ndarray

    @cached_property
    def scales(self) -> Scales:
        return scales_at(self.points, self.inputs)

    @cached_property
    def noise(self) -> np.ndarray:
        """Each draw's noise variance."""
        return np.asarray(noise_variance(self.scales))

    @property
    def is_anchored(self) -> bool:
        return self.y.ndim > 1

    @cached_property
    def row_noise(self) -> np.ndarray:
        """Draws × rows: the noise variance of each row's target."""
        return np.asarray(self.noise[:, None] / self.weight)

    def scales_of(self, draw: int) -> Scales:
        return Scales._make(part[draw] for part in self.scales)

    @cached_property
    @one_thread()
    def conditioned(self) -> Conditioned:
        """With no noise the factors magnify rounding, so their sums must run in one order."""
        rows = scaled(np, self.x, self.inputs, self.scales)
        whiteners = []
        for draw, some in enumerate(rows):
            matrix = covariance(np, some, some, self.inputs, self.scales_of(draw))
            factor = linalg.cholesky(matrix + np.diag(self.row_noise[draw]), lower=True)
            whiteners.append(linalg.solve_triangular(factor, np.eye(len(some)), lower=True))
        whitener = np.array(whiteners)
        white = (whitener @ self.y[..., None])[..., 0]
        return Conditioned(rows, np.einsum("si,sij->sj", white, whitener), whitener)

    def _stretches(self, x: np.ndarray, draws: int) -> list[np.ndarray]:
        return np.array_split(x, min(max(1, len(x)), 1 + draws * len(x) * self.x.size // _CELLS))

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [
            moments(np, some, self.inputs, self.scales, self.conditioned)
            for some in self._stretches(x, len(self.points))
        ]
        means, variances = zip(*parts, strict=True)
        return np.hstack(means), np.hstack(variances)

    def rough_mean(self, x: np.ndarray) -> np.ndarray:
        parts = [
            rough_mean(np, some, self.inputs, self.scales, self.conditioned)
            for some in self._stretches(x, _ROUGH_DRAWS)
        ]
        return np.concatenate(parts)

    @property
    def slope_squares(self) -> np.ndarray:
        """For each column, the mean square slope: in proportion to its variance, and 1 in all."""
        variances = (1 / self.scales.input_precision) @ self.inputs.tied.T @ self.inputs.members.T
        typical = np.median(variances, 0)
        return np.asarray(typical / typical.sum())

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's predictive mean and variance without it, as draws × rows, in closed form."""
        _, solved, whitener = self.conditioned
        variance = 1 / (whitener**2).sum(1)
        return self.y - solved * variance, variance + self.noise[:, None] * (1 - 1 / self.weight)

    def _paths_of(self, draw: int) -> _Paths:
        """Pathwise conditioning (Wilson et al. 2020)."""
        rng = np.random.default_rng(draw)
        scales = self.scales_of(draw)
        members = self.inputs.members
        gaussian, matern, curves = (rng.standard_normal((len(members), count)) for count in _NODES)
        matern /= np.sqrt(rng.gamma(2.5, 1 / 2.5, _NODES[1]))
        read = np.resize(rng.permutation(members.shape[1]), _NODES[2])
        curves *= members[:, read] / np.sqrt(scales.curve_precision)
        # The last node is the bias.
        frequencies = np.hstack([gaussian, matern, curves, np.zeros((len(members), 1))])
        phases = np.append(rng.uniform(0, 2 * np.pi, sum(_NODES)), 0)
        sd = np.append(np.repeat(np.sqrt(2 / scales.output_precision / _NODES), _NODES), 1)
        weights = sd[:, None] * rng.standard_normal((len(sd), FUNCTIONS_EACH // 2))
        rows, _, whitener = (part[draw] for part in self.conditioned)
        noise = np.sqrt(self.row_noise[draw])[:, None] * rng.standard_normal(
            (len(rows), FUNCTIONS_EACH // 2)
        )
        at_rows = np.cos(rows @ frequencies + phases) @ weights + noise
        return _Paths(frequencies, phases, weights, whitener.T @ (whitener @ at_rows))

    @cached_property
    def _paths(self) -> list[_Paths]:
        return [self._paths_of(draw) for draw in range(len(self.points))]

    def functions(self, numbers: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The numbered functions at the rows. Number n belongs to draw n // FUNCTIONS_EACH."""
        draws, places = np.divmod(numbers, FUNCTIONS_EACH)
        values = np.empty((len(numbers), len(x)))
        for draw in np.unique(draws):
            scales = self.scales_of(draw)
            paths = self._paths[draw]
            parts = []
            for rows in self._stretches(scaled(np, x, self.inputs, scales), 1):
                across = covariance(np, rows, self.conditioned.rows[draw], self.inputs, scales)
                away = (
                    np.cos(rows @ paths.frequencies + paths.phases) @ paths.weights
                    - across @ paths.pulls
                )
                mirrored = np.stack([away, -away], -1).reshape(len(rows), FUNCTIONS_EACH)
                parts.append(mirrored + (across @ self.conditioned.solved[draw])[:, None])
            values[draws == draw] = np.vstack(parts).T[places[draws == draw]]
        return values

    def numbers(self, count: int) -> np.ndarray:
        """So many functions, in mirrored pairs that go round the draws of the precisions."""
        pair, side = np.divmod(np.arange(min(count, FUNCTIONS_EACH * len(self.points))), 2)
        turn, draw = np.divmod(pair, len(self.points))
        return np.asarray(draw * FUNCTIONS_EACH + 2 * turn + side)


def prior_draws(
    inputs: Inputs, x: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Scales, np.ndarray]:
    """Scales from the prior, each with one function's values at the rows."""
    mean, sd = map(np.concatenate, prior_of(inputs))
    scales = scales_at(rng.normal(mean, sd, (count, len(mean))), inputs)
    values = []
    for one in map(Scales._make, zip(*scales, strict=True)):
        rows = scaled(np, x, inputs, one)
        matrix = covariance(np, rows, rows, inputs, one) + 1e-8 * prior_variance(one) * np.eye(
            len(x)
        )
        values.append(np.linalg.cholesky(matrix) @ rng.standard_normal(len(x)))
    return scales, np.array(values)
