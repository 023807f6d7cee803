"""The network's forward and backward passes and a Hamiltonian trajectory, compiled.

`model.forward` with autograd is their twin. Everything is single precision, and the rows come in
blocks whose activations stay in the nearest cache: arrays are blocks × units × rows.

A layer is one matrix, with a column for each of its hidden nodes and then one for each output.
The outputs' columns are added to f, which makes skip weights and both hidden layers one loop.
Their first place is then reused, to hold the constant 1 for the next layer's biases. `layers` has
each matrix's start, rows, columns and nodes; the last is `linear`'s.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from nrd_pyro.core.compiling import compiled, intrinsic
from nrd_pyro.core.lanes import LANES, combine, correlate, drained

F, U = np.float32, np.uint64
# Numba would compile a callee again for each literal that it is passed.
ONE = np.int64(1)
# Likelihoods index rows first, so they see the transposes.
_MATRIX, _VECTOR = types.Array(types.float32, 2, "F"), types.Array(types.float64, 1, "C")
LIKELIHOOD = types.void(_MATRIX, _MATRIX, _VECTOR, _MATRIX, _VECTOR)


class Inputs(NamedTuple):
    """The first layer reads `dense`, whose first column is ones, and then the sparse columns.

    A sparse column is its `usual` value, plus the `values` that `starts` lists for each block, at
    `places` of row and column. `linear` holds the columns that reach only the outputs.
    """

    dense: np.ndarray
    usual: np.ndarray
    starts: np.ndarray
    places: np.ndarray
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
    w: np.ndarray, layers: np.ndarray, x: Inputs, block: int, work: np.ndarray, f: np.ndarray
) -> None:
    """Fill the block's f. `work` keeps each layer's values, then its slopes."""
    rows, last, out = x.dense.shape[2], len(layers) - 1, f.reshape(-1)
    for at in range(len(out)):
        out[at] = 0
    for layer in range(last + (layers[last, 1] > 0)):
        start, depth, width, nodes = layers[layer]
        z = work[2 * layer]
        if 0 < layer < last:
            below = work[2 * layer - 2]
        else:
            table = x.linear if layer else x.dense
            below, depth = table[block].reshape(-1), table.shape[1]
        combine(w[start:], ONE, width, below, z, width, depth, rows)
        for at in range(x.starts[block], x.starts[block + (layer == 0)]):
            n, first, value = x.places[at, 0], (depth + x.places[at, 1]) * width, x.values[at]
            for i in range(width):
                z[U(i * rows + n)] += value * w[U(first + i)]
        for at in range(len(out)):
            out[at] += z[U(nodes * rows + at)]
        if layer < last - 1:
            activate(z[: nodes * rows], work[2 * layer + 1])
            for n in range(rows):
                z[U(nodes * rows + n)] = 1


@compiled
def _backward(
    w: np.ndarray,
    layers: np.ndarray,
    x: Inputs,
    block: int,
    work: np.ndarray,
    by_output: np.ndarray,
    sums: np.ndarray,
    force: np.ndarray,
) -> None:
    """From what `_forward` left, add the gradient to `sums`, or for sparse values to `force`."""
    rows, last = x.dense.shape[2], len(layers) - 1
    for layer in range(last - (layers[last, 1] == 0), -1, -1):
        start, depth, width, nodes = layers[layer]
        by_z = work[2 * layer]
        if layer < last - 1:
            first, above, slopes = layers[layer + 1, 0], layers[layer + 1, 2], work[2 * layer + 1]
            combine(w[first:], above, ONE, work[2 * layer + 2], by_z, nodes, above, rows)
            for at in range(nodes * rows):
                by_z[at] *= slopes[at]
        for at in range(len(by_output)):
            by_z[U(nodes * rows + at)] = by_output[at]
        if 0 < layer < last:
            below = work[2 * layer - 2]
        else:
            table = x.linear if layer else x.dense
            below, depth = table[block].reshape(-1), table.shape[1]
        correlate(below, by_z, sums[start * LANES :], depth, width, rows)
        for at in range(x.starts[block], x.starts[block + (layer == 0)]):
            n, first, value = x.places[at, 0], (depth + x.places[at, 1]) * width, x.values[at]
            for i in range(width):
                force[U(first + i)] += value * by_z[U(i * rows + n)]


@compiled
def predict(
    draws: np.ndarray, layers: np.ndarray, x: Inputs, work: np.ndarray, f: np.ndarray
) -> None:
    """Fill f, of draws × blocks × outputs × rows. No column may be sparse."""
    for block in range(f.shape[1]):
        for draw in range(len(draws)):
            _forward(draws[draw], layers, x, block, work, f[draw, block])


@compiled
def log_likelihood(
    likelihood: int,
    f: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    theta: np.ndarray,
    by_output: np.ndarray,
) -> float:
    total = 0.0
    for block in range(len(f)):
        value = np.zeros(f.shape[2])
        _call(likelihood, f[block].T, y[block].T, theta, by_output[block].T, value)
        for n in range(len(value)):
            total += weight[block, 0, n] * value[n]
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
    sums: np.ndarray,
    f: np.ndarray,
) -> None:
    """Move the weights and the momentum in place, and leave the last outputs in f."""
    by_output, nothing = np.empty(f.shape[1:], np.float32), np.zeros(0)
    force, shifted, width = np.empty_like(w), np.empty_like(w), layers[0, 2]
    sparse = x.dense.shape[1] * width
    for leap in range(leaps + 1):
        for at in range(len(w)):
            force[at], shifted[at] = 0, w[at]
        # The sparse columns' usual values act as a part of the first layer's biases.
        for column in range(len(x.usual)):
            for i in range(width):
                shifted[i] += x.usual[column] * w[U(sparse + column * width + i)]
        for block in range(len(f)):
            _forward(shifted, layers, x, block, work, f[block])
            _call(likelihood, f[block].T, y[block].T, theta, by_output.T, nothing)
            for k in range(f.shape[1]):
                for n in range(f.shape[2]):
                    by_output[k, n] *= weight[block, 0, n]
            _backward(shifted, layers, x, block, work, by_output.reshape(-1), sums, force)
        for low, high in ((0, sparse), (layers[1, 0], len(w))):
            for at in range(low, high):
                force[U(at)] = drained(sums, at)
        for column in range(len(x.usual)):
            for i in range(width):
                force[U(sparse + column * width + i)] += x.usual[column] * force[i]
        kick, drift = F(1 if 0 < leap < leaps else 0.5), F(leap < leaps)
        for at in range(len(w)):
            momentum[at] += kick * step[at] * (force[at] - precision[at] * w[at])
            w[at] += drift * step[at] * momentum[at]
