"""A law as a Pyro model, under the same priors as any other network.

Its weights are its free constants and powers. A power joins its base to its term, and a constant
joins its term to its node, so NRD's precisions govern them as they do a hidden layer's.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.core import graph
from nrd_pyro.laws.kernels import (
    CURVED,
    KIND,
    MOVES,
    NO_UNIT,
    NODE,
    TINY,
    UNIT,
    Program,
    program_of,
)
from nrd_pyro.laws.tree import KINDS, SUM, Node
from nrd_pyro.laws.units import Units
from nrd_pyro.likelihoods import Gaussian
from nrd_pyro.likelihoods.observation import sample_latents
from nrd_pyro.nrd.model import sample_weights
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.nrd.tying import Tying, tie

NOISE = Gaussian()


def edges_of(program: Program, inputs: int) -> list[graph.Weight]:
    """One for each free number."""
    edges = []
    term = graph.Node("term")
    for row, (node, unit, _, moves) in enumerate(program.layout.tolist()):
        if unit == NO_UNIT:
            term = graph.Node("term", row)
            edge = graph.Weight(term, graph.Node("product", node))
        elif unit < inputs:
            edge = graph.Weight(graph.Node("input", unit), term)
        else:
            edge = graph.Weight(graph.Node("product", unit - inputs), term)
        if moves:
            edges.append(edge)
    return edges


@dataclass(frozen=True, eq=False)
class ProductNetwork:
    """Call it with x as rows × inputs in the user's units, and with y as `standard` gives it.

    A free number is its `scale` times its weight or, for a curved term's constant, times e to
    that. The noise is relative above the `knee`, or additive if that is 0. `spread` is the
    target's on that scale.
    """

    tree: Node
    units: Units
    scales: np.ndarray
    knee: float
    spread: float
    prior: Prior

    @cached_property
    def program(self) -> Program:
        return program_of(self.tree, len(self.units.inputs))

    @cached_property
    def edges(self) -> list[graph.Weight]:
        return edges_of(self.program, len(self.units.inputs))

    @cached_property
    def tying(self) -> Tying:
        return tie(self.prior, self.edges)

    @cached_property
    def free(self) -> np.ndarray:
        return np.flatnonzero(self.program.layout[:, MOVES])

    @cached_property
    def is_curved(self) -> np.ndarray:
        return np.asarray(self.program.layout[self.free, MOVES] == CURVED)

    def numbers(self, weights: np.ndarray) -> np.ndarray:
        """All the tree's numbers, for one set of weights."""
        numbers = self.program.numbers.copy()
        numbers[self.free] = self.scales * np.where(
            self.is_curved, np.exp(weights.clip(max=700)), weights
        )
        return numbers

    def function(self, weights: Tensor, x: Tensor) -> Tensor:
        """f(x) over the target's typical size, as … × rows."""
        layout, fixed = self.program
        numbers: list[Tensor | float] = fixed.tolist()
        for at, row in enumerate(self.free):
            weight = weights[..., at, None]
            numbers[row] = float(self.scales[at]) * (weight.exp() if self.is_curved[at] else weight)

        units = [x[:, at] / float(unit) for at, unit in enumerate(self.units.inputs)]
        zero = x.new_zeros(x.shape[:1]) + 0 * weights.sum(-1, keepdim=True)
        for node in range(layout[-1, NODE] + 1):
            rows = np.flatnonzero(layout[:, NODE] == node)
            terms: list[Tensor | float] = []
            for row in rows:
                if layout[row, UNIT] == NO_UNIT:
                    terms.append(numbers[row])
                else:
                    base = units[layout[row, UNIT]]
                    terms[-1] = terms[-1] * torch.where(base == 0, TINY, base) ** numbers[row]
            total = zero + sum(terms)
            kind = KINDS[layout[rows[0], KIND]]
            units.append(total if kind == SUM else getattr(torch, kind)(total))
        return units[-1]

    def linked(self, f: Tensor) -> Tensor:
        """On the scale on which the noise is even, and in standard units."""
        if not self.knee:
            return f / self.spread
        size = (f / self.knee).abs()
        # This is asinh, which ONNX's runtime lacks in double precision.
        return f.sign() * (size + (size * size + 1).sqrt()).log() / self.spread

    def standard(self, y: Tensor) -> Tensor:
        return self.linked(y / self.units.target)

    def __call__(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        weights = sample_weights(self.tying)
        precision = sample_latents(NOISE, weights.new_ones(1))["noise_precision"]
        if weights.ndim > 1:
            # Vectorised particles arrive with a unit dimension where the rows go.
            weights = weights.squeeze(-2)
        # Weights from the prior may leave a root or a logarithm with no value.
        mean = self.linked(self.function(weights, x)).nan_to_num(0.0)
        with pyro.plate("rows", len(x), dim=-1):
            noise = dist.Normal(mean[..., None], precision.rsqrt()).to_event(1)
            return pyro.sample("y", noise, obs=None if y is None else y.reshape(len(x), 1))
