"""The priors. Each says which precisions govern a weight, and its precision is their product.

Under NRD every node has a precision α. For the weight from node i to node j,

    w_ij | α ~ N(0, 1 / (α_i α_j))        α_i ~ Gamma(a, b)

so one large α silences all the weights that meet its node. The paper compares this with one
precision for all weights, one for each block of them, and one for each input (ARD).
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.core.graph import Node, Weight

# The paper's vague Gamma charges 3.6 nats a node whatever the data, and drops real signal.
NODE_HYPER_PRIOR = HyperPrior(0.5, 0.5)
# A precision that acts alone must reach the range of a product of two.
LONE_HYPER_PRIOR = HyperPrior(0.25, 0.01)


@dataclass(frozen=True)
class Prior:
    """Subclass this and define `factors`. Override `hyper_prior` to vary it by key."""

    hyper: HyperPrior = LONE_HYPER_PRIOR

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        """The keys of the precisions that govern `weight`. Equal keys are one precision."""
        raise NotImplementedError(f"{type(self).__name__} must define factors(weight)")

    def hyper_prior(self, key: Hashable) -> HyperPrior:
        return self.hyper

    def learned_rate(self, key: Hashable) -> Hashable | None:
        """The key of a further Gamma variable that multiplies the rate of `key`'s hyper-prior."""
        return None


class Single(Prior):
    """One precision for all weights."""

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        return ["all"]


class Grouped(Prior):
    """One precision for each block of weights."""

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        return [weight.block]


class ARD(Prior):
    """As grouped, with the weights from inputs to hidden nodes split by input."""

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        if weight.block == "skip":
            return [f"skip from {weight.source}"]
        return [weight.source if weight.source.kind in ("input", "spread") else weight.block]


@dataclass(frozen=True)
class NRD(Prior):
    """The precision of the node that a weight leaves times that of the node it enters."""

    hyper: HyperPrior = NODE_HYPER_PRIOR

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        # Input × output would close a triangle, and so break the symmetry that the gauge uses.
        if weight.block == "skip":
            return [weight.source, Node("skip", weight.target.id)]
        return [weight.source, weight.target]


@dataclass(frozen=True)
class PerWeight(Prior):
    """Tipping's relevance vector prior. The small rate lets one weight's precision grow large."""

    hyper: HyperPrior = HyperPrior(0.1, 1e-5)

    @property
    def name(self) -> str:
        return "per-weight"

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        return [weight]


@dataclass(frozen=True)
class Horseshoe(NRD):
    """A half-Cauchy scale for each node: a Gamma of shape ½ whose rate is another such Gamma."""

    hyper: HyperPrior = HyperPrior(0.5, 1.0)

    def learned_rate(self, key: Hashable) -> Hashable | None:
        return f"rate of {key}"


PRIORS = {p.name: p for p in (Single(), Grouped(), ARD(), NRD(), PerWeight(), Horseshoe())}


def as_in_the_paper(prior: Prior) -> Prior:
    """A prior that was chosen by name, with the vague hyper-priors of Lawrence's Tecator demo."""
    rates = {NODE_HYPER_PRIOR: math.sqrt(1e-3), LONE_HYPER_PRIOR: 1e-3}
    if prior is not PRIORS.get(prior.name) or prior.hyper not in rates:
        return prior
    return replace(prior, hyper=HyperPrior(math.sqrt(3e-4), rates[prior.hyper]))


def as_prior(prior: str | Prior) -> Prior:
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, str) and prior.lower().replace("_", "-") in PRIORS:
        return PRIORS[prior.lower().replace("_", "-")]
    raise ValueError(f"prior must be one of {', '.join(PRIORS)} or a Prior object, not {prior!r}")
