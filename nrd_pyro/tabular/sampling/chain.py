"""Neal's sampler: a Hamiltonian trajectory for the weights, then Gibbs draws of the precisions."""

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from nrd_pyro.core.precisions import Ties, compiled_sweep
from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.sampling.dynamics import dynamics_for

_ACCEPTANCE = 0.75
# A random factor on the step keeps trajectories from falling into a period.
_JITTER = (0.6, 1.2)
# The mean squares of a hidden node's value and of its slope, roughly.
_VALUE_SQUARE, _SLOPE_SQUARE = 0.5, 0.4
# The best share of one-dimensional random-walk moves to accept.
_WALK_ACCEPTANCE = 0.44
# An error in energy this large marks a trajectory that has left the posterior.
_DIVERGENT = 1000.0


class State(NamedTuple):
    """`theta` joins the likelihood's parameters. `f` and `fit` are outputs and log likelihood."""

    weights: np.ndarray
    precisions: np.ndarray
    theta: np.ndarray
    prior_precision: np.ndarray
    f: Any
    fit: float


class Tuning(NamedTuple):
    """What warm-up learns. After it this is fixed, so that sweeps leave the posterior as it is."""

    step: float
    information: np.ndarray
    walks: np.ndarray


class Record(NamedTuple):
    acceptance: float
    diverging: bool
    walked: np.ndarray


class Sampler:
    """Pure steps for one network on some rows. Chains in threads can share one."""

    def __init__(self, model: Network, x: Tensor, y: Tensor, weight: Tensor) -> None:
        structure, tying = model.structure, model.tying
        self.dynamics, self.ties = dynamics_for(model, x, y, weight), Ties.of(tying)
        self.shape = tying.shape.cpu().numpy()
        self.parameters = model.likelihood.parameters(structure.outputs)
        priors = [p.prior for p in self.parameters.values() for _ in range(p.size)]
        self.theta_shape, self.theta_rate = np.array(priors).reshape(-1, 2).T
        self.count = float(weight.sum())
        # Units are numbered: outputs and noise as the columns of f, hidden and deep nodes, others.
        counts = {"output": structure.outputs, "noise": structure.outputs, "deep": structure.deep}
        units = [(kind, id) for kind, count in counts.items() for id in range(count)]
        number = {
            u: at for at, u in enumerate([*units, *(("hidden", h) for h in structure.hidden)])
        }
        squares = (weight @ (x * x) / self.count).tolist()
        starts = np.cumsum([0, *structure.widths]).tolist()

        def square(kind: str, id: int, column: int) -> float:
            if kind in ("input", "spread"):
                return float(squares[starts[id] + column])
            return _VALUE_SQUARE if kind in ("hidden", "deep") else 1.0

        self.units = len(number) + 1
        self.sources = np.array([number.get(w.source, len(number)) for w in structure.weights])
        self.targets = np.array([number[w.target] for w in structure.weights])
        self.squares = np.array([square(*w.source, w.column) for w in structure.weights])
        self.live = structure.mask.numpy()
        self.depth = 2 if structure.deep else 1

    def start(self, weights: np.ndarray, precisions: np.ndarray, theta: np.ndarray) -> State:
        prior = np.append(precisions, 1.0)[self.ties.factors].prod(1)
        still = np.zeros(len(weights))
        weights, _, f = self.dynamics.leapfrog(weights * self.live, still, still, prior, theta, 0)
        return State(weights, precisions, theta, prior, f, self.dynamics.log_likelihood(f, theta))

    def first_tuning(self, state: State) -> Tuning:
        walks = np.full(len(state.theta), min(1.0, 3 / math.sqrt(self.count)))
        return Tuning(0.1, self.dynamics.information(state.f, state.theta), walks)

    def _scales(self, prior: np.ndarray, information: np.ndarray) -> np.ndarray:
        """1/√(each weight's guessed curvature). It reads no weights, so moves are valid."""
        at_outputs = np.zeros(self.units)
        at_outputs[: len(information)] = information
        reach = at_outputs
        for _ in range(self.depth):
            passed = np.bincount(self.sources, reach[self.targets] / prior, self.units)
            reach = at_outputs + _SLOPE_SQUARE * passed
        return self.live / np.sqrt(prior + reach[self.targets] * self.squares)

    def _trajectory(
        self, state: State, tuning: Tuning, leaps: int, rng: np.random.Generator
    ) -> tuple[State, float]:
        """With the fall in energy."""
        old, prior, theta = state.weights, state.prior_precision, state.theta
        step = tuning.step * rng.uniform(*_JITTER) * self._scales(prior, tuning.information)
        push = rng.standard_normal(len(old))
        new, left, f = self.dynamics.leapfrog(old, push, step, prior, theta, leaps)
        fit = self.dynamics.log_likelihood(f, theta)
        fall = fit - state.fit + 0.5 * (prior @ (old * old - new * new) + push @ push - left @ left)
        fall = fall if math.isfinite(fall) else -math.inf
        accepted = fall > -rng.exponential()
        return state._replace(weights=new, f=f, fit=fit) if accepted else state, fall

    def _walk(
        self, state: State, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[State, np.ndarray]:
        """A Metropolis move on the logarithm of each of the likelihood's parameters."""
        walked = np.zeros(len(state.theta))
        for at, move in enumerate(tuning.walks * rng.standard_normal(len(walked))):
            theta = state.theta.copy()
            theta[at] *= math.exp(move)
            fit = self.dynamics.log_likelihood(state.f, theta)
            prior = self.theta_shape[at] * move - self.theta_rate[at] * (theta - state.theta)[at]
            if fit - state.fit + prior > -rng.exponential():
                state, walked[at] = state._replace(theta=theta, fit=fit), 1
        return state, walked

    def sweep(
        self, state: State, tuning: Tuning, leaps: int, rng: np.random.Generator, hold: bool = False
    ) -> tuple[State, Record]:
        """With `hold`, the precisions stay as they are."""
        with np.errstate(all="ignore"):
            state, fall = self._trajectory(state, tuning, leaps, rng)
        state, walked = self._walk(state, tuning, rng)
        if not hold:
            draws = rng.standard_gamma(self.shape)
            new, prior = compiled_sweep(*self.ties, state.precisions, state.weights**2, draws)
            state = state._replace(precisions=new, prior_precision=prior)
        return state, Record(math.exp(min(fall, 0.0)), fall < -_DIVERGENT, walked)

    def tuned(self, tuning: Tuning, state: State, record: Record, done: float) -> Tuning:
        """Robbins-Monro steps, which shrink as the share of warm-up that is `done` grows."""
        gain = 0.5 * (1 - done) ** 2 + 0.03
        seen = self.dynamics.information(state.f, state.theta)
        return Tuning(
            tuning.step * math.exp(gain * (record.acceptance - _ACCEPTANCE)),
            tuning.information + gain * (seen - tuning.information),
            np.minimum(tuning.walks * np.exp(gain * (record.walked - _WALK_ACCEPTANCE)), 3.0),
        )
