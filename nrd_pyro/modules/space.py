"""A torch module, as the search sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyro
import torch
from pyro.infer import SVI
from pyro.optim import Adam  # type: ignore[attr-defined]
from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase

from nrd_pyro.core.diagonal import Diagonal
from nrd_pyro.core.graph import Node, Part
from nrd_pyro.core.isolation import own_store, seeded
from nrd_pyro.core.score import Score
from nrd_pyro.likelihoods.values import Noise
from nrd_pyro.modules.local_elbo import LocalELBO, sampled_rows
from nrd_pyro.modules.model import ModuleGuide, ModuleNetwork
from nrd_pyro.search.protocol import Stop
from nrd_pyro.search.schedule import Pace

BATCH = 256
# Adam's rates. Logarithms of scales have further to go than weights.
_RATE, _LOG_RATE = 3e-3, 3e-2
# Structures are compared on about this many draws of rows, so many at a time.
_SCORED_ROWS, _SCORED_BATCH = 8000, 500
_STEPS_BETWEEN_LOOKS = 20


class ModuleFit(NamedTuple):
    """`terms` holds the scored rows' log likelihoods, for the standard error of a comparison."""

    model: ModuleNetwork
    posterior: Diagonal
    noise: Noise
    score: Score = Score(-float("inf"), 0.0, 0.0, True)
    terms: Tensor | None = None
    steps: int = 0


class _Ranking:
    """Weakest first, by Σ mean²/variance over the weights out of a node, as far as the node varies.

    Nodes that each look spare are not all spare together, so half of a layer may go at a time.
    """

    def __init__(self, fit: ModuleFit, numbers: dict[Node, int], x: Tensor) -> None:
        model, posterior, self.numbers = fit.model, fit.posterior, numbers
        mean, square = model.input_moments(posterior.mean, x)
        signal = (
            posterior.mean**2 / posterior.variance * (1 - mean**2 / (square + 1e-30)) * (square > 0)
        )
        self.gains = (
            1 / (1 + signal.new_zeros(len(numbers) + 1).index_add_(0, model.ends[:, 1], signal))
        ).tolist()
        self.group = {
            node: at for at, group in enumerate(model.anatomy.groups) for node in group.tolist()
        }
        self.room = [len(group) // 2 for group in model.anatomy.groups]

    def gain(self, part: Part) -> float:
        number = self.numbers[part]  # type: ignore[index]
        return float(self.gains[number]) if self.room[self.group[number]] else -float("inf")

    def remove(self, part: Part) -> None:
        self.room[self.group[self.numbers[part]]] -= 1  # type: ignore[index]


@dataclass
class ModuleSpace:
    """A step is one mini-batch. During a pace's `hold`, the prior's weight rises from nothing."""

    x: Tensor
    y: Tensor
    start: ModuleNetwork
    rng: np.random.Generator
    prior_weight: float = 1.0
    numbers: dict[Node, int] = field(init=False)
    normals: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.numbers = {node: at for at, node in enumerate(self.start.anatomy.nodes)}
        self.seed = int(self.rng.integers(2**62))
        order = self.rng.permutation(len(self.x))
        rows = np.tile(order, max(1, _SCORED_ROWS // len(order)))[:_SCORED_ROWS]
        self.scored = torch.from_numpy(rows).to(self.x.device)

    def label(self, fit: ModuleFit) -> str:
        return str(fit.model.anatomy)

    def parts(self, fit: ModuleFit, kind: str) -> list[Part]:
        anatomy = fit.model.anatomy
        nodes = [anatomy.nodes[at] for group in anatomy.groups for at in group.tolist()]
        return [node for node in nodes if node.kind == kind.removesuffix("s")]

    def without(self, fit: ModuleFit, parts: Sequence[Part]) -> ModuleFit:
        model, weights, precisions = fit.model.without([self.numbers[part] for part in parts])  # type: ignore[index]
        old, shape = fit.posterior, model.tying.shape
        # The next layer's biases take over what the nodes gave on average.
        usual = fit.model.input_moments(old.mean, self.x[self.scored[:_SCORED_BATCH]])[0]
        lost, mean = fit.model.split(old.mean * usual * ~weights), old.mean.clone()
        for name, bias in fit.model.split(mean).items():
            if name.endswith(".bias"):
                bias += lost[name.removesuffix("bias") + "weight"].flatten(1).sum(1)
        rate = shape * (old.rate / old.shape)[precisions]
        return ModuleFit(
            model, Diagonal(mean[weights], old.log_sd[weights], shape, rate), fit.noise
        )

    def grown(self, fit: ModuleFit) -> None:
        """A module only shrinks."""

    def ranking(self, fit: ModuleFit) -> _Ranking:
        return _Ranking(fit, self.numbers, self.x[self.scored[:_SCORED_BATCH]])

    def gamma(self, fit: ModuleFit, parts: Sequence[Part]) -> float:
        ends = fit.model.ends
        touched = torch.isin(ends, ends.new_tensor([self.numbers[part] for part in parts])).any(1)  # type: ignore[index]
        return float(fit.posterior.determined(fit.model.tying)[touched].sum())

    def log_prior(self, fit: ModuleFit) -> float:
        """What a weakened prior gives back of the bound's penalties."""
        return (self.prior_weight - 1) * (fit.score.weights + fit.score.hyper_priors)

    def step_cost(self, fit: ModuleFit) -> float:
        return float(len(fit.posterior.mean))

    def refit(self, fit: ModuleFit, pace: Pace, stop: Stop) -> ModuleFit:
        if pace.steps:
            return self._scored(self._trained(fit, pace, stop))
        return fit if fit.terms is not None else self._scored(fit)

    def _trained(self, fit: ModuleFit, pace: Pace, stop: Stop) -> ModuleFit:
        """The rate falls towards the end, so that the result is not just the last batch's."""
        model, step = fit.model.without([])[0], 0
        normalising = [
            layer for layer in model.anatomy.module.modules() if isinstance(layer, _NormBase)
        ]
        with (
            own_store(),
            seeded(int(self.rng.integers(2**62)), self.x.device),
            pyro.validation_enabled(False),
        ):
            guide, loss = ModuleGuide(model, fit.posterior, fit.noise), LocalELBO()
            adam = Adam(lambda name: {"lr": 0.0, "fused": True, "betas": (0.9, 0.99)})
            svi, batches = SVI(model, guide, adam, loss), iter(list[Tensor]())
            rates = {
                value: _LOG_RATE for name, value in guide.parameters().items() if "log" in name
            }
            for layer in normalising:
                layer.train()
            for step in range(pace.steps):
                if step % _STEPS_BETWEEN_LOOKS == 0 and stop([]):
                    break
                if (rows := next(batches, None)) is None:
                    order = torch.randperm(len(self.x), device=self.x.device)
                    batches = iter(order.tensor_split(-(-len(order) // BATCH)))
                    rows = next(batches)
                share = min(1.0, (step + 1) / 20, 2 * (1 - step / pace.steps) + 0.02)
                for value, optimiser in adam.optim_objs.items():
                    optimiser.param_groups[0]["lr"] = share * rates.get(value, _RATE)
                loss.prior_weight = self.prior_weight * min(1.0, (step + 1) / (pace.hold + 1)) ** 2
                if not np.isfinite(svi.step(self.x[rows], self.y[rows])):
                    raise FloatingPointError(
                        "The module's loss is not finite. Scale its inputs to about 1."
                    )
            model.anatomy.module.eval().zero_grad()
            posterior, noise = guide.posterior()
        noise = {name: value.detach() for name, value in noise.items()}
        return ModuleFit(
            model, Diagonal._make(part.detach() for part in posterior), noise, steps=step + 1
        )

    @torch.no_grad()
    def _scored(self, fit: ModuleFit) -> ModuleFit:
        """Every structure gets the same rows, and each of its nodes the same random numbers."""
        anatomy, device = fit.model.anatomy, self.x.device

        def normal(name: str, output: Tensor) -> Tensor:
            every, left = (each.axes[name, "out"].nodes for each in (self.start.anatomy, anatomy))
            axis = -1 if isinstance(anatomy.layer(name), torch.nn.Linear) else 1
            if name not in self.normals:
                shape = list(output.shape)
                shape[axis] = len(every)
                self.normals[name] = output.new_tensor(self.rng.standard_normal(shape, np.float32))
            chosen = torch.isin(every, left).nonzero()[:, 0].to(device)
            return self.normals[name][: len(output)].index_select(axis, chosen)

        with seeded(self.seed, device), pyro.validation_enabled(False):
            batches = self.scored.split(_SCORED_BATCH)
            each = [
                sampled_rows(fit.model, fit.posterior, fit.noise, self.x[b], self.y[b], normal)
                for b in batches
            ]
        terms, (weights, hyper_priors) = (
            torch.cat(each).double(),
            fit.posterior.penalties(fit.model.tying),
        )
        hyper_priors = hyper_priors - fit.model.likelihood.divergence(fit.noise)
        score = Score(float(terms.mean()) * len(self.x), float(weights), float(hyper_priors), True)
        return fit._replace(score=score, terms=terms)

    def error(self, terms: Tensor) -> float:
        """A score's or a difference's standard error. Repeats of a row differ only by chance."""
        repeats = len(terms) // len(self.x)
        variance = terms.view(repeats, -1).var(0).mean() if repeats > 1 else terms.var()
        return len(self.x) * float(variance / len(terms)) ** 0.5
