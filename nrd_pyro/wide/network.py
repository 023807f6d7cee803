"""The wide network: the paper's, with sigmoids, curves, rectifiers and two more layers."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from nrd_pyro.core.graph import Node
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.nrd.activation import activation
from nrd_pyro.nrd.model import Network, affine
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.nrd.structure import Block, Structure, Unit, nodes_of, units_of
from nrd_pyro.wide.sigmoids import Sigmoid


@dataclass(frozen=True)
class WideStructure(Structure):
    """`deep` and `deeper` count the nodes of further layers, each of which also feeds the outputs.

    `curved_noise` lets hidden nodes drive the noise. `sigmoids` are fixed nodes along single
    inputs. They feed the outputs, and make so many `curves` of each input, which feed the hidden
    nodes. The last `ramps` hidden nodes are rectifiers in place of erfs, and with any such node so
    are all deeper ones.
    """

    deep: int = 0
    curved_noise: bool = False
    sigmoids: tuple[Sigmoid, ...] = ()
    curves: int = 0
    ramps: int = 0
    deeper: int = 0

    def __post_init__(self) -> None:
        inputs_of_sigmoids = [sigmoid.input for sigmoid in self.sigmoids]
        if self.curves and inputs_of_sigmoids != sorted(inputs_of_sigmoids):
            raise ValueError("With curves, the sigmoids must be in the order of their inputs")

    @classmethod
    def of(cls, structure: Structure, **additions: Any) -> "WideStructure":
        """The same network, with the same order of weights, and then any additions."""
        fields: dict[str, Any] = structure.__getstate__() | additions
        return cls(**fields)

    @property
    def drives_noise(self) -> bool:
        return bool(self.spread) or self.curved_noise

    @property
    def rectifiers(self) -> frozenset[Node]:
        if not self.ramps:
            return frozenset()
        deeper = nodes_of("deep", range(self.deep)) + nodes_of("deeper", range(self.deeper))
        return frozenset(nodes_of("hidden", self.hidden[-self.ramps :]) + deeper)

    @property
    def sigmoid_columns(self) -> list[int]:
        """The table's column that each sigmoid reads."""
        starts = list(accumulate(self.widths, initial=0))
        return [starts[sigmoid.input] for sigmoid in self.sigmoids]

    def sigmoid_values(self, x: Tensor) -> Tensor:
        """The sigmoids' values, as rows × sigmoids."""
        centre, width = x.new_tensor([sigmoid[1:] for sigmoid in self.sigmoids]).view(-1, 2).T
        return activation((x[..., self.sigmoid_columns] - centre) / width)

    @cached_property
    def curved(self) -> list[int]:
        """The input of each curve."""
        inputs = sorted({sigmoid.input for sigmoid in self.sigmoids})
        return [id for id in inputs for _ in range(self.curves)]

    @cached_property
    def blocks(self) -> list[Block]:
        hidden = nodes_of("hidden", self.hidden)
        outputs = nodes_of("output", range(self.outputs))
        noise = nodes_of("noise", range(self.outputs))
        deep = nodes_of("deep", range(self.deep))
        deeper = nodes_of("deeper", range(self.deeper))
        curves = nodes_of("curve", range(len(self.curved)))
        sigmoids = [(Node("steps", sigmoid.input), at) for at, sigmoid in enumerate(self.sigmoids)]
        blocks = [
            *super().blocks,
            Block("deep", deep, units_of([*hidden, Node("deep bias")])),
            Block("deep output", outputs, units_of(deep)),
            Block("curved noise", noise, units_of(hidden if self.curved_noise else [])),
            Block("step output", outputs, sigmoids),
            Block("deeper", deeper, units_of([*deep, Node("deeper bias")])),
            Block("deeper output", outputs, units_of(deeper)),
            Block("curved hidden", hidden, units_of(curves)),
        ]
        for curve, id in zip(curves, self.curved, strict=True):
            along = [sigmoid for sigmoid in sigmoids if sigmoid[0].id == id]
            blocks.append(Block(f"curve {curve.id}", [curve], along))
        return blocks

    @property
    def layer_names(self) -> list[str]:
        return [*super().layer_names, "deep", "deeper"]

    def _sign_from(self, unit: Unit) -> int:
        source, _ = unit
        if source.kind == "steps":
            return self.constrained.get(source.id, 0)
        if source.kind == "curve":
            return int(self.curved[source.id] in self.constrained)
        return int(source.kind in ("deep", "deeper")) or super()._sign_from(unit)

    def _as_the_prior_sees(self, unit: Unit) -> Unit:
        """A curve is one more column of its input, so that the input's precision governs it too."""
        source, _ = unit
        if source.kind != "curve":
            return unit
        id = self.curved[source.id]
        return Node("input", id), self.widths[id] + source.id % self.curves


def rectified(z: Tensor) -> Tensor:
    """z·Φ(z)·√2: a smooth ramp, whose values have about the erf's variance."""
    return z * (1 + activation(z)) * math.sqrt(0.5)


def _curves(structure: WideStructure, w: dict[str, Tensor], sigmoids: Tensor) -> Tensor:
    """… × rows × curves. Each is a weighted sum of its own input's sigmoids."""
    rows = []
    for number, id in enumerate(structure.curved):
        first = next(at for at, sigmoid in enumerate(structure.sigmoids) if sigmoid.input == id)
        along = w[f"curve {number}"]
        rows.append(pad(along, (first, len(structure.sigmoids) - first - along.shape[-1])))
    return sigmoids @ torch.cat(rows, -2).mT


class WideNetwork(Network):
    """It has the paper's sites, and only another function."""

    structure: WideStructure

    def function(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        structure = self.structure
        x = x.to(weights)
        w = structure.matrices(weights)
        sigmoids = structure.sigmoid_values(x) if structure.sigmoids else None

        z = affine(w["hidden"], structure.cells(x, structure.fed))
        if sigmoids is not None and structure.curved:
            z = z + _curves(structure, w, sigmoids) @ w["curved hidden"].mT
        erfs = len(structure.hidden) - structure.ramps
        hidden = activation(z[..., :erfs])
        if structure.ramps:
            hidden = torch.cat([hidden, rectified(z[..., erfs:])], -1)

        output, spread = self.outputs_from(hidden, w, x)
        if sigmoids is not None:
            output = output + sigmoids @ w["step output"].mT
        if structure.curved_noise:
            spread = spread + hidden @ w["curved noise"].mT
        below = hidden
        for name in ("deep", "deeper"):
            if w[name].shape[-2]:
                z = affine(w[name], below)
                below = rectified(z) if structure.ramps else activation(z)
                output = output + below @ w[f"{name} output"].mT
        return output, spread


def network_of(
    structure: WideStructure, prior: Prior, likelihood: Likelihood, device: str = "cpu"
) -> Network:
    """The paper's own network, if the structure adds nothing to it."""
    plain = Structure(**{field.name: getattr(structure, field.name) for field in fields(Structure)})
    if WideStructure.of(plain) == structure:
        return Network(plain, prior, likelihood, device)
    return WideNetwork(structure, prior, likelihood, device)
