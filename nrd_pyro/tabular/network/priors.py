"""NRD's hyper-priors for a network that loses no node, and the prior of inputs that are kept."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from nrd_pyro.core.graph import Weight
from nrd_pyro.core.priors import NRD, HyperPrior, Prior

_INPUT_RATE, _STEP_RATE = "rate of the inputs", "rate of the steps"
_FROM_STEPS = "from steps"
_INTO_DEEP, _FROM_DEEP, _CURVED_NOISE = "into deep nodes", "from deep nodes", "into the noise"
_KEPT = "kept inputs"
# So sharp as to be fixed, at an sd of 2 in standard units.
_KEPT_HYPER_PRIOR = HyperPrior(1000.0, 4000.0)


@dataclass(frozen=True)
class WideNRD(NRD):
    """Scaled so that the function's variance does not grow with the numbers of nodes (Neal 1996).

    Inputs share a learned rate, so that the data choose between a few strong ones and many weak.
    Each further block has a precision of its own, which can switch it off.
    """

    inputs: int = 1
    nodes: int = 1
    deep: int = 1

    @property
    def name(self) -> str:
        return "nrd"

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        source, target, _ = weight
        if target.kind == "deep":
            return [source, target, _INTO_DEEP] if source.kind == "hidden" else [source, target]
        if source.kind == "deep":
            return [source, _FROM_DEEP]
        if source.kind == "steps":
            return [source, _FROM_STEPS]
        if target.kind == "noise" and source.kind == "hidden":
            return [source, _CURVED_NOISE]
        return super().factors(weight)

    def learned_rate(self, key: Hashable) -> Hashable | None:
        return {"input": _INPUT_RATE, "steps": _STEP_RATE}.get(getattr(key, "kind", ""))

    def hyper_prior(self, key: Hashable) -> HyperPrior:
        return {
            "input": HyperPrior(0.5, 1.0),
            _INPUT_RATE: HyperPrior(0.5, (self.inputs + 1) / 10),
            "steps": HyperPrior(0.5, 1.0),
            _STEP_RATE: HyperPrior(0.5, 500.0),
            _FROM_STEPS: HyperPrior(2.0, 2.0),
            "hidden": HyperPrior(1.5, 1.5),
            "deep": HyperPrior(1.5, 1.5),
            "output": HyperPrior(1.0, 0.5 / self.nodes),
            "hidden bias": HyperPrior(0.5, 5.0),
            _INTO_DEEP: HyperPrior(0.5, 0.5 / self.nodes),
            _FROM_DEEP: HyperPrior(1.0, 0.3 / self.deep),
            _CURVED_NOISE: HyperPrior(0.5, 0.05 / self.nodes),
            "noise": HyperPrior(0.5, 0.01),
        }.get(getattr(key, "kind", key), self.hyper)  # type: ignore[arg-type]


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
