"""The Gaussian process's log joint density with its gradient, its modes, and draws from it.

A point is all of `Scales` in a row, with each precision as its logarithm. A test holds the
density to the Pyro model's trace.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from nrd_pyro.wide.process.covariance import (
    JITTER,
    Inputs,
    Scales,
    bent,
    kinds,
    noise_variance,
    prior_of,
    prior_variance,
)


@dataclass(frozen=True)
class ChainLengths:
    """Chosen on simulators with other designs than the benchmark's."""

    starts: int = 3
    iterations: int = 60
    # One climb starts with a tenth of the target's variance as noise.
    noisy_start_precision: float = 10.0
    # A mode gets a chain of its own if it is within so many nats of the best.
    rival_mode: float = 4.0
    chains: int = 2
    warm_up: int = 6
    draws_each: int = 8
    trajectories_between: int = 2
    leaps: int = 4
    first_step: float = 0.35
    acceptance: float = 0.7


SCHEDULE = ChainLengths()
# Many rows leave one tight mode, and make each density dear.
_ON_MANY_ROWS = ChainLengths(starts=1, warm_up=3, trajectories_between=1, leaps=3)
_MANY_ROWS = 150
# A point lies within so many of the prior's sds of its mean.
_BOX = 4.0


class Mode(NamedTuple):
    log_density: float
    point: np.ndarray


def scales_at(points: np.ndarray, inputs: Inputs) -> Scales:
    ends = np.cumsum([len(part) for part in prior_of(inputs)[0]])[:-1]
    parts = Scales._make(np.split(points, ends, -1))
    return Scales._make(map(np.exp, parts))._replace(bend=parts.bend)


class Density:
    """Of the points, for rows x of targets y, in standard units."""

    def __init__(self, inputs: Inputs, x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
        self.inputs = inputs
        self.x = x
        self.y = y
        self.weight = weight
        self.mean, self.sd = map(np.concatenate, prior_of(inputs))
        self.schedule = SCHEDULE if len(x) < _MANY_ROWS else _ON_MANY_ROWS
        self.later, self.earlier = np.tril_indices(len(x), -1)

    def _apart(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values.take(self.later, 0) - values.take(self.earlier, 0))

    @np.errstate(all="ignore")
    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """ln p(y, point), and its gradient. Matrices are kept as their pairs below the diagonal."""
        inputs = self.inputs
        scales = scales_at(point, inputs)
        rate = inputs.bending @ scales.bend
        sd = np.sqrt(inputs.members @ inputs.tied @ (1 / scales.input_precision))
        apart = self._apart(bent(np, self.x, rate) * sd)
        squares = apart**2 @ inputs.members
        gaussian, matern, curves, root = kinds(np, squares, scales.curve_precision)
        variances = 1 / scales.output_precision
        correlations = np.array([gaussian, matern, curves.mean(1)])
        noise = noise_variance(scales)
        matrix = np.diag(prior_variance(scales) + noise / self.weight)
        matrix[self.later, self.earlier] = 1 + variances @ correlations
        factor, failed = lapack.dpotrf(matrix, lower=1)
        if failed or not np.isfinite(factor[-1, -1]):
            return -np.inf, np.zeros(len(point))

        solved = lapack.dpotrs(factor, self.y, lower=1)[0]
        standard = (point - self.mean) / self.sd
        value = self.y @ solved + standard @ standard
        value += (len(self.y) + len(point)) * np.log(2 * np.pi)
        value = -0.5 * value - np.log(factor.diagonal()).sum() - np.log(self.sd).sum()

        by_matrix = np.outer(solved, solved) - lapack.dpotri(factor, lower=1)[0]
        by_pair = by_matrix[self.later, self.earlier]
        by_noise = 0.5 * by_matrix.diagonal() @ (1 / self.weight)
        by_variances = correlations @ by_pair + 0.5 * by_matrix.trace() + JITTER * by_noise
        by_total = -by_pair * (
            variances[0] / 2 * gaussian + variances[1] * 5 / 6 * (1 + root) * np.exp(-root)
        )
        by_curves = (
            curves
            * (by_pair * (-0.5 * variances[2] / curves.shape[1] / scales.curve_precision))[:, None]
        )
        by_squares = by_curves + by_total[:, None]
        by_rate = (bent(np, self.x, rate + 1e-4) - bent(np, self.x, rate - 1e-4)) / 2e-4
        by_columns = np.einsum(
            "pc,pc,pc->c", by_squares @ inputs.members.T, apart, self._apart(by_rate * sd)
        )
        gradient = Scales(
            input_precision=-np.einsum("pi,pi->i", by_squares, squares) @ inputs.tied,
            bend=2 * by_columns @ inputs.bending,
            output_precision=-by_variances * variances,
            curve_precision=[-np.vdot(by_curves, squares)],
            noise_precision=-by_noise / scales.noise_precision,
        )
        return float(value), np.concatenate(gradient) - standard / self.sd

    def climbed(self, start: np.ndarray) -> Mode:
        """By L-BFGS, in units of the prior's sds."""

        def loss(standard: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self(self.mean + self.sd * standard)
            return min(-value, 1e10), -gradient * self.sd

        result = optimize.minimize(
            loss,
            (start - self.mean) / self.sd,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-_BOX, _BOX)] * len(start),
            options={"maxiter": SCHEDULE.iterations, "ftol": 1e-4},
        )
        return Mode(-float(result.fun), self.mean + self.sd * result.x)

    def first_mode(self) -> Mode:
        """The better of two climbs: from the prior's mean, and from there with much noise.

        The prior's mean has next to no noise, and a climb from it may end in a mode where steep
        nodes imitate the noise.
        """
        prior_means = prior_of(self.inputs)[0]
        noisy = prior_means._replace(noise_precision=np.log([SCHEDULE.noisy_start_precision]))
        climbs = [self.climbed(np.concatenate(start)) for start in (prior_means, noisy)]
        return max(climbs, key=lambda mode: mode.log_density)

    def modes(self, known: Mode, rng: np.random.Generator) -> list[Mode]:
        """The known one, and those from random starts. The best is first."""
        starts = self.mean + 0.5 * self.sd * rng.standard_normal(
            (self.schedule.starts - 1, len(self.mean))
        )
        return sorted([known, *map(self.climbed, starts)], key=lambda mode: -mode.log_density)

    def laplace_root(self, point: np.ndarray) -> np.ndarray:
        """A root of the covariance at a mode, which is nowhere wider than the prior."""
        nudge = 0.01
        base = self(point)[1]
        rows = [
            (base - self(point + step)[1]) * self.sd / nudge for step in np.diag(nudge * self.sd)
        ]
        sizes, axes = np.linalg.eigh((np.array(rows) + np.array(rows).T) / 2)
        return np.asarray(self.sd[:, None] * axes / np.sqrt(np.abs(sizes).clip(min=1)))


def _chain(
    density: Density, point: np.ndarray, root: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Hamiltonian Monte Carlo, in the coordinates that `root` whitens."""
    schedule = density.schedule
    value, gradient = density(point)
    step = schedule.first_step
    points = []
    for number in range(schedule.warm_up + draws * schedule.trajectories_between):
        push = rng.standard_normal(len(point))
        size = step * rng.uniform(0.6, 1.3)
        new = point
        new_gradient = gradient
        momentum = push
        for _ in range(schedule.leaps):
            momentum = momentum + size / 2 * new_gradient @ root
            new = new + size * root @ momentum
            new_value, new_gradient = density(new)
            momentum = momentum + size / 2 * new_gradient @ root
        gain = np.nan_to_num(
            new_value - value + (push @ push - momentum @ momentum) / 2, nan=-np.inf
        )
        if gain > -rng.exponential():
            point = new
            value = new_value
            gradient = new_gradient
        if number < schedule.warm_up:
            accepted = np.exp(np.minimum(gain, 0.0))
            step *= float(np.exp(0.7 * (accepted - schedule.acceptance)))
        points.append(point)
    return np.array(
        points[
            schedule.warm_up + schedule.trajectories_between - 1 :: schedule.trajectories_between
        ]
    )


def drawn_points(
    density: Density,
    modes: list[Mode],
    rng: np.random.Generator,
    draws_each: int = SCHEDULE.draws_each,
) -> np.ndarray:
    """One chain after another, from the best modes in turn."""
    least = modes[0].log_density - SCHEDULE.rival_mode
    starts = [mode.point for mode in modes[: SCHEDULE.chains] if mode.log_density > least]
    roots = [density.laplace_root(point) for point in starts]
    turns = (chain % len(starts) for chain in range(SCHEDULE.chains))
    return np.concatenate([_chain(density, starts[at], roots[at], draws_each, rng) for at in turns])
