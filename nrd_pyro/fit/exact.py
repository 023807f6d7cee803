"""The paper's network, sampled exactly, for as long as its chains need and the effort allows."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyro
import torch

from nrd_pyro.core.isolation import isolated
from nrd_pyro.core.workers import worker_count
from nrd_pyro.fit.selection.restart import full_structure
from nrd_pyro.fit.settings import Settings, Stream
from nrd_pyro.fit.views import canonical, fitted_view
from nrd_pyro.nrd.model import Network
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.networks import Sampled
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.watch import Watch
from nrd_pyro.wide.draws import Draws
from nrd_pyro.wide.sampling.engines import Engine, engine_for, is_compiled
from nrd_pyro.wide.sampling.gibbs_hmc import GibbsHMC
from nrd_pyro.wide.sampling.state import State, named_parameters, state_of

CHAINS = 4
# A trajectory must be long enough to cross the directions that only the prior holds.
_LEAPS = 200
_LEAST_LEAPS = 10
# Trajectories for each chain: its warm-up, and the draws before the first check.
_WARM_UP = 150
_FIRST_LENGTH = 250
# Between checks, the chains grow by this factor.
_GROWTH = 1.6
# Of chains that have grown, this share is more warm-up.
_DROPPED = 0.1
# Chains report their progress after so many trajectories.
_LEG = 25
# About the microseconds of a trajectory's set-up, and of a gradient: for each row, for each row
# and weight, and more in torch. Work is counted, and not timed, so that a seed repeats.
_SET_UP_COST = 750.0
_ROW_COST = 0.014
_PRODUCT_COST = 1e-4
_TORCH_COST = 1000.0


def papers_network(fitted: Fitted, settings: Settings) -> Network:
    """With every input, under the fit's prior and its small network's likelihood."""
    view = fitted_view(fitted)
    structure = replace(
        full_structure(settings, view),
        skip=not settings.hidden,
        spread=fitted.evidence.structure.spread,
    )
    return Network(structure, view.prior(settings.prior), view.likelihood)


def _gradient_cost(model: Network, rows: int) -> float:
    cost = rows * (_ROW_COST + _PRODUCT_COST * model.structure.size)
    return cost if is_compiled(model, "cpu") else _TORCH_COST + 10 * cost


class _Chain:
    def __init__(self, model: Network, engine: Engine, leaps: int, seed: list[int]) -> None:
        self.kernel = GibbsHMC(model, leaps, seed=seed)
        self.kernel.setup(_WARM_UP, engine)
        self.states = [state_of(model, self.kernel.initial_params)]

    def advance(self, count: int) -> None:
        for _ in range(count):
            self.states.append(self.kernel.next_state(self.states[-1]))


def _draws(model: Network, chains: list[_Chain]) -> Draws:
    length = len(chains[0].states) - 1 - _WARM_UP
    first = int(_DROPPED * (length - _FIRST_LENGTH))
    states = [state for chain in chains for state in chain.states[1 + _WARM_UP + first :]]
    joined = State._make(map(np.vstack, zip(*states, strict=True)))
    diverging = [
        np.isin(np.arange(first, length), chain.kernel.diagnostics()["divergences"])
        for chain in chains
    ]
    return Draws(
        weights=torch.as_tensor(joined.weights),
        precisions=torch.as_tensor(joined.precisions),
        latents=named_parameters(model, torch.as_tensor(joined.theta)),
        diverging=torch.from_numpy(np.concatenate(diverging)),
        chains=len(chains),
    )


def sampled_exactly(
    fitted: Fitted,
    settings: Settings,
    sample: Sample,
    is_enough: Callable[[Sampled], bool],
    watch: Watch,
) -> Sampled:
    """Chains of `GibbsHMC` from random starts, until they are enough or the work is spent."""
    model = papers_network(fitted, settings)
    rows = fitted_view(fitted).tensors(canonical(sample))
    gradient = _gradient_cost(model, len(rows[0]))
    budget = settings.effort.exact_work / CHAINS
    affordable_leaps = (budget / (_WARM_UP + _FIRST_LENGTH) - _SET_UP_COST) / gradient
    leaps = int(np.clip(affordable_leaps, _LEAST_LEAPS, _LEAPS))
    most = max(_WARM_UP + _FIRST_LENGTH, int(budget / (_SET_UP_COST + leaps * gradient)))
    threads = min(CHAINS, worker_count(settings.n_jobs, is_compiled(model, "cpu")))

    with isolated(), pyro.validation_enabled(False), ThreadPoolExecutor(threads) as pool:
        engine = engine_for(model, *rows)
        chains = [
            _Chain(model, engine, leaps, [settings.seed, Stream.EXACT, n]) for n in range(CHAINS)
        ]
        done = 0
        wanted = _WARM_UP + _FIRST_LENGTH
        while True:
            for start in range(done, wanted, _LEG):
                list(pool.map(_Chain.advance, chains, [min(_LEG, wanted - start)] * CHAINS))
                watch.at(start / most).report("sampling exactly")
            network = Sampled(model, _draws(model, chains))
            if wanted == most or is_enough(network):
                return network
            done = wanted
            wanted = min(most, int(_GROWTH * wanted))
