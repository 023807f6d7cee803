"""Matrix products for the tiny sizes at which BLAS spends its time on packing.

Arrays are flat and in single precision. A unit's values for a block of rows lie side by side, so
that the rows fill the processor's vectors whatever the network's size.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from nrd_pyro.core.compiling import compiled, inlined, intrinsic

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
# A block's rows are a multiple of this on every processor.
STRIDE = 32
# A tile keeps enough sums in flight to hide a multiply-add's latency, and they fit in registers.
_TILE, _ACROSS = 4, LANES // 4


def _data(context: Any, builder: Any, kinds: Any, arrays: Any) -> list[Any]:
    pairs = zip(kinds, arrays, strict=False)
    return [context.make_array(kind)(context, builder, array).data for kind, array in pairs]


def _vector_at(builder: Any, data: Any, place: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(data, [place]), vector.as_pointer())


def _span(builder: Any, first: Any, size: int, end: Any) -> list[Any]:
    """Places from `first`. Those past the end repeat the last, which only repeats its work."""
    last = builder.sub(end, end.type(1))
    places = [builder.add(first, first.type(offset)) for offset in range(size)]
    return [builder.select(builder.icmp_signed("<", at, last), at, last) for at in places]


def _accumulate(builder: Any, total: Any, a: Any, b: Any) -> None:
    product = builder.fmul(a, b, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


@intrinsic
def _combined(context: Any, w: Any, a: Any, out: Any, strides: Any, shape: Any, corner: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        w, a, out = _data(context, builder, signature.args[:3], given)
        (down, along), (count, depth, rows), (top, left) = (
            cgutils.unpack_tuple(builder, value) for value in given[3:]
        )
        vector, places = (ir.VectorType(of, 2 * LANES) for of in (ir.FloatType(), ir.IntType(32)))

        def unit(data: Any, number: Any) -> Any:
            return _vector_at(builder, data, builder.add(builder.mul(number, rows), left), vector)

        tile = _span(builder, top, _TILE, count)
        starts = [builder.gep(w, [builder.mul(i, down)]) for i in tile]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in tile]
        with cgutils.for_range(builder, depth) as loop:
            values = builder.load(unit(a, loop.index), align=4)
            for start, total in zip(starts, sums, strict=True):
                weight = builder.load(builder.gep(start, [builder.mul(loop.index, along)]))
                first = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
                repeated = builder.shuffle_vector(first, first, places(None))
                _accumulate(builder, total, repeated, values)
        for i, total in zip(tile, sums, strict=True):
            builder.store(builder.load(total), unit(out, i), align=4)

    return types.void(w, a, out, strides, shape, corner), generate


@compiled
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
    """out[i, n] = Σ_k w[i·down + k·along]·a[k, n], for i < count, k < depth and n < rows.

    Each sum runs in one order, so a row's result depends on no other row.
    """
    for left in range(0, rows, 2 * LANES):
        for top in range(0, count, _TILE):
            _combined(w, a, out, (down, along), (count, depth, rows), (top, left))


@intrinsic
def _correlated(context: Any, a: Any, b: Any, sums: Any, shape: Any, corner: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        a, b, out = _data(context, builder, signature.args[:3], given)
        (depth, width, rows), (top, left) = (cgutils.unpack_tuple(builder, v) for v in given[3:])
        vector, lanes = ir.VectorType(ir.FloatType(), LANES), rows.type(LANES)
        down, across = _span(builder, top, _TILE, depth), _span(builder, left, _ACROSS, width)
        cells = [builder.add(builder.mul(k, width), i) for k in down for i in across]
        cells = [_vector_at(builder, out, builder.mul(cell, lanes), vector) for cell in cells]
        totals = [cgutils.alloca_once_value(builder, builder.load(at, align=4)) for at in cells]
        with cgutils.for_range_slice(builder, rows.type(0), rows, lanes) as (n, _):

            def unit(data: Any, number: Any) -> Any:
                place = builder.add(builder.mul(number, rows), n)
                return builder.load(_vector_at(builder, data, place, vector), align=4)

            rights = [unit(b, i) for i in across]
            pairs = [(own, right) for own in [unit(a, k) for k in down] for right in rights]
            for total, pair in zip(totals, pairs, strict=True):
                _accumulate(builder, total, *pair)
        for cell, total in zip(cells, totals, strict=True):
            builder.store(builder.load(total), cell, align=4)

    return types.void(a, b, sums, shape, corner), generate


@compiled
def correlate(
    a: np.ndarray, b: np.ndarray, sums: np.ndarray, depth: int, width: int, rows: int
) -> None:
    """sums[k, i, :] gains Σ_n a[k, n]·b[i, n], in `LANES` parts that `drained` adds up."""
    for top in range(0, depth, _TILE):
        for left in range(0, width, _ACROSS):
            _correlated(a, b, sums, (depth, width, rows), (top, left))


@intrinsic
def drained(context: Any, sums: Any, cell: Any) -> Any:
    """The total of one cell's parts, which are left at zero."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        (data,), whole = _data(context, builder, signature.args[:1], given), ir.IntType(32)
        vector, place = ir.VectorType(ir.FloatType(), LANES), given[1]
        cell = _vector_at(builder, data, builder.mul(place, place.type(LANES)), vector)
        parts = builder.load(cell, align=4)
        builder.store(vector(None), cell, align=4)
        while half := parts.type.count // 2:
            sides = (ir.VectorType(whole, half)([*range(at, at + half)]) for at in (0, half))
            parts = builder.fadd(*(builder.shuffle_vector(parts, parts, side) for side in sides))
        return builder.extract_element(parts, whole(0))

    return types.float32(sums, types.int64), generate


def aligned_zeros(*shape: int) -> np.ndarray:
    """A vector that straddles two lines of the cache takes twice as long to load."""
    size = int(np.prod(shape))
    room = np.zeros(size + STRIDE, np.float32)
    return room[-room.ctypes.data // room.itemsize % STRIDE :][:size].reshape(shape)


@intrinsic
def _power_of_two(context: Any, exponent: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        whole = ir.IntType(32)
        biased = builder.add(builder.fptosi(given[0], whole), whole(127))
        return builder.bitcast(builder.shl(biased, whole(23)), ir.FloatType())

    return types.float32(types.float32), generate


@inlined
def exp(x: float) -> Any:
    """In single precision, and without the library call that would keep a loop from vectors."""
    F = np.float32
    held = min(max(F(x), F(-80)), F(80))
    halvings = np.floor(held * F(1 / np.log(2)) + F(0.5))
    r = held - halvings * F(np.log(2))
    tail = F(1 / 6) + r * (F(1 / 24) + r * (F(1 / 120) + r * F(1 / 720)))
    return (F(1) + r * (F(1) + r * (F(0.5) + r * tail))) * _power_of_two(halvings)
