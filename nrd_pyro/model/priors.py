"""Priors. Each says which precisions govern a weight; the weight's precision is their product."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nrd_pyro.model.structure import Node, Weight


class HyperPrior(NamedTuple):
    """A Gamma distribution over one precision."""

    shape: float
    rate: float


# The values of Lawrence's own Tecator demo, for a precision that multiplies another.
NODE_HYPER_PRIOR = HyperPrior(math.sqrt(3e-4), math.sqrt(1e-3))
# A precision that acts alone must reach the square of that range, so its rate is squared too.
LONE_HYPER_PRIOR = HyperPrior(math.sqrt(3e-4), 1e-3)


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


PRIORS = {prior.name: prior for prior in (Single(), Grouped(), ARD(), NRD(), PerWeight())}


def as_prior(prior: str | Prior) -> Prior:
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, str) and prior.lower().replace("_", "-") in PRIORS:
        return PRIORS[prior.lower().replace("_", "-")]
    raise ValueError(f"prior must be one of {', '.join(PRIORS)} or a Prior object, not {prior!r}")
