"""The pruning of a module, on one page."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nrd_pyro.core.priors import Prior
from nrd_pyro.likelihoods import Gaussian, Likelihood
from nrd_pyro.likelihoods.values import Belief
from nrd_pyro.modules.data import likelihood_for, rows_for
from nrd_pyro.modules.local_elbo import sampled_rows
from nrd_pyro.modules.model import ModuleGuide, ModuleNetwork
from nrd_pyro.modules.space import BATCH, ModuleFit, ModuleSpace
from nrd_pyro.predict.general import observed
from nrd_pyro.search.pruning import prune
from nrd_pyro.search.schedule import SAMPLED, Pace
from nrd_pyro.search.trials import Search, Trial
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.scaling import Scale
from nrd_pyro.tables.targets import Targets

# Mini-batches in a round of training, for each effort, and at least so many passes over the rows.
ROUND_STEPS = {"quick": (150, 0.7), "normal": (500, 2.5), "thorough": (1500, 8.0)}
# A round that keeps over this share of the weights is idle, and so many in a row end the search.
_MOST_ROUNDS, _LEAST_SHRINKING, _IDLE_ROUNDS = 8, 0.97, 3
# Mean field underfits a deep network, so a first search and a last refit weaken the prior to these.
_TEMPERED, _WEAKENED = 0.25, 0.1
# Rows are held back to judge that, if there are enough. A larger network must lead by one
# standard error, the usual rule for preferring the simpler model (Breiman et al. 1984).
_CLEAR_LEAD = 1.0
_HELD_SHARE, _LEAST_HELD, _MOST_HELD = 0.05, 50, 2000


@dataclass
class _Search(Search[ModuleFit]):
    """`errors` has each trial's standard error, and the weight that the prior had."""

    errors: list[tuple[float, float]] = field(default_factory=list)

    def judge(self, move: str, parts: Any, old: ModuleFit, new: ModuleFit) -> ModuleFit:
        assert (
            isinstance(self.space, ModuleSpace) and old.terms is not None and new.terms is not None
        )
        self.errors.append((self.space.error(new.terms - old.terms), self.space.prior_weight))
        return super().judge(move, parts, old, new)


class Pruning(NamedTuple):
    """`chosen` is a search's result, and `last` predicts. Each had the prior at its own weight."""

    start: ModuleNetwork
    chosen: ModuleFit
    search_weight: float
    error: float
    last: ModuleFit
    prior_weight: float
    targets: Targets
    trials: list[Trial]
    errors: list[tuple[float, float]]
    stopped_early: bool


@torch.no_grad()
def rescale(layer: Any, scales: tuple[Scale, ...], to_user: bool) -> None:
    """Change the units of a last layer's outputs."""
    centre, spread = layer.weight.new_tensor([(s.centre, s.spread) for s in scales]).T
    centre, spread = (centre, spread) if to_user else (-centre / spread, 1 / spread)
    layer.weight.mul_(spread.view(-1, *[1] * (layer.weight.ndim - 1)))
    layer.bias.mul_(spread).add_(centre)


@torch.no_grad()
def _in_standard_units(model: ModuleNetwork, targets: Targets, x: Tensor, y: Tensor) -> Targets:
    """If the last layer gives the output, it takes on the targets' scale. Else they go unscaled.

    A trained module already speaks in the user's units, and a fresh one in none.
    """
    layer, unscaled = (
        model.anatomy.layer(model.anatomy.layers[-1]),
        (Scale(0.0, 1.0),) * len(targets.scales),
    )
    if targets.scales == unscaled or layer.bias is None or len(layer.weight) != len(targets.scales):
        return replace(targets, scales=unscaled)
    fresh, before = (
        copy.deepcopy(layer.state_dict()),
        model.function(model.weights(), x).double().cpu().numpy(),
    )
    rescale(layer, targets.scales, to_user=False)
    after, wanted = (
        model.function(model.weights(), x).double().cpu().numpy(),
        targets.forward(y.numpy()),
    )
    is_last = np.allclose(after, targets.forward(before), 1e-3, 1e-3)
    if not is_last or np.mean((before - wanted) ** 2) < np.mean((after - wanted) ** 2):
        layer.load_state_dict(fresh)
    return targets if is_last else replace(targets, scales=unscaled)


def _first_fit(model: ModuleNetwork, x: Tensor, y: Tensor) -> ModuleFit:
    guide, likelihood = ModuleGuide(model), model.likelihood
    posterior, noise = guide.start, guide.noise
    if isinstance(likelihood, Gaussian):
        with torch.no_grad():
            output = model.function(posterior.mean, x).T.double()
        weight = output.new_full((len(x),), (model.rows or len(x)) / len(x))
        sums = likelihood.statistics(y.T.double(), Belief(output, 0 * output), noise, weight)
        noise = likelihood.update(sums, model.rows or len(x), noise)
    return ModuleFit(model, posterior, noise)


@torch.no_grad()
def _held_out(fit: ModuleFit, x: Tensor, y: Tensor) -> Tensor:
    pairs = list(zip(x.split(BATCH), y.split(BATCH), strict=True))
    draws = [
        torch.cat([sampled_rows(fit.model, fit.posterior, fit.noise, *pair) for pair in pairs])
        for _ in range(10)
    ]
    return torch.stack(draws).logsumexp(0)


def _shrunk(search: _Search, fit: ModuleFit, steps: int) -> ModuleFit:
    """Prune and train in turn, until nothing more goes."""
    idle = 0
    for _ in range(_MOST_ROUNDS):
        before, fit = fit, prune(search, fit)
        shrunk = len(fit.posterior.mean) < _LEAST_SHRINKING * len(before.posterior.mean)
        idle = 0 if shrunk else idle + 1
        if idle == _IDLE_ROUNDS or search.watch.expired():
            break
        search.watch = search.watch.at(search.watch.done + 0.4 / _MOST_ROUNDS)
        fit = search.refit(fit, Pace(steps))
    return fit


def pruned(
    module: nn.Module,
    data: Any,
    asked: str | Likelihood,
    prior: Prior,
    effort: str,
    temper: bool,
    watch: Watch,
    seed: int,
) -> Pruning:
    # 1. A copy of the module as a Pyro model, and the rows as its likelihood reads them.
    rng, (x, values) = np.random.default_rng(seed), rows_for(module, data)
    model = ModuleNetwork(module, x, prior)
    model.likelihood, targets = likelihood_for(asked, values, model.outputs)
    order = torch.from_numpy(rng.permutation(len(x)))
    targets = _in_standard_units(model, targets, x[order[:BATCH]], values[order[:BATCH]])
    y = observed(model.likelihood, targets, values.numpy(), np.ones(len(x))).to(model.weights())
    count = min(_MOST_HELD, int(_HELD_SHARE * len(x)))
    held, used = order.tensor_split([count if temper and count >= _LEAST_HELD else 0])
    model.rows, space = len(used), ModuleSpace(x[used], y[used], model, rng)
    search = _Search(space, ("hidden", "inputs"), SAMPLED, watch.share(0.75))
    least, passes = ROUND_STEPS[effort]
    steps = max(least, round(passes * len(used) / BATCH))

    # 2. Train as the prior comes in, and prune: first with the prior tempered, then in full.
    space.prior_weight = _TEMPERED if len(held) else 1.0
    fit = _first_fit(model, space.x[:BATCH], space.y[:BATCH])
    fit = roomy = _shrunk(search, search.refit(fit, Pace(2 * steps, hold=steps)), steps)
    weight, trials = space.prior_weight, len(search.trials)
    if len(held) and not search.watch.expired():
        space.prior_weight = weight = 1.0
        fit = _shrunk(search, search.refit(fit, Pace(steps)), steps)

    # 3. Refit each under a weaker prior. That stays only if it predicts the held rows better.
    chosen, last, weights, search.watch = fit, fit, (weight, weight), watch
    space.prior_weight = _WEAKENED
    rivals = [(fit, weight, 0.0), *[(roomy, _TEMPERED, _CLEAR_LEAD)] * (roomy is not fit)]
    for start, tempered, needed in rivals:
        if len(held) and not watch.expired():
            refit = search.refit(start, Pace(3 * steps))
            lead = _held_out(refit, x[held], y[held]) - _held_out(last, x[held], y[held])
            if lead.mean() > needed * lead.std() / len(held) ** 0.5:
                chosen, last, weights = start, refit, (tempered, _WEAKENED)
    assert chosen.terms is not None
    record = slice(trials if chosen is roomy else None)
    return Pruning(
        start=model,
        chosen=chosen,
        search_weight=weights[0],
        error=space.error(chosen.terms),
        last=last,
        prior_weight=weights[1],
        targets=targets,
        trials=search.trials[record],
        errors=search.errors[record],
        stopped_early=bool(watch.missed),
    )
