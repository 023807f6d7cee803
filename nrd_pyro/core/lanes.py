"""A matrix product for the tiny sizes at which BLAS spends its time on packing.

It works on vectors of eight single-precision numbers, which LLVM fits to the processor at hand.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nrd_pyro.core.compiling import compiled, intrinsic

LANES = 8
# So many sums in flight hide the latency of a multiply-add, and still fit in registers.
_TILE = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def _vector_at(builder: Any, data: Any, place: Any) -> Any:
    return builder.bitcast(builder.gep(data, [place]), _VECTOR.as_pointer())


def _repeated(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _added(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


@intrinsic
def _tile(
    context: Any, a: Any, b: Any, out: Any, strides: Any, shape: Any, corner: Any
) -> tuple[Any, Any]:
    """`_TILE` rows and `LANES` columns of the product. Rows past the end repeat the last one."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        a, b, out = (_data(context, builder, signature.args[at], given[at]) for at in range(3))
        (down, along), (rows, depth, width), (top, left) = (
            cgutils.unpack_tuple(builder, value) for value in given[3:]
        )

        def vector(data: Any, row: Any) -> Any:
            return _vector_at(builder, data, builder.add(builder.mul(row, width), left))

        last = builder.sub(rows, rows.type(1))
        tile = [builder.add(top, top.type(offset)) for offset in range(_TILE)]
        tile = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in tile]
        starts = [builder.gep(a, [builder.mul(row, down)]) for row in tile]
        sums = [cgutils.alloca_once_value(builder, _VECTOR([0.0] * LANES)) for _ in tile]
        with cgutils.for_range(builder, depth) as loop:
            right, offset = (
                builder.load(vector(b, loop.index), align=4),
                builder.mul(loop.index, along),
            )
            for start, total in zip(starts, sums, strict=True):
                factor = _repeated(builder, builder.load(builder.gep(start, [offset])))
                builder.store(_added(builder, builder.load(total), factor, right), total)
        for row, total in zip(tile, sums, strict=True):
            builder.store(builder.load(total), vector(out, row), align=4)

    return types.void(a, b, out, strides, shape, corner), generate


@compiled
def multiply(
    a: np.ndarray,
    down: int,
    along: int,
    b: np.ndarray,
    out: np.ndarray,
    rows: int,
    depth: int,
    width: int,
) -> None:
    """out[i, j] = Σ_k a[i·down + k·along]·b[k, j], on flat arrays. `width` is whole lanes.

    Each sum runs in one order, so a row's result depends on no other row.
    """
    for top in range(0, rows, _TILE):
        for left in range(0, width, LANES):
            _tile(a, b, out, (down, along), (rows, depth, width), (top, left))


@intrinsic
def add_multiple(
    context: Any, out: Any, to: Any, factor: Any, source: Any, start: Any, width: Any
) -> tuple[Any, Any]:
    """out[to : to + width] += factor·source[start : start + width]."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        out, source = (_data(context, builder, signature.args[at], given[at]) for at in (0, 3))
        factor, width = _repeated(builder, given[2]), given[5]
        with cgutils.for_range_slice(builder, width.type(0), width, width.type(LANES)) as (at, _):
            place = _vector_at(builder, out, builder.add(given[1], at))
            other = builder.load(_vector_at(builder, source, builder.add(given[4], at)), align=4)
            builder.store(_added(builder, builder.load(place, align=4), factor, other), place, 4)

    return types.void(out, to, factor, source, start, width), generate
