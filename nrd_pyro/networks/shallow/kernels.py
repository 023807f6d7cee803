"""The network's forward and backward passes and a Hamiltonian trajectory, compiled.

`model.forward` with autograd is their twin. Everything is single precision, with rows first.

A layer is one matrix, with a column for each of its hidden nodes and then one for each output,
filled up to whole lanes. The outputs' columns are added to f, which makes skip weights and both
hidden layers one loop. Their first place is then reused, to hold the constant 1 for the next
layer's biases. `layers` has each matrix's start, rows, columns and nodes; the last is `linear`'s.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from nrd_pyro.core.compiling import compiled, intrinsic
from nrd_pyro.core.lanes import add_multiple, multiply

# The activations of this many rows stay in the nearest cache.
BLOCK = 128
F = np.float32
# Numba would compile a callee again for each literal that it is passed.
ZERO, ONE = np.int64(0), np.int64(1)
_MATRIX, _VECTOR = types.Array(types.float32, 2, "C"), types.Array(types.float64, 1, "C")
LIKELIHOOD = types.void(_MATRIX, _MATRIX, _VECTOR, _MATRIX, _VECTOR)


class Inputs(NamedTuple):
    """The first layer reads `dense`, whose first column is ones, and then the sparse columns.

    A sparse column is its `usual` value, plus the `values` that `starts` lists for each row.
    `linear` holds the columns that reach only the outputs.
    """

    dense: np.ndarray
    usual: np.ndarray
    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    linear: np.ndarray


@intrinsic
def _call(context: Any, address: Any, f: Any, y: Any, theta: Any, gradient: Any, value: Any) -> Any:
    """Call a likelihood's kernel by address, so that one compiled trajectory serves them all."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [context.get_value_type(t) for t in LIKELIHOOD.args])
        builder.call(builder.inttoptr(given[0], kind.as_pointer()), given[1:])

    return types.void(types.int64, *LIKELIHOOD.args), generate


@compiled
def activate(z: np.ndarray, slopes: np.ndarray) -> None:
    """erf(z/√2) in place, to 3e-7, and its slope (Abramowitz and Stegun 7.1.28)."""
    c1, c2, c3 = F(0.0498673470), F(0.0211410061), F(0.0032776263)
    c4, c5, c6 = F(0.0000380036), F(0.0000488906), F(0.0000053830)
    for at in range(len(z)):
        a = min(abs(z[at]), F(5.6))
        base = F(1) + a * (c1 + a * (c2 + a * (c3 + a * (c4 + a * (c5 + a * c6)))))
        rise = F(4) * c4 + a * (F(5) * c5 + a * (F(6) * c6))
        rise = c1 + a * (F(2) * c2 + a * (F(3) * c3 + a * rise))
        inverse = F(1) / base
        power = inverse * inverse
        power *= power
        power *= power
        power *= power
        slopes[at] = F(16) * rise * power * inverse
        z[at] = np.copysign(F(1) - power, z[at])


@compiled
def _forward(
    w: np.ndarray, layers: np.ndarray, x: Inputs, low: int, work: np.ndarray, f: np.ndarray
) -> None:
    """Fill f for the rows from `low`. `work` keeps each layer's values, then its slopes."""
    rows, outputs, last = len(f), f.shape[1], len(layers) - 1
    for k in range(outputs):
        for n in range(rows):
            f[n, k] = 0
    for layer in range(last + (layers[last, 1] > 0)):
        start, depth, width, nodes = layers[layer]
        z = work[2 * layer]
        if 0 < layer < last:
            below = work[2 * layer - 2]
        else:
            table = x.linear if layer else x.dense
            below, depth = table[low:].reshape(-1), table.shape[1]
        multiply(below, depth, ONE, w[start:], z, rows, depth, width)
        if layer == 0 and len(x.usual):
            shift = work[1]
            multiply(x.usual, depth, ONE, w[depth * width :], shift, ONE, len(x.usual), width)
            for n in range(rows):
                add_multiple(z, n * width, F(1), shift, ZERO, width)
                for at in range(x.starts[low + n], x.starts[low + n + 1]):
                    add_multiple(
                        z, n * width, x.values[at], w, (depth + x.columns[at]) * width, width
                    )
        for k in range(outputs):
            for n in range(rows):
                f[n, k] += z[np.uint64(n * width + nodes + k)]
        if layer < last - 1:
            activate(z[: rows * width], work[2 * layer + 1])
            for n in range(rows):
                z[np.uint64(n * width + nodes)] = 1


@compiled
def _backward(
    turned: np.ndarray,
    layers: np.ndarray,
    x: Inputs,
    low: int,
    work: np.ndarray,
    by_output: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Write the rows' gradient, from what `_forward` left. `turned` holds transposed matrices."""
    rows, outputs, last = len(by_output), by_output.shape[1], len(layers) - 1
    for layer in range(last - (layers[last, 1] == 0), -1, -1):
        start, depth, width, nodes = layers[layer]
        by_z = work[2 * layer]
        if layer < last - 1:
            above, slopes = layers[layer + 1], work[2 * layer + 1]
            given = work[2 * layer + 2]
            multiply(
                given, above[2], ONE, turned[above[0] :], by_z, rows, above[3] + outputs, width
            )
            for at in range(rows * width):
                by_z[at] *= slopes[at]
        for k in range(outputs):
            for n in range(rows):
                by_z[np.uint64(n * width + nodes + k)] = by_output[n, k]
        if 0 < layer < last:
            below = work[2 * layer - 2]
        else:
            table = x.linear if layer else x.dense
            below, depth = table[low:].reshape(-1), table.shape[1]
        multiply(below, ONE, depth, by_z, gradient[start:], depth, rows, width)
        if layer == 0 and len(x.usual):
            sparse = gradient[depth * width :]
            multiply(x.usual, ONE, depth, gradient, sparse, len(x.usual), ONE, width)
            for n in range(rows):
                for at in range(x.starts[low + n], x.starts[low + n + 1]):
                    add_multiple(
                        sparse, x.columns[at] * width, x.values[at], by_z, n * width, width
                    )


@compiled
def predict(
    draws: np.ndarray, layers: np.ndarray, x: Inputs, work: np.ndarray, f: np.ndarray
) -> None:
    """Fill f, of draws × rows × outputs."""
    for low in range(0, f.shape[1], BLOCK):
        high = min(low + BLOCK, f.shape[1])
        for draw in range(len(draws)):
            _forward(draws[draw], layers, x, low, work, f[draw, low:high])


@compiled
def log_likelihood(
    likelihood: int,
    f: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    theta: np.ndarray,
    by_output: np.ndarray,
) -> float:
    value, total = np.zeros(len(f)), 0.0
    _call(likelihood, f, y, theta, by_output, value)
    for n in range(len(f)):
        total += weight[n] * value[n]
    return total


@compiled
def leapfrog(
    w: np.ndarray,
    momentum: np.ndarray,
    step: np.ndarray,
    precision: np.ndarray,
    leaps: int,
    layers: np.ndarray,
    x: Inputs,
    likelihood: int,
    y: np.ndarray,
    weight: np.ndarray,
    theta: np.ndarray,
    work: np.ndarray,
    f: np.ndarray,
) -> None:
    """Move the weights and the momentum in place, and leave the last outputs in f."""
    by_output, nothing = np.empty((BLOCK, f.shape[1]), np.float32), np.zeros(0)
    part, force, turned = np.empty_like(w), np.empty_like(w), np.empty_like(w)
    for leap in range(leaps + 1):
        for at in range(len(w)):
            force[at] = -precision[at] * w[at]
        for layer in range(1, len(layers) - 1):
            start, depth, width, _ = layers[layer]
            for i in range(depth):
                for j in range(width):
                    turned[np.uint64(start + j * depth + i)] = w[np.uint64(start + i * width + j)]
        for low in range(0, len(f), BLOCK):
            high = min(low + BLOCK, len(f))
            _forward(w, layers, x, low, work, f[low:high])
            _call(likelihood, f[low:high], y[low:high], theta, by_output[: high - low], nothing)
            for k in range(f.shape[1]):
                for n in range(high - low):
                    by_output[n, k] *= weight[np.uint64(low + n)]
            _backward(turned, layers, x, low, work, by_output[: high - low], part)
            for at in range(len(w)):
                force[at] += part[at]
        kick, drift = F(1 if 0 < leap < leaps else 0.5), F(leap < leaps)
        for at in range(len(w)):
            momentum[at] += kick * step[at] * force[at]
            w[at] += drift * step[at] * momentum[at]
