"""The network's forward and backward passes, and the samplers' inner loops, compiled.

They follow a `Plan`, and tests hold them to the Pyro model's trace. Everything is in single
precision. Rows come in blocks whose values stay in a near cache: arrays are blocks × units × rows.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from nrd_pyro.core.compiling import compiled, compiled_inner, inlined, intrinsic
from nrd_pyro.core.lanes import LANES, combine, correlate, drained
from nrd_pyro.wide.sampling.plan import COMPUTED, GIVEN, SPARSE, Plan

F = np.float32
# An unsigned index spares Numba its test for a negative one, which would keep a loop from vectors.
U = np.uint64
# Numba would compile a callee again for each literal that it is passed.
ONE = np.int64(1)
# Likelihoods index rows first, so they see the transposes.
_MATRIX = types.Array(types.float32, 2, "F")
_VECTOR = types.Array(types.float64, 1, "C")
LIKELIHOOD = types.void(_MATRIX, _MATRIX, _VECTOR, _MATRIX, _VECTOR)


class Table(NamedTuple):
    """All the rows. A sparse column is its `usual` value, plus `values` at a few rows.

    Row n's `columns` and `values` run from `starts[n]` to `starts[n + 1]`.
    """

    dense: np.ndarray
    usual: np.ndarray
    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    y: np.ndarray
    weight: np.ndarray


class Blocks(NamedTuple):
    """Some of a table's `rows`, laid out for the passes. A row of -1 only fills a block."""

    rows: np.ndarray
    given: np.ndarray
    y: np.ndarray
    weight: np.ndarray


class Work(NamedTuple):
    """For one block: the computed units' values, slopes and gradients; and `correlate`'s sums."""

    values: np.ndarray
    slopes: np.ndarray
    gradients: np.ndarray
    sums: np.ndarray


@intrinsic
def _call(context: Any, address: Any, f: Any, y: Any, theta: Any, gradient: Any, value: Any) -> Any:
    """Call a likelihood's kernel by address, so that one compiled pass serves them all."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [context.get_value_type(t) for t in LIKELIHOOD.args])
        builder.call(builder.inttoptr(given[0], kind.as_pointer()), given[1:])

    return types.void(types.int64, *LIKELIHOOD.args), generate


@inlined
def _erf(z: float) -> Any:
    """erf(z/√2) to 3e-7, and its slope (Abramowitz and Stegun 7.1.28)."""
    c1, c2, c3 = F(0.0498673470), F(0.0211410061), F(0.0032776263)
    c4, c5, c6 = F(0.0000380036), F(0.0000488906), F(0.0000053830)
    a: Any = min(abs(z), F(5.6))
    base = F(1) + a * (c1 + a * (c2 + a * (c3 + a * (c4 + a * (c5 + a * c6)))))
    rise = F(4) * c4 + a * (F(5) * c5 + a * (F(6) * c6))
    rise = c1 + a * (F(2) * c2 + a * (F(3) * c3 + a * rise))
    inverse = F(1) / base
    power = inverse * inverse
    power *= power
    power *= power
    power *= power
    return np.copysign(F(1) - power, z), F(16) * rise * power * inverse


@compiled_inner
def _activate(z: np.ndarray, slopes: np.ndarray, first: int, rectified: int, end: int) -> None:
    for at in range(U(first), U(rectified)):
        z[at], slopes[at] = _erf(z[at])
    for at in range(U(rectified), U(end)):
        value, slope = _erf(z[at])
        slopes[at] = F(0.5**0.5) * (F(1) + value + z[at] * slope)
        z[at] *= F(0.5**0.5) * (F(1) + value)


@compiled_inner
def load(plan: Plan, table: Table, blocks: Blocks) -> None:
    """Fill the blocks from the table's rows that they name."""
    columns = table.dense.shape[1]
    for block in range(len(blocks.rows)):
        given = blocks.given[block]
        for n in range(given.shape[1]):
            row = blocks.rows[block, n]
            blocks.weight[block, n] = table.weight[row] if row >= 0 else 0
            given[0, n] = 1
            cells = table.dense[row]
            for column in range(columns):
                given[U(1 + column), n] = cells[column]
            for column in range(table.y.shape[1]):
                blocks.y[block, column, n] = table.y[row, column]
        for step in range(len(plan.sigmoid_sources)):
            source = given[plan.sigmoid_sources[step]]
            values = given[1 + columns + step]
            centre = plan.sigmoid_centres[step]
            slope = plan.sigmoid_slopes[step]
            for n in range(len(values)):
                values[n] = _erf((source[n] - centre) * slope)[0]


@compiled_inner
def _sparse_forward(
    w: np.ndarray, table: Table, rows: np.ndarray, z: np.ndarray, count: int, left: int, depth: int
) -> None:
    for i in range(count):
        usual = F(0)
        for k in range(depth):
            usual += w[U(i * depth + k)] * table.usual[U(left + k)]
        for n in range(len(rows)):
            z[U(i * len(rows) + n)] += usual
    for n in range(len(rows)):
        for at in range(table.starts[max(0, rows[n])], table.starts[rows[n] + 1]):
            k = table.columns[at] - left
            for i in range(count if 0 <= k < depth else 0):
                z[U(i * len(rows) + n)] += table.values[at] * w[U(i * depth + k)]


@compiled_inner
def _sparse_backward(
    force: np.ndarray,
    table: Table,
    rows: np.ndarray,
    by_z: np.ndarray,
    count: int,
    left: int,
    depth: int,
) -> None:
    for i in range(count):
        total = F(0)
        for n in range(len(rows)):
            total += by_z[U(i * len(rows) + n)]
        for k in range(depth):
            force[U(i * depth + k)] += total * table.usual[U(left + k)]
    for n in range(len(rows)):
        for at in range(table.starts[max(0, rows[n])], table.starts[rows[n] + 1]):
            k = table.columns[at] - left
            for i in range(count if 0 <= k < depth else 0):
                force[U(i * depth + k)] += table.values[at] * by_z[U(i * len(rows) + n)]


@compiled_inner
def forward(
    w: np.ndarray, plan: Plan, table: Table, blocks: Blocks, block: int, work: Work
) -> None:
    """Leave one block's computed units, and their slopes, in `work`."""
    rows = blocks.rows.shape[1]
    given = blocks.given[block].reshape(-1)
    values = work.values.reshape(-1)
    for at in range(len(values)):
        values[at] = 0
    for layer in range(len(plan.layers)):
        first_product, end_product, first, rectified, end = plan.layers[layer]
        for product in range(first_product, end_product):
            start, top, count, kind, left, depth = plan.products[product]
            z = values[top * rows :]
            if kind == SPARSE:
                _sparse_forward(w[start:], table, blocks.rows[block], z, count, left, depth)
            else:
                below = (given if kind == GIVEN else values)[left * rows :]
                combine(w[start:], depth, ONE, below, z, count, depth, rows)
        if 0 < layer < len(plan.layers) - 1:
            _activate(values, work.slopes, first * rows, rectified * rows, end * rows)


@compiled_inner
def _backward(
    w: np.ndarray,
    plan: Plan,
    table: Table,
    blocks: Blocks,
    block: int,
    work: Work,
    force: np.ndarray,
) -> None:
    """From the outputs' gradients, add the weights' to `work.sums`, or if sparse to `force`."""
    rows = blocks.rows.shape[1]
    given = blocks.given[block].reshape(-1)
    values = work.values.reshape(-1)
    gradients = work.gradients.reshape(-1)
    for at in range(U(plan.first_output * rows)):
        gradients[at] = 0
    for layer in range(len(plan.layers) - 1, -1, -1):
        first_product, end_product, first, _, end = plan.layers[layer]
        if 0 < layer < len(plan.layers) - 1:
            for at in range(U(first * rows), U(end * rows)):
                gradients[at] *= work.slopes[at]
        for product in range(first_product, end_product):
            start, top, count, kind, left, depth = plan.products[product]
            by_z = gradients[top * rows :]
            if kind == SPARSE:
                _sparse_backward(force[start:], table, blocks.rows[block], by_z, count, left, depth)
                continue
            below = (given if kind == GIVEN else values)[left * rows :]
            correlate(by_z, below, work.sums[start * LANES :], count, depth, rows)
            if kind == COMPUTED:
                combine(w[start:], ONE, depth, by_z, gradients[left * rows :], depth, count, rows)


@compiled_inner
def predict(
    draws: np.ndarray, plan: Plan, table: Table, blocks: Blocks, work: Work, f: np.ndarray
) -> None:
    """Fill f, of draws × blocks × outputs × rows."""
    first = plan.first_output
    for block in range(f.shape[1]):
        for draw in range(len(draws)):
            forward(draws[draw], plan, table, blocks, block, work)
            for k in range(f.shape[2]):
                for n in range(f.shape[3]):
                    f[draw, block, k, n] = work.values[U(first + k), n]


@compiled
def log_likelihood(
    likelihood: int, f: np.ndarray, blocks: Blocks, theta: np.ndarray, by_output: np.ndarray
) -> float:
    """The weighted sum over rows. Each row's gradient by f is left in `by_output`."""
    total = 0.0
    for block in range(len(f)):
        value = np.zeros(f.shape[2])
        _call(likelihood, f[block].T, blocks.y[block].T, theta, by_output[block].T, value)
        for n in range(len(value)):
            if blocks.weight[block, n]:
                total += blocks.weight[block, n] * value[n]
    return total


@compiled_inner
def _negate(values: np.ndarray, where: np.ndarray) -> None:
    for at in range(len(where)):
        values[at] = -values[at] if where[at] else values[at]


@compiled
def gradient(
    w: np.ndarray,
    plan: Plan,
    table: Table,
    blocks: Blocks,
    likelihood: int,
    theta: np.ndarray,
    work: Work,
    force: np.ndarray,
) -> None:
    """Fill `force` with the gradient of the blocks' weighted log likelihood by the weights."""
    f = work.values[plan.first_output :]
    by_output = work.gradients[plan.first_output :]
    no_values = np.zeros(0)
    is_turned = np.empty(len(plan.signs), np.bool_)
    for at in range(len(is_turned)):
        is_turned[at] = plan.signs[at] * w[at] < 0
    _negate(w, is_turned)
    for at in range(len(force)):
        force[at] = 0
    for block in range(len(blocks.rows)):
        forward(w, plan, table, blocks, block, work)
        _call(likelihood, f.T, blocks.y[block].T, theta, by_output.T, no_values)
        for k in range(len(f)):
            for n in range(f.shape[1]):
                by_output[k, n] *= blocks.weight[block, n]
        _backward(w, plan, table, blocks, block, work, force)
    for product in range(len(plan.products)):
        start, _, count, kind, _, depth = plan.products[product]
        for at in range(start, start if kind == SPARSE else start + count * depth):
            force[U(at)] = drained(work.sums, at)
    _negate(w, is_turned)
    _negate(force, is_turned)


@compiled_inner
def _turn(values: np.ndarray, places: np.ndarray, matrices: np.ndarray, room: np.ndarray) -> None:
    """In place: each node's values, at its `places`, times its matrix."""
    side = matrices.shape[1]
    for node in range(len(matrices)):
        for j in range(side):
            room[j] = 0
        for i in range(side):
            value = values[U(places[node, i])]
            for j in range(side):
                room[j] += value * matrices[node, i, j]
        for j in range(side):
            values[U(places[node, j])] = room[j]


@compiled
def leapfrog(
    moving: np.ndarray,
    places: np.ndarray,
    roots: np.ndarray,
    leaps: int,
    plan: Plan,
    table: Table,
    blocks: Blocks,
    likelihood: int,
    theta: np.ndarray,
    work: Work,
) -> None:
    """A Hamiltonian trajectory, in place. `moving` is weights, momenta, steps and precisions.

    A leap moves the weights by step·Rp for momenta p. R is the identity but at each node's
    `places`. `roots` has those blocks of R, and then their transposes.
    """
    w, momentum, step, precision = moving[0], moving[1], moving[2], moving[3]
    force = np.empty_like(w)
    move = np.empty_like(w)
    room = np.empty_like(w)
    for leap in range(leaps + 1):
        gradient(w, plan, table, blocks, likelihood, theta, work, force)
        kick = F(1 if 0 < leap < leaps else 0.5)
        drift = F(leap < leaps)
        for at in range(len(w)):
            force[at] = step[at] * (force[at] - precision[at] * w[at])
        _turn(force, places, roots[0], room)
        for at in range(len(w)):
            momentum[at] += kick * force[at]
            move[at] = momentum[at]
        _turn(move, places, roots[1], room)
        for at in range(len(w)):
            w[at] += drift * step[at] * move[at]
