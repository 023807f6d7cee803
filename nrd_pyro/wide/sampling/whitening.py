"""Whiten the weights into each node, so that collinear sources do not slow a sampler.

Node h has the curvature g_h·A + diag(prior), where A is the second moments of its sources and g_h
the mean square of its own gradient. With A's leading directions as FFᵀ and all else as a diagonal
D, that is D^½(I + BBᵀ)D^½ for B = √g·D^-½·F. If I + BᵀB = LLᵀ, then I − BL⁻ᵀ(L + I)⁻¹Bᵀ is a root
of (I + BBᵀ)⁻¹ (Andrews 1968). So the cost grows with the sources, and not with their cube.
"""

from typing import NamedTuple

import numpy as np

from nrd_pyro.core.compiling import CAN_COMPILE, compiled, compiled_inner
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.wide.sampling import kernels
from nrd_pyro.wide.sampling.layout import blocks_of, table_of, work_for
from nrd_pyro.wide.sampling.plan import packing_of

# Directions of A. Twice as many gained nothing on spectra of a hundred channels.
RANK = 12
# A comes from so many rows.
ROWS = 256
# The share of a source's own moment that stays on the diagonal, above single precision's rounding.
_LEAST_RESIDUAL = 1e-6


class Whitening(NamedTuple):
    """A whitened move δ is δ − left·(rightᵀδ) in the weights, for each node apart.

    `order` lists the weights that exist, node by node, and the other arrays follow it. Node h has
    those from `starts[h]` to `starts[h + 1]`. Any after the last node's are left as they are.
    `left` and `right` are rank × weights. `prior` is the prior's part of the whitened curvature.
    In a batch of chains, those three have a first axis for the chains.
    """

    order: np.ndarray
    starts: np.ndarray
    left: np.ndarray
    right: np.ndarray
    prior: np.ndarray


@compiled_inner
def project_out(
    values: np.ndarray, onto: np.ndarray, along: np.ndarray, starts: np.ndarray
) -> None:
    """In place and for each node: values −= alongᵀ·(onto·values). Its last places are scratch."""
    rank = len(onto)
    sums = values[len(values) - rank :]
    for node in range(len(starts) - 1):
        first = np.uint64(starts[node])
        end = np.uint64(starts[node + 1])
        for k in range(0, rank, 4):
            a = b = c = d = np.float32(0)
            for at in range(first, end):
                a += onto[k, at] * values[at]
                b += onto[k + 1, at] * values[at]
                c += onto[k + 2, at] * values[at]
                d += onto[k + 3, at] * values[at]
            sums[k], sums[k + 1], sums[k + 2], sums[k + 3] = a, b, c, d
        for k in range(0, rank, 4):
            a, b, c, d = sums[k], sums[k + 1], sums[k + 2], sums[k + 3]
            for at in range(first, end):
                values[at] -= (
                    a * along[k, at]
                    + b * along[k + 1, at]
                    + c * along[k + 2, at]
                    + d * along[k + 3, at]
                )


@compiled_inner
def _orthonormalise(vectors: np.ndarray) -> None:
    """Gram-Schmidt on the rows, twice over for accuracy. One that adds nothing becomes zero."""
    for k in range(len(vectors)):
        vector = vectors[k]
        for turn in range(2):
            for earlier in vectors[:k]:
                overlap = 0.0
                for n in range(len(vector)):
                    overlap += earlier[n] * vector[n]
                for n in range(len(vector)):
                    vector[n] -= overlap * earlier[n]
            square = 0.0
            for n in range(len(vector)):
                square += vector[n] * vector[n]
            scale = square**-0.5 if square > (0.25 if turn else 1e-200) else 0.0
            for n in range(len(vector)):
                vector[n] *= scale


@compiled_inner
def _solve_lower(matrix: np.ndarray, lift: float, values: np.ndarray) -> None:
    """In place: (lower triangle of matrix + lift·I)⁻¹·values."""
    for k in range(len(matrix)):
        for earlier in range(k):
            factor = matrix[k, earlier]
            for j in range(values.shape[1]):
                values[k, j] -= factor * values[earlier, j]
        inverse = 1 / (matrix[k, k] + lift)
        for j in range(values.shape[1]):
            values[k, j] *= inverse


@compiled
def _factor_node(
    leading: np.ndarray,
    residual: np.ndarray,
    strength: float,
    prior: np.ndarray,
    first: int,
    whitening: Whitening,
) -> None:
    """Write one node's part of `whitening`, from Fᵀ, A's remaining diagonal, and g."""
    rank, size = leading.shape
    diagonal = np.empty(size)
    left = np.empty((rank, size))
    right = np.empty((rank, size))
    for j in range(size):
        diagonal[j] = strength * residual[j] + prior[first + j]
    for k in range(rank):
        for j in range(size):
            right[k, j] = strength**0.5 * leading[k, j]
            left[k, j] = right[k, j] / diagonal[j]
    gram = np.dot(left, right.T)
    for k in range(rank):
        gram[k, k] += 1 + 1e-12 * gram[k, k]
    factor = np.linalg.cholesky(gram)
    _solve_lower(factor, 0.0, left)
    _solve_lower(factor, 1.0, right)
    pulled = np.empty((rank, size))
    for k in range(rank):
        for j in range(size):
            whitening.left[k, first + j] = left[k, j]
            whitening.right[k, first + j] = right[k, j]
            pulled[k, j] = left[k, j] * prior[first + j]
    carried = np.dot(np.dot(pulled, left.T), right)
    for j in range(size):
        kept = prior[first + j]
        for k in range(rank):
            kept += right[k, j] * (carried[k, j] - 2 * pulled[k, j])
        whitening.prior[first + j] = max(kept, _LEAST_RESIDUAL * prior[first + j])


@compiled
def _factor_layer(
    units: np.ndarray,
    sources: np.ndarray,
    basis: np.ndarray,
    starts: np.ndarray,
    squared_force: np.ndarray,
    prior: np.ndarray,
    whitening: Whitening,
) -> None:
    """For nodes with the same `sources` among `units`, which is units × rows.

    `basis` is rank × rows. One step of subspace iteration moves it, in place, towards the
    directions that a sampler which scales each weight alone finds stiffest.
    """
    size = len(sources)
    rows = units.shape[1]
    values = np.empty((size, rows))
    moments = np.zeros(size)
    for j in range(size):
        for n in range(rows):
            values[j, n] = units[sources[j], n] / rows**0.5
            moments[j] += values[j, n] ** 2
    strengths = np.zeros(len(starts))
    metric = np.zeros(size)
    for node in range(len(starts)):
        for j in range(size):
            strengths[node] += squared_force[starts[node] + j]
        strengths[node] /= moments.sum() + 1e-30
        for j in range(size):
            metric[j] += strengths[node] / (strengths[node] * moments[j] + prior[starts[node] + j])
    leading = np.dot(basis, values.T)
    for k in range(len(basis)):
        for j in range(size):
            leading[k, j] *= metric[j]
    moved = np.dot(leading, values)
    _orthonormalise(moved)
    leading = np.dot(moved, values.T)
    residual = moments * (1 + _LEAST_RESIDUAL)
    for k in range(len(basis)):
        for j in range(size):
            residual[j] -= leading[k, j] ** 2
        for n in range(rows):
            # A direction that has vanished keeps a trace of the old one, and so can come back.
            basis[k, n] = moved[k, n] + 1e-3 * basis[k, n]
    for node in range(len(starts)):
        _factor_node(leading, residual, strengths[node], prior, starts[node], whitening)


class _Layer(NamedTuple):
    """Nodes with the same sources: those, each node's start, and a basis for each chain."""

    sources: np.ndarray
    starts: np.ndarray
    bases: np.ndarray


class Whitener:
    """It sees the built-in network on some rows `x`. That serves for any other activation too,
    since a poor whitening costs only speed. With no compiler it whitens nothing.
    """

    def __init__(
        self, structure: Structure, x: np.ndarray, chains: int, rng: np.random.Generator
    ) -> None:
        self.packing = packing = packing_of(structure, True)
        self.table = table_of(packing, x, np.zeros((len(x), 0)), np.ones(len(x)))
        exists = structure.mask.numpy()
        curves = packing.plan.layers[0, -1]
        # A curve's few weights are held by their prior, so whitening them is wasted.
        whitened = exists & (packing.targets >= curves) & CAN_COMPILE
        # A weight of fixed sign turns back at zero, which would undo its part in a whitened move.
        whitened &= structure.weight_signs.numpy() == 0
        by_sources: dict[tuple[int, ...], list[np.ndarray]] = {}
        for node in np.unique(packing.targets[whitened]):
            places = np.flatnonzero(whitened & (packing.targets == node))
            by_sources.setdefault(tuple(packing.sources[places]), []).append(places)
        nodes = [places for layer in by_sources.values() for places in layer]
        self.order = np.concatenate([*nodes, np.flatnonzero(exists & ~whitened)])
        self.starts = np.cumsum([0, *map(len, nodes)])
        ends = np.cumsum([len(layer) for layer in by_sources.values()], dtype=int)
        self.layers = [
            _Layer(np.array(sources), starts, rng.standard_normal((chains, RANK, ROWS)))
            for sources, starts in zip(by_sources, np.split(self.starts, ends), strict=False)
        ]
        if self.layers:
            self.blocks = blocks_of(packing, self.table, np.arange(ROWS) % len(x), ROWS)
            self.work = work_for(packing, ROWS, backward=False)

    def plain(self, prior: np.ndarray) -> Whitening:
        """One that changes nothing, for prior precisions of chains × weights."""
        left, right = np.zeros((2, len(prior), RANK, len(self.order)), np.float32)
        ordered = np.ascontiguousarray(prior[:, self.order], np.float32)
        return Whitening(self.order, self.starts[:1], left, right, ordered)

    def at(self, weights: np.ndarray, squared_force: np.ndarray, prior: np.ndarray) -> Whitening:
        """Each argument is chains × weights. `squared_force` is in `order` already."""
        whitening = self.plain(prior)._replace(starts=self.starts)
        for chain in range(len(weights) if self.layers else 0):
            packed = self.packing.as_used(weights[chain])
            kernels.forward(packed, self.packing.plan, self.table, self.blocks, 0, self.work)
            units = np.vstack([self.blocks.given[0], self.work.values])
            given = (squared_force[chain].astype(float), prior[chain, self.order])
            its = of_chain(whitening, chain)
            for sources, starts, bases in self.layers:
                _factor_layer(units, sources, bases[chain], starts, *given, its)
        return whitening


def of_chain(whitening: Whitening, chain: int) -> Whitening:
    order, starts, left, right, prior = whitening
    return Whitening(order, starts, left[chain], right[chain], prior[chain])
