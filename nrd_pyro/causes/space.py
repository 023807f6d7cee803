"""A belief network or a Boltzmann machine, as the search sees it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from pyro.infer import SVI

from nrd_pyro.causes.answers import Answers
from nrd_pyro.causes.laplace import Sweep
from nrd_pyro.causes.layout import Layout
from nrd_pyro.causes.model import CausesGuide, CausesNetwork
from nrd_pyro.core.graph import Node, Part, Weight
from nrd_pyro.core.isolation import isolated
from nrd_pyro.core.score import Score, log_subsets
from nrd_pyro.nrd.diagonal import Diagonal
from nrd_pyro.nrd.moves.rankings import precision_prices
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.search.protocol import Stop
from nrd_pyro.search.schedule import Pace

# A round of growth adds so many causes.
_ADDED = 2


class CausesFit(NamedTuple):
    model: CausesNetwork
    posterior: Diagonal
    score: Score = Score(-float("inf"), 0.0, 0.0, False)
    steps: int = 0


class _Ranking:
    """By the Savage-Dickey ratio."""

    def __init__(self, fit: CausesFit) -> None:
        model = fit.model
        posterior = fit.posterior
        self.layout = model.layout
        tying = model.tying
        self.links = len(model.layout.links)
        self.signal = (posterior.mean**2 / posterior.variance / 2).numpy()
        volume = -0.5 * (posterior.variance * posterior.prior_precision(tying)).log()
        self.gains = volume.numpy() - self.signal
        prices = precision_prices(tying, posterior.shape, posterior.rate)
        self.prices = dict(zip(tying.keys, prices.tolist(), strict=True))

    def gain(self, part: Part) -> float:
        places = self.layout.places[part]
        if isinstance(part, Weight):
            pairs = self.layout.items * (self.layout.items - 1) // 2
            return float(self.gains[places[0]]) + max(
                0.0, math.log((pairs - self.links + 1) / max(1, self.links))
            )
        return float(self.gains[places].sum()) + self.prices.get(part, 0.0)

    def remove(self, part: Part) -> None:
        self.links -= isinstance(part, Weight)


@dataclass
class CausesSpace:
    kind: type[CausesNetwork]
    prior: Prior
    answers: Answers
    rng: np.random.Generator
    most_hidden: int
    with_links: bool = False

    def network(self, layout: Layout) -> CausesNetwork:
        return self.kind(layout, self.prior, self.answers.centre, self.with_links)

    def label(self, fit: CausesFit) -> str:
        return str(fit.model.layout)

    def parts(self, fit: CausesFit, kind: str) -> list[Part]:
        wanted = {"hidden": "hidden", "inputs": "visible", "weights": None}[kind]
        return [part for part in fit.model.layout.places if getattr(part, "kind", None) == wanted]

    def gamma(self, fit: CausesFit, parts: Sequence[Part]) -> float:
        places = {at for part in parts for at in fit.model.layout.places.get(part, [])}
        return float(fit.posterior.determined(fit.model.tying)[sorted(places)].sum())

    def log_prior(self, fit: CausesFit) -> float:
        layout = fit.model.layout
        return -log_subsets(layout.items * (layout.items - 1) // 2, len(layout.links))

    def step_cost(self, fit: CausesFit) -> float:
        return float(len(self.answers.count) * (len(fit.model.states) + 8 * fit.model.layout.items))

    def ranking(self, fit: CausesFit) -> _Ranking:
        return _Ranking(fit)

    def refit(self, fit: CausesFit, pace: Pace, stop: Stop) -> CausesFit:
        with isolated():
            guide = CausesGuide(fit.posterior)
            sweep = Sweep(pace.hold)
            scores = list[float]()
            svi = SVI(fit.model, guide, sweep, sweep.loss)
            for _ in range(pace.steps):
                svi.step(self.answers)
                assert sweep.loss.last is not None
                scores.append(sweep.loss.last.total)
                if pace.has_settled(scores) or stop(scores):
                    break
            posterior = Diagonal.of(
                {name: value.detach() for name, value in guide.parameters().items()}
            )
        return CausesFit(fit.model, posterior, sweep.loss.last, len(scores))  # type: ignore[arg-type]

    def independent(self) -> CausesFit:
        model = self.network(Layout(len(self.answers.centre)))
        centre = self.answers.centre
        log_sd = -(self.answers.count.sum() * centre * (1 - centre) + 1).log() / 2
        return CausesFit(
            model, Diagonal(centre.logit(), log_sd, model.tying.shape, model.tying.shape * 2)
        )

    def moved(self, fit: CausesFit, layout: Layout, fresh: torch.Tensor | None = None) -> CausesFit:
        """All that the layouts share is carried over. Other weights are `fresh`, or zero."""
        model = self.network(layout)
        old = fit.posterior
        here = {weight: at for at, weight in enumerate(fit.model.layout.weights)}
        new, was = torch.tensor(
            [(at, here[w]) for at, w in enumerate(layout.weights) if w in here]
        ).T
        mean = old.mean.new_zeros(len(layout.weights)) if fresh is None else fresh
        log_sd = torch.full_like(mean, math.log(4 / math.sqrt(float(self.answers.count.sum()))))
        mean[new], log_sd[new] = old.mean[was], old.log_sd[was]
        known = dict(zip(fit.model.tying.keys, (old.shape / old.rate).tolist(), strict=True))
        means = mean.new_tensor([known.get(key, 0.5) for key in model.tying.keys])
        return CausesFit(
            model, Diagonal(mean, log_sd, model.tying.shape, model.tying.shape / means)
        )

    def without(self, fit: CausesFit, parts: Sequence[Part]) -> CausesFit:
        """A cause that goes leaves its average effect in the items' biases."""
        layout = fit.model.layout
        m = fit.model.layout.split(fit.posterior.mean)
        lost = torch.tensor([Node("hidden", id) in parts for id in layout.hidden], dtype=torch.bool)
        if lost.any():
            usual = (
                self.answers.count
                @ fit.model.inferred(m, self.answers).causes
                / self.answers.count.sum()
                - 0.5
            )
            mean = layout.joined(m._replace(item_bias=m.item_bias + usual[lost] @ m.loadings[lost]))
            fit = fit._replace(posterior=fit.posterior._replace(mean=mean))
        return self.moved(fit, layout.without(parts))

    def with_causes(self, fit: CausesFit, count: int) -> tuple[list[Part], CausesFit] | None:
        """New causes start along mixtures of the largest correlations that are left unexplained."""
        layout = fit.model.layout
        model = fit.model
        answers = self.answers
        count = min(
            count, self.most_hidden - len(layout.hidden), layout.items - 1 - len(layout.hidden)
        )
        if count < 1:
            return None
        m = layout.split(fit.posterior.mean)
        drawn = model.sample(m, 4000, self.rng)
        filled = model.inferred(m, answers).items - answers.centre
        sd = (answers.centre * (1 - answers.centre) + 0.02).sqrt()
        left = (filled.T * answers.count) @ filled / answers.count.sum() - drawn.T.cov()
        axes = torch.linalg.eigh((left / sd / sd[:, None]).fill_diagonal_(0))[1][:, -count:]
        turn, noise = (
            torch.from_numpy(self.rng.standard_normal((count, size)))
            for size in (count, layout.items)
        )
        first = max(layout.hidden, default=-1) + 1
        larger = replace(
            layout,
            hidden=(*layout.hidden, *range(first, first + count)),
            reached=tuple(range(layout.items)),
        )
        fresh = torch.zeros(len(larger.weights), dtype=torch.float64)
        loadings = torch.linalg.qr(turn)[0] @ axes.T * math.sqrt(layout.items) + 0.3 * noise
        fresh[len(layout.hidden) * layout.items :][: loadings.numel()] = loadings.reshape(-1)
        return [Node("hidden", first + at) for at in range(count)], self.moved(fit, larger, fresh)

    def grown(self, fit: CausesFit) -> tuple[list[Part], CausesFit] | None:
        return self.with_causes(fit, _ADDED)
