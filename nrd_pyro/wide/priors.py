"""What the wide network adds to any prior, and the prior of inputs that are kept."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.core.graph import Node, Weight
from nrd_pyro.nrd.priors import NRD, Prior
from nrd_pyro.wide.network import WideStructure

_KEPT = "kept inputs"
# So sharp as to be fixed, at an sd of 2 in standard units.
_KEPT_HYPER_PRIOR = HyperPrior(1000.0, 4000.0)


# Of a gate's and a gain's Gamma. A broader one makes the prior's functions far too large.
_SHAPE = 1.0
# The noise stays near even unless the rows say otherwise.
_EVEN_NOISE = 50.0
# Hidden nodes get more room, as noise that rises and falls again needs it.
_EVEN_CURVED_NOISE = 10.0
# Sigmoids straight into the output start small, or they follow the noise about a straight line.
_SMOOTH = 300.0
# Second-layer rectifiers pass on all the spread below them, so a real target takes less of each.
_UNBOUNDED = 3.0
# The gains suit inputs of this precision. An idle input's is near 1, where its Gamma holds it.
RELEVANT = 0.1
_EXPECTED_INPUTS = 10


@dataclass(frozen=True)
class Gain:
    """The precision that all weights from one kind of node to another share."""

    source: str
    target: str

    def __repr__(self) -> str:
        return f"gain from {self.source} to {self.target}"


@dataclass(frozen=True)
class Gate:
    """The precision of the link from one input to one hidden node."""

    input: int
    hidden: int

    def __repr__(self) -> str:
        return f"gate from input {self.input} to hidden {self.hidden}"


def usual_gains(structure: WideStructure, classes: bool) -> dict[Gain, float]:
    """Precisions that keep the function's variance from growing with its size (Neal 1996)."""
    inputs = max(1, len(structure.fed))
    hidden = max(1, len(structure.hidden))
    layers = 1 + bool(structure.deep) + bool(structure.deeper)
    # Logits reach further than a standardised target.
    to_output = layers / 5 if classes else layers
    sigmoids_each = len(structure.sigmoids) / max(
        1, len({sigmoid.input for sigmoid in structure.sigmoids})
    )
    # Of many inputs, few are expected to matter (Piironen and Vehtari 2017).
    many = max(1, len(structure.inputs))
    sparsity = max(1.0, many / _EXPECTED_INPUTS)
    return {
        Gain("input", "hidden"): inputs / 2 / RELEVANT,
        Gain("input", "output"): many * sparsity / RELEVANT,
        Gain("steps", "curve"): 2 * sigmoids_each / RELEVANT,
        Gain("steps", "output"): _SMOOTH / RELEVANT,
        Gain("hidden", "output"): hidden * to_output,
        Gain("hidden", "deep"): hidden / 2,
        Gain("deep", "output"): structure.deep * to_output * (1 if classes else _UNBOUNDED),
        Gain("deep", "deeper"): structure.deep / 2,
        Gain("deeper", "output"): structure.deeper * to_output,
        Gain("spread", "noise"): _EVEN_NOISE / RELEVANT,
        Gain("hidden", "noise"): hidden * _EVEN_CURVED_NOISE,
    }


@dataclass(frozen=True)
class Widened(Prior):
    """Any prior, times the wide network's own precisions, which are the same for every prior.

    Each block has a gain, whose mean is its `usual` value. Each link from an input to a hidden
    node has a gate, so that a node may choose its own few inputs. An input's own precision
    governs its sigmoids and its effect on the noise too, so that it says whether the input matters.
    The `rectifiers` have no precision of their own. They never level off, so a broad one would
    make the prior's functions a hundred times larger.
    """

    inner: Prior = NRD()
    usual: dict[Gain, float] = field(default_factory=dict, repr=False, hash=False)
    rectifiers: frozenset[Node] = field(default=frozenset(), repr=False)

    @property
    def name(self) -> str:
        return self.inner.name

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        source, target, _ = weight
        factors = self.inner.factors(weight)
        if isinstance(factors, str):
            return factors
        factors = [key for key in factors if key not in self.rectifiers]
        gain = Gain(source.kind, target.kind)
        if gain not in self.usual:
            return factors
        if (source.kind, target.kind) == ("input", "hidden"):
            return [*factors, gain, Gate(source.id, target.id)]
        if source.kind in ("steps", "spread"):
            return list(dict.fromkeys([*factors, *self._of_input(source.id), gain]))
        return [*factors, gain]

    def _of_input(self, id: int) -> list[Hashable]:
        """The precisions that the prior gives this input, and no other."""
        own, other = (
            self.inner.factors(Weight(Node("input", at), Node("hidden")))
            for at in (id, int(id == 0))
        )
        return [key for key in own if key not in other]

    def hyper_prior(self, key: Hashable) -> HyperPrior:
        if isinstance(key, Gate):
            return HyperPrior(_SHAPE, _SHAPE)
        if isinstance(key, Gain):
            return HyperPrior(_SHAPE, _SHAPE / self.usual[key])
        return self.inner.hyper_prior(key)

    def learned_rate(self, key: Hashable) -> Hashable | None:
        return None if isinstance(key, Gain | Gate) else self.inner.learned_rate(key)


@dataclass(frozen=True)
class Keeping(Prior):
    """Another prior, but for a wide and fixed one on the skip weights of some inputs."""

    inner: Prior = NRD()
    inputs: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return self.inner.name

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        kept = weight.block == "skip" and weight.source.id in self.inputs
        return [_KEPT] if kept else self.inner.factors(weight)

    def hyper_prior(self, key: Hashable) -> HyperPrior:
        return _KEPT_HYPER_PRIOR if key == _KEPT else self.inner.hyper_prior(key)

    def learned_rate(self, key: Hashable) -> Hashable | None:
        return None if key == _KEPT else self.inner.learned_rate(key)
