"""The pruning of a module, on one page."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from nrd_pyro.modules.data import Batch, Data
from nrd_pyro.modules.fit import ModuleFit, first_fit, trained, with_curvature
from nrd_pyro.modules.held_back import lead
from nrd_pyro.modules.layers import parameter_count
from nrd_pyro.modules.local_elbo import sampled_rows
from nrd_pyro.modules.space import Cut, ModuleSearch, size_of
from nrd_pyro.modules.start import Start
from nrd_pyro.search.watch import Watch


@dataclass(frozen=True)
class Plan:
    """A round is the training between two prunings: so many passes, but at least so many steps.

    These numbers were set on training images of Fashion-MNIST that the fits did not use.
    """

    passes: float
    least_steps: int
    rate: float = 3e-3
    idle_rounds: int = 2  # so many in a row end a search
    last_rounds: int = 3
    # Mean field underfits a deep network, so a first search and a last refit weaken the prior.
    first_weight: float = 0.5
    last_weight: float = 0.1


FRESH = {"quick": Plan(0.7, 150), "normal": Plan(2.0, 500), "thorough": Plan(8.0, 1500)}
_RESUMING = Plan(
    1.0, 90, rate=6e-3, idle_rounds=1, last_rounds=4, first_weight=0.25, last_weight=0.03
)
TRAINED = {
    "quick": replace(_RESUMING, passes=0.3, least_steps=40),
    "normal": _RESUMING,
    "thorough": replace(_RESUMING, passes=4.0, least_steps=600, idle_rounds=2),
}
# Before any SVI the weights' divergence is overstated, so a first cut counts this share of it.
_FIRST_CAUTION = 0.25
_MOST_ROUNDS = 6
# A round that keeps over this share of the parameters is idle.
_LEAST_SHRINKING = 0.97
# A size that was asked for is reached in so many rounds.
_SHRINKING_ROUNDS = 3
# Held-back rows judge a weakened prior, if there are enough. A larger network must lead by one
# standard error, the usual rule for preferring the simpler model (Breiman et al. 1984).
_LEAST_JUDGING_ROWS = 50
_CLEAR_LEAD = 1.0
_JUDGED_DRAWS = 5
# Under a time limit: the share that the search may take, and each round's share of what is left.
_SEARCH_SHARE = 0.75
_ROUND_SHARE = 0.4


class Pruning(NamedTuple):
    """`chosen` is a search's result, and `last` predicts. Each had the prior at its own weight."""

    chosen: ModuleFit
    search_weight: float
    error: float
    last: ModuleFit
    prior_weight: float
    cuts: list[Cut]
    stopped_early: bool


@torch.no_grad()
def _log_densities(fit: ModuleFit, batches: list[Batch]) -> np.ndarray:
    draws = [
        torch.cat([sampled_rows(fit.model, fit.posterior, fit.noise, *batch) for batch in batches])
        for _ in range(_JUDGED_DRAWS)
    ]
    return np.asarray(torch.stack(draws).logsumexp(0).double().cpu())


@dataclass
class _Rounds:
    """Training and pruning in turn. `most` is the number of parameters that may remain."""

    start: Start
    data: Data
    search: ModuleSearch
    plan: Plan
    most: float

    def __post_init__(self) -> None:
        self.batches = map(self.start.observed, self.data.endless())
        self.steps = max(self.plan.least_steps, round(self.plan.passes * self.data.steps_a_pass))

    def train(self, fit: ModuleFit, rounds: int, watch: Watch, eases_in: bool = False) -> ModuleFit:
        """At full weight the prior kills fresh nodes before they learn, so it may ease in."""

        def weight(done: float) -> float:
            return self.search.prior_weight * (min(1.0, 2 * done) ** 2 if eases_in else 1.0)

        fit = trained(fit, self.batches, rounds * self.steps, self.plan.rate, weight, watch)
        return self.search.scored(fit)

    def first(self, watch: Watch) -> ModuleFit:
        """A trained module is cut at once. A fresh one must learn first."""
        search = self.search
        fit = first_fit(self.start.model, search.batches[0])
        if not self.start.is_trained:
            fit = self.train(fit, 2, watch.share(_ROUND_SHARE), eases_in=True)
            return search.pruned(fit, watch)
        fit = search.scored(with_curvature(fit, search.batches, search.prior_weight))
        cautious = replace(search, prior_weight=_FIRST_CAUTION * search.prior_weight)
        return cautious.pruned(fit, watch, insists=True)

    def until_settled(self, fit: ModuleFit, rounds: int, watch: Watch) -> ModuleFit:
        idle = 0
        for number in range(rounds):
            if idle == self.plan.idle_rounds or watch.expired():
                break
            size = size_of(fit)
            excess = max(1.0, size / self.most)
            fit = self.search.shrunk(fit, size / excess ** (1 / max(1, _SHRINKING_ROUNDS - number)))
            watch = watch.at(watch.done + 0.4 / _MOST_ROUNDS)
            fit = self.search.pruned(self.train(fit, 1, watch.share(_ROUND_SHARE)), watch)
            is_idle = size_of(fit) > _LEAST_SHRINKING * size and excess == 1
            idle = idle + 1 if is_idle else 0
        return self.search.shrunk(fit, self.most)


def _most_parameters(start: Start, size: float | None) -> float:
    """Refuse a size that cannot be reached, before any work is done."""
    if size is None:
        return float("inf")
    anatomy = start.model.anatomy
    spare = [node for group in anatomy.groups for node in group[1:].tolist()]
    least = parameter_count(anatomy.without(spare).module)
    whole = parameter_count(start.given)
    if least > size * whole:
        raise ValueError(
            f"size={size:g} cannot be reached: {least:,} of the {whole:,} parameters "
            f"({least / whole:.1%}) remain when every layer that can be pruned keeps one node"
        )
    return size * whole


def pruned(
    start: Start, data: Data, effort: str, temper: bool, size: float | None, watch: Watch, seed: int
) -> Pruning:
    search = ModuleSearch(start.model, list(map(start.observed, data.sample)), seed)
    plan = (TRAINED if start.is_trained else FRESH)[effort]
    rounds = _Rounds(start, data, search, plan, _most_parameters(start, size))
    judging = list(map(start.observed, data.held_back))
    tempers = temper and sum(len(batch.y) for batch in judging) >= _LEAST_JUDGING_ROWS
    searching = watch.share(_SEARCH_SHARE)

    def leads(fit: ModuleFit, rival: ModuleFit) -> float:
        return lead(_log_densities(fit, judging) - _log_densities(rival, judging))

    def finished(chosen: ModuleFit, search_weight: float, cuts: list[Cut]) -> Pruning:
        """A last refit under a weaker prior stays only if it predicts better."""
        last = chosen
        prior_weight = search_weight
        search.prior_weight = plan.last_weight if tempers else 1.0
        refit = rounds.train(chosen, plan.last_rounds if tempers else 1, watch.at(0.8))
        if not tempers:
            chosen = last = max(chosen, refit, key=search.merit)
        elif leads(refit, chosen) > 0:
            last = refit
            prior_weight = plan.last_weight
        assert chosen.terms is not None
        error = search.error(chosen.terms)
        return Pruning(chosen, search_weight, error, last, prior_weight, cuts, bool(watch.missed))

    # 1. Prune, with the prior tempered if held-back rows can judge that.
    first_weight = search.prior_weight = plan.first_weight if tempers else 1.0
    first = rounds.until_settled(rounds.first(searching), _MOST_ROUNDS, searching)
    first_cuts = list(search.cuts)
    if not tempers or searching.expired():
        return finished(first, first_weight, first_cuts)

    # 2. Go on at the prior's full weight, unless one round of that clearly predicts worse.
    search.prior_weight = 1.0
    strict = rounds.until_settled(first, 1, searching.at(0.4))
    if leads(first, strict) >= _CLEAR_LEAD:
        return finished(first, first_weight, first_cuts)
    strict = rounds.until_settled(strict, _MOST_ROUNDS // 2, searching.at(0.5))

    # 3. Compare the two as they would predict, since the larger gains more from its refit.
    smaller = finished(strict, 1.0, search.cuts)
    larger = finished(first, first_weight, first_cuts)
    better = larger if leads(larger.last, smaller.last) >= _CLEAR_LEAD else smaller
    return better._replace(stopped_early=bool(watch.missed))
