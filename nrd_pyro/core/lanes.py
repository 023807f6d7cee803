"""Two matrix products, `combine` and `correlate`, for sizes at which BLAS mostly packs.

Arrays are flat and in single precision. A unit's values for a block of rows lie side by side, so
that the rows fill the processor's vectors whatever the network's size. Each product works on
tiles whose sums stay in registers, which needs LLVM's vector types: Numba has none of its own.
`python -m benchmarks.speed --parts products` measures the margin over BLAS. No bounds are checked.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nrd_pyro.core.compiling import (
    CAN_COMPILE,
    compiled_inner,
    inlined,
    intrinsic,
    target_features,
)

LANES = 16 if "+avx512f" in target_features() else 8
# A block's rows are a multiple of this on every processor.
STRIDE = 64
# Sums in a tile: half of the vector registers, which is enough to hide a multiply-add's latency.
_SUMS = LANES
_ROWS_IN_TILE = LANES * _SUMS // 4


def _pointers(context: Any, builder: Any, kinds: Any, arrays: Any) -> list[Any]:
    pairs = zip(kinds, arrays, strict=False)
    return [context.make_array(kind)(context, builder, array).data for kind, array in pairs]


def _vector_at(builder: Any, data: Any, unit: Any, length: Any, offset: Any, vector: Any) -> Any:
    """A pointer to the vector that starts at data[unit·length + offset]."""
    place = builder.add(builder.mul(unit, length), offset)
    return builder.bitcast(builder.gep(data, [place]), vector.as_pointer())


def _span(builder: Any, first: Any, size: int, end: Any) -> list[Any]:
    """Places from `first`. Those past the end repeat the last, which only repeats its work."""
    last = builder.sub(end, end.type(1))
    places = [builder.add(first, first.type(offset)) for offset in range(size)]
    return [builder.select(builder.icmp_signed("<", at, last), at, last) for at in places]


def _in_registers(builder: Any, cells: list[Any]) -> list[Any]:
    return [cgutils.alloca_once_value(builder, builder.load(cell, align=4)) for cell in cells]


def _write_back(builder: Any, totals: list[Any], cells: list[Any]) -> None:
    for total, cell in zip(totals, cells, strict=True):
        builder.store(builder.load(total), cell, align=4)


def _accumulate(builder: Any, total: Any, a: Any, b: Any) -> None:
    product = builder.fmul(a, b, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def _combining_tile(height: int) -> Any:
    """`combine` for `height` units and `_ROWS_IN_TILE` rows."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        w, a, out = _pointers(context, builder, signature.args[:3], arguments)
        down, along, count, depth, rows, top, left = cgutils.unpack_tuple(builder, arguments[3])
        vector = ir.VectorType(ir.FloatType(), _ROWS_IN_TILE)
        all_first = ir.VectorType(ir.IntType(32), _ROWS_IN_TILE)(None)
        units = _span(builder, top, height, count)
        starts = [builder.gep(w, [builder.mul(unit, down)]) for unit in units]
        cells = [_vector_at(builder, out, unit, rows, left, vector) for unit in units]
        totals = _in_registers(builder, cells)
        with cgutils.for_range(builder, depth) as loop:
            values = builder.load(_vector_at(builder, a, loop.index, rows, left, vector), align=4)
            for start, total in zip(starts, totals, strict=True):
                weight = builder.load(builder.gep(start, [builder.mul(loop.index, along)]))
                first = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
                _accumulate(builder, total, builder.shuffle_vector(first, first, all_first), values)
        _write_back(builder, totals, cells)

    @intrinsic
    def tile(context: Any, w: Any, a: Any, out: Any, places: Any) -> Any:
        return types.void(w, a, out, places), generate

    return tile


def _correlating_tile(height: int, breadth: int) -> Any:
    """`correlate` for `height` × `breadth` cells."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, b, sums = _pointers(context, builder, signature.args[:3], arguments)
        count, depth, rows, top, left = cgutils.unpack_tuple(builder, arguments[3])
        vector = ir.VectorType(ir.FloatType(), LANES)
        lanes = rows.type(LANES)
        down = _span(builder, top, height, count)
        across = _span(builder, left, breadth, depth)
        numbers = [builder.add(builder.mul(i, depth), k) for i in down for k in across]
        cells = [_vector_at(builder, sums, at, lanes, rows.type(0), vector) for at in numbers]
        totals = _in_registers(builder, cells)
        with cgutils.for_range_slice(builder, rows.type(0), rows, lanes) as (n, _):
            lefts = [
                builder.load(_vector_at(builder, a, i, rows, n, vector), align=4) for i in down
            ]
            rights = [
                builder.load(_vector_at(builder, b, k, rows, n, vector), align=4) for k in across
            ]
            pairs = [(one, other) for one in lefts for other in rights]
            for total, pair in zip(totals, pairs, strict=True):
                _accumulate(builder, total, *pair)
        _write_back(builder, totals, cells)

    @intrinsic
    def tile(context: Any, a: Any, b: Any, sums: Any, places: Any) -> Any:
        return types.void(a, b, sums, places), generate

    return tile


_BREADTH = _SUMS // 4
_combine_four, _combine_two, _combine_one = map(_combining_tile, (4, 2, 1))
_correlate_four = _correlating_tile(4, _BREADTH)
_correlate_two = _correlating_tile(2, 4)
_correlate_one = _correlating_tile(1, 4)


@compiled_inner
def combine(
    w: np.ndarray,
    down: int,
    along: int,
    a: np.ndarray,
    out: np.ndarray,
    count: int,
    depth: int,
    rows: int,
) -> None:
    """out[i, n] gains Σ_k w[i·down + k·along]·a[k, n], for i < count, k < depth and n < rows.

    Each sum runs in one order, so a row's result depends on no other row.
    """
    for left in range(0, rows, _ROWS_IN_TILE):
        for top in range(0, count, 4):
            places = (down, along, count, depth, rows, top, left)
            if count - top > 2:
                _combine_four(w, a, out, places)
            elif count - top == 2:
                _combine_two(w, a, out, places)
            else:
                _combine_one(w, a, out, places)


@compiled_inner
def correlate(
    a: np.ndarray, b: np.ndarray, sums: np.ndarray, count: int, depth: int, rows: int
) -> None:
    """sums[i, k, :] gains Σ_n a[i, n]·b[k, n], in `LANES` parts that `drained` adds up."""
    for top in range(0, count, 4):
        if count - top > 2:
            for left in range(0, depth, _BREADTH):
                _correlate_four(a, b, sums, (count, depth, rows, top, left))
        elif count - top == 2:
            for left in range(0, depth, 4):
                _correlate_two(a, b, sums, (count, depth, rows, top, left))
        else:
            for left in range(0, depth, 4):
                _correlate_one(a, b, sums, (count, depth, rows, top, left))


@intrinsic
def drained(context: Any, sums: Any, cell: Any) -> Any:
    """The total of one cell's parts, which are left at zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (data,) = _pointers(context, builder, signature.args[:1], arguments)
        whole = ir.IntType(32)
        vector = ir.VectorType(ir.FloatType(), LANES)
        number = arguments[1]
        cell = _vector_at(builder, data, number, number.type(LANES), number.type(0), vector)
        parts = builder.load(cell, align=4)
        builder.store(vector(None), cell, align=4)
        while half := parts.type.count // 2:
            sides = (ir.VectorType(whole, half)([*range(at, at + half)]) for at in (0, half))
            parts = builder.fadd(*(builder.shuffle_vector(parts, parts, side) for side in sides))
        return builder.extract_element(parts, whole(0))

    return types.float32(sums, types.int64), generate


def aligned_zeros(*shape: int) -> np.ndarray:
    """Zeros that start a line of the cache. A vector that straddles two loads half as fast."""
    size = int(np.prod(shape))
    room = np.zeros(size + STRIDE, np.float32)
    return room[-room.ctypes.data // room.itemsize % STRIDE :][:size].reshape(shape)


@intrinsic
def _power_of_two(context: Any, exponent: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = ir.IntType(32)
        biased = builder.add(builder.fptosi(arguments[0], whole), whole(127))
        return builder.bitcast(builder.shl(biased, whole(23)), ir.FloatType())

    return types.float32(types.float32), generate


@inlined
def _exp(x: float) -> Any:
    """In single precision, and without the library call that would keep a loop from vectors."""
    F = np.float32
    bounded = min(max(F(x), F(-80)), F(80))
    halvings = np.floor(bounded * F(1 / np.log(2)) + F(0.5))
    r = bounded - halvings * F(np.log(2))
    tail = F(1 / 6) + r * (F(1 / 24) + r * (F(1 / 120) + r * F(1 / 720)))
    return (F(1) + r * (F(1) + r * (F(0.5) + r * tail))) * _power_of_two(halvings)


exp = _exp if CAN_COMPILE else np.exp
