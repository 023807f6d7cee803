"""What the sampler needs of a network on some rows: compiled, or by torch for any network."""

from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.core.compiling import compiled_callback
from nrd_pyro.core.lanes import LANES, STRIDE, aligned_zeros
from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.network.structure import Structure
from nrd_pyro.tabular.sampling import kernels

# A column is read by index if at most this share of its rows differ from its commonest value.
_SPARSE_SHARE = 0.02
# Of these numbers of rows in a block, a table gets the one that leaves the fewest places empty.
_BLOCKS = tuple(STRIDE * strides for strides in (4, 5, 3, 2))


class Dynamics(Protocol):
    """Weights are in the structure's order. f is the outputs, then any log factors on the noise."""

    def leapfrog(
        self,
        weights: np.ndarray,
        momentum: np.ndarray,
        step: np.ndarray,
        precision: np.ndarray,
        theta: np.ndarray,
        leaps: int,
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """The weights, the momentum and f at the end of a trajectory."""

    def log_likelihood(self, f: Any, theta: np.ndarray) -> float: ...

    def information(self, f: Any, theta: np.ndarray) -> np.ndarray:
        """For each column of f, the sum over rows of the squared gradient."""


class Packing(NamedTuple):
    """Where the kernels keep each of a structure's weights, and in what order they read columns."""

    places: np.ndarray
    layers: np.ndarray
    outputs: int
    dense: list[int]
    sparse: list[int]
    linear: list[int]
    structure: Structure

    @classmethod
    def of(cls, structure: Structure, varying: bool, sparse: set[int]) -> "Packing":
        outputs, nodes = structure.outputs, len(structure.hidden)
        columns = outputs * (1 + varying)
        fed, skipping, spread = (
            structure.columns(ids) for ids in (structure.fed, structure.skipping, structure.spread)
        )
        first = {*fed, *sparse}
        read = sorted({*fed, *skipping, *spread})
        dense = [c for c in read if c in first and c not in sparse]
        rare, linear = [c for c in read if c in sparse], [c for c in read if c not in first]
        # Steps are read as further linear columns.
        steps = [-1 - at for at in range(len(structure.steps))]
        counts = [nodes, *([structure.deep] if structure.deep else []), 0, 0]
        depths = [
            1 + len(dense) + len(rare),
            *(count + 1 for count in counts[:-2]),
            len(linear + steps),
        ]
        shapes = [(depth, count + columns) for depth, count in zip(depths, counts, strict=True)]
        starts = np.cumsum([0, *(rows * width for rows, width in shapes)])
        grids = [
            start + np.arange(rows * width).reshape(rows, width)
            for start, (rows, width) in zip(starts, shapes, strict=False)
        ]
        # Rows for the bias and for every column that is read; columns for the outputs.
        row = {column: at for at, column in enumerate([*dense, *rare, *linear, *steps], 1)}
        direct = np.vstack([grids[0][:, nodes:], grids[-1]])
        from_hidden = grids[1][:nodes, -columns:]
        blocks = [
            grids[0][[*map(row.__getitem__, fed), 0], :nodes],
            np.vstack([from_hidden, direct[[*map(row.__getitem__, skipping), 0]]])[:, :outputs],
            direct[[*map(row.__getitem__, spread)], outputs:],
            grids[1][: nodes + 1, : structure.deep],
            grids[-2][: structure.deep, :outputs],
            from_hidden[: nodes if structure.curved_noise else 0, outputs:],
            direct[[*map(row.__getitem__, steps)], :outputs],
        ]
        places = np.concatenate([block.T.ravel() for block in blocks])
        layers = np.column_stack([starts[:-1], shapes, counts])
        return cls(places, layers, columns, dense, rare, linear, structure)

    def packed(self, values: np.ndarray) -> np.ndarray:
        start, rows, columns, _ = self.layers[-1]
        packed = np.zeros((*values.shape[:-1], start + rows * columns), np.float32)
        packed[..., self.places] = values
        return packed

    def inputs(self, x: np.ndarray) -> kernels.Inputs:
        rare = x[:, self.sparse]
        usual = np.median(rare, 0) if rare.size else np.zeros(0)
        rows, columns = (rare != usual).nonzero()
        dense = in_blocks(np.column_stack([np.ones(len(x)), x[:, self.dense]]))
        size = dense.shape[2]
        return kernels.Inputs(
            dense,
            usual.astype(np.float32),
            np.searchsorted(rows, size * np.arange(len(dense) + 1)),
            np.column_stack([rows % size, columns]),
            (rare[rows, columns] - usual[columns]).astype(np.float32),
            in_blocks(np.hstack([x[:, self.linear], self.structure.stepped(torch.tensor(x))])),
        )

    def work(self, x: kernels.Inputs) -> np.ndarray:
        return aligned_zeros(2 * len(self.layers), x.dense.shape[2] * self.layers[:, 2].max())


def in_blocks(table: np.ndarray, spare: float | None = None) -> np.ndarray:
    """From rows × columns to blocks × columns × rows, filled up with `spare` or the last row."""
    size = min(_BLOCKS, key=lambda size: -len(table) % size // (1 + len(table) // 16))
    blocks = aligned_zeros(-(-len(table) // size), table.shape[1], size)
    for block, low in zip(blocks, range(0, len(table), size), strict=True):
        block[:] = table[-1][:, None] if spare is None else spare
        block[:, : len(table) - low] = table[low : low + size].T
    return blocks


def compiled_outputs(
    structure: Structure, varying: bool, draws: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """f as draws × rows × columns."""
    packing = Packing.of(structure, varying, set())
    inputs = packing.inputs(x)
    blocks, _, size = inputs.dense.shape
    f = np.empty((len(draws), blocks, packing.outputs, size), np.float32)
    kernels.predict(packing.packed(draws), packing.layers, inputs, packing.work(inputs), f)
    return f.swapaxes(2, 3).reshape(len(draws), blocks * size, packing.outputs)[:, : len(x)]


@cache
def _callback(kernel: Any) -> Any:
    return compiled_callback(kernel, kernels.LIKELIHOOD)


class CompiledDynamics:
    def __init__(self, model: Network, x: Tensor, y: Tensor, weight: Tensor) -> None:
        table = x.numpy()
        unusual = (table != np.median(table, 0)).mean(0) if table.size else np.zeros(0)
        sparse = set(np.flatnonzero(unusual <= _SPARSE_SHARE).tolist())
        self.packing = Packing.of(model.structure, model.likelihood.has_spread, sparse)
        self.x, self.y = self.packing.inputs(table), in_blocks(y.numpy())
        self.weight = in_blocks(weight.numpy()[:, None], 0.0)
        self.likelihood = _callback(model.likelihood.kernel)
        self.shape = len(self.y), self.packing.outputs, self.y.shape[2]

    def leapfrog(
        self,
        weights: np.ndarray,
        momentum: np.ndarray,
        step: np.ndarray,
        precision: np.ndarray,
        theta: np.ndarray,
        leaps: int,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        packing, f = self.packing, np.empty(self.shape, np.float32)
        moving = packing.packed(np.array([weights, momentum, step, precision]))
        rows = self.x, self.likelihood.address, self.y, self.weight
        room = packing.work(self.x), aligned_zeros(moving.shape[1] * LANES)
        kernels.leapfrog(*moving, leaps, packing.layers, *rows, theta, *room, f)
        weights, momentum = moving[:2, packing.places].astype(float)
        return weights, momentum, f

    def _evaluated(self, f: np.ndarray, theta: np.ndarray) -> tuple[float, np.ndarray]:
        gradient, address = np.empty_like(f), self.likelihood.address
        return kernels.log_likelihood(address, f, self.y, self.weight, theta, gradient), gradient

    def log_likelihood(self, f: np.ndarray, theta: np.ndarray) -> float:
        return self._evaluated(f, theta)[0]

    def information(self, f: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return (self.weight * self._evaluated(f, theta)[1].astype(float) ** 2).sum((0, 2))


class TorchDynamics:
    """The plain twin. It takes any device, activation and likelihood."""

    def __init__(self, model: Network, x: Tensor, y: Tensor, weight: Tensor) -> None:
        self.model, self.x, self.y, self.weight = model, x, y, weight
        self.sizes = {
            name: parameter.size
            for name, parameter in model.likelihood.parameters(model.structure.outputs).items()
        }

    def _outputs(self, weights: Tensor) -> Tensor:
        output, spread = self.model.function(weights, self.x)
        return torch.cat([output, spread], 1) if self.model.likelihood.has_spread else output

    def _log_probs(self, f: Tensor, theta: Tensor) -> Tensor:
        likelihood, outputs = self.model.likelihood, self.model.structure.outputs
        latents = dict(zip(self.sizes, theta.split(list(self.sizes.values())), strict=False))
        spread = f[:, outputs:] if likelihood.has_spread else torch.zeros_like(f)
        found, observed = likelihood.observe(f[:, :outputs], spread, latents, self.y)
        return found.log_prob(observed)

    def leapfrog(
        self,
        weights: np.ndarray,
        momentum: np.ndarray,
        step: np.ndarray,
        precision: np.ndarray,
        theta: np.ndarray,
        leaps: int,
    ) -> tuple[np.ndarray, np.ndarray, Tensor]:
        w, p, size, prior, own = map(self.x.new_tensor, (weights, momentum, step, precision, theta))
        for leap in range(leaps + 1):
            with torch.enable_grad():
                f = self._outputs(w.requires_grad_())
                (force,) = torch.autograd.grad(self._log_probs(f, own) @ self.weight, w)
            w = w.detach()
            p = p + (1 if 0 < leap < leaps else 0.5) * size * (force - prior * w)
            w = w + size * p if leap < leaps else w
        return w.cpu().numpy(), p.cpu().numpy(), f.detach()

    def log_likelihood(self, f: Tensor, theta: np.ndarray) -> float:
        return float(self._log_probs(f, f.new_tensor(theta)) @ self.weight)

    def information(self, f: Tensor, theta: np.ndarray) -> np.ndarray:
        with torch.enable_grad():
            f = f.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(self._log_probs(f, f.new_tensor(theta)).sum(), f)
        return (self.weight @ gradient**2).cpu().numpy()


def dynamics_for(model: Network, x: Tensor, y: Tensor, weight: Tensor) -> Dynamics:
    plain = type(model).function is Network.function and not model.own_activation
    compiled = plain and model.likelihood.kernel and x.is_cpu
    return (CompiledDynamics if compiled else TorchDynamics)(model, x, y, weight)
