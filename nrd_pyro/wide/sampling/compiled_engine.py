"""The compiled passes, set up for one network and one table."""

from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from nrd_pyro.core.compiling import compiled_callback
from nrd_pyro.nrd.model import Network
from nrd_pyro.wide.sampling import kernels, langevin_step
from nrd_pyro.wide.sampling.langevin_step import Motion, Stretch
from nrd_pyro.wide.sampling.layout import ROWS_LOOKED_AT, block_size, blocks_of, table_of, work_for
from nrd_pyro.wide.sampling.plan import Packing, packing_of
from nrd_pyro.wide.sampling.whitening import ROWS, Whitening, of_chain

# A column is read by index if at most this share of its rows differ from its commonest value.
_SPARSE_SHARE = 0.02


def _outputs(
    packing: Packing,
    draws: np.ndarray,
    table: kernels.Table,
    blocks: kernels.Blocks,
    work: kernels.Work,
) -> np.ndarray:
    f = np.empty((len(draws), len(blocks.rows), packing.outputs, blocks.rows.shape[1]), np.float32)
    kernels.predict(draws, packing.plan, table, blocks, work, f)
    return f


def compiled_outputs(packing: Packing, packed_draws: np.ndarray, x: np.ndarray) -> np.ndarray:
    """f as draws × rows × columns. The packing must have no sparse column."""
    table = table_of(packing, x, np.zeros((len(x), 0)), np.ones(len(x)))
    size = block_size(len(x))
    blocks = blocks_of(packing, table, np.arange(len(x)), size)
    f = _outputs(packing, packed_draws, table, blocks, work_for(packing, size, backward=False))
    if len(blocks.rows) == 1:
        return f[:, 0, :, : len(x)].swapaxes(1, 2)
    return f.swapaxes(2, 3).reshape(len(f), blocks.rows.size, packing.outputs)[:, : len(x)]


@cache
def _callback(kernel: Any) -> Any:
    return compiled_callback(kernel, kernels.LIKELIHOOD)


class CompiledEngine:
    """An `Engine` for one chain at a time. Copies share the table, but no scratch space."""

    def __init__(self, model: Network, x: Tensor, y: Tensor, weight: Tensor) -> None:
        some = x[:ROWS_LOOKED_AT].numpy()
        unusual = (some != np.median(some, 0)).mean(0) if some.size else np.zeros(0)
        rare = frozenset(np.flatnonzero(unusual <= _SPARSE_SHARE).tolist())
        self.packing = packing_of(model.structure, model.likelihood.has_spread, rare)
        self.likelihood = _callback(model.likelihood.kernel).address
        self.read(x, y, weight)

    def read(self, x: Tensor, y: Tensor, weight: Tensor) -> None:
        self.table = table_of(self.packing, x.numpy(), y.numpy(), weight.numpy())
        self.rows = len(x)
        self.some_rows = x[:ROWS].numpy().copy()
        self._spaces: dict[int, tuple[kernels.Blocks, kernels.Work]] = {}

    def __copy__(self) -> "CompiledEngine":
        other = object.__new__(CompiledEngine)
        vars(other).update(vars(self), _spaces={})
        return other

    def _space(self, batch: int = 0) -> tuple[kernels.Blocks, kernels.Work]:
        """Room for a batch of so many rows, or for 0 the whole table, loaded."""
        if batch not in self._spaces:
            rows = np.zeros(batch, int) if batch else np.arange(self.rows)
            size = block_size(len(rows))
            blocks = blocks_of(self.packing, self.table, rows, size)
            self._spaces[batch] = blocks, work_for(self.packing, size)
        return self._spaces[batch]

    def outputs(self, weights: np.ndarray, rows: np.ndarray | None = None) -> Any:
        blocks, work = self._space(0 if rows is None else len(rows))
        if rows is not None:
            blocks.rows.ravel()[: len(rows)] = rows
            kernels.load(self.packing.plan, self.table, blocks)
        return _outputs(
            self.packing, self.packing.as_used(weights), self.table, blocks, work
        ), blocks

    def log_likelihood(self, outputs: Any, theta: np.ndarray) -> np.ndarray:
        f, blocks = outputs
        unused = np.empty_like(f[0])
        pairs = zip(f, theta, strict=True)
        return np.array(
            [
                kernels.log_likelihood(self.likelihood, one, blocks, its, unused)
                for one, its in pairs
            ]
        )

    def information(self, outputs: Any, theta: np.ndarray) -> np.ndarray:
        f, blocks = outputs
        by_output = np.empty_like(f[0])
        kernels.log_likelihood(self.likelihood, f[0], blocks, theta[0], by_output)
        return np.asarray((blocks.weight[:, None] * by_output.astype(float) ** 2).sum((0, 2)))

    def leapfrog(
        self, moving: np.ndarray, roots: np.ndarray, theta: np.ndarray, leaps: int
    ) -> np.ndarray:
        blocks, work = self._space()
        packed = self.packing.packed(moving)
        nodes, side, _ = roots.shape
        places = self.packing.places[: nodes * side].reshape(nodes, side)
        both_ways = np.array([roots, roots.swapaxes(1, 2)], np.float32)
        plan = self.packing.plan
        kernels.leapfrog(
            packed, places, both_ways, leaps, plan, self.table, blocks, self.likelihood, theta, work
        )
        return packed[:2, self.packing.places].astype(float)

    def langevin_steps(
        self, motion: Motion, theta: np.ndarray, stretch: Stretch, whitening: Whitening
    ) -> None:
        blocks, work = self._space(stretch.rows.shape[1])
        for chain in range(len(theta)):
            langevin_step.take_steps(
                Motion._make(part[chain] for part in motion),
                stretch._replace(offsets=stretch.offsets[chain]),
                of_chain(whitening, chain),
                self.packing.places[whitening.order],
                np.zeros(self.packing.size, np.float32),
                self.packing.plan,
                self.table,
                blocks,
                self.likelihood,
                theta[chain],
                work,
            )
