"""Rows and scratch space, laid out as the compiled passes read them."""

import numpy as np
from scipy import sparse

from nrd_pyro.core.lanes import LANES, STRIDE, aligned_zeros
from nrd_pyro.wide.sampling import kernels
from nrd_pyro.wide.sampling.plan import Packing

# So many rows show each column's usual value.
ROWS_LOOKED_AT = 4000


def table_of(packing: Packing, x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> kernels.Table:
    rare = x[:, packing.sparse]
    usual = np.median(rare[:ROWS_LOOKED_AT], 0) if rare.size else np.zeros(0)
    if rare.size:
        departures = sparse.csr_array(rare - usual)
        entries = departures.indptr, departures.indices, departures.data
    else:
        entries = np.zeros(1), np.zeros(0), np.zeros(0)
    return kernels.Table(
        dense=np.ascontiguousarray(x.astype(np.float32)[:, packing.dense]),
        usual=usual.astype(np.float32),
        starts=entries[0].astype(np.int64),
        columns=entries[1].astype(np.int64),
        values=entries[2].astype(np.float32),
        y=np.array(y, np.float32, order="C"),
        weight=np.array(weight, np.float32),
    )


def block_size(rows: int) -> int:
    """Two strides, unless one leaves many fewer places empty."""
    empty = -rows % (2 * STRIDE)
    return STRIDE if empty >= STRIDE and 8 * empty > rows else 2 * STRIDE


def blocks_of(
    packing: Packing, table: kernels.Table, rows: np.ndarray, size: int
) -> kernels.Blocks:
    count = -(-len(rows) // size)
    padded = np.full(count * size, -1, np.int64)
    padded[: len(rows)] = rows
    units = 1 + len(packing.dense) + len(packing.plan.sigmoid_sources)
    blocks = kernels.Blocks(
        rows=padded.reshape(count, size),
        given=aligned_zeros(count, units, size),
        y=aligned_zeros(count, table.y.shape[1], size),
        weight=aligned_zeros(count, size),
    )
    kernels.load(packing.plan, table, blocks)
    return blocks


def work_for(packing: Packing, size: int, backward: bool = True) -> kernels.Work:
    units = packing.plan.units
    return kernels.Work(
        values=aligned_zeros(units, size),
        slopes=aligned_zeros(units * size),
        gradients=aligned_zeros(units * backward, size),
        sums=aligned_zeros(packing.size * LANES * backward),
    )
