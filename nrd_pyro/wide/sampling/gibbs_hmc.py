"""Neal's exact sampler: a Hamiltonian trajectory for the weights, then Gibbs for the precisions."""

import math
from collections import OrderedDict
from typing import Any

import numpy as np
import pyro
from scipy import special

from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.precisions import LEAST, MOST, compiled_sweep
from nrd_pyro.nrd.tying import Tying
from nrd_pyro.wide.sampling.network_kernel import NetworkKernel
from nrd_pyro.wide.sampling.state import State

# Sweeps in which weights find the data before the precisions may switch them off.
_HELD_SWEEPS = 3
# The curvature moves with the precisions. At the usual 0.8, two short runs in five diverged.
_ACCEPTANCE = 0.9
_FIRST_STEP = 0.1
# A random factor on the step keeps trajectories from falling into a period.
_JITTER = (0.6, 1.2)
# The mean square of a node's value, roughly.
_VALUE_SQUARE = 0.5
# An error in energy this large marks a trajectory that has left the posterior.
_DIVERGENT = 1000.0
# The most nodes between a weight and the output: a curve and three layers.
_DEPTH = 4
# Past so many columns, factoring each node's curvature would cost more than its trajectory.
_MOST_WHITENED_COLUMNS = 128
# Metropolis moves along each gauge, and their length in its sds.
_GAUGE_MOVES = 4
_GAUGE_REACH = 2.4
# The correlation of a precision's normal score with its last one.
_RELAXATION = -0.9


class _CurvatureGuess:
    """Guesses each weight's curvature. It reads no weights, so moves scaled by it are valid."""

    def __init__(self, model: Network) -> None:
        structure = model.structure
        blocks = [block for block in structure.blocks if block.targets]
        # The outputs and the noise come first, as in the columns of f.
        last = blocks[bool(structure.hidden)].targets + structure.blocks[2].targets
        nodes = dict.fromkeys(last + [node for block in blocks for node in block.targets])
        number = {node: at for at, node in enumerate(nodes)}
        ends = [
            (number.get(source, len(number)), number[target])
            for block in blocks
            for target in block.targets
            for source, _ in block.sources
        ]
        self.sources, self.targets = np.array(ends).T
        self.units = len(number) + 1
        self.squares = np.where(self.sources < len(number), _VALUE_SQUARE, 1.0)

    def __call__(self, prior: np.ndarray, information: np.ndarray) -> np.ndarray:
        """The part that comes from the rows."""
        at_outputs = np.zeros(self.units)
        at_outputs[: len(information)] = information
        # The mean of g′(z)² where z has the variance that the prior gives it.
        variances = np.bincount(self.targets, self.squares / prior, self.units)
        slope_squares = (2 / math.pi) / np.sqrt(1 + 2 * variances)
        reach = at_outputs
        for _ in range(_DEPTH):
            passed = np.bincount(self.sources, reach[self.targets] / prior, self.units)
            reach = at_outputs + slope_squares * passed
        return np.asarray(reach[self.targets] * self.squares)


def _column_moments(model: Network, x: np.ndarray) -> np.ndarray | None:
    """The second moments of what the first layer reads, if its weights are to be whitened."""
    structure = model.structure
    nodes, side = structure.shapes[0]
    if not nodes or side > _MOST_WHITENED_COLUMNS or structure.cut:
        return None
    columns = np.column_stack([x[:, structure.columns(structure.fed)], np.ones(len(x))])
    return np.asarray(columns.T @ columns / len(x))


def overrelaxed(
    tying: Tying, precisions: np.ndarray, squares: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """In turns, each precision moves to about the opposite quantile of its Gamma (Neal 1998).

    Given its few weights a precision is nearly fixed, so fresh draws would make a slow random walk.
    """
    key_in_turn, turns, hyper_rate, rate_of = tying.arrays
    shapes = tying.shape.numpy(force=True)
    precisions = precisions.copy()
    for turn in turns:
        given = key_in_turn, turns & turn, hyper_rate, rate_of, precisions, squares
        scales = compiled_sweep(*given, np.ones(len(shapes)))[0][turn]
        below = special.gammainc(shapes[turn], precisions[turn] / scales)
        score = _RELAXATION * special.ndtri(below.clip(1e-15, 1 - 1e-15))
        score += (1 - _RELAXATION**2) ** 0.5 * rng.standard_normal(len(score))
        drawn = scales * special.gammaincinv(shapes[turn], special.ndtr(score))
        precisions[turn] = drawn.clip(LEAST, MOST)
    return precisions


def along_the_gauges(tying: Tying, precisions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Metropolis moves that scale one side's precisions by eᵗ and the other's by e⁻ᵗ.

    No weight's prior changes, so t has the log density d·t − p·eᵗ − q·e⁻ᵗ of the hyper-priors
    alone. Gibbs draws would cross that line only by a slow random walk.
    """
    _, _, hyper_rate, rate_of = tying.arrays
    rates = hyper_rate * np.append(precisions, 1.0)[rate_of]
    sides = tying.gauges.numpy(force=True)
    for (up, down), (_, d) in zip(sides, tying.gauge_directions, strict=True):
        p = float(up @ (rates * precisions))
        q = float(down @ (rates * precisions))
        # The curvature at the mode, which is the same from anywhere on the line.
        sd = (d * d + 4 * p * q) ** -0.25
        t = 0.0
        for jump in _GAUGE_REACH * min(sd, 2.0) * rng.standard_normal(_GAUGE_MOVES):
            gain = (
                d * jump - p * math.exp(t) * math.expm1(jump) - q * math.exp(-t) * math.expm1(-jump)
            )
            if gain > -rng.exponential():
                t += jump
        precisions = precisions * np.exp(t * (up - down))
    return precisions


class GibbsHMC(NetworkKernel):
    """Hamiltonian steps on a `Network`'s weights, and Gibbs draws of its precisions. It is exact.

        mcmc = MCMC(GibbsHMC(network), num_samples=300, warmup_steps=300)
        mcmc.run(x, y)

    A trajectory has `num_steps` leaps. The likelihood's parameters get Metropolis moves. Step
    sizes adapt during warm-up only. Without a `seed`, torch's generator gives one.
    """

    def __init__(self, model: Network, num_steps: int = 50, *, seed: Any = None) -> None:
        super().__init__(model, num_steps, seed)

    def setup(self, warmup_steps: int, *data: Any, **named: Any) -> None:
        super().setup(warmup_steps, *data, **named)
        if self.initial_params["weights"].ndim > 1:
            raise ValueError("GibbsHMC runs one chain at a time")
        self._guess = _CurvatureGuess(self.model)
        self._moments = _column_moments(self.model, self.engine.some_rows)
        self._step = _FIRST_STEP
        self._information: np.ndarray | None = None
        self._accepted = 0.0
        self._divergences: list[int] = []

    def _scales(self, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each weight's sd, roughly. The first layer's are in a root of each node's covariance."""
        assert self._information is not None
        from_rows = self._guess(prior, self._information)
        sds = self.model.structure.mask.numpy() / np.sqrt(prior + from_rows)
        if self._moments is None:
            return sds, np.zeros((0, 0, 0))
        nodes, side = self.model.structure.shapes[0]
        first = slice(nodes * side)
        curvature = from_rows[first][::side, None, None] * self._moments
        diagonal = np.einsum("hii->hi", curvature)
        # The factor keeps collinear columns from rounding to a singular matrix.
        diagonal[:] = diagonal * (1 + 1e-6) + prior[first].reshape(nodes, side)
        sds[first] = 1.0
        return sds, np.linalg.inv(np.linalg.cholesky(curvature)).swapaxes(1, 2)

    def _trajectory(self, state: State, outputs: Any) -> tuple[State, Any, float]:
        """The state and its outputs after one Metropolis test, and the fall in energy."""
        old = state.weights[0]
        prior = self._prior_precision(state)[0]
        sds, roots = self._scales(prior)
        step = self._step * self._rng.uniform(*_JITTER) * sds
        push = self._rng.standard_normal(len(old))
        new, left = self.engine.leapfrog(
            np.array([old, push, step, prior]), roots, state.theta[0], self.num_steps
        )
        new_outputs = self.engine.outputs(new[None])
        old_fit = self.engine.log_likelihood(outputs, state.theta)[0]
        new_fit = self.engine.log_likelihood(new_outputs, state.theta)[0]
        fall = new_fit - old_fit + 0.5 * (prior @ (old**2 - new**2) + push @ push - left @ left)
        if not math.isfinite(fall):
            return state, outputs, -math.inf
        if fall > -self._rng.exponential():
            return state._replace(weights=new[None]), new_outputs, fall
        return state, outputs, fall

    def _move_precisions(self, state: State) -> State:
        tying = self.model.tying
        if self.warmed < 1:
            # From afar, the opposite quantile is as far off on the other side.
            drawn = self._draw_precisions(state)[0].precisions[0]
        else:
            drawn = overrelaxed(tying, state.precisions[0], state.weights[0] ** 2, self._rng)
        return state._replace(precisions=along_the_gauges(tying, drawn, self._rng)[None])

    def _advance(self, state: State) -> State:
        with pyro.validation_enabled(False):
            outputs = self.engine.outputs(state.weights)
            if self._information is None:
                self._information = self.engine.information(outputs, state.theta)
            state, outputs, fall = self._trajectory(state, outputs)
            state = self._walk_parameters(state, outputs)
            if self._calls >= min(_HELD_SWEEPS, self._warm_up):
                state = self._move_precisions(state)
            acceptance = math.exp(min(fall, 0.0))
            if self.warmed < 1:
                self._step *= math.exp(self._adapting * (acceptance - _ACCEPTANCE))
                information = self.engine.information(outputs, state.theta)
                self._information += self._adapting * (information - self._information)
                return state
        number = self._calls - self._warm_up
        self._accepted += (acceptance - self._accepted) / (number + 1)
        if fall < -_DIVERGENT:
            self._divergences.append(number)
        return state

    def logging(self) -> OrderedDict[str, str]:
        return OrderedDict(step=f"{self._step:.2e}", accepted=f"{self._accepted:.2f}")

    def diagnostics(self) -> dict[str, Any]:
        return {"divergences": self._divergences, "acceptance rate": self._accepted}
