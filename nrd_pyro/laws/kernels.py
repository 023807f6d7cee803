"""A law's least squares, compiled. `model.py` has the same function in torch, and a test ties them.

A law is laid out as one row for each of its numbers, in the order of the tree's walk. `units` has a
row for each input and then for each node, and `logs` has the logarithms of their sizes.
"""

import math
from typing import NamedTuple

import numpy as np

from nrd_pyro.core.compiling import compiled_with_nan
from nrd_pyro.laws.tree import KINDS, Node, nodes_of

_SUM, _EXP, _LOG, _SIN, _COS = range(len(KINDS))
# The columns of a layout. A constant has no unit, and moves along a line or, if curved, a log
# scale.
NODE, UNIT, KIND, MOVES = range(4)
NO_UNIT = -1
FIXED, STRAIGHT, CURVED = range(3)
# It keeps a unit that is zero from ending its slope.
TINY = 1e-30
MOST_POWER = 8.0
_FIRST_DAMPING = 1e-3
_ATTEMPTS = 6
# Sweeps end once one gains fewer nats than this.
_SETTLED = 0.02


class Program(NamedTuple):
    layout: np.ndarray
    numbers: np.ndarray


class Targets(NamedTuple):
    """The residuals are weight·(z − link(f)). The link is asinh(f/knee), or f if `knee` is 0."""

    z: np.ndarray
    weight: np.ndarray
    knee: float


def program_of(tree: Node, inputs: int) -> Program:
    layout = []
    numbers = []
    waiting: list[int] = []
    for number, each in enumerate(nodes_of(tree)):
        kind = KINDS.index(each.kind)
        count = sum(isinstance(f.base, Node) for term in each.terms for f in term.factors)
        inner = iter(waiting[len(waiting) - count :])
        waiting[len(waiting) - count :] = [inputs + number]
        for term in each.terms:
            moves = (CURVED if term.is_curved else STRAIGHT) if term.free else FIXED
            layout.append((number, NO_UNIT, kind, moves))
            numbers.append(term.constant)
            for base, power, free in term.factors:
                unit = next(inner) if isinstance(base, Node) else base
                layout.append((number, unit, kind, STRAIGHT if free else FIXED))
                numbers.append(power)
    return Program(np.array(layout, np.int64), np.array(numbers, float))


@compiled_with_nan
def _multiply(
    values: np.ndarray, unit: np.ndarray, log: np.ndarray, power: float, free: bool
) -> None:
    if free or power != round(power):
        for n in range(len(values)):
            values[n] *= math.exp(power * log[n]) if unit[n] > 0 else math.nan
        return
    for _ in range(int(abs(power))):
        if power > 0:
            for n in range(len(values)):
                values[n] *= unit[n]
        else:
            for n in range(len(values)):
                values[n] /= unit[n]


@compiled_with_nan
def _activate(kind: int, values: np.ndarray, slopes: np.ndarray) -> None:
    for n in range(len(values)):
        z = values[n]
        slopes[n] = 1.0
        if kind == _EXP:
            values[n] = slopes[n] = math.exp(max(z, -600.0))
        elif kind == _LOG:
            values[n] = math.log(z)
            slopes[n] = 1 / z
        elif kind == _SIN:
            values[n] = math.sin(z)
            slopes[n] = math.cos(z)
        elif kind == _COS:
            values[n] = math.cos(z)
            slopes[n] = -math.sin(z)
        if values[n] == 0:
            values[n] = TINY


@compiled_with_nan
def _forward(
    layout: np.ndarray,
    numbers: np.ndarray,
    units: np.ndarray,
    logs: np.ndarray,
    products: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Fill each node's unit and slope, and at each constant's row its term's product of powers."""
    inputs = len(units) - len(slopes)
    rows = units.shape[1]
    units[inputs:].fill(0.0)
    term = 0
    for at in range(len(layout)):
        node = layout[at, NODE]
        unit = layout[at, UNIT]
        if unit == NO_UNIT:
            term = at
            products[at].fill(1.0)
        else:
            is_free = layout[at, MOVES] != FIXED
            if unit >= inputs and (is_free or numbers[at] != round(numbers[at])):
                for n in range(rows):
                    logs[unit, n] = math.log(abs(units[unit, n]))
            _multiply(products[term], units[unit], logs[unit], numbers[at], is_free)
        is_last = at + 1 == len(layout)
        if is_last or layout[at + 1, UNIT] == NO_UNIT:
            for n in range(rows):
                units[inputs + node, n] += numbers[term] * products[term, n]
        if is_last or layout[at + 1, NODE] != node:
            _activate(layout[at, KIND], units[inputs + node], slopes[node])


@compiled_with_nan
def _misfit(f: np.ndarray, targets: Targets, residuals: np.ndarray) -> float:
    total = 0.0
    for n in range(len(f)):
        linked = math.asinh(f[n] / targets.knee) if targets.knee else f[n]
        residuals[n] = targets.weight[n] * (targets.z[n] - linked)
        total += residuals[n] ** 2
    return total


@compiled_with_nan
def _backward(
    layout: np.ndarray,
    numbers: np.ndarray,
    units: np.ndarray,
    logs: np.ndarray,
    products: np.ndarray,
    slopes: np.ndarray,
    targets: Targets,
    jacobian: np.ndarray,
) -> None:
    """Fill the prediction's slope along each number, and turn `slopes` into that along each sum.

    A node has one reader, which comes later, so one pass from the end serves.
    """
    inputs = len(units) - len(slopes)
    rows = units.shape[1]
    for n in range(rows):
        knee = targets.knee
        slopes[-1, n] *= targets.weight[n] / (math.hypot(knee, units[-1, n]) if knee else 1.0)
    end = len(layout)
    for term in range(len(layout) - 1, -1, -1):
        if layout[term, UNIT] != NO_UNIT:
            continue
        node = layout[term, NODE]
        for n in range(rows):
            jacobian[term, n] = slopes[node, n] * products[term, n]
        for at in range(term + 1, end):
            unit = layout[at, UNIT]
            if layout[at, MOVES] != FIXED:
                for n in range(rows):
                    jacobian[at, n] = numbers[term] * jacobian[term, n] * logs[unit, n]
            if unit >= inputs:
                factor = numbers[term] * numbers[at]
                for n in range(rows):
                    slopes[unit - inputs, n] *= factor * jacobian[term, n] / units[unit, n]
        end = term


@compiled_with_nan
def _damped_step(curvature: np.ndarray, gradient: np.ndarray, damping: float) -> np.ndarray:
    """Marquardt's step, by Gaussian elimination, which compiles far sooner than LAPACK's."""
    size = len(gradient)
    matrix = curvature.copy()
    step = gradient.copy()
    for i in range(size):
        matrix[i, i] += damping * matrix[i, i] + 1e-200
    for i in range(size):
        for j in range(i + 1, size):
            share = matrix[j, i] / matrix[i, i]
            step[j] -= share * step[i]
            for k in range(i, size):
                matrix[j, k] -= share * matrix[i, k]
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            step[i] -= matrix[i, k] * step[k]
        step[i] /= matrix[i, i]
    return step


@compiled_with_nan
def least_squares(
    layout: np.ndarray,
    numbers: np.ndarray,
    free: np.ndarray,
    units: np.ndarray,
    logs: np.ndarray,
    targets: Targets,
    sweeps: int,
    residuals: np.ndarray,
    jacobian: np.ndarray,
    slopes: np.ndarray,
) -> float:
    """Levenberg-Marquardt sweeps on the `free` places of `numbers`. It returns the sum of squares.

    With no sweep, it leaves the `residuals`, the `jacobian` and the `slopes` at these numbers.
    """
    products = np.empty(jacobian.shape)
    curvature = np.empty((len(free), len(free)))
    gradient = np.empty(len(free))
    _forward(layout, numbers, units, logs, products, slopes)
    squares = _misfit(units[-1], targets, residuals)
    damping = _FIRST_DAMPING
    for sweep in range(max(1, sweeps)):
        if not squares < 1e250:
            return math.inf
        _backward(layout, numbers, units, logs, products, slopes, targets, jacobian)
        if sweep == sweeps:
            break
        for i in range(len(free)):
            for j in range(i + 1):
                total = 0.0
                for n in range(len(residuals)):
                    total += jacobian[free[i], n] * jacobian[free[j], n]
                curvature[i, j] = curvature[j, i] = total
            total = 0.0
            for n in range(len(residuals)):
                total += jacobian[free[i], n] * residuals[n]
            gradient[i] = total

        before = squares
        for _ in range(_ATTEMPTS):
            step = _damped_step(curvature, gradient, damping)
            trial = numbers.copy()
            for i in range(len(free)):
                at = free[i]
                is_curved = layout[at, MOVES] == CURVED
                if is_curved and (sweep or step[i] / trial[at] > -1):
                    trial[at] *= math.exp(min(step[i] / trial[at], 20.0))
                else:
                    trial[at] += step[i]
                if layout[at, UNIT] != NO_UNIT:
                    trial[at] = min(max(trial[at], -MOST_POWER), MOST_POWER)
            _forward(layout, trial, units, logs, products, slopes)
            trial_squares = _misfit(units[-1], targets, residuals)
            if trial_squares < squares:
                squares = trial_squares
                for at in free:
                    numbers[at] = trial[at]
                break
            damping *= 10
        damping = max(damping / 8, 1e-12)
        if not len(residuals) / 2 * math.log(before / squares) > _SETTLED:
            break
    return squares
