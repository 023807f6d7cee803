"""Priors as data. One that is not built in is kept as what it said of one network."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import torch

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.core.graph import Node, Weight
from nrd_pyro.nrd.priors import PRIORS, Prior
from nrd_pyro.nrd.tying import Tying
from nrd_pyro.storage.model_file import Data

_BUILT_IN = {type(prior).__name__: type(prior) for prior in PRIORS.values()}


@dataclass(frozen=True, eq=False)
class RecordedPrior(Prior):
    label: str = ""
    table: dict[Weight, list[Hashable]] = field(default_factory=dict, repr=False)
    hypers: dict[Hashable, HyperPrior] = field(default_factory=dict, repr=False)
    rates: dict[Hashable, Hashable] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.label

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        if weight not in self.table:
            raise ValueError(
                f"A model file holds no code: set `prior` to your {self.label!r} prior to refit"
            )
        return self.table[weight]

    def hyper_prior(self, key: Hashable) -> HyperPrior:
        return self.hypers[key]

    def learned_rate(self, key: Hashable) -> Hashable | None:
        return self.rates.get(key)


def prior_data(prior: Prior, tying: Tying) -> Data:
    if type(prior) in _BUILT_IN.values():
        return {"class": type(prior).__name__, "hyper": prior.hyper}
    counts = Counter(map(str, tying.keys))
    return {
        "name": prior.name,
        "keys": [
            key if isinstance(key, Node) else str(key) if counts[str(key)] == 1 else f"{key} ({at})"
            for at, key in enumerate(tying.keys)
        ],
        "hypers": torch.stack([tying.hyper_shape, tying.hyper_rate], 1).tolist(),
        "index": tying.index.numpy(),
        "rate_of": tying.rate_of.tolist(),
    }


def prior_from(data: Data, weights: Sequence[Weight]) -> Prior:
    if "class" in data:
        return _BUILT_IN[data["class"]](HyperPrior(*data["hyper"]))
    keys: list[Hashable] = [key if isinstance(key, str) else Node(*key) for key in data["keys"]]
    groups = [[keys[at] for at in row if at < len(keys)] for row in data["index"].tolist()]
    return RecordedPrior(
        label=data["name"],
        table=dict(zip(weights, groups, strict=True)),
        hypers={key: HyperPrior(*pair) for key, pair in zip(keys, data["hypers"], strict=True)},
        rates={
            key: keys[at] for key, at in zip(keys, data["rate_of"], strict=True) if at < len(keys)
        },
    )
