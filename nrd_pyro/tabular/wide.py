"""The wide network, which loses no node and gives the predictions."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pyro
import torch
from torch import Tensor

from nrd_pyro.core.graph import Node
from nrd_pyro.core.priors import NRD
from nrd_pyro.core.workers import worker_count
from nrd_pyro.predict.draws import Draws
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.encoding import NumberCoder
from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.network.priors import WideNRD
from nrd_pyro.tabular.network.steps import Step, steps_along
from nrd_pyro.tabular.network.structure import Structure
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.prediction.posteriors import Sampled, Variational
from nrd_pyro.tabular.sampling.chain import Sampler, State
from nrd_pyro.tabular.sampling.gibbs_hmc import HOLD
from nrd_pyro.tabular.selection.proposals import affordable, fresh_nodes
from nrd_pyro.tabular.selection.small import AllRows
from nrd_pyro.tabular.settings import Effort, Settings
from nrd_pyro.tabular.variational.fit import Fit, optimise
from nrd_pyro.tabular.variational.posterior import Posterior, shared_places
from nrd_pyro.tabular.views import View

# Past this many rows a sampler is too slow, and the posterior narrow enough for SVI.
SAMPLED_ROWS = 50_000
# A sweep of SVI costs the square of the number of weights.
_VARIATIONAL_WEIGHTS = 600
# Past this many inputs, those that the small network dropped have only skip weights.
_MOST_FED = 120
# Past this many rows the posterior narrows, and chains get fewer sweeps.
_FULL_SWEEPS_TO = 3000
_WARM_SHARE = 0.4
# Steps start nearly off, so that the smooth nodes have first claim on the signal.
_FIRST_STEP_PRECISION = 300.0
# The wide network has at least so many nodes beyond the small one's.
_LEAST_SPARE = 8
# Chains that time cut short are used only if each has this many draws.
_LEAST_DRAWS = 10
Kept = list[tuple[State, bool]]


def _steps(view: View, structure: Structure, x: Tensor, weight: Tensor) -> tuple[Step, ...]:
    table, weights = x.cpu().numpy(), weight.cpu().numpy()
    return tuple(
        step
        for id in structure.fed
        if isinstance(view.encoder.coders[id], NumberCoder)
        for step in steps_along(id, table[:, structure.columns([id])[0]], weights)
    )


def wide_model(
    settings: Settings, view: View, small: Structure, x: Tensor, weight: Tensor
) -> Network:
    effort, varying, everything = (
        settings.effort,
        view.likelihood.has_spread,
        range(len(small.widths)),
    )
    usual = settings.prior == NRD()
    nodes = max(effort.nodes, len(small.hidden) + _LEAST_SPARE)
    spare = [id for id in range(nodes + len(small.hidden)) if id not in small.hidden]
    structure = replace(
        small,
        inputs=tuple(everything),
        hidden=tuple(sorted([*small.hidden, *spare[: nodes - len(small.hidden)]])),
        skip=settings.skip,
        spread=small.spread,
        cut=frozenset(),
        linear=tuple(small.absent) if len(everything) > _MOST_FED else (),
        deep=effort.deep if usual else 0,
        curved_noise=varying,
    )
    if "hidden" not in settings.prune:
        structure = replace(structure, hidden=small.hidden, deep=0)
    elif usual:
        structure = replace(structure, steps=_steps(view, structure, x, weight))
    sizes = len(structure.fed), max(1, len(structure.hidden)), max(1, structure.deep)
    prior = WideNRD(NRD().hyper, *sizes) if usual else settings.prior
    return Network(structure, view.prior(prior), view.likelihood, settings.device)


def _start(sampler: Sampler, model: Network, small: Posterior, rng: np.random.Generator) -> State:
    """The small network, beside spare nodes that are random but as yet have no effect."""
    structure, tying = model.structure, model.tying
    first = {
        "input": (len(structure.fed) + 1) / 2,
        "output": len(structure.hidden),
        "steps": _FIRST_STEP_PRECISION,
    }
    means = (tying.hyper_shape / tying.hyper_rate).tolist()
    if isinstance(getattr(model.prior, "inner", model.prior), WideNRD):
        means = [
            first.get(getattr(k, "kind", ""), m) for k, m in zip(tying.keys, means, strict=True)
        ]
    precisions = np.array(means).clip(0.1, 1000)
    prior = np.append(precisions, 1.0)[sampler.ties.factors].prod(1)
    old = {Node("hidden", id) for id in small.structure.hidden}
    free = [w.target.kind in ("hidden", "deep") and w.target not in old for w in structure.weights]
    weights = rng.standard_normal(len(prior)) / np.sqrt(prior) * free
    known = small.model.likelihood.latents(small.noise)
    own = [
        known[name].cpu().numpy() if name in known else np.full(p.size, p.first)
        for name, p in sampler.parameters.items()
    ]
    here, there = shared_places(small.structure.weights, structure.weights)
    weights[there.numpy()] = small.structure.masked(small.mean)[here].cpu().numpy()
    return sampler.start(weights, precisions, np.concatenate([np.zeros(0), *own]))


def _chain(
    sampler: Sampler,
    model: Network,
    small: Posterior,
    effort: Effort,
    watch: Watch,
    seed: int,
    share: float,
    number: int,
) -> Kept:
    """It may use this `share` of the time that is left."""
    rng, began = np.random.default_rng([seed, 5, number]), time.time()
    allowed = (watch.deadline - began) * share
    state = _start(sampler, model, small, rng)
    tuning, warm_up, done = sampler.first_tuning(state), round(_WARM_SHARE * effort.sweeps), 0.0
    for sweep in range(warm_up):
        done = max(sweep / warm_up, (time.time() - began) / (_WARM_SHARE * allowed))
        if done >= 1 or watch.expired():
            break
        state, record = sampler.sweep(state, tuning, effort.leaps, rng, sweep < HOLD)
        tuning = sampler.tuned(tuning, state, record, done)
    kept: Kept = []
    length = effort.sweeps - warm_up
    every = max(1, length * effort.chains // effort.draws)
    for sweep in range(length):
        if watch.expired() or time.time() - began > allowed:
            break
        state, record = sampler.sweep(state, tuning, effort.leaps, rng)
        if sweep % every == 0:
            kept.append((state._replace(f=None, prior_precision=state.theta), record.diverging))
        if number == 0:
            watch.at(watch.done + (0.95 - watch.done) * sweep / length).report("sampling")
    return kept


def sampled(
    settings: Settings, view: View, sample: Sample, small: Posterior, watch: Watch
) -> Sampled | None:
    """None if time ran out. Call it in isolation."""
    if watch.expired():
        return None
    x, y, weight = view.tensors(sample, settings.device)
    model, effort = wide_model(settings, view, small.structure, x, weight), settings.effort
    fewer = min(1.0, _FULL_SWEEPS_TO / len(sample.weight)) ** 0.25
    effort = effort._replace(sweeps=round(effort.sweeps * fewer))
    sampler = Sampler(model, x, y, weight)
    threads = min(effort.chains, worker_count(settings.n_jobs, True))

    def chain(number: int) -> Kept:
        turns_left = -(-(effort.chains - number // threads * threads) // threads)
        return _chain(sampler, model, small, effort, watch, settings.seed, 1 / turns_left, number)

    with pyro.validation_enabled(False), ThreadPoolExecutor(threads) as pool:
        try:
            chains = list((pool.map if threads > 1 else map)(chain, range(effort.chains)))
        except BaseException:
            pool.shutdown(cancel_futures=True)
            raise
    chains = [kept for kept in chains if len(kept) >= _LEAST_DRAWS]
    if not chains:
        return None
    length = min(map(len, chains))
    states, diverging = zip(*(pair for kept in chains for pair in kept[-length:]), strict=True)
    stack = partial(_stacked, states)
    sizes = {name: parameter.size for name, parameter in sampler.parameters.items()}
    latents = dict(zip(sizes, stack("theta").split(list(sizes.values()), 1), strict=False))
    draws = Draws(
        stack("weights").float(), stack("precisions"), latents, torch.tensor(diverging), len(chains)
    )
    return Sampled(
        model.rebuilt(device="cpu") if settings.device != "cpu" else model,
        draws.thinned(effort.draws),
    )


def _stacked(states: tuple[State, ...], name: str) -> torch.Tensor:
    return torch.from_numpy(np.stack([getattr(state, name) for state in states]))


def variational(settings: Settings, small: Fit, rows: AllRows) -> Variational | None:
    """For a long table: the small network with more nodes, and all inputs if they fit."""
    search, structure = rows.search, small.posterior.structure
    if "hidden" not in settings.prune or not structure.fed or search.watch.expired():
        return None
    whole = structure.with_nodes(Node("input", id) for id in structure.absent)
    structure = whole if 2 * whole.size < _VARIATIONAL_WEIGHTS else structure
    wanted = max(_LEAST_SPARE, 2 * settings.effort.nodes - len(structure.hidden))
    count = affordable(structure, wanted, _VARIATIONAL_WEIGHTS - structure.size)
    larger = structure.with_nodes(fresh_nodes(structure, count))
    fit = Fit(search.space.moved(small.posterior, larger))
    fit = optimise(fit, rows.sampled, search.schedule.widening, lambda _: search.watch.expired())
    fit = fit if rows.last is rows.sampled else rows.finished(fit)
    # New nodes that time cut short have had no chance to help.
    return None if search.watch.expired() else Variational(fit.posterior.copied("cpu"), points=4)
