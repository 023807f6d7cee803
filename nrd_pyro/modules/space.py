"""The search among a module's structures, by its sampled bound."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pyro
import torch
from torch import Tensor

from nrd_pyro.core.isolation import seeded
from nrd_pyro.core.score import Score
from nrd_pyro.modules.data import Batch
from nrd_pyro.modules.fit import ModuleFit
from nrd_pyro.modules.layers import parameter_count
from nrd_pyro.modules.local_elbo import sampled_rows
from nrd_pyro.modules.model import ModuleNetwork
from nrd_pyro.modules.ranking import Ranking
from nrd_pyro.search.watch import Watch

# A short table's batches are scored several times over, with fresh noise, to make up so many.
_LEAST_SCORED_BATCHES = 8
_RANKING_BATCHES = 6
# The first cut is this share of the nodes that may go together. It doubles while it is accepted,
# falls to a quarter when refused, and ends at the second refusal.
_FIRST_CUT = 1 / 8
_REFUSALS = 2
KINDS = ("hidden", "input")


class Cut(NamedTuple):
    """One trial. `before` and `after` are the bound, and `error` is that of their difference."""

    move: str
    kind: str
    nodes: int
    gamma: float
    before: float
    after: float
    error: float
    prior_weight: float
    accepted: bool
    structure: str


def size_of(fit: ModuleFit) -> int:
    return parameter_count(fit.model.anatomy.module)


@dataclass
class ModuleSearch:
    """`batches` are the training rows that structures are compared on."""

    start: ModuleNetwork
    batches: list[Batch]
    seed: int
    prior_weight: float = 1.0
    cuts: list[Cut] = field(default_factory=list)

    def merit(self, fit: ModuleFit) -> float:
        """The bound, with its penalties at the prior's weight."""
        return fit.score.fit + self.prior_weight * (fit.score.weights + fit.score.hyper_priors)

    def _shared_noise(self, model: ModuleNetwork, cache: dict, name: str, like: Tensor) -> Tensor:
        """Drawn for the whole network, so that what remains of it gets the same numbers."""
        if name in model.anatomy.layers:
            every = self.start.anatomy.axes[name, "out"]
            left = torch.isin(every, model.anatomy.axes[name, "out"]).to(like.device)
            return like.new_empty(len(like), len(every)).normal_()[:, left]
        if not cache:
            cache |= model.split(like.new_empty(len(self.start.ends)).normal_()[model.places])
        return torch.as_tensor(cache[name])

    @torch.no_grad()
    def scored(self, fit: ModuleFit) -> ModuleFit:
        """Every structure gets the same rows and random numbers."""
        model = fit.model
        repeats = math.ceil(_LEAST_SCORED_BATCHES / len(self.batches))
        with seeded(self.seed, model.ends.device), pyro.validation_enabled(False):
            means = [
                sampled_rows(
                    model, fit.posterior, fit.noise, x, y, partial(self._shared_noise, model, {})
                ).mean()
                for x, y in self.batches * repeats
            ]
        terms = torch.stack(means).double().view(repeats, -1) * (model.rows or 1)
        sizes = terms.new_tensor([len(batch.y) for batch in self.batches])
        terms *= sizes / sizes.mean()
        weights, hyper_priors = fit.posterior.penalties(model.tying)
        hyper_priors = hyper_priors - model.likelihood.expectations.divergence(fit.noise)
        score = Score(float(terms.mean()), float(weights), float(hyper_priors), True)
        return fit._replace(score=score, terms=terms)

    @staticmethod
    def error(terms: Tensor) -> float:
        """A score's or a difference's standard error. Repeats of a batch differ only by chance."""
        variance = terms.var(0).mean() if len(terms) > 1 else terms.var()
        return float(variance / terms.numel()) ** 0.5

    def _tried(self, ranking: Ranking, nodes: list[int], move: str) -> ModuleFit:
        """The fit without the nodes if that has more merit, or must be taken; else the old one."""
        old = ranking.fit
        new = self.scored(ranking.without(nodes))
        assert old.terms is not None and new.terms is not None
        ends = old.model.ends
        touched = torch.isin(ends, ends.new_tensor(nodes)).any(1)
        cut = Cut(
            move=move,
            kind=old.model.anatomy.nodes[nodes[0]].kind,
            nodes=len(nodes),
            gamma=float(old.posterior.determined(old.model.tying)[touched].sum()),
            before=old.score.total,
            after=new.score.total,
            error=self.error(new.terms - old.terms),
            prior_weight=self.prior_weight,
            accepted=move == "shrink" or self.merit(new) > self.merit(old),
            structure=str(new.model.anatomy),
        )
        self.cuts.append(cut)
        return new if cut.accepted else old

    def _ranking(self, fit: ModuleFit) -> Ranking:
        return Ranking(fit, self.batches[:_RANKING_BATCHES])

    def pruned(self, fit: ModuleFit, watch: Watch, insists: bool = False) -> ModuleFit:
        """Try cuts of the weakest nodes. If it `insists`, the first kind ignore the time."""
        ranking = self._ranking(fit)
        for kind in KINDS:
            share = _FIRST_CUT
            refusals = 0
            while refusals < _REFUSALS and (spare := ranking.weakest((kind,))):
                if watch.expired() and not (insists and kind == KINDS[0] and not refusals):
                    return fit
                nodes = spare[: math.ceil(share * len(spare))]
                fit = self._tried(ranking, nodes, "remove")
                watch.report(fit.model.anatomy, fit.score)
                if fit is not ranking.fit:
                    ranking = self._ranking(fit)
                    share = min(1.0, 2 * share)
                else:
                    refusals += 1 if len(nodes) > 1 else _REFUSALS
                    share /= 4
        return fit

    def shrunk(self, fit: ModuleFit, most: float) -> ModuleFit:
        """Without the fewest of the weakest nodes that leave at most so many parameters."""
        while size_of(fit) > most:
            ranking = self._ranking(fit)
            if not (spare := ranking.weakest(KINDS)):
                break

            def is_enough(count: int, fit: ModuleFit = fit, spare: list[int] = spare) -> bool:
                return parameter_count(fit.model.anatomy.without(spare[:count]).module) <= most

            # The ranking is renewed before it reaches nodes that are far from the weakest.
            count = bisect_left(range(math.ceil(len(spare) / 2)), True, key=is_enough)
            fit = self._tried(ranking, spare[:count], "shrink")
        return fit
